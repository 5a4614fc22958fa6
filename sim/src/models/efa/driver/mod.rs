//! The kernel driver: what `efa.ko` checks, maps and counts between a verb and the device.
//!
//! This file only routes each verb to the [`Node`] of its device.

mod completion_counter;
mod completion_queue;
mod doorbells;
mod node;
mod queries;
mod queue_pair;
mod release;

use std::cell::OnceCell;

use ferrule_abi::efa::command::{create_comp_cntr, query_mr};
use ferrule_abi::uverbs::ioctl::{self, Method, Object};
use ferrule_abi::uverbs::{ModifyQp, QpCap, QpDest, QueryDeviceResp, QueryPortResp, QueryQpResp};
use ferrule_abi::verbs::QpAttrMask;

use self::node::{Node, NodeState};
use super::device::{Adapter, Network};
use super::profile::{KEEP_ALIVE_INTERVAL, Profile};
use crate::base::fault::{self, Hooks};
use crate::base::host::{Host, Time};
use crate::base::ids::{Ahn, Cqn, NodeId, Pdn, Qpn};
use crate::base::refusal::Result;
use crate::base::region::{Key, Region};
use crate::kernel::driver::{
    AttrKind, Call, CompletionCounters, Counters, CqInit, Driver, DriverAttr, Identity, Progress,
};
use crate::require;
use crate::transport::qp_state::QpInit;

pub(super) struct EfaDriver {
    profile: Profile,
    network: Network,
    nodes: Vec<NodeState>,
    /// With the engine off the queues are someone else's to play, and nothing may touch them.
    engine_is_on: bool,
    /// When the counters were first read, from which keep-alives are counted.
    started: OnceCell<Time>,
}

impl EfaDriver {
    /// A fabric with one device for each of `hooks`.
    pub fn new(profile: Profile, hooks: Vec<Hooks>, engine_is_on: bool) -> Self {
        let nodes = hooks.iter().map(|_| NodeState::default()).collect();
        let adapter = |(node, hooks)| Adapter::new(NodeId(node), profile.clone(), hooks);
        let network = Network::new((0..).zip(hooks).map(adapter).collect());
        Self { profile, network, nodes, engine_is_on, started: OnceCell::new() }
    }

    fn node(&mut self, node: NodeId) -> Node<'_> {
        let state = &mut self.nodes[usize::from(node.0)];
        Node { state, adapter: self.network.adapter_mut(node), profile: &self.profile }
    }

    fn catch_up(&mut self, call: &mut Call, qp: Qpn) {
        if self.engine_is_on {
            self.network.catch_up(call.host, call.caller.node, qp);
        }
    }

    /// Refuses an ioctl method that came after Linux 6.12.
    fn require_method(&self, name: &str) -> Result<()> {
        require!(self.profile.is_modern(), EPROTONOSUPPORT, "Linux 6.12 has no {name}");
        Ok(())
    }
}

impl Driver for EfaDriver {
    fn identity(&self, node: NodeId) -> Identity {
        queries::identity(self.network.adapter(node))
    }

    fn device_attr(&self, node: NodeId) -> QueryDeviceResp {
        queries::device_attr(self.network.adapter(node))
    }

    fn port_attr(&self, _: NodeId) -> QueryPortResp {
        queries::port_attr(&self.profile)
    }

    fn counters(&self, node: NodeId, now: Time) -> Counters {
        let uptime = now.saturating_sub(*self.started.get_or_init(|| now));
        let keep_alives = (uptime.as_millis() / KEEP_ALIVE_INTERVAL.as_millis()) as u64;
        let tally = &self.nodes[usize::from(node.0)].tally;
        queries::counters(self.network.adapter(node), tally, keep_alives)
    }

    fn progress(&mut self, host: &mut Host) -> Progress {
        self.network.step(host)
    }

    fn set_link(&mut self, _: &mut Host, node: NodeId, up: bool) {
        self.network.adapter_mut(node).set_link(up);
    }

    fn alloc_context(&mut self, call: &mut Call) -> Result<()> {
        self.node(call.node()).counted(fault::Call::Context, |node| node.alloc_context(call))
    }

    fn dealloc_context(&mut self, call: &mut Call) {
        self.node(call.node()).dealloc_context(call);
    }

    fn query_device(&mut self, call: &mut Call) -> Result<()> {
        self.profile.expect_no_input(&call.udata)?;
        call.udata.reply(&queries::driver_attr(&self.profile));
        Ok(())
    }

    fn query_port_speed(&mut self, _: &mut Call) -> Result<u64> {
        self.require_method("port speed query")?;
        Ok(u64::from(self.profile.link_gbps) * 10)
    }

