//! The commands, with rdmavt's checks in rdmavt's order.

use ferrule_abi::rdmavt::{ModifySrqCommand, RingResponse, Transport};
use ferrule_abi::uverbs::{QueryDeviceResp, QueryPortResp};
use ferrule_abi::verbs::{EventType, QpAttrMask, SrqAttr, SrqAttrMask, WcStatus};
use zerocopy::IntoBytes;

use super::cq::Cq;
use super::network::Network;
use super::qp::{Qp, Receives, fail_receive};
use super::recv_queue::RecvQueue;
use super::{adapter, address};
use crate::base::host::{Event, Host, Subject, Time};
use crate::base::ids::{Ahn, Cqn, NodeId, Pdn, Qpn, Srqn};
use crate::base::refusal::Result;
use crate::base::region::Region;
use crate::kernel::driver::{
    AhAttr, BadWr, Call, Counters, CqInit, Driver, Identity, Posted, Progress, QpAttr, QpCap,
    QpInit, RecvWr, SendWr, Target,
};
use crate::transport::qp_state::QpState;
use crate::{refusal, require};

impl Network {
    fn cq(&mut self, node: NodeId, cq: Cqn) -> &mut Cq {
        self.device_mut(node).port.cqs.get_mut(&cq).expect("only a CQ that exists is named")
    }

    fn srq(&mut self, node: NodeId, srq: Srqn) -> &mut RecvQueue {
        self.device_mut(node).port.srqs.get_mut(&srq).expect("only an SRQ that exists is named")
    }
}

fn check_range(name: &str, value: u32, least: u32, most: u32) -> Result<()> {
    require!(
        (least..=most).contains(&value),
        EINVAL,
        "{name} is {value}, but must be from {least} to {most}"
    );
    Ok(())
}

/// Posts each request in turn, and stops at the first that is refused.
fn post_each<T>(requests: &[T], mut post: impl FnMut(&T) -> Result<()>) -> Posted {
    let mut indexed = requests.iter().enumerate();
    indexed
        .try_for_each(|(index, request)| post(request).map_err(|refusal| BadWr { index, refusal }))
}

impl Driver for Network {
    fn identity(&self, node: NodeId) -> Identity {
        adapter::identity(self.device(node).port.driver, node)
    }

    fn device_attr(&self, node: NodeId) -> QueryDeviceResp {
        self.device(node).limits
    }

    fn port_attr(&self, node: NodeId) -> QueryPortResp {
        let port = &self.device(node).port;
        adapter::port_attr(node, port.link_up, port.counters.qkey_violations)
    }

    fn counters(&self, node: NodeId, _: Time) -> Counters {
        let port = &self.device(node).port;
        port.counters.files(port.driver)
    }

    fn progress(&mut self, host: &mut Host) -> Progress {
        self.step(host)
    }

    fn set_link(&mut self, host: &mut Host, node: NodeId, up: bool) {
        if std::mem::replace(&mut self.device_mut(node).port.link_up, up) != up {
            let event = if up { EventType::PORT_ACTIVE } else { EventType::PORT_ERR };
            host.events.push(Event::Async(node, Subject::Port, event));
        }
    }

    fn alloc_context(&mut self, _: &mut Call) -> Result<()> {
        Ok(())
    }

    fn dealloc_context(&mut self, _: &mut Call) {}

    fn query_device(&mut self, call: &mut Call) -> Result<()> {
        let is_bare = call.udata.input.is_empty() && call.udata.output_len == 0;
        require!(is_bare, EINVAL, "rdmavt's device query has no driver data");
        Ok(())
    }

    fn alloc_pd(&mut self, call: &mut Call) -> Result<Pdn> {
        let device = self.device_mut(call.node());
        let pd = device.numbers.allocate(&device.pds, Pdn, device.limits.max_pd, "PDs")?;
        device.pds.insert(pd, ());
        Ok(pd)
    }

