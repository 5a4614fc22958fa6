//! The commands.

use ferrule_abi::rdmavt::{self, ModifySrqCommand, RingResponse};
use ferrule_abi::uverbs::{ModifyQp, QpCap, QpDest, QueryDeviceResp, QueryPortResp, QueryQpResp};
use ferrule_abi::verbs::{QpAttrMask, QpState, SrqAttr, SrqAttrMask, Wc, WcStatus};

use super::queues::{LAYOUT, Queues, RecvQueue};
use super::{adapter, checks};
use crate::base::host::{Host, Progress, Time};
use crate::base::ids::{Ahn, Cqn, NodeId, Pdn, Qpn, Srqn};
use crate::base::refusal::{Result, check_range};
use crate::base::region::Region;
use crate::kernel::completion_queue::Cq;
use crate::kernel::driver::{BadWr, Call, Counters, CqInit, Driver, Identity, Posted, RecvWr};
use crate::kernel::ring::Ring;
use crate::transport::network::Network;
use crate::transport::packet::{SendWr, Target};
use crate::transport::qp_state::QpInit;
use crate::transport::queue_pair::Qp;
use crate::{refusal, require};

pub struct Rdmavt {
    pub driver: rdmavt::Driver,
    pub network: Network<Queues>,
}

impl Rdmavt {
    fn queues(&mut self, call: &Call) -> &mut Queues {
        &mut self.network[call.node()].queues
    }

    fn qp<'a>(&'a mut self, call: &'a mut Call, number: Qpn) -> Qp<'a> {
        self.network[call.node()].qp(call.host, number)
    }
}

fn response(ring: &Ring) -> RingResponse {
    RingResponse { offset: ring.key() }
}

/// Posts each request in turn, and stops at the first that is refused.
fn post_each<T>(requests: &[T], mut post: impl FnMut(&T) -> Result<()>) -> Posted {
    let mut indexed = requests.iter().enumerate();
    indexed.try_for_each(|(index, it)| post(it).map_err(|refusal| BadWr { index, refusal }))
}

impl Driver for Rdmavt {
    fn identity(&self, node: NodeId) -> Identity {
        adapter::identity(self.driver, node)
    }

    fn device_attr(&self, node: NodeId) -> QueryDeviceResp {
        self.network[node].limits
    }

    fn port_attr(&self, node: NodeId) -> QueryPortResp {
        adapter::port_attr(&self.network[node].port)
    }

    fn counters(&self, node: NodeId, _: Time) -> Counters {
        adapter::counters(self.driver, &self.network[node].port.counters)
    }

    fn progress(&mut self, host: &mut Host) -> Progress {
        self.network.step(host)
    }

    fn set_link(&mut self, host: &mut Host, node: NodeId, up: bool) {
        self.network.set_link(host, node, up);
    }

    fn query_device(&mut self, call: &mut Call) -> Result<()> {
        require!(call.udata.is_absent(), EINVAL, "rdmavt's device query has no driver data");
        Ok(())
    }

    fn alloc_pd(&mut self, call: &mut Call) -> Result<Pdn> {
        self.network[call.node()].pds.insert(|_| Ok(()))
    }

    fn dealloc_pd(&mut self, call: &mut Call, pd: Pdn) {
        self.network[call.node()].pds.remove(pd);
    }

    fn reg_mr(&mut self, call: &mut Call, region: &Region) -> Result<()> {
        require!(region.len > 0, EINVAL, "a region cannot be empty");
        self.network[call.node()].add_region()
    }

    /// rdmavt fails the QPs that use a region, so that deregistration need not wait for them.
    fn dereg_mr(&mut self, call: &mut Call, region: &Region) {
        let device = &mut self.network[call.node()];
        device.forget_region(call.host);
        device.fail_stranded_sends(call.host, region.pd);
    }

    fn create_cq(&mut self, call: &mut Call, init: &CqInit) -> Result<(Cqn, u32)> {
        let &CqInit { cqe, flags, ref buffer, .. } = init;
        require!(flags == 0, EOPNOTSUPP, "rdmavt takes no CQ flags, but got {flags:#x}");
        require!(buffer.is_none(), EOPNOTSUPP, "rdmavt cannot put a CQ in the caller's memory");
        check_range("cqe", cqe, 1..=self.network[call.node()].limits.max_cqe)?;
        let cqs = &mut self.queues(call).cqs;
        let mappings = &call.caller.mappings;
        let number =
            cqs.insert(|_| Ring::new(mappings, LAYOUT, cqe, size_of::<Wc>()).map(Cq::new))?;
        call.udata.reply(&response(&cqs.get(number).ring));
        Ok((number, cqe))
    }