    fn create_refused(&mut self, node: NodeId, what: fault::Call) {
        self.node(node).state.tally.note_failure(what);
    }

    fn alloc_pd(&mut self, call: &mut Call) -> Result<Pdn> {
        self.node(call.node()).counted(fault::Call::Pd, |node| node.alloc_pd(call))
    }

    fn dealloc_pd(&mut self, call: &mut Call, pd: Pdn) {
        self.node(call.node()).free(|adapter| adapter.dealloc_pd(pd));
    }

    fn reg_mr(&mut self, call: &mut Call, region: &Region) -> Result<()> {
        self.node(call.node()).counted(fault::Call::Mr, |node| node.reg_mr(call, region))
    }

    fn dereg_mr(&mut self, call: &mut Call, region: &Region) {
        self.node(call.node()).free(|adapter| adapter.release_region(region));
    }

    fn abandon_mr(&mut self, call: &mut Call, region: &Region) {
        self.dereg_mr(call, region);
        // The real driver pins first, so its device never hears of this region.
        self.node(call.node()).state.tally.commands -= 2;
    }

    fn supports_dmabuf(&self) -> bool {
        true
    }

    fn create_cq(&mut self, call: &mut Call, init: &CqInit) -> Result<(Cqn, u32)> {
        // The driver does not count the first of these, and never sees the second.
        require!(init.flags == 0, EOPNOTSUPP, "EFA takes no CQ creation flags");
        require!(init.cqe > 0 || !self.profile.is_modern(), EINVAL, "a CQ can't have 0 entries");
        self.node(call.node()).counted(fault::Call::Cq, |node| node.create_cq(call, init))
    }

    fn cq_doorbell_rung(&mut self, call: &mut Call, cq: Cqn) {
        self.network.adapter_mut(call.node()).arm_cq(call.host, cq);
    }

    fn cq_drained(&mut self, call: &mut Call, cq: Cqn, taken: u32) {
        self.network.adapter_mut(call.node()).cq_drained(cq, taken);
    }

    fn destroy_cq(&mut self, call: &mut Call, cq: Cqn) {
        self.node(call.node()).destroy_cq(call, cq);
    }

    fn create_qp(&mut self, call: &mut Call, init: &QpInit) -> Result<(Qpn, QpCap)> {
        self.node(call.node()).counted(fault::Call::Qp, |node| node.create_qp(call, init))
    }

    fn modify_qp(&mut self, call: &mut Call, qp: Qpn, change: &ModifyQp) -> Result<()> {
        self.catch_up(call, qp);
        self.node(call.node()).modify_qp(call, qp, change)?;
        // A QP that has entered the error state has flushed by the time its owner hears so.
        self.catch_up(call, qp);
        Ok(())
    }

    fn query_qp(&mut self, call: &mut Call, qp: Qpn, mask: QpAttrMask) -> Result<QueryQpResp> {
        self.node(call.node()).query_qp(qp, mask)
    }

    fn destroy_qp(&mut self, call: &mut Call, qp: Qpn) {
        self.catch_up(call, qp);
        self.node(call.node()).destroy_qp(call, qp);
    }

    fn create_ah(&mut self, call: &mut Call, pd: Pdn, attr: &QpDest) -> Result<Ahn> {
        self.node(call.node()).counted(fault::Call::Ah, |node| node.create_ah(call, pd, attr))
    }

    fn destroy_ah(&mut self, call: &mut Call, pd: Pdn, ah: Ahn) {
        self.node(call.node()).destroy_ah(pd, ah);
    }

    fn attribute_kind(&self, method: Method, attribute: u16) -> Option<AttrKind> {
        let queries_region = method == Method { object: Object::MR, id: query_mr::METHOD };
        let creates_counter = method == ioctl::create_comp_cntr::METHOD;
        match attribute {
            query_mr::IC_ID_VALIDITY..=query_mr::RDMA_RECV_IC_ID if queries_region => {
                Some(AttrKind::Output)
            }
            create_comp_cntr::COMP_BUFFER | create_comp_cntr::ERR_BUFFER if creates_counter => {
                Some(AttrKind::Buffer)
            }
            _ => None,
        }
    }

    fn region_method(
        &mut self,
        _: &mut Call,
        method: u16,
        _: Key,
        attrs: &mut [DriverAttr],
    ) -> Result<()> {
        let is_query = method == query_mr::METHOD;
        require!(is_query, EPROTONOSUPPORT, "EFA has no region method {method:#x}");
        queries::query_region(attrs)
    }

    fn completion_counters(&mut self, node: NodeId) -> Result<Box<dyn CompletionCounters + '_>> {
        self.require_method("completion counters")?;
        Ok(Box::new(self.node(node)))
    }
}