    fn dealloc_pd(&mut self, call: &mut Call, pd: Pdn) {
        self.device_mut(call.node()).pds.remove(&pd);
    }

    fn reg_mr(&mut self, call: &mut Call, region: &Region) -> Result<()> {
        let device = self.device_mut(call.node());
        let limit = device.limits.max_mr;
        require!(region.len > 0, EINVAL, "a region cannot be empty");
        require!(device.regions < limit, ENOMEM, "the device has its limit of {limit} regions");
        device.regions += 1;
        Ok(())
    }

    fn dereg_mr(&mut self, call: &mut Call, region: &Region) {
        self.device_mut(call.node()).forget_region(call.host, region.pd);
    }

    fn create_cq(&mut self, call: &mut Call, init: &CqInit) -> Result<(Cqn, u32)> {
        let device = self.device_mut(call.node());
        require!(
            init.flags == 0,
            EOPNOTSUPP,
            "rdmavt takes no CQ flags, but got {:#x}",
            init.flags
        );
        require!(
            init.buffer.is_none(),
            EOPNOTSUPP,
            "rdmavt cannot put a CQ in the caller's memory"
        );
        check_range("cqe", init.cqe, 1, device.limits.max_cqe)?;
        let number = device.numbers.allocate(&device.port.cqs, Cqn, device.limits.max_cq, "CQs")?;
        let cq = Cq::new(&call.caller.mappings, init.cqe)?;
        call.udata.reply(&cq.ring.response());
        device.port.cqs.insert(number, cq);
        Ok((number, init.cqe))
    }

    fn resize_cq(&mut self, call: &mut Call, cq: Cqn, cqe: u32) -> Result<u32> {
        check_range("cqe", cqe, 1, self.device(call.node()).limits.max_cqe)?;
        let cq = self.cq(call.node(), cq);
        cq.ring = cq.ring.resized(&call.caller.mappings, cqe)?;
        call.udata.reply(&cq.ring.response());
        Ok(cqe)
    }

    fn req_notify_cq(&mut self, call: &mut Call, cq: Cqn, solicited_only: bool) -> Result<()> {
        self.cq(call.node(), cq).arm(solicited_only);
        Ok(())
    }

    fn destroy_cq(&mut self, call: &mut Call, cq: Cqn) {
        self.device_mut(call.node()).port.cqs.remove(&cq);
    }

    fn create_qp(&mut self, call: &mut Call, init: &QpInit) -> Result<(Qpn, QpCap)> {
        let device = self.device_mut(call.node());
        let (limits, cap, flags) = (&device.limits, init.cap, init.create_flags);
        require!(flags == 0, EOPNOTSUPP, "rdmavt takes no QP flags, but got {flags:#x}");
        check_range("max_send_sge", cap.max_send_sge, 0, limits.max_sge)?;
        check_range("max_send_wr", cap.max_send_wr, 0, limits.max_qp_wr)?;
        if init.srq.is_none() {
            check_range("max_recv_sge", cap.max_recv_sge, 0, limits.max_sge)?;
            check_range("max_recv_wr", cap.max_recv_wr, 0, limits.max_qp_wr)?;
            let total = cap.max_send_sge + cap.max_send_wr + cap.max_recv_sge + cap.max_recv_wr;
            require!(total > 0, EINVAL, "every capacity of the QP is 0");
        }
        let transport = Transport::from_qp_type(ferrule_abi::verbs::QpType(init.qp_type as u32))
            .ok_or_else(|| refusal!(EOPNOTSUPP, "rdmavt offers only RC, UC and UD"))?;
        let number = device.qp_numbers.allocate(&device.qps, Qpn, limits.max_qp, "QPs")?;
        let (receives, response) = match init.srq {
            Some(srq) => (Receives::Shared(srq), RingResponse::default()),
            None => {
                let mappings = &call.caller.mappings;
                let queue = RecvQueue::new(mappings, init.pd, cap.max_recv_wr, cap.max_recv_sge)?;
                let response = queue.ring.response();
                (Receives::Own(queue), response)
            }
        };
        call.udata.reply(&response);
        device.qps.insert(number, Qp::new(number, transport, init, receives, call.caller.pid));
        Ok((number, QpCap { max_inline_data: 0, ..cap }))
    }

