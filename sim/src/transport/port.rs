//! What the QPs of one device share, and what a model must supply for them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::Duration;

use ferrule_abi::uverbs::{QpDest, QueryPortResp};
use ferrule_abi::verbs::{Gid, LinkLayer, PortState, Sge, Wc, WcFlags, WcStatus, WrOpcode};

use super::engine::Engine;
use super::packet::{Address, MAX_MESSAGE, MTU_4096};
use crate::base::fault::Hooks;
use crate::base::host::Time;
use crate::base::ids::{Cqn, NodeId, Pdn, Qpn, Srqn};
use crate::base::region::Key;

/// The choices that the InfiniBand specification leaves to a driver, and its departures from it.
#[derive(Clone, Copy, Debug)]
pub struct Quirks {
    /// Messages within one port are copied and never become packets. PSNs and MTUs then need not
    /// match, a peer that is absent is not retried, and a UC sender learns of errors.
    pub copies_within_port: bool,
    /// The shortest wait for an acknowledgement.
    pub least_ack_wait: Duration,
    /// A `timeout` of 0 expires like any other, and does not mean for ever.
    pub zero_timeout_expires: bool,
    /// A local SGE holds a virtual address, even if its region has another `iova`.
    pub ignores_local_iova: bool,
    /// The buffers of a `SEND_WITH_INV` need `LOCAL_WRITE`.
    pub invalidating_send_needs_write: bool,
    /// The flag of a receive whose message invalidated a key.
    pub invalidated_flag: WcFlags,
    /// The status of a receive that is too short for its message.
    pub short_receive_status: WcStatus,
    /// A write of one packet takes its receive before its key is checked, and a bad key then fails
    /// that receive with this status.
    pub denied_receive_status: Option<WcStatus>,
    /// A reset zeroes the PSNs, the peer's number, the Q_Key and the rights.
    pub reset_clears_attributes: bool,
    /// Requests posted in SQD wait for the next post after the return to RTS.
    pub resumes_at_next_post: bool,
    /// A QP that fails because its CQ overflowed raises no `QP_LAST_WQE_REACHED`.
    pub overflow_hides_last_wqe: bool,
    /// The request that the driver queues for itself, in a spare slot, when an RC QP enters RTS.
    pub own_request: Option<WrOpcode>,
    /// A `SEND_WITH_INV` invalidates a region's key, and passes over any other. Otherwise it must
    /// name a window.
    pub invalidates_regions: bool,
    /// Reads and atomics are served even if `max_dest_rd_atomic` is 0.
    pub ignores_responder_resources: bool,
    /// The completion of a send with immediate data has `WITH_IMM`.
    pub flags_immediate_sends: bool,
    /// No `COMM_EST` is raised.
    pub hides_first_packet: bool,
    /// No `SQ_DRAINED` is raised.
    pub hides_drain: bool,
}

impl Quirks {
    /// A driver that has none.
    pub const NONE: Self = Self {
        copies_within_port: false,
        least_ack_wait: Duration::ZERO,
        zero_timeout_expires: false,
        ignores_local_iova: false,
        invalidating_send_needs_write: false,
        invalidated_flag: WcFlags::WITH_INV,
        short_receive_status: WcStatus::LOC_LEN_ERR,
        denied_receive_status: None,
        reset_clears_attributes: false,
        resumes_at_next_post: false,
        overflow_hides_last_wqe: false,
        own_request: None,
        invalidates_regions: false,
        ignores_responder_resources: false,
        flags_immediate_sends: false,
        hides_first_packet: false,
        hides_drain: false,
    };
}

/// Names a receive queue.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Receives {
    /// That of this QP.
    Own(Qpn),
    /// An SRQ.
    Shared(Srqn),
}

/// A receive that has left its queue.
#[derive(Debug)]
pub struct Receive {
    /// The caller's tag.
    pub wr_id: u64,
    /// The domain in which its keys must be.
    pub pd: Pdn,
    /// Its buffers, or `None` if it claims more than its slot can hold.
    pub sges: Option<Vec<Sge>>,
}

/// A completion that found room.
#[derive(Debug)]
pub struct Entered {
    /// Where it went.
    pub slot: u32,
    /// Whether it raises a completion event.
    pub notifies: bool,
}

/// One device's queues, whose layout is the model's business. Only queues
/// that exist are named.
pub trait WorkQueues {
    /// Takes the oldest receive.
    fn take_receive(&mut self, queue: Receives) -> Option<Receive>;
    /// Notes that the receive just taken proved usable. Returns whether that crossed an SRQ's limit.
    fn use_receive(&mut self, queue: Receives) -> bool;
    /// Empties a QP's own receive queue, and returns the `wr_id`s.
    fn flush_receives(&mut self, qp: Qpn) -> Vec<u64>;
    /// Frees the slot of a QP's oldest send, before any completion that it has.
    fn retire_send(&mut self, _: Qpn) {}
    /// Adds a completion, unless the CQ has overflowed.
    fn complete(&mut self, cq: Cqn, entry: &Wc, solicited: bool) -> Option<Entered>;
}