    fn resize_cq(&mut self, call: &mut Call, cq: Cqn, cqe: u32) -> Result<u32> {
        check_range("cqe", cqe, 1..=self.network[call.node()].limits.max_cqe)?;
        let ring = &mut self.queues(call).cqs.get(cq).ring;
        *ring = ring.resized(&call.caller.mappings, cqe)?;
        call.udata.reply(&response(ring));
        Ok(cqe)
    }

    fn req_notify_cq(&mut self, call: &mut Call, cq: Cqn, solicited_only: bool) -> Result<()> {
        self.queues(call).cqs.get(cq).arm(solicited_only);
        Ok(())
    }

    fn destroy_cq(&mut self, call: &mut Call, cq: Cqn) {
        self.queues(call).cqs.remove(cq);
    }

    fn create_qp(&mut self, call: &mut Call, init: &QpInit) -> Result<(Qpn, QpCap)> {
        let (device, cap) =
            (&mut self.network[call.node()], QpCap { max_inline_data: 0, ..init.cap });
        checks::new_qp(&device.limits, init)?;
        let (caller, mut reply) = (call.caller, RingResponse::default());
        let number = device.create_qp(&QpInit { cap, ..*init }, caller.pid, |queues, number| {
            if init.srq.is_none() {
                let queue =
                    RecvQueue::new(&caller.mappings, init.pd, cap.max_recv_wr, cap.max_recv_sge)?;
                reply = response(&queue.ring);
                queues.own.insert(number, queue);
            }
            Ok(())
        })?;
        call.udata.reply(&reply);
        Ok((number, cap))
    }

    /// A reset leaves the posted receives in place.
    fn modify_qp(&mut self, call: &mut Call, qp: Qpn, change: &ModifyQp) -> Result<()> {
        let (driver, limits) = (self.driver, self.network[call.node()].limits);
        let mut qp = self.qp(call, qp);
        checks::modify(driver, &limits, qp.scope.qp, change)?;
        qp.modify(change)
    }

    fn query_qp(&mut self, call: &mut Call, qp: Qpn, _: QpAttrMask) -> Result<QueryQpResp> {
        Ok(self.qp(call, qp).query())
    }

    fn destroy_qp(&mut self, call: &mut Call, qp: Qpn) {
        self.network[call.node()].destroy_qp(call.host, qp);
        self.queues(call).own.remove(&qp);
    }

    fn post_send(&mut self, call: &mut Call, number: Qpn, requests: &[SendWr]) -> Posted {
        let Qp { scope, requester, .. } = self.qp(call, number);
        let (state, was_idle, node) =
            (scope.qp.state, requester.sq.outstanding() == 0, call.node());
        if matches!(state, QpState::RESET | QpState::INIT | QpState::RTR) {
            // rdmavt names no request here, and the generic layer then blames the last.
            let refusal =
                refusal!(EINVAL, "a QP in state {state} cannot send; take it to RTS first");
            return Err(BadWr { index: requests.len().saturating_sub(1), refusal });
        }
        let (device, mut has_posted) = (&mut self.network[node], false);
        let posted = post_each(requests, |request| {
            let (pd, address) = match request.target {
                Target::Datagram { ah, .. } => Some(*device.addresses.get(ah)).unzip(),
                _ => (None, None),
            };
            let mut qp = device.qp(call.host, number);
            let completion = checks::send(self.driver, &qp, request, pd)?;
            qp.requester.sq.post(&mut qp.scope, request, address, Some(completion));
            has_posted = true;
            Ok(())
        });
        if has_posted {
            // rdmavt sends a lone request on an idle queue before the post returns.
            self.network.start_sends(call.host, (node, number), was_idle && requests.len() == 1);
        }
        posted
    }

