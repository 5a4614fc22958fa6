//! Completion queues.

use core::mem::MaybeUninit;

use ferrule_abi::rdmavt::RingResponse;
use ferrule_abi::verbs::{CqEx, Wc};
use ferrule_core::boundary::CqIterator;
use ferrule_core::kernel::{DriverData, Kernel};
use ferrule_core::lock::Lock;
use ferrule_core::objects::{CqRequest, Hold, New, Object, Pd};
use ferrule_core::ring::translate_flags;
use ferrule_core::{Provider, Result, rare};

use crate::probes;
use crate::ring::{CompletionRing, CqRing, LockedCqRing, MmapInfo};

pub type Cq = Object<CqEx, CompletionQueue>;

/// Learns from completions what the kernel tells in no other way.
pub trait Observer: Sync {
    /// `wc` has been polled. No CQ's ring is locked.
    fn polled(&self, wc: &Wc);
}

/// Our half of a CQ.
pub struct CompletionQueue {
    /// Always shared: moving a QP to RTR may need it, on whichever thread.
    pub(crate) ring: CqRing,
    /// The completion that the iterator is on. A walk holds this lock, and not the ring's.
    pub(crate) current: Lock<Wc>,
    observer: &'static dyn Observer,
    _domain: Option<Hold<Pd>>,
}

pub fn create<I: CqIterator<Provider: Provider<Cq = CompletionQueue>>>(
    kernel: &'static Kernel,
    observer: &'static dyn Observer,
    request: &CqRequest<'_>,
) -> Result<Hold<Cq>> {
    request.check_is_standard()?;
    let mut reply = RingResponse::default();
    let mut cq =
        New::create_cq(kernel, request, request.depth, None, DriverData::new(&(), &mut reply))?;
    let ring = CompletionRing::map(kernel, MmapInfo { offset: reply.offset, depth: cq.depth() })?;
    if let Some(fields) = request.fields {
        cq.set_iterator::<I>(fields);
    }
    Ok(cq.finish(CompletionQueue {
        ring: CqRing::new(ring)?,
        current: Lock::new(Wc::default()),
        observer,
        _domain: request.domain.and_then(Pd::hold_parent),
    }))
}

impl CompletionQueue {
    /// From now on the observer sees every completion, and not just errors.
    pub(crate) fn observe_all(&self) {
        self.ring.rings().lock().last_mut().set_observed();
    }
}

/// Answers a poll that finds nothing, or one plain completion.
#[inline]
pub fn try_poll(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
    let place = match (cq.ring.waiting()?, out) {
        (0, _) => return Some(0),
        // A caller that gets less than it has room for may take it that the CQ was then empty. It
        // was, but for this one completion, and that is as good.
        (_, [place]) | (1, [place, ..]) => place,
        _ => return None,
    };
    take_plain(cq, |wc| *place = MaybeUninit::new(*wc)).then_some(1)
}

/// Takes the oldest completion, if it is plain and that needs no call.
#[inline]
pub fn take_plain(cq: &Cq, keep: impl FnOnce(&Wc)) -> bool {
    if probes::COMPLETION.is_raised() {
        rare();
        return false;
    }
    cq.ring.at_once(|ring| ring.take_plain(keep))
}

#[inline(always)]
pub fn poll<'a>(cq: &Cq, out: &'a mut [MaybeUninit<Wc>]) -> Result<&'a [Wc]> {
    let mut locked = cq.ring.lock();
    let ring = locked.current(cq.kernel())?;
    let ((taken, are_plain), is_observed) = (ring.take(out)?, ring.is_observed());
    drop(locked);
    if is_observed || probes::COMPLETION.is_raised() || !are_plain {
        rare();
        examine(cq, taken);
    }
    Ok(taken)
}

#[inline(never)]
fn examine(cq: &Cq, taken: &mut [Wc]) {
    for wc in taken {
        translate_flags(wc);
        cq.observer.polled(wc);
        if probes::COMPLETION.is_raised() {
            probes::process_completion(cq.kernel(), wc);
        }
    }
}

/// If the kernel resizes but the new ring can't be mapped, that error is returned, the
/// completions wait in the new ring, and each poll tries to map it again.
pub fn resize(cq: &Cq, depth: u32) -> Result<()> {
    let command = || send_resize(cq, depth).inspect(|info| cq.set_depth(info.depth));
    cq.ring.lock().replace(cq.kernel(), command)
}

/// Locks the ring, with room for `spare` completions beyond those that the application counts on.
pub fn lock_with_room(cq: &Cq, spare: u32) -> Result<LockedCqRing<'_>> {
    let (kernel, mut locked) = (cq.kernel(), cq.ring.lock());
    let (ring, wanted) = (locked.current(kernel)?, cq.depth().saturating_add(spare));
    if ring.depth() < wanted {
        let free = ring.depth() - ring.waiting()?;
        match locked.replace(kernel, || send_resize(cq, wanted)) {
            // A CQ of the device's greatest depth can't grow, but is hardly ever full.
            Err(errno) if free < spare => return Err(errno),
            _ => {}
        }
    }
    Ok(locked)
}

fn send_resize(cq: &Cq, depth: u32) -> Result<MmapInfo> {
    let mut reply = RingResponse::default();
    let depth = cq.resize(depth, DriverData::new(&(), &mut reply))?;
    Ok(MmapInfo { offset: reply.offset, depth })
}