/// What a port has counted. Each driver has its own names for these.
#[derive(Debug, Default)]
pub struct PortCounters {
    /// Packets that left, answers included.
    pub packets_sent: u64,
    /// Packets that arrived, answers included.
    pub packets_received: u64,
    /// The answers among those.
    pub answers_received: u64,
    /// Sends that completed with success, signalled or not.
    pub sends: u64,
    /// Receives that did.
    pub receives: u64,
    /// Times that RC went back after a timeout or a gap.
    pub retries: u64,
    /// Requests that failed with `RETRY_EXC_ERR`.
    pub retries_exceeded: u64,
    /// Requests that failed with `RNR_RETRY_EXC_ERR`.
    pub rnr_retries_exceeded: u64,
    /// "Receiver not ready" answers sent.
    pub rnr_naks_sent: u64,
    /// Times that the link went down.
    pub link_downs: u64,
    /// Messages that a QP copied within its own port.
    pub looped: u64,
    /// Packets that RC sent again.
    pub resends: u64,
    /// "Receiver not ready" answers received.
    pub rnr_naks: u64,
    /// Refusals received.
    pub other_naks: u64,
    /// Acknowledgements that did not come in time.
    pub timeouts: u64,
    /// Packets that arrived and were discarded.
    pub drops: u64,
    /// Times that a QP found the send engine's ring full.
    pub engine_waits: u64,
    /// Gaps that this port reported.
    pub gaps_reported: u64,
    /// Requests that arrived twice.
    pub duplicates: u64,
    /// Gaps in responses to reads.
    pub read_gaps: u64,
    /// Gaps that peers reported.
    pub sequence_naks: u64,
    /// Datagrams with the wrong Q_Key. `query_port` reports these.
    pub qkey_violations: u32,
}

/// A device's only port.
#[derive(Debug)]
pub struct Port {
    /// Which device it belongs to.
    pub node: NodeId,
    /// Where packets find it on InfiniBand. On Ethernet they go by its GIDs.
    pub lid: Option<u16>,
    /// Its GIDs, of which there is at least one.
    pub gids: Vec<Gid>,
    /// Its driver's behaviour.
    pub quirks: Quirks,
    /// Its fault rules and trace.
    pub hooks: Hooks,
    /// Whether the cable is in.
    pub link_up: bool,
    /// Its counters.
    pub counters: PortCounters,
    /// Keys that a `SEND_WITH_INV` has invalidated, of regions that are still registered.
    pub(super) invalidated: HashSet<Key>,
    /// The QPs that wait for a turn.
    pub(super) ready: VecDeque<Qpn>,
    /// The QPs that wait for a time.
    pub(super) timers: BTreeSet<(Time, Qpn)>,
    pub(super) engine: Engine,
    /// How many times a QP has left the reset state.
    pub(super) connections: u64,
}

impl Port {
    /// A port that is up and idle.
    pub fn new(
        node: NodeId,
        lid: Option<u16>,
        gids: Vec<Gid>,
        quirks: Quirks,
        hooks: Hooks,
    ) -> Self {
        Self {
            node,
            lid,
            gids,
            quirks,
            hooks,
            link_up: true,
            counters: PortCounters::default(),
            invalidated: HashSet::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            engine: Engine::default(),
            connections: 0,
        }
    }

    /// The part of `query_port` that every driver answers alike. A link that is physically down is
    /// logically down too.
    pub fn attributes(&self) -> QueryPortResp {
        const POLLING: u8 = 2;
        const LINK_UP: u8 = 5;

        let (state, phys_state) =
            if self.link_up { (PortState::ACTIVE, LINK_UP) } else { (PortState::DOWN, POLLING) };
        QueryPortResp {
            max_msg_sz: MAX_MESSAGE,
            qkey_viol_cntr: self.counters.qkey_violations,
            lid: self.lid.unwrap_or(0),
            state: state.0 as u8,
            phys_state,
            max_mtu: MTU_4096,
            max_vl_num: 1,
            link_layer: self.lid.map_or(LinkLayer::ETHERNET, |_| LinkLayer::INFINIBAND).0,
            ..QueryPortResp::default()
        }
    }

    /// The GID from which `path` starts.
    pub(super) fn sgid(&self, path: &QpDest) -> Gid {
        *self.gids.get(usize::from(path.sgid_index)).unwrap_or(&self.gids[0])
    }

    /// The address from which `path` starts.
    pub(super) fn source(&self, path: &QpDest) -> Address {
        self.lid.map_or(Address::Gid(self.sgid(path)), Address::Lid)
    }

    /// Whether packets for `address` come here.
    pub(super) fn has(&self, address: Address) -> bool {
        match address {
            Address::Lid(lid) => self.lid == Some(lid),
            Address::Gid(gid) => self.gids.contains(&gid),
        }
    }
}
