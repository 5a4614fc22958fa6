//! What a QP can reach while it works: the rest of its device, and the host.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt;

use ferrule_abi::rdmavt::Driver;
use ferrule_abi::verbs::{Access, EventType, Wc, WcStatus};
use ferrule_trace as trace;

use super::counters::PortCounters;
use super::cq::Cq;
use super::engine::Engine;
use super::recv_queue::RecvQueue;
use crate::base::fault::Hooks;
use crate::base::host::{Event, Host, Subject, Time};
use crate::base::ids::{Cqn, NodeId, Pdn, Qpn, Srqn};
use crate::base::memory::Span;
use crate::base::region::{Key, KeyError};
use crate::kernel::driver::Sge;

/// Everything of a device that its QPs share.
#[derive(Debug)]
pub struct Port {
    /// Which driver the device has.
    pub driver: Driver,
    /// Which device it is.
    pub node: NodeId,
    /// Its fault rules and trace.
    pub hooks: Hooks,
    /// Whether the cable is in.
    pub link_up: bool,
    /// Its completion queues.
    pub cqs: HashMap<Cqn, Cq>,
    /// Its shared receive queues.
    pub srqs: HashMap<Srqn, RecvQueue>,
    /// Keys that a `SEND_WITH_INV` has invalidated, of regions that are still registered.
    pub invalidated: HashSet<Key>,
    /// The QPs that wait for a turn.
    pub ready: VecDeque<Qpn>,
    /// The QPs that wait for a time.
    pub timers: BTreeSet<(Time, Qpn)>,
    /// Its send engine.
    pub engine: Engine,
    /// Its counters.
    pub counters: PortCounters,
}

impl Port {
    /// A port that is up and has no objects.
    pub fn new(driver: Driver, node: NodeId, hooks: Hooks) -> Self {
        Self {
            driver,
            node,
            hooks,
            link_up: true,
            cqs: HashMap::new(),
            srqs: HashMap::new(),
            invalidated: HashSet::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            engine: Engine::default(),
            counters: PortCounters::default(),
        }
    }
}

/// Why a key does not grant an access.
#[derive(Debug, thiserror::Error)]
pub enum Denied {
    /// The region does not allow it.
    #[error(transparent)]
    Region(#[from] KeyError),
    /// A peer has invalidated the key.
    #[error("key {0} was invalidated by a SEND_WITH_INV")]
    Invalidated(Key),
}

/// A port and its host, borrowed together.
pub struct Scope<'a> {
    /// The QP's device.
    pub port: &'a mut Port,
    /// The clock, the regions and the events.
    pub host: &'a mut Host,
}

impl Scope<'_> {
    /// Raises an asynchronous event.
    pub fn raise(&mut self, subject: Subject, event: EventType) {
        self.host.events.push(Event::Async(self.port.node, subject, event));
    }

    /// Records why a request is about to complete with an error.
    pub fn explain(&self, qp: Qpn, wr_id: u64, status: WcStatus, why: &dyn fmt::Display) {
        self.port.hooks.cause(qp.0, wr_id, status.0, 0, format_args!("{why}"));
    }

    /// Adds a completion to a CQ. Returns false if the CQ has overflowed.
    pub fn enter(&mut self, cq: Cqn, entry: &Wc, solicited: bool) -> bool {
        let queue = self.port.cqs.get_mut(&cq).expect("a CQ outlives its QPs");
        let Some(entered) = queue.enter(entry, solicited) else {
            self.raise(Subject::Cq(cq), EventType::CQ_ERR);
            return false;
        };
        self.port.hooks.trace(|| trace::Event::CqEnter {
            qpn: entry.qp_num,
            slot: entered.slot,
            wr_id: entry.wr_id,
            status: entry.status.0,
            opcode: entry.opcode.0,
            length: entry.byte_len,
        });
        if entered.notifies {
            self.host.events.push(Event::Completion(self.port.node, cq));
        }
        true
    }

    /// Checks an access by remote key.
    pub fn resolve(
        &self,
        pd: Pdn,
        key: Key,
        address: u64,
        len: u64,
        needed: Access,
    ) -> Result<Span, Denied> {
        if self.port.invalidated.contains(&key) {
            return Err(Denied::Invalidated(key));
        }
        Ok(self.host.regions.resolve(self.port.node, pd, key, address, len, needed)?)
    }

    /// Checks a request's own buffers. Empty ones are skipped, whatever their keys.
    pub fn resolve_local(
        &self,
        pd: Pdn,
        sges: &[Sge],
        needed: Access,
    ) -> Result<Vec<Span>, Denied> {
        let resolve = |sge: &Sge| {
            let key = Key(sge.lkey);
            // rdmavt takes a local address as a virtual one, even if the region has another iova.
            let region = self.host.regions.get(key);
            let shift = region.map_or(0, |region| region.iova.wrapping_sub(region.address));
            self.resolve(pd, key, sge.addr.wrapping_add(shift), sge.length.into(), needed)
        };
        sges.iter().filter(|sge| sge.length > 0).map(resolve).collect()
    }

    /// Invalidates a key of `pd`. Returns false if there is no such key.
    pub fn invalidate(&mut self, pd: Pdn, key: Key) -> bool {
        let region = self.host.regions.get(key);
        let exists = region.is_some_and(|region| region.node == self.port.node && region.pd == pd);
        if exists {
            self.port.invalidated.insert(key);
        }
        exists
    }
}
