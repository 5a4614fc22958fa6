//! A queue pair, and the forms in which admin commands describe one.

use ferrule_abi::verbs::QpState;

use super::completion_queue::SubCq;
use super::event_counters::QpEvents;
use super::outbox::Outbox;
pub use super::qp_type::Transport;
use super::receive_queue::ReceiveQueue;
use super::send_queue::SendQueue;
use crate::base::ids::{CounterNumber, Cqn, Pdn, Qpn};
use crate::base::shared::SharedMemory;

/// The RNR retry count that means "for ever".
pub(super) const RETRY_FOR_EVER: u8 = 7;

/// A QP to create. The rings are exactly as long as the command says, and the doorbells zero.
#[allow(missing_docs, reason = "named as in the admin command")]
pub struct QpSpec {
    pub pd: Pdn,
    pub transport: Transport,
    pub send_cq: Cqn,
    pub recv_cq: Cqn,
    pub send_depth: u32,
    pub send_ring: SharedMemory,
    pub send_doorbell: SharedMemory,
    pub recv_depth: u32,
    pub recv_ring: SharedMemory,
    pub recv_doorbell: SharedMemory,
    pub service_level: u8,
    pub unsolicited_write_recv: bool,
    pub long_ids: bool,
}

/// What the device chose for a new QP.
#[derive(Clone, Copy, Debug)]
pub struct CreatedQp {
    /// Its number, which is also its handle.
    pub qpn: Qpn,
    /// The ring of its send CQ that it completes on.
    pub send_sub_cq: u16,
    /// The ring of its receive CQ that it completes on.
    pub recv_sub_cq: u16,
}

/// What a query returns.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "named as in verbs")]
pub struct QpAttributes {
    pub state: QpState,
    pub qkey: u32,
    pub sq_psn: u32,
    pub rnr_retry: u8,
    pub sq_draining: bool,
}

impl QpAttributes {
    pub(super) const RESET: Self = Self {
        state: QpState::RESET,
        qkey: 0,
        sq_psn: 0,
        rnr_retry: RETRY_FOR_EVER,
        sq_draining: false,
    };
}

/// The attributes to modify. The driver has checked that the transition exists.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "named as in verbs")]
pub struct QpChange {
    pub state: Option<QpState>,
    pub qkey: Option<u32>,
    pub sq_psn: Option<u32>,
    pub rnr_retry: Option<u8>,
}

pub(super) struct QueuePair {
    pub number: u16,
    /// Changes at a reset, and differs from that of any earlier QP.
    pub incarnation: u64,
    pub pd: Pdn,
    pub transport: Transport,
    pub unsolicited_write_recv: bool,
    pub attributes: QpAttributes,
    pub send: SendQueue,
    pub receive: ReceiveQueue,
    pub send_cq: SubCq,
    pub recv_cq: SubCq,
    pub outbox: Outbox,
    pub counters: Vec<(CounterNumber, QpEvents)>,
}
