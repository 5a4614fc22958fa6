//! Queue pairs: their parts, and what concerns both of their queues.

use ferrule_abi::rxe::{self, CreateQpResp};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{QpCap, QpState, QpType, SendOps};
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Lock;
use ferrule_core::objects::{Datagrams, Hold, New, Object, Pd, QpChange, QpRequest};
use ferrule_core::table::Table;
use ferrule_core::{Result, bail, refuse};

use crate::Rxe;
use crate::receive_queue::ReceiveQueue;
use crate::ring::WorkRing;
use crate::send_queue::SendQueue;

pub type Qp = Object<VerbsQp, QueuePair>;
pub type QpTable = Table<Hold<Qp>>;

/// Our half of a QP.
pub struct QueuePair {
    pub sends: Lock<SendQueue>,
    /// The requests that its transport carries.
    pub operations: SendOps,
    pub datagrams: Option<Datagrams>,
    /// None if the QP has an SRQ. Always shared: whichever thread learns of an error flushes it.
    receives: Option<Lock<ReceiveQueue>>,
    table: &'static QpTable,
    _domain: Option<Hold<Pd>>,
}

pub fn check_type(qp_type: QpType) -> Result<()> {
    match (rxe::send_ops(qp_type), qp_type.name()) {
        (Some(_), _) => Ok(()),
        (None, Some(_)) => Err(refuse!(EOPNOTSUPP, "rxe has no {qp_type} QPs; use RC, UC or UD")),
        (None, None) => Err(refuse!(EINVAL, "{qp_type} is no type of QP; use RC, UC or UD")),
    }
}

pub fn create(table: &'static QpTable, request: &QpRequest<'_, Rxe>) -> Result<(Hold<Qp>, QpCap)> {
    let (kernel, qp_type) = (request.pd.kernel(), request.qp_type());
    let operations = rxe::send_ops(qp_type).unwrap_or_default();
    let missing = request.send_ops.unwrap_or_default().difference(operations);
    if !missing.is_empty() {
        bail!(EOPNOTSUPP, "{qp_type} on rxe has no {missing}; it has {operations}");
    }

    let mut reply = CreateQpResp::default();
    let (mut qp, cap) = New::create_qp(request, DriverData::new(&(), &mut reply))?;
    let map_receives = || WorkRing::map(kernel, "receive ring", reply.rq_mi, cap.max_recv_sge, 0);
    let receives = (!request.has_srq()).then(map_receives).transpose()?;
    let sends =
        WorkRing::map(kernel, "send ring", reply.sq_mi, cap.max_send_sge, cap.max_inline_data)?;
    if request.send_ops.is_some() {
        qp.set_memory_batch::<Rxe>();
    }
    #[allow(unsafe_code)]
    // SAFETY: the lock is taken only in calls on this QP.
    let sends = unsafe { Lock::with_sharing(request.pd.sharing(), SendQueue::new(sends)) };
    let qp = qp.finish(QueuePair {
        sends,
        operations,
        datagrams: request.datagrams(),
        receives: receives.map(|ring| Lock::new(ReceiveQueue::new(ring))),
        table,
        _domain: request.pd.hold_parent(),
    });
    table.insert(qp.number(), qp.hold())?;
    Ok((qp, cap))
}

/// Takes a destroyed QP off its device's list.
pub fn retire(qp: &Qp) {
    // Another thread may already have been given the number for a new QP, which must stay.
    qp.table.remove_if(qp.number(), |listed| core::ptr::eq(&**listed, qp));
    // A poller may hold the QP a little longer, and must send no command with its handle.
    if let Some(queue) = &qp.receives {
        queue.lock().close();
    }
}

pub fn modify(qp: &Qp, change: &QpChange) -> Result<()> {
    let send = || match &qp.receives {
        Some(queue) => queue.lock().modify(qp, change),
        None => qp.modify(change),
    };
    // At a reset the kernel notes where it will send from before it discards what waits. It would
    // then send the emptied WQEs as RDMA writes, unless a second reset has it look again.
    let has_sends = || qp.sends.try_lock().is_none_or(|queue| !queue.ring.is_empty());
    if change.state() == Some(QpState::RESET) && has_sends() {
        return send().and_then(|()| qp.modify(&QpChange::to(QpState::RESET)));
    }
    send()
}

/// See [`ReceiveQueue::suspect_failure`].
pub fn suspect_failure(qp: &Qp) {
    if let Some(queue) = &qp.receives {
        queue.lock().suspect_failure(qp);
    }
}

#[inline]
pub fn try_post_recv(qp: &Qp, first: RecvWr<'_>) -> bool {
    let queue = qp.receives.as_ref().and_then(Lock::lock_at_once);
    queue.is_some_and(|mut queue| queue.try_post(first))
}

pub fn post_recv<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let Some(queue) = &qp.receives else {
        let number = qp.number();
        return Err(first.reject(refuse!(EINVAL, "QP {number} has an SRQ; use ibv_post_srq_recv")));
    };
    queue.lock().post(qp, first)
}
