//! The program's CQs.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::verbs::{CqFlags, Wc, WcFlags, WcOpcode, WcStatus};
use ferrule_core::boundary::CqIterator;
use ferrule_core::lock::Lock;
use ferrule_core::objects::{CqRequest, Hold, New};
use ferrule_core::{Result, heap, refuse};

use super::Rc;
use crate::cq::{Cq, CqOptions};
use crate::rc::cq::{Arming, Signal, SoftCq};
use crate::rc::layer::Layer;
use crate::rc::native;
use crate::rc::table::key_of;

/// The part that a CQ keeps for the layer. The rest is in the engine.
struct UserCq {
    layer: &'static Layer,
    /// Until an RC QP or the thread may use the CQ, polls go straight through.
    needs_engine: AtomicBool,
    /// The completion that the iterator is on.
    current: Lock<Wc>,
}

/// A CQ from `efadv_create_cq` has none, and nor has one of the layer's own.
#[inline(always)]
fn part_of(cq: &Cq) -> Option<&UserCq> {
    cq.layer.as_ref()?.downcast_ref()
}

pub fn create(layer: &'static Layer, request: &CqRequest<'_>) -> Result<Hold<Cq>> {
    let make = |request: CqRequest<'_>, needs_engine: bool| {
        let (needs_engine, current) = (needs_engine.into(), Lock::new(Wc::default()));
        let part = heap::boxed(UserCq { layer, needs_engine, current })?;
        let layer_part = Some((part as Box<_>, New::set_iterator::<Walk> as _));
        layer.native.create_cq(&request, CqOptions { layer: layer_part, ..CqOptions::default() })
    };
    let (cq, signal) = match request.channel {
        None => (make(CqRequest { ..*request }, false)?, Signal::None),
        Some((_, fd)) if layer.native.has_events() => {
            // A bell's completions need room too, which only the deepest CQs must do without.
            let depth = if request.depth == 0 { 0 } else { request.depth.saturating_add(2) };
            let roomy = make(CqRequest { depth, ..*request }, true);
            let cq = roomy.or_else(|_| make(CqRequest { ..*request }, true))?;
            (cq, Signal::Kernel(fd as u64, None))
        }
        // The thread polls this one, whatever the program promises.
        Some((_, fd)) => {
            let flags = request.flags - CqFlags::SINGLE_THREADED;
            let shared = CqRequest { channel: None, domain: None, flags, ..*request };
            (make(shared, true)?, Signal::Replaced(fd as u64))
        }
    };
    let is_watched = matches!(signal, Signal::Replaced(_));
    let mut state = if is_watched { layer.lock_with_thread()? } else { layer.lock() };
    state.add_cq(SoftCq::new(cq.hold(), signal)).map(|()| cq)
}

/// For a CQ that an RC QP is about to use.
pub fn claim(cq: &Cq) -> Result<u64> {
    let part = part_of(cq).ok_or_else(|| {
        refuse!(EINVAL, "an RC QP needs CQs from ibv_create_cq or ibv_create_cq_ex")
    })?;
    part.needs_engine.store(true, Relaxed);
    Ok(key_of(cq))
}

pub fn destroy(cq: &Cq, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(UserCq { layer, .. }) = part_of(cq) else { return destroy() };
    let Some((soft, read)) = layer.lock().remove_cq(key_of(cq))? else { return destroy() };
    cq.await_own_events(read[0], read[1]);
    // If this fails too, the CQ is left to native QPs.
    destroy().inspect_err(|_| _ = layer.lock().add_cq(soft))
}

/// The short cut: the completions are waiting.
#[inline(always)]
pub fn try_poll(cq: &Cq, room: &mut [MaybeUninit<Wc>]) -> Option<usize> {
    let part = part_of(cq).filter(|part| part.needs_engine.load(Relaxed))?;
    let mut state = part.layer.lock();
    let soft = state.shared.cqs.get_mut(&key_of(cq)).filter(|soft| soft.waiting() >= room.len())?;
    Some(soft.take(room))
}

pub fn poll(cq: &Cq, room: &mut [MaybeUninit<Wc>]) -> Result<usize> {
    match part_of(cq) {
        Some(part) if part.needs_engine.load(Relaxed) => part.layer.lock().poll(cq, room),
        _ => native::poll(cq, room).map(<[Wc]>::len),
    }
}

pub fn arm(cq: &Cq, solicited_only: bool) -> Result<()> {
    let Some(part) = part_of(cq) else { return cq.arm(solicited_only) };
    let mut state = part.layer.lock();
    let Some(soft) = state.shared.cqs.get_mut(&key_of(cq)) else { return cq.arm(solicited_only) };
    match soft.signal {
        // Other devices accept this too, and the event has nowhere to go.
        Signal::None => return Ok(()),
        // A native QP's completions all count as solicited.
        Signal::Kernel(..) => cq.arm(false)?,
        Signal::Replaced(_) => {}
    }
    soft.arming = soft.arming.max(if solicited_only { Arming::Solicited } else { Arming::Any });
    state.hand_over();
    Ok(())
}

pub fn note_event(cq: &Cq) {
    let Some(part) = part_of(cq) else { return cq.count_event() };
    let shared = &mut part.layer.lock().shared;
    cq.count_event();
    let Some(soft) = shared.cqs.get_mut(&key_of(cq)) else { return };
    // The bell's completion would raise another event as soon as the CQ was armed.
    soft.absorb(&mut shared.channels);
    if let Some(soft) = shared.cqs.get(&key_of(cq)) {
        shared.channels.pass_on(soft, false, &shared.cqs);
    }
}

struct Walk;

macro_rules! readers {
    ($($field:ident: $type:ty,)*) => {$(
        fn $field(wc: &Wc) -> $type {
            wc.$field.into()
        }
    )*};
}

impl CqIterator for Walk {
    type Provider = Rc;
    type Cursor = Wc;

    fn lock(cq: &Cq) -> &Lock<Wc> {
        &part_of(cq).unwrap_or_else(|| unreachable!("the part came with the iterator")).current
    }

    fn next(cq: &Cq, current: &mut Wc) -> Result<Option<(u64, WcStatus)>> {
        Ok(native::fill_one(current, |room| poll(cq, room))?
            .then_some((current.wr_id, current.status)))
    }

    readers! {
        opcode: WcOpcode,
        vendor_err: u32,
        wc_flags: WcFlags,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        slid: u32,
        sl: u8,
        dlid_path_bits: u8,
    }
}
