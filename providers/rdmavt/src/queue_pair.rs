//! Queue pairs: their parts, and what concerns both of their queues.

use ferrule_abi::rdmavt::{Driver, RingResponse};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{QpCap, QpState, QpType, Wc, WcOpcode, WcStatus};
use ferrule_core::boundary::{Batch, Posted, RecvWr};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Lock;
use ferrule_core::objects::{Hold, New, Object, Pd, QpChange, QpRequest};
use ferrule_core::table::Table;
use ferrule_core::{Errno, Provider, Result, bail, heap, refuse};

use crate::completion_queue::{CompletionQueue, Observer};
use crate::draft::Draft;
use crate::occupancy::Progress;
use crate::pinning::{self, RingOwner};
use crate::receive_queue::ReceiveQueue;
use crate::ring::{BounceRing, MmapInfo, ReceiveRing};
use crate::send_queue::SendRules;
use crate::submission::MAX_REQUESTS;
use crate::validation::{RegionTable, Validator};

/// Programs such as libfabric find the limit by asking for more until they are refused.
const MAX_INLINE_DATA: u32 = 4096;

pub type Qp = Object<VerbsQp, QueuePair>;
pub type QpTable = Table<Hold<Qp>>;

/// Our half of a QP.
pub struct QueuePair {
    /// None if the QP has an SRQ. Always shared: whichever thread learns of an error flushes it.
    receives: Option<Lock<ReceiveQueue>>,
    pub(crate) sends: SendRules,
    /// Only if the `ibv_wr_*` calls were asked for, or inline data was granted.
    pub(crate) extension: Option<Box<Extension>>,
    pub(crate) table: &'static QpTable,
    _domain: Option<Hold<Pd>>,
}

/// What batches and inline data take.
pub struct Extension {
    pub max_inline_data: u32,
    pub draft: Lock<Draft>,
    pub progress: Progress,
    pub validator: Validator,
}

fn no_such_transport(qp_type: QpType) -> Errno {
    refuse!(EOPNOTSUPP, "the device has no {qp_type} QPs; use RC, UC or UD")
}

/// Types that take the usual arguments go on to the kernel, which has its own order of checks.
pub fn check_type(qp_type: QpType) -> Result<()> {
    match qp_type {
        QpType::RC | QpType::UC | QpType::UD | QpType::RAW_PACKET | QpType::DRIVER => Ok(()),
        QpType::XRC_SEND | QpType::XRC_RECV => Err(no_such_transport(qp_type)),
        _ => Err(refuse!(EINVAL, "{qp_type} is no type of QP; use RC, UC or UD")),
    }
}

