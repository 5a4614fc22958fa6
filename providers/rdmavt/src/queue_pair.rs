//! Creating queue pairs.

use ferrule_abi::rdmavt::{RingResponse, Transport};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{QpCap, QpType, SendOps};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Lock;
use ferrule_core::objects::{Context, Hold, New, Object, Pd, QpRequest};
use ferrule_core::{Errno, Result, refuse};

use crate::batch::{Builder, Draft};
use crate::qp_table::QpTable;
use crate::receive_queue::ReceiveQueue;
use crate::ring::{Offer, ReceiveRing};
use crate::send_queue::SendRules;
use crate::{Adapter, Rdmavt};

pub type Qp = Object<VerbsQp, QueuePair>;

/// Our half of a QP.
pub struct QueuePair {
    pub(crate) receives: ReceiveQueue,
    pub(crate) sends: SendRules,
    /// The `ibv_wr_*` batch. It has no room unless that API was asked for.
    pub(crate) draft: Lock<Draft>,
    pub(crate) table: &'static QpTable,
    _domain: Option<Hold<Pd>>,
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

pub fn create<A: Adapter>(
    context: &'static Context<Rdmavt<A>>,
    request: &QpRequest<'_, Rdmavt<A>>,
) -> Result<(Hold<Qp>, QpCap)> {
    let qp_type = request.qp_type();
    let transport = Transport::from_qp_type(qp_type);
    let offered = transport.map_or(SendOps::empty(), |transport| A::DRIVER.opcode_mask(transport));
    let missing = request.send_ops.unwrap_or_default().difference(offered);
    if !missing.is_empty() {
        let driver = A::DRIVER.name();
        return Err(refuse!(
            EOPNOTSUPP,
            "{qp_type} on {driver} has no {missing}; it has {offered}"
        ));
    }

    let (sharing, mut reply) = (request.pd.sharing(), RingResponse::default());
    let (mut qp, cap) =
        New::create_qp(request, DriverData::new(&(), &mut reply)).map_err(|errno| {
            match (errno, transport) {
                (Errno::EOPNOTSUPP, None) => no_such_transport(qp_type),
                _ => errno,
            }
        })?;
    let offer = Offer { key: reply.offset, depth: cap.max_recv_wr };
    let map = || ReceiveRing::map(context.kernel(), offer, cap.max_recv_sge);
    let ring = (!request.has_srq()).then(map).transpose()?;
    let mut draft = Draft::default();
    if request.send_ops.is_some() {
        draft = Draft::with_room(cap.max_send_wr, cap.max_send_sge)?;
        qp.set_batch::<Builder<A>>();
    }
    let qp = qp.finish(QueuePair {
        receives: ReceiveQueue::new(ring, sharing),
        sends: SendRules::new(offered, cap.max_send_sge, request.datagrams()),
        draft: Lock::new(draft),
        table: &context.qps,
        _domain: request.pd.hold_parent(),
    });
    context.qps.insert(&qp)?;
    Ok((qp, cap))
}