    fn modify_qp(
        &mut self,
        call: &mut Call,
        qp: Qpn,
        attr: &QpAttr,
        mask: QpAttrMask,
    ) -> Result<()> {
        require!(!mask.contains(QpAttrMask::RATE_LIMIT), EOPNOTSUPP, "rdmavt has no rate limit");
        let device = self.device_mut(call.node());
        device.connections += 1;
        let (limits, connection) = (device.limits, device.connections);
        let (qp, scope) = &mut device.qp(call.host, qp);
        if qp.attr.qp_state == QpState::Reset {
            qp.connection = connection;
        }
        qp.modify(scope, &limits, attr, mask)
    }

    fn query_qp(&mut self, call: &mut Call, qp: Qpn, _: QpAttrMask) -> Result<QpAttr> {
        Ok(self.device_mut(call.node()).qp(call.host, qp).0.query())
    }

    fn destroy_qp(&mut self, call: &mut Call, number: Qpn) {
        let device = self.device_mut(call.node());
        let (qp, scope) = &mut device.qp(call.host, number);
        qp.reset(scope);
        device.qps.remove(&number);
        device.senders.remove(&number);
    }

    fn post_send(&mut self, call: &mut Call, number: Qpn, requests: &[SendWr]) -> Posted {
        let node = call.node();
        let device = self.device_mut(node);
        device.senders.insert(number);
        let address = |request: &SendWr| match request.target {
            Target::Datagram { ah, .. } => device.addresses.get(&ah).copied(),
            _ => None,
        };
        let requests: Vec<_> = requests.iter().map(|request| (request, address(request))).collect();
        let (qp, scope) = &mut device.qp(call.host, number);
        let state = qp.attr.qp_state;
        if matches!(state, QpState::Reset | QpState::Init | QpState::Rtr) {
            // rdmavt names no request here, and the generic layer then blames the last.
            let refusal =
                refusal!(EINVAL, "a QP in state {state:?} cannot send; take it to RTS first");
            return Err(BadWr { index: requests.len().saturating_sub(1), refusal });
        }
        let (was_idle, before) = (qp.sq.acked == qp.sq.posted, qp.sq.posted);
        let posted = post_each(&requests, |&(request, address)| qp.post(scope, request, address));
        match requests.len() {
            _ if qp.sq.posted == before => {}
            1 if was_idle => self.send_now(call.host, (node, number)),
            _ => qp.schedule(scope),
        }
        posted
    }

    fn post_recv(&mut self, call: &mut Call, qp: Qpn, requests: &[RecvWr]) -> Posted {
        let (qp, scope) = &mut self.device_mut(call.node()).qp(call.host, qp);
        let state = qp.attr.qp_state;
        post_each(requests, |request| {
            require!(state != QpState::Reset, EINVAL, "a QP in state Reset takes no receives");
            let Receives::Own(queue) = &mut qp.receives else {
                return Err(refusal!(EINVAL, "the QP takes its receives from an SRQ"));
            };
            queue.admit(request)?;
            if state == QpState::Err {
                fail_receive(scope, qp.number, qp.recv_cq, request.wr_id, WcStatus::WR_FLUSH_ERR);
            } else {
                queue.overwrite(request);
            }
            Ok(())
        })
    }

    fn attach_mcast(&mut self, call: &mut Call, qp: Qpn, gid: [u8; 16], lid: u16) -> Result<()> {
        let device = self.device_mut(call.node());
        let state = device.qp(call.host, qp).0.attr.qp_state;
        require!(state != QpState::Reset, EINVAL, "a QP in state Reset cannot join a group");
        device.groups.attach(qp, gid, lid, &device.limits)
    }

