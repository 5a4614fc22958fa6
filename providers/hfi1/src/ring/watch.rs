//! Seeing that a CQ is empty with no lock and no store, while another thread may be resizing it.
//!
//! A wrong "empty" loses a completion: the caller may have armed the CQ, and goes to sleep. The
//! kernel moves completions to a new ring at some moment inside the resize command, so:
//!
//! - pollers are sent to the lock before the command, until the new ring is mapped;
//! - a poller trusts what it read only if the ring is still the current one afterwards;
//! - an old ring's addresses stay readable, and unused by any new ring, until the CQ is destroyed.

use core::ptr;

use ferrule_core::atomic::{AtomicPtr, AtomicU32, Ordering};

use super::{CompletionRing, Indexes, Offer};
use ferrule_core::kernel::Kernel;
use ferrule_core::lock::Lock;
use ferrule_core::mapping::Mapping;
use ferrule_core::{Errno, Result, refuse};

/// The indexes that lock-free pollers look at.
struct Lookout(AtomicPtr<Indexes>);

/// Indexes that are never equal, which send pollers to the lock.
#[cfg(not(loom))]
static CLOSED: Indexes = Indexes { head: AtomicU32::new(0), tail: AtomicU32::new(1) };

#[cfg(loom)]
loom::lazy_static! {
    static ref CLOSED: Indexes = Indexes { head: AtomicU32::new(0), tail: AtomicU32::new(1) };
}

impl Lookout {
    fn new(indexes: &Indexes) -> Self {
        Self(AtomicPtr::new(ptr::from_ref(indexes).cast_mut()))
    }

    /// # Safety
    /// Whatever was ever shown is still readable.
    #[inline(always)]
    unsafe fn look(&self) -> Option<u32> {
        let shown = self.0.load(Ordering::Acquire);
        // SAFETY: by the caller's promise.
        let indexes = unsafe { &*shown };
        // The tail first: the head can equal it later only if the ring has been empty since.
        let tail = indexes.tail.load(Ordering::Acquire);
        let waiting = indexes.head.load(Ordering::Acquire).wrapping_sub(tail);
        (waiting != 0 || self.0.load(Ordering::Relaxed) == shown).then_some(waiting)
    }

    fn show(&self, indexes: Option<&Indexes>) {
        self.0.store(ptr::from_ref(indexes.unwrap_or(&CLOSED)).cast_mut(), Ordering::Release);
    }
}

/// A CQ's ring through all its resizes, with `T` under the same lock.
pub struct Watch<T> {
    lookout: Lookout,
    /// What pollers lock.
    pub lock: Lock<Rings<T>>,
}

/// The current ring and its predecessors.
pub struct Rings<T> {
    /// The caller's own state.
    pub extra: T,
    /// The ring that the kernel writes, or how to map it if that has failed so far.
    current: Result<CompletionRing, Offer>,
    /// Earlier rings, whose pages have been given back.
    retired: Vec<Mapping>,
}

impl<T> Rings<T> {
    /// The current ring, if it is mapped.
    #[inline(always)]
    pub fn mapped(&mut self) -> Option<&mut CompletionRing> {
        self.current.as_mut().ok()
    }
}

impl<T> Watch<T> {
    pub fn new(ring: CompletionRing, extra: T) -> Self {
        let lookout = Lookout::new(ring.ring.indexes());
        Self { lookout, lock: Lock::new(Rings { extra, current: Ok(ring), retired: Vec::new() }) }
    }

    /// How many completions seem to wait, found with no lock and no store. `Some(0)` means that the
    /// CQ was empty at some moment during the call. Any other answer is only a hint.
    #[inline(always)]
    pub fn look(&self) -> Option<u32> {
        // SAFETY: only our own rings are shown, and `Rings` keeps each one's addresses mapped.
        unsafe { self.lookout.look() }
    }

    /// The current ring. Maps it if that has not been possible so far.
    pub fn open<'a>(
        &self,
        rings: &'a mut Rings<T>,
        kernel: &Kernel,
    ) -> Result<&'a mut CompletionRing> {
        if let Err(offer) = rings.current {
            let ring = CompletionRing::map(kernel, offer)?;
            self.lookout.show(Some(ring.ring.indexes()));
            rings.current = Ok(ring);
        }
        rings.mapped().ok_or(Errno::EIO)
    }

    /// Runs `command`, which has the kernel replace the ring, and moves to the new one.
    pub fn replace(
        &self,
        rings: &mut Rings<T>,
        kernel: &Kernel,
        command: impl FnOnce() -> Result<Offer>,
    ) -> Result<()> {
        rings
            .retired
            .try_reserve(1)
            .map_err(|_| refuse!(ENOMEM, "the process is out of memory"))?;
        self.lookout.show(None);
        let offer = command().inspect_err(|_| {
            self.lookout.show(rings.mapped().map(|ring| ring.ring.indexes()));
        })?;
        if let Ok(old) = core::mem::replace(&mut rings.current, Err(offer)) {
            old.ring.memory.retire();
            rings.retired.push(old.ring.memory);
        }
        self.open(rings, kernel).map(drop)
    }
}

#[cfg(all(test, loom))]
mod models {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    struct Cq {
        lookout: Lookout,
        rings: [Indexes; 2],
    }

    /// A CQ whose first ring has the given indexes.
    fn cq(head: u32, tail: u32) -> Arc<Cq> {
        let ring = |head, tail| Indexes { head: AtomicU32::new(head), tail: AtomicU32::new(tail) };
        let lookout = Lookout::new(&CLOSED);
        let cq = Arc::new(Cq { lookout, rings: [ring(head, tail), ring(0, 0)] });
        cq.lookout.show(Some(&cq.rings[0]));
        cq
    }

    fn is_empty(cq: &Cq) -> bool {
        // SAFETY: both rings live as long as the CQ.
        unsafe { cq.lookout.look() == Some(0) }
    }

    #[test]
    fn a_waiting_completion_is_never_missed_during_a_resize() {
        loom::model(|| {
            let cq = cq(3, 2);
            let resizer = thread::spawn({
                let cq = cq.clone();
                move || {
                    cq.lookout.show(None);
                    // The kernel moves the completion, and the old ring becomes zeros.
                    cq.rings[1].head.store(1, Ordering::Relaxed);
                    cq.rings[0].tail.store(0, Ordering::Release);
                    cq.rings[0].head.store(0, Ordering::Release);
                    cq.lookout.show(Some(&cq.rings[1]));
                }
            });
            assert!(!is_empty(&cq));
            resizer.join().unwrap();
        });
    }

    #[test]
    fn a_ring_that_is_never_empty_never_looks_so_beside_another_poller() {
        loom::model(|| {
            let cq = cq(1, 0);
            let others = thread::spawn({
                let cq = cq.clone();
                move || {
                    cq.rings[0].head.store(2, Ordering::Release);
                    cq.rings[0].tail.store(1, Ordering::Release);
                }
            });
            assert!(!is_empty(&cq));
            others.join().unwrap();
        });
    }
}