pub fn create<P>(
    driver: Driver,
    table: &'static QpTable,
    regions: &'static RegionTable,
    request: &QpRequest<'_, P>,
) -> Result<(Hold<Qp>, QpCap)>
where
    P: Provider<Qp = QueuePair, Cq = CompletionQueue> + Batch<Provider = P>,
{
    let qp_type = request.qp_type();
    let offered = driver.opcode_mask(qp_type);
    let missing = request.send_ops.unwrap_or_default().difference(offered);
    if !missing.is_empty() {
        let driver = driver.name();
        bail!(EOPNOTSUPP, "{qp_type} on {driver} has no {missing}; it has {offered}");
    }

    let inline = request.cap.max_inline_data;
    if inline > MAX_INLINE_DATA {
        bail!(EINVAL, "max_inline_data is {inline}; ask for at most {MAX_INLINE_DATA}");
    }

    // Inline data reaches the kernel as an SGE.
    let max_send_sge = request.cap.max_send_sge.max((inline > 0).into());
    let request = &request.with_cap(QpCap { max_send_sge, ..request.cap });
    let mut reply = RingResponse::default();
    let (mut qp, mut cap) =
        New::create_qp(request, DriverData::new(&(), &mut reply)).map_err(|errno| match errno {
            Errno::EOPNOTSUPP if offered.is_empty() => no_such_transport(qp_type),
            _ => errno,
        })?;
    let info = MmapInfo { offset: reply.offset, depth: cap.max_recv_wr };
    let map = || ReceiveRing::map(request.pd.kernel(), info, cap.max_recv_sge);
    let ring = (!request.has_srq()).then(map).transpose()?;
    let most = if request.send_ops.is_some() { u32::MAX } else { MAX_REQUESTS as u32 };
    let batch = cap.max_send_wr.clamp(1, most);
    // Where the locked-memory limit leaves no room, none is granted, as by the C providers.
    let bounce = (inline > 0)
        .then(|| bounce_ring(table, request.pd, cap.max_send_wr + batch, inline).ok())
        .flatten();
    cap.max_inline_data = if bounce.is_some() { inline } else { 0 };
    let mut extension = None;
    if request.send_ops.is_some() || bounce.is_some() {
        let mut draft = Draft::new(cap, batch, request.signal_all)?;
        draft.bounce = bounce;
        extension = Some(heap::boxed(Extension {
            max_inline_data: cap.max_inline_data,
            draft: Lock::new(draft),
            progress: Progress::default(),
            validator: Validator::new(regions),
        })?);
        request.send_cq.observe_all();
    }
    if request.send_ops.is_some() {
        qp.set_batch::<P>();
    }
    let qp = qp.finish(QueuePair {
        receives: ring.map(|ring| Lock::new(ReceiveQueue::new(ring, request.recv_cq.hold()))),
        sends: SendRules::new(offered, cap.max_send_sge, request.datagrams()),
        extension,
        table,
        _domain: request.pd.hold_parent(),
    });
    table.insert(qp.number(), qp.hold())?;
    Ok((qp, cap))
}

fn bounce_ring(table: &'static QpTable, pd: &Pd, slots: u32, bytes: u32) -> Result<BounceRing> {
    let mut ring = BounceRing::new(slots.into(), bytes)?;
    pinning::add_owner(table)?;
    pinning::register(&mut ring, pd).map(|()| ring)
}

/// Lets go of all that `qp` has in the kernel and in its device, once it has been destroyed.
pub fn retire(qp: &Qp) {
    // Another thread may already have been given the number for a new QP, which must stay.
    qp.table.remove_if(qp.number(), |listed| core::ptr::eq(&**listed, qp));
    // A poller may hold the QP a little longer, and the ring must not keep the PD busy meanwhile.
    if let Some(mut draft) = qp.extension.as_ref().and_then(|it| it.draft.try_lock()) {
        draft.bounce = None;
    }
}

pub fn modify<P: Provider<Cq = CompletionQueue>>(qp: &Qp, change: &QpChange) -> Result<()> {
    match (&qp.receives, change.state()) {
        (Some(queue), Some(target)) => queue.lock().modify::<P, _>(qp, change, target)?,
        _ => qp.modify(change)?,
    }
    if let Some(extension) = &qp.extension {
        extension.validator.note(change);
        if change.state() == Some(QpState::RESET) {
            extension.progress.note_reset();
        }
    }
    Ok(())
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

impl RingOwner for QpTable {
    fn release_idle_rings(&self) -> bool {
        let mut any = false;
        self.for_each(|qp| {
            let Some(extension) = qp.extension.as_ref().filter(|it| it.max_inline_data > 0) else {
                return;
            };
            let Some(mut draft) = extension.draft.try_lock() else { return };
            draft.occupancy.catch_up(&extension.progress);
            let queued = draft.occupancy.queued();
            any |= draft.bounce.as_mut().is_some_and(|ring| ring.deregister_if_idle(queued));
        });
        any
    }
}

impl Observer for QpTable {
    fn polled(&self, wc: &Wc) {
        if wc.opcode.0 & WcOpcode::RECV.0 == 0 {
            self.get(wc.qp_num, |qp| {
                qp.extension.as_ref().map(|it| it.progress.count_completion())
            });
        }
        if wc.status != WcStatus::SUCCESS {
            if let Some(qp) = self.get(wc.qp_num, |qp| qp.hold()) {
                suspect_failure(&qp);
            }
        }
    }
}
