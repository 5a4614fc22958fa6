//! One device: its objects, their numbers and their limits.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use ferrule_abi::rdmavt::{Driver, Transport};
use ferrule_abi::uverbs::QueryDeviceResp;
use ferrule_abi::verbs::WcStatus;

use super::adapter;
use super::multicast::Groups;
use super::packet::{Loss, Outcome, Run};
use super::qp::Qp;
use super::qp_attributes::MAX_QPN;
use super::requester::Destination;
use super::scope::{Port, Scope};
use crate::base::fault::Hooks;
use crate::base::host::Host;
use crate::base::ids::{Ahn, NodeId, Pdn, Qpn};
use crate::base::refusal::Result;
use crate::base::region::Key;
use crate::kernel::driver::AhAttr;
use crate::require;

/// Hands out object numbers in rising order, so that a freed one returns as late as possible.
#[derive(Debug, Default)]
pub struct Numbers {
    issued: u32,
}

impl Numbers {
    /// A number that `table` lacks, unless it already holds `limit` objects of the kind `what`.
    pub fn allocate<N: Eq + Hash, T>(
        &mut self,
        table: &HashMap<N, T>,
        make: fn(u32) -> N,
        limit: u32,
        what: &str,
    ) -> Result<N> {
        /// QPs 0 and 1 are for management, and the last number means multicast.
        const FIRST: u32 = 2;
        require!(
            table.len() < limit as usize,
            ENOMEM,
            "the device has its limit of {limit} {what}"
        );
        loop {
            let number = make(FIRST + self.issued);
            self.issued = (self.issued + 1) % (MAX_QPN - FIRST);
            if !table.contains_key(&number) {
                return Ok(number);
            }
        }
    }
}

/// A device.
#[derive(Debug)]
pub struct Device {
    /// What its QPs share.
    pub port: Port,
    /// Its limits.
    pub limits: QueryDeviceResp,
    /// Its queue pairs.
    pub qps: HashMap<Qpn, Qp>,
    /// Its protection domains.
    pub pds: HashMap<Pdn, ()>,
    /// Its address handles.
    pub addresses: HashMap<Ahn, (Pdn, AhAttr)>,
    /// Its multicast groups.
    pub groups: Groups,
    /// How many regions it has.
    pub regions: u32,
    /// Numbers for its QPs.
    pub qp_numbers: Numbers,
    /// Numbers for its other objects, which users never see.
    pub numbers: Numbers,
    /// How many times a QP has left the reset state.
    pub connections: u64,
    /// Every QP that has sends outstanding, and some that had. Deregistration looks only at these.
    pub senders: BTreeSet<Qpn>,
}

impl Device {
    /// A device with no objects.
    pub fn new(driver: Driver, node: NodeId, hooks: Hooks) -> Self {
        Self {
            port: Port::new(driver, node, hooks),
            limits: adapter::device_attr(driver, node),
            qps: HashMap::new(),
            pds: HashMap::new(),
            addresses: HashMap::new(),
            groups: Groups::default(),
            regions: 0,
            qp_numbers: Numbers::default(),
            numbers: Numbers::default(),
            connections: 0,
            senders: BTreeSet::new(),
        }
    }

    /// A QP that is known to exist, with its surroundings.
    pub fn qp<'a>(&'a mut self, host: &'a mut Host, number: Qpn) -> (&'a mut Qp, Scope<'a>) {
        let qp = self.qps.get_mut(&number).expect("only a QP that exists is named");
        (qp, Scope { port: &mut self.port, host })
    }

    /// The QP whose turn it is. Those that were destroyed while they waited are passed over.
    pub fn next_ready(&mut self) -> Option<Qpn> {
        loop {
            let number = self.port.ready.pop_front()?;
            if self.qps.get_mut(&number).is_some_and(|qp| std::mem::take(&mut qp.is_ready)) {
                return Some(number);
            }
        }
    }

    /// Wakes the QPs whose timers have expired, or whose wait for the send engine has ended.
    pub fn wake(&mut self, host: &mut Host) {
        let now = host.now;
        while let Some(&(_, number)) = self.port.timers.first().filter(|&&(end, _)| end <= now) {
            let (qp, scope) = &mut self.qp(host, number);
            qp.time_out(scope);
        }
        let Port { engine, hooks, .. } = &mut self.port;
        if engine.has_backlog() {
            let woken = if hooks.engine_stalled() {
                engine.expire(hooks, now)
            } else {
                engine.resume(hooks, now)
            };
            for number in woken {
                let (qp, scope) = &mut self.qp(host, number);
                qp.schedule(scope);
            }
        }
    }

    /// Hands a run that came from the device `from` to the QP `number`.
    pub fn receive(
        &mut self,
        host: &mut Host,
        number: Qpn,
        run: &Run,
        to: &Destination,
        from: NodeId,
    ) -> Outcome {
        let Some(qp) = self.qps.get_mut(&number) else {
            self.port.counters.drops += u64::from(run.count);
            return Outcome::Lost(Loss::NoQp(number));
        };
        let scope = &mut Scope { port: &mut self.port, host };
        match run.transport {
            Transport::Ud => qp.take_datagram(scope, run, to, adapter::gid(from)),
            _ => qp.respond(scope, run),
        }
    }

    /// Fails the QPs whose outstanding sends use a region of `pd` that has gone, as rdmavt does so
    /// that deregistration need not wait for them.
    pub fn forget_region(&mut self, host: &mut Host, pd: Pdn) {
        self.regions -= 1;
        self.port.invalidated.retain(|&key| host.regions.get(key).is_some());
        self.senders.retain(|number| {
            let Some(qp) = self.qps.get_mut(number) else { return false };
            let mut sges = qp.sq.wqes.iter().flat_map(|wqe| &wqe.sges).filter(|sge| sge.length > 0);
            if qp.pd == pd && sges.any(|sge| host.regions.get(Key(sge.lkey)).is_none()) {
                let why = "a region was deregistered while a send of the QP used it";
                qp.fail(&mut Scope { port: &mut self.port, host }, WcStatus::LOC_PROT_ERR, &why);
            }
            !qp.sq.wqes.is_empty()
        });
    }
}
