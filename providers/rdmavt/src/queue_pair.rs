//! Queue pairs: their parts, and what concerns both of their queues.

use ferrule_abi::rdmavt::{Driver, RingResponse, Transport};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{QpCap, QpState, QpType, SendOps, Wc, WcOpcode, WcStatus};
use ferrule_core::boundary::{Batch, Posted, RecvWr};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Lock;
use ferrule_core::objects::{Hold, New, Object, Pd, QpChange, QpRequest};
use ferrule_core::{Errno, Provider, Result, heap, refuse};

use crate::completion_queue::{CompletionQueue, Observer};
use crate::draft::Draft;
use crate::occupancy::Progress;
use crate::receive_queue::ReceiveQueue;
use crate::ring::{MmapInfo, ReceiveRing};
use crate::send_queue::SendRules;
use crate::table::Table;
use crate::validation::{RegionTable, Validator};

pub type Qp = Object<VerbsQp, QueuePair>;
pub type QpTable = Table<Hold<Qp>>;

/// Our half of a QP.
pub struct QueuePair {
    /// None if the QP has an SRQ. Always shared: whichever thread learns of an error flushes it.
    receives: Option<Lock<ReceiveQueue>>,
    pub(crate) sends: SendRules,
    /// Only if the `ibv_wr_*` calls were asked for.
    pub(crate) extension: Option<Box<Extension>>,
    pub(crate) table: &'static QpTable,
    _domain: Option<Hold<Pd>>,
}

/// What posting a batch as a whole takes.
pub struct Extension {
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
    let transport = Transport::from_qp_type(qp_type);
    let offered = transport.map_or(SendOps::empty(), |transport| driver.opcode_mask(transport));
    let missing = request.send_ops.unwrap_or_default().difference(offered);
    if !missing.is_empty() {
        let driver = driver.name();
        return Err(refuse!(
            EOPNOTSUPP,
            "{qp_type} on {driver} has no {missing}; it has {offered}"
        ));
    }

    let mut reply = RingResponse::default();
    let (mut qp, cap) =
        New::create_qp(request, DriverData::new(&(), &mut reply)).map_err(|errno| {
            match (errno, transport) {
                (Errno::EOPNOTSUPP, None) => no_such_transport(qp_type),
                _ => errno,
            }
        })?;
    let info = MmapInfo { offset: reply.offset, depth: cap.max_recv_wr };
    let map = || ReceiveRing::map(request.pd.kernel(), info, cap.max_recv_sge);
    let ring = (!request.has_srq()).then(map).transpose()?;
    let mut extension = None;
    if request.send_ops.is_some() {
        extension = Some(heap::boxed(Extension {
            draft: Lock::new(Draft::new(cap, request.signal_all)?),
            progress: Progress::default(),
            validator: Validator::new(regions),
        })?);
        qp.set_batch::<P>();
        request.send_cq.observe_all();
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
