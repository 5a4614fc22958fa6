//! What the QPs of one device share, and what a model must supply for them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::Duration;

use ferrule_abi::verbs::{Gid, Sge, Wc, WcFlags, WcStatus, WrOpcode};

use super::engine::Engine;
use super::packet::Address;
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
    /// Requests posted in SQD wait for the next post after the return to RTS.
    pub resumes_at_next_post: bool,
    /// A QP that fails because its CQ overflowed raises no `QP_LAST_WQE_REACHED`.
    pub overflow_hides_last_wqe: bool,
    /// The request that the driver queues for itself, in a spare slot, when an RC QP enters RTS.
    pub own_request: Option<WrOpcode>,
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

/// One device's receive and completion queues, whose layout is the model's business. Only queues
/// that exist are named.
pub trait WorkQueues {
    /// Takes the oldest receive.
    fn take_receive(&mut self, queue: Receives) -> Option<Receive>;
    /// Notes that the receive just taken proved usable. Returns whether that crossed an SRQ's limit.
    fn use_receive(&mut self, queue: Receives) -> bool;
    /// Empties a QP's own receive queue, and returns the `wr_id`s.
    fn flush_receives(&mut self, qp: Qpn) -> Vec<u64>;
    /// Adds a completion, unless the CQ has overflowed.
    fn complete(&mut self, cq: Cqn, entry: &Wc, solicited: bool) -> Option<Entered>;
}

/// What a port has counted. Each driver has its own names for these.
#[derive(Debug, Default)]
pub struct PortCounters {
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
    /// Where packets find it.
    pub address: Address,
    /// The source in the route headers that it sends.
    pub gid: Gid,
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
    pub fn new(node: NodeId, address: Address, gid: Gid, quirks: Quirks, hooks: Hooks) -> Self {
        Self {
            node,
            address,
            gid,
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
}
