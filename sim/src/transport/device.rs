//! One device: its port, its QPs, and the other objects that every driver keeps alike.

use std::collections::BTreeSet;

use ferrule_abi::uverbs::{QpDest, QueryDeviceResp, QueryQpResp};
use ferrule_abi::verbs::{QpState, WcStatus};

use super::context::{QpContext, Scope};
use super::multicast::Groups;
use super::packet::{Loss, MTU_256, Outcome, Run};
use super::port::{Port, Receives, WorkQueues};
use super::qp_state::QpInit;
use super::queue_pair::Qp;
use super::requester::Requester;
use super::responder::Responder;
use super::table::Table;
use super::window::Windows;
use crate::base::host::Host;
use crate::base::ids::{Ahn, Pdn, Qpn};
use crate::base::refusal::Result;
use crate::base::region::Key;
use crate::require;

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
    /// Its memory windows.
    pub windows: Windows,
    regions: u32,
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
            windows: Windows::new(limits.max_mw),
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
                is_draining: false,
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
        let scope = Scope {
            qp,
            port: &mut self.port,
            queues: &mut self.queues,
            windows: &mut self.windows,
            host,
        };
        Qp { scope, requester, responder }
    }

    /// The QP whose turn it is. Those that were destroyed while they waited are passed over.
    pub(super) fn next_ready(&mut self) -> Option<Qpn> {
        std::iter::from_fn(|| self.port.ready.pop_front()).find(|&number| {
            self.qps.find(number).is_some() && std::mem::take(&mut self.qps.get(number).0.is_ready)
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
        if self.qps.find(number).is_none() {
            self.port.counters.drops += u64::from(run.count);
            return Outcome::Lost(Loss::NoQp(number));
        }
        let Qp { responder, scope, .. } = &mut self.qp(host, number);
        responder.respond(scope, run)
    }

    /// Counts a region against the device's limit.
    pub fn add_region(&mut self) -> Result<()> {
        let limit = self.limits.max_mr;
        require!(self.regions < limit, ENOMEM, "the device has its limit of {limit} regions");
        self.regions += 1;
        Ok(())
    }

    /// Notes that a region has gone.
    pub fn forget_region(&mut self, host: &Host) {
        self.regions -= 1;
        self.port.invalidated.retain(|&key| host.regions.get(key).is_some());
    }

    /// Fails the QPs of `pd` whose outstanding sends use a region that has gone.
    pub fn fail_stranded_sends(&mut self, host: &mut Host, pd: Pdn) {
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