    fn post_recv(&mut self, call: &mut Call, qp: Qpn, requests: &[RecvWr]) -> Posted {
        let state = self.qp(call, qp).scope.qp.state;
        post_each(requests, |request| {
            require!(state != QpState::RESET, EINVAL, "a QP in state RESET takes no receives");
            let queue = self.queues(call).own.get_mut(&qp);
            let queue =
                queue.ok_or_else(|| refusal!(EINVAL, "the QP takes its receives from an SRQ"))?;
            queue.admit(request)?;
            if state == QpState::ERR {
                self.qp(call, qp).scope.fail_receive(request.wr_id, WcStatus::WR_FLUSH_ERR);
            } else {
                queue.overwrite(request);
            }
            Ok(())
        })
    }

    fn attach_mcast(&mut self, call: &mut Call, qp: Qpn, gid: [u8; 16], lid: u16) -> Result<()> {
        let state = self.qp(call, qp).scope.qp.state;
        require!(state != QpState::RESET, EINVAL, "a QP in state RESET cannot join a group");
        let device = &mut self.network[call.node()];
        device.groups.attach(qp, gid, lid, &device.limits)
    }

    fn detach_mcast(&mut self, call: &mut Call, qp: Qpn, gid: [u8; 16]) {
        self.network[call.node()].groups.detach(qp, gid);
    }

    fn create_ah(&mut self, call: &mut Call, pd: Pdn, attr: &QpDest) -> Result<Ahn> {
        checks::address(self.driver, attr)?;
        self.network[call.node()].addresses.insert(|_| Ok((pd, *attr)))
    }

    fn destroy_ah(&mut self, call: &mut Call, _: Pdn, ah: Ahn) {
        self.network[call.node()].addresses.remove(ah);
    }

    fn create_srq(&mut self, call: &mut Call, pd: Pdn, attr: &SrqAttr) -> Result<(Srqn, SrqAttr)> {
        let limits = &self.network[call.node()].limits;
        check_range("max_sge", attr.max_sge, 1..=limits.max_srq_sge)?;
        check_range("max_wr", attr.max_wr, 1..=limits.max_srq_wr)?;
        let (srqs, mappings) = (&mut self.queues(call).srqs, &call.caller.mappings);
        let number = srqs.insert(|_| RecvQueue::new(mappings, pd, attr.max_wr, attr.max_sge))?;
        srqs.get(number).limit = attr.srq_limit;
        call.udata.reply(&response(&srqs.get(number).ring));
        Ok((number, *attr))
    }

    fn modify_srq(
        &mut self,
        call: &mut Call,
        srq: Srqn,
        attr: &SrqAttr,
        mask: SrqAttrMask,
    ) -> Result<()> {
        let most = self.network[call.node()].limits.max_srq_wr;
        let queue = self.queues(call).srqs.get(srq);
        let limit = if mask.contains(SrqAttrMask::LIMIT) { attr.srq_limit } else { queue.limit };
        if mask.contains(SrqAttrMask::MAX_WR) {
            check_range("max_wr", attr.max_wr, 0..=most)?;
            check_range("srq_limit", limit, 0..=attr.max_wr)?;
            // A trial first, so that a bad pointer leaves the old ring in place.
            report_ring(call, RingResponse::default())?;
            queue.resize(&call.caller.mappings, attr.max_wr)?;
            report_ring(call, response(&queue.ring))?;
        } else if mask.contains(SrqAttrMask::LIMIT) {
            check_range("srq_limit", limit, 0..=queue.ring.capacity())?;
        }
        queue.limit = limit;
        Ok(())
    }

    fn query_srq(&mut self, call: &mut Call, srq: Srqn) -> Result<SrqAttr> {
        let RecvQueue { ring, max_sge, limit, .. } = self.queues(call).srqs.get(srq);
        Ok(SrqAttr { max_wr: ring.capacity(), max_sge: *max_sge, srq_limit: *limit })
    }

    fn post_srq_recv(&mut self, call: &mut Call, srq: Srqn, requests: &[RecvWr]) -> Posted {
        let queue = self.queues(call).srqs.get(srq);
        post_each(requests, |request| queue.admit(request).map(|()| queue.overwrite(request)))
    }

    fn destroy_srq(&mut self, call: &mut Call, srq: Srqn) {
        self.queues(call).srqs.remove(srq);
    }
}

/// `modify_srq` has no response, so its command says where to store one.
fn report_ring(call: &Call, response: RingResponse) -> Result<()> {
    if call.udata.input.len() < size_of::<ModifySrqCommand>() {
        return Ok(());
    }
    call.store(call.udata.read::<ModifySrqCommand>().offset_addr, &response)
}