    fn detach_mcast(&mut self, call: &mut Call, qp: Qpn, gid: [u8; 16], _: u16) -> Result<()> {
        self.device_mut(call.node()).groups.detach(qp, gid);
        Ok(())
    }

    fn create_ah(&mut self, call: &mut Call, pd: Pdn, attr: &AhAttr) -> Result<Ahn> {
        let device = self.device_mut(call.node());
        address::check(device.port.driver, attr)?;
        let limit = device.limits.max_ah;
        let number = device.numbers.allocate(&device.addresses, Ahn, limit, "address handles")?;
        device.addresses.insert(number, (pd, *attr));
        Ok(number)
    }

    fn destroy_ah(&mut self, call: &mut Call, _: Pdn, ah: Ahn) {
        self.device_mut(call.node()).addresses.remove(&ah);
    }

    fn create_srq(&mut self, call: &mut Call, pd: Pdn, attr: &SrqAttr) -> Result<(Srqn, SrqAttr)> {
        let device = self.device_mut(call.node());
        let limits = &device.limits;
        check_range("max_sge", attr.max_sge, 1, limits.max_srq_sge)?;
        check_range("max_wr", attr.max_wr, 1, limits.max_srq_wr)?;
        let number = device.numbers.allocate(&device.port.srqs, Srqn, limits.max_srq, "SRQs")?;
        let mut queue = RecvQueue::new(&call.caller.mappings, pd, attr.max_wr, attr.max_sge)?;
        queue.limit = attr.srq_limit;
        call.udata.reply(&queue.ring.response());
        device.port.srqs.insert(number, queue);
        Ok((number, *attr))
    }

    fn modify_srq(
        &mut self,
        call: &mut Call,
        srq: Srqn,
        attr: &SrqAttr,
        mask: SrqAttrMask,
    ) -> Result<()> {
        let most = self.device(call.node()).limits.max_srq_wr;
        let queue = self.srq(call.node(), srq);
        let limit = if mask.contains(SrqAttrMask::LIMIT) { attr.srq_limit } else { queue.limit };
        if mask.contains(SrqAttrMask::MAX_WR) {
            check_range("max_wr", attr.max_wr, 0, most)?;
            check_range("srq_limit", limit, 0, attr.max_wr)?;
            // A trial first, so that a bad pointer leaves the old ring in place.
            report_ring(call, RingResponse::default())?;
            queue.resize(&call.caller.mappings, attr.max_wr)?;
            report_ring(call, queue.ring.response())?;
        } else if mask.contains(SrqAttrMask::LIMIT) {
            check_range("srq_limit", limit, 0, queue.ring.capacity())?;
        }
        queue.limit = limit;
        Ok(())
    }

    fn query_srq(&mut self, call: &mut Call, srq: Srqn) -> Result<SrqAttr> {
        let queue = self.srq(call.node(), srq);
        Ok(SrqAttr {
            max_wr: queue.ring.capacity(),
            max_sge: queue.max_sge,
            srq_limit: queue.limit,
        })
    }

    fn post_srq_recv(&mut self, call: &mut Call, srq: Srqn, requests: &[RecvWr]) -> Posted {
        let queue = self.srq(call.node(), srq);
        post_each(requests, |request| queue.admit(request).map(|()| queue.overwrite(request)))
    }

    fn destroy_srq(&mut self, call: &mut Call, srq: Srqn) {
        self.device_mut(call.node()).port.srqs.remove(&srq);
    }
}

/// `modify_srq` has no response, so its command says where to store one.
fn report_ring(call: &Call, response: RingResponse) -> Result<()> {
    if call.udata.input.len() < size_of::<ModifySrqCommand>() {
        return Ok(());
    }
    let address = call.udata.read::<ModifySrqCommand>().offset_addr;
    let written = call.caller.memory.write(address, response.as_bytes());
    written.map_err(|fault| refusal!(EFAULT, "cannot store the new ring's offset: {fault}"))
}
