//! One device: its port, its QPs, and the other objects that every driver keeps alike.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use ferrule_abi::uverbs::{QpDest, QueryDeviceResp, QueryQpResp};
use ferrule_abi::verbs::{QpState, WcStatus};

use super::context::{QpContext, Scope};
use super::multicast::Groups;
use super::packet::{Loss, MAX_QPN, MTU_256, Outcome, Run};
use super::port::{Port, Receives, WorkQueues};
use super::qp_state::QpInit;
use super::queue_pair::Qp;
use super::requester::Requester;
use super::responder::Responder;
use crate::base::host::Host;
use crate::base::ids::{Ahn, Pdn, Qpn};
use crate::base::refusal::Result;
use crate::base::region::Key;
use crate::require;

/// Objects of one kind. Numbers rise, so that a freed one returns as late as possible.
#[derive(Debug)]
pub struct Table<N, T> {
    entries: HashMap<N, T>,
    issued: u32,
    limit: u32,
    plural: &'static str,
}

impl<N: Copy + Eq + Hash + From<u32>, T> Table<N, T> {
    /// An empty table for at most `limit` objects.
    pub fn new(limit: u32, plural: &'static str) -> Self {
        Self { entries: HashMap::new(), issued: 0, limit, plural }
    }

    /// Adds the object that `make` makes for a new number.
    pub fn insert(&mut self, make: impl FnOnce(N) -> Result<T>) -> Result<N> {
        /// QPs 0 and 1 are for management, and the last number means multicast.
        const FIRST: u32 = 2;
        let Self { limit, plural, .. } = *self;
        let has_room = self.entries.len() < limit as usize;
        require!(has_room, ENOMEM, "the device has its limit of {limit} {plural}");
        loop {
            let number = N::from(FIRST + self.issued);
            self.issued = (self.issued + 1) % (MAX_QPN - FIRST);
            if let Entry::Vacant(entry) = self.entries.entry(number) {
                entry.insert(make(number)?);
                return Ok(number);
            }
        }
    }

    /// An object that is known to exist.
    pub fn get(&mut self, number: N) -> &mut T {
        self.entries.get_mut(&number).expect("only an object that exists is named")
    }

    /// Removes an object.
    pub fn remove(&mut self, number: N) {
        self.entries.remove(&number);
    }
}

/// A device whose rings are `Q`.
pub struct Device<Q> {
    /// What its QPs share.
    pub port: Port,
    /// Its receive and completion queues.
    pub queues: Q,
    /// Its limits.
    pub limits: QueryDeviceResp,
    /// Its protection domains.
    pub pds: Table<Pdn, ()>,
    /// Its address handles.
    pub addresses: Table<Ahn, (Pdn, QpDest)>,
    /// Its multicast groups.
    pub groups: Groups,
    /// How many regions it has.
    pub regions: u32,
    qps: Table<Qpn, (QpContext, Requester, Responder)>,
    /// Every QP that has sends outstanding, and some that had. Deregistration looks only at these.
    pub(super) senders: BTreeSet<Qpn>,
}

impl<Q: WorkQueues> Device<Q> {
    /// A device with no objects.
    pub fn new(port: Port, queues: Q, limits: QueryDeviceResp) -> Self {
        Self {
            port,
            queues,
            limits,
            pds: Table::new(limits.max_pd, "PDs"),
            addresses: Table::new(limits.max_ah, "address handles"),
            groups: Groups::default(),
            regions: 0,
            qps: Table::new(limits.max_qp, "QPs"),
            senders: BTreeSet::new(),
        }
    }

    /// Adds a QP in the reset state, with the capacities in `init`, for the process `owner`.
    /// `add_queues` gives it its rings.
    pub fn create_qp(
        &mut self,
        init: &QpInit,
        owner: u32,
        add_queues: impl FnOnce(&mut Q, Qpn) -> Result<()>,
    ) -> Result<Qpn> {
        let mut attr = QueryQpResp { path_mtu: MTU_256, ..init.attributes() };
        if init.srq.is_some() {
            (attr.max_recv_wr, attr.max_recv_sge) = (0, 0);
        }
        self.qps.insert(|number| {
            add_queues(&mut self.queues, number)?;
            let context = QpContext {
                number,
                transport: init.qp_type,
                pd: init.pd,
                state: QpState::RESET,
                attr,
                receives: init.srq.map_or(Receives::Own(number), Receives::Shared),
                send_cq: init.send_cq,
                recv_cq: init.recv_cq,
                owner,
                held: None,
                connection: 0,
                is_ready: false,
                timer: None,
            };
            Ok((context, Requester::default(), Responder::default()))
        })
    }

    /// Removes a QP, discarding its sends.
    pub fn destroy_qp(&mut self, host: &mut Host, number: Qpn) {
        self.qp(host, number).reset();
        self.qps.remove(number);
        self.senders.remove(&number);
    }

    /// A QP that is known to exist.
    pub fn qp<'a>(&'a mut self, host: &'a mut Host, number: Qpn) -> Qp<'a> {
        let (qp, requester, responder) = self.qps.get(number);
        let scope = Scope { qp, port: &mut self.port, queues: &mut self.queues, host };
        Qp { scope, requester, responder, limits: &self.limits }
    }

    /// The QP whose turn it is. Those that were destroyed while they waited are passed over.
    pub(super) fn next_ready(&mut self) -> Option<Qpn> {
        std::iter::from_fn(|| self.port.ready.pop_front()).find(|number| {
            let entry = self.qps.entries.get_mut(number);
            entry.is_some_and(|(qp, ..)| std::mem::take(&mut qp.is_ready))
        })
    }

    /// Wakes the QPs whose timers have expired, or whose wait for the send engine has ended.
    pub(super) fn wake(&mut self, host: &mut Host) {
        let now = host.now;
        while let Some(&(_, number)) = self.port.timers.first().filter(|&&(end, _)| end <= now) {
            let Qp { requester, scope, .. } = &mut self.qp(host, number);
            requester.time_out(scope);
        }
        for number in self.port.engine.wake(&self.port.hooks, now) {
            self.qp(host, number).scope.schedule();
        }
    }

    /// Hands a run to the QP `number`.
    pub(super) fn receive(&mut self, host: &mut Host, number: Qpn, run: &Run) -> Outcome {
        if !self.qps.entries.contains_key(&number) {
            self.port.counters.drops += u64::from(run.count);
            return Outcome::Lost(Loss::NoQp(number));
        }
        let Qp { responder, scope, .. } = &mut self.qp(host, number);
        responder.respond(scope, run)
    }

    /// Notes that a region of `pd` has gone, and fails the QPs whose outstanding sends use it.
    pub fn forget_region(&mut self, host: &mut Host, pd: Pdn) {
        self.regions -= 1;
        self.port.invalidated.retain(|&key| host.regions.get(key).is_some());
        let mut senders = std::mem::take(&mut self.senders);
        senders.retain(|&number| {
            let Qp { requester: Requester { sq, .. }, scope, .. } = &mut self.qp(host, number);
            let mut sges = sq.wqes.iter().flat_map(|wqe| &wqe.sges).filter(|sge| sge.length > 0);
            if scope.qp.pd == pd && sges.any(|sge| scope.host.regions.get(Key(sge.lkey)).is_none())
            {
                let why = "a region was deregistered while a send of the QP used it";
                scope.fail(WcStatus::LOC_PROT_ERR, &why);
            }
            !sq.wqes.is_empty()
        });
        self.senders = senders;
    }
}
