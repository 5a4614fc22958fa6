//! The program's RC QPs.

use ferrule_abi::efa::io::WQE_SIZE;
use ferrule_abi::verbs::{QpAttr, QpAttrMask, QpCap, QpState};
use ferrule_core::heap::out_of_memory;
use ferrule_core::lock::Lock;
use ferrule_core::objects::{self, Hold, New, Pd, QpChange, QpRequest};
use ferrule_core::{Result, refuse};
use ferrule_efa_rc::{MAX_INLINE, MAX_SGE, SendQueue, Setup};

use super::batch::{Builder, Draft};
use super::{Rc, at_most, cq};
use crate::device::Device;
use crate::rc::address::srd_number;
use crate::rc::engine::NewQp;
use crate::rc::layer::Layer;
use crate::rc::table::key_of;

pub type Qp = objects::Qp<Rc>;

/// What the program's pointer to an RC QP leads to. The rest is in the engine.
pub struct UserQp {
    pub layer: &'static Layer,
    /// Its key in the engine.
    pub index: u64,
    pub cap: QpCap,
    signal_all: bool,
    /// It has no room unless the QP is extended.
    pub draft: Lock<Draft>,
    _domain: Option<Hold<Pd>>,
}

fn grant(device: &Device, asked: QpCap, has_srq: bool) -> Result<QpCap> {
    let (max_recv_wr, max_recv_sge) =
        if has_srq { (0, 0) } else { (asked.max_recv_wr, asked.max_recv_sge) };
    let cap = QpCap { max_recv_wr, max_recv_sge, max_send_sge: asked.max_send_sge.max(1), ..asked };
    // No less than the device's `max_qp_wr`.
    let deepest = device.max_llq_size / WQE_SIZE as u32;
    at_most("max_send_wr", cap.max_send_wr, deepest)?;
    at_most("max_recv_wr", cap.max_recv_wr, deepest.max(device.max_rq_descriptors))?;
    at_most("max_send_sge", cap.max_send_sge, MAX_SGE)?;
    at_most("max_recv_sge", cap.max_recv_sge, MAX_SGE)?;
    at_most("max_inline_data", cap.max_inline_data, MAX_INLINE).map(|()| cap)
}

pub fn create(
    layer: &'static Layer,
    device: &Device,
    request: &QpRequest<'_, Rc>,
) -> Result<(Hold<Qp>, QpCap)> {
    let (signal_all, has_srq) = (request.signal_all, request.has_srq());
    let cap = grant(device, request.cap, has_srq)?;
    let staged = if request.send_ops.is_some() { cap } else { QpCap::default() };
    let draft = Draft { requests: SendQueue::new(staged).map_err(out_of_memory)?, error: None };
    let (transfers, longest_transfer) = (layer.native.transfers(), device.max_rdma_size);
    let setup = Setup { cap, signal_all, has_srq, transfers, longest_transfer };
    let cqs = [cq::claim(request.send_cq)?, cq::claim(request.recv_cq)?];
    let (pd, srq) = (request.pd.alias()?, request.srq().map(|srq| key_of(srq)));

    let mut qp = New::software_qp(request, |key| {
        let mut state = layer.lock_with_thread()?;
        state.wake_thread();
        let made = state.create_qp(&NewQp { key, pd: &pd, cqs, srq, setup })?;
        Ok((made.link.srd.qp.handle(), made.ties.number))
    })?;
    if request.send_ops.is_some() {
        qp.set_batch::<Builder>();
    }
    let (index, draft) = (srd_number(qp.number()).into(), Lock::new(draft));
    let _domain = request.pd.hold_parent();
    Ok((qp.finish(UserQp { layer, index, cap, signal_all, draft, _domain }), cap))
}

pub fn modify(qp: &Qp, change: &QpChange) -> Result<()> {
    let (mut state, mask) = (qp.layer.lock(), change.0.attr_mask);
    let epoch = state.new_epoch();
    let (rc, shared) = state.qp(qp.index)?;
    let checked = rc.connection.check(&change.attributes(), mask);
    let attr = checked.map_err(|why| refuse!(EINVAL, "{why}"))?;
    rc.modify(attr, epoch, shared)?;
    state.run(qp.index);
    drop(state);
    if matches!(attr.qp_state, QpState::ERR | QpState::RESET)
        || mask.contains(QpAttrMask::ACCESS_FLAGS)
    {
        qp.layer.settle(qp.index);
    }
    Ok(())
}

pub fn query(qp: &Qp) -> Result<(QpAttr, bool)> {
    let attr = qp.layer.lock().qp(qp.index)?.0.connection.attributes();
    if attr.qp_state == QpState::ERR {
        // A program that has seen ERR may take it that nothing more lands.
        qp.layer.settle(qp.index);
    }
    Ok((attr, qp.signal_all))
}

pub fn destroy(qp: &Qp) {
    // This fails only in a fork, which has nothing to tell the peer.
    let _ = modify(qp, &QpChange::to(QpState::RESET));
    let read = qp.layer.lock().destroy_qp(qp.index);
    qp.await_own_events(read);
}
