//! The commands.

use ferrule_abi::rxe::{CqResp, CreateAhResp, CreateQpResp, CreateSrqResp, ModifySrq};
use ferrule_abi::uverbs::{ModifyQp, QpCap, QpDest, QueryDeviceResp, QueryPortResp, QueryQpResp};
use ferrule_abi::verbs::{MwType, QpAttrMask, QpState, SrqAttr, SrqAttrMask};

use super::queues::{QpRings, Queues, RecvQueue, announce, depth, new_cq};
use super::{adapter, checks, wqe};
use crate::base::host::{Host, Progress, Time};
use crate::base::ids::{Ahn, Cqn, NodeId, Pdn, Qpn, Srqn};
use crate::base::refusal::{Result, check_range};
use crate::base::region::{Key, Region};
use crate::kernel::driver::{BadWr, Call, Counters, CqInit, Driver, Identity, Posted};
use crate::transport::device::Device;
use crate::transport::network::Network;
use crate::transport::packet::SendWr;
use crate::transport::qp_state::QpInit;
use crate::{refusal, require};

pub struct Rxe {
    pub network: Network<Queues>,
    /// The ports' active MTU in bytes.
    pub mtu: u32,
}

impl Rxe {
    fn device(&mut self, call: &Call) -> &mut Device<Queues> {
        &mut self.network[call.node()]
    }

    fn ring_doorbell(&mut self, call: &mut Call, qp: Qpn) {
        wqe::fetch(&mut self.network[call.node()], call.host, qp, self.mtu);
        self.network.start_sends(call.host, (call.caller.node, qp), false);
    }
}

/// A ring is useless to a caller who has no room to hear where it is.
fn require_room_for<T>(call: &Call) -> Result<()> {
    let (room, needed) = (call.udata.output_len, size_of::<T>());
    require!(room >= needed, EINVAL, "the driver's reply has {needed} bytes, and room for {room}");
    Ok(())
}

impl Driver for Rxe {
    fn identity(&self, node: NodeId) -> Identity {
        adapter::identity(node)
    }

    fn device_attr(&self, node: NodeId) -> QueryDeviceResp {
        self.network[node].limits
    }

    fn port_attr(&self, node: NodeId) -> QueryPortResp {
        adapter::port_attr(&self.network[node].port, self.mtu)
    }

    fn counters(&self, node: NodeId, _: Time) -> Counters {
        adapter::counters(&self.network[node].port.counters)
    }

    fn progress(&mut self, host: &mut Host) -> Progress {
        let mut progress = self.network.step(host);
        for device in self.network.devices() {
            let Queues { failed, qps, .. } = &device.queues;
            let late: Vec<_> = failed.iter().copied().filter(|qp| qps[qp].has_receives()).collect();
            progress.doorbells += failed.len() as u32;
            progress.worked |= !late.is_empty();
            late.into_iter().for_each(|qp| device.qp(host, qp).scope.flush_receives());
        }
        progress
    }

    fn set_link(&mut self, host: &mut Host, node: NodeId, up: bool) {
        self.network.set_link(host, node, up);
    }

    fn query_device(&mut self, call: &mut Call) -> Result<()> {
        require!(call.udata.is_absent(), EINVAL, "rxe's device query has no driver data");
        Ok(())
    }

    fn alloc_pd(&mut self, call: &mut Call) -> Result<Pdn> {
        self.device(call).pds.insert(|_| Ok(()))
    }

    fn dealloc_pd(&mut self, call: &mut Call, pd: Pdn) {
        self.device(call).pds.remove(pd);
    }

    fn reg_mr(&mut self, call: &mut Call, region: &Region) -> Result<()> {
        checks::region(region.access)?;
        self.device(call).add_region()
    }

    fn check_dereg_mr(&mut self, call: &mut Call, key: Key) -> Result<()> {
        let windows = self.device(call).windows.bound_to(key);
        require!(windows == 0, EINVAL, "{windows} memory windows are still bound to the region");
        Ok(())
    }

    fn dereg_mr(&mut self, call: &mut Call, _: &Region) {
        self.device(call).forget_region(call.host);
    }

    fn alloc_mw(&mut self, call: &mut Call, pd: Pdn, kind: MwType) -> Result<Key> {
        self.device(call).windows.allocate(pd, kind)
    }

    fn dealloc_mw(&mut self, call: &mut Call, key: Key) {
        self.device(call).windows.remove(key);
    }

    fn create_cq(&mut self, call: &mut Call, init: &CqInit) -> Result<(Cqn, u32)> {
        let (&CqInit { cqe, flags, ref buffer, .. }, device) = (init, self.device(call));
        require_room_for::<CqResp>(call)?;
        require!(flags == 0, EOPNOTSUPP, "rxe takes no CQ flags, but got {flags:#x}");
        require!(buffer.is_none(), EOPNOTSUPP, "rxe cannot put a CQ in the caller's memory");
        check_range("cqe", cqe, 1..=device.limits.max_cqe)?;
        let number = device.queues.cqs.insert(|_| new_cq(&call.caller.mappings, cqe))?;
        call.udata.reply(&CqResp { mi: announce(&device.queues.cqs.get(number).ring) });
        Ok((number, depth(cqe)))
    }

    fn resize_cq(&mut self, call: &mut Call, cq: Cqn, cqe: u32) -> Result<u32> {
        require_room_for::<CqResp>(call)?;
        let device = self.device(call);
        let ring = &mut device.queues.cqs.get(cq).ring;
        check_range("cqe", cqe, ring.count().max(1)..=device.limits.max_cqe)?;
        *ring = ring.resized(&call.caller.mappings, depth(cqe))?;
        call.udata.reply(&CqResp { mi: announce(ring) });
        Ok(depth(cqe))
    }

    fn req_notify_cq(&mut self, call: &mut Call, cq: Cqn, solicited_only: bool) -> Result<()> {
        self.device(call).queues.cqs.get(cq).arm(solicited_only);
        Ok(())
    }

    fn destroy_cq(&mut self, call: &mut Call, cq: Cqn) {
        self.device(call).queues.cqs.remove(cq);
    }

    fn create_qp(&mut self, call: &mut Call, init: &QpInit) -> Result<(Qpn, QpCap)> {
        require!(call.udata.input.is_empty(), EINVAL, "rxe takes no driver data for a QP");
        require_room_for::<CreateQpResp>(call)?;
        let device = self.device(call);
        let cap = checks::new_qp(&device.limits, init)?;
        let rings =
            QpRings::new(&call.caller.mappings, init.srq.is_none().then_some(init.pd), &cap)?;
        let rq_mi = rings.receives.as_ref().map(|queue| announce(&queue.ring)).unwrap_or_default();
        call.udata.reply(&CreateQpResp { rq_mi, sq_mi: announce(&rings.sends) });
        let number =
            device.create_qp(&QpInit { cap, ..*init }, call.caller.pid, |queues, number| {
                queues.qps.insert(number, rings);
                Ok(())
            })?;
        Ok((number, cap))
    }

    fn modify_qp(&mut self, call: &mut Call, number: Qpn, change: &ModifyQp) -> Result<()> {
        let device = self.device(call);
        let (limits, mut qp) = (device.limits, device.qp(call.host, number));
        qp.modify(&checks::modify(&limits, change, qp.query().sq_draining != 0)?)?;
        match qp.scope.qp.state {
            QpState::RESET => {
                device.queues.qps[&number].empty();
                device.queues.failed.remove(&number);
            }
            // Sends that were posted too early are in the ring all the same, and are flushed.
            QpState::ERR => self.ring_doorbell(call, number),
            _ => {}
        }
        Ok(())
    }

    fn query_qp(&mut self, call: &mut Call, qp: Qpn, _: QpAttrMask) -> Result<QueryQpResp> {
        let mut attr = self.device(call).qp(call.host, qp).query();
        (attr.dest.is_global, attr.alt_dest.is_global) = (1, 1);
        Ok(attr)
    }

    fn destroy_qp(&mut self, call: &mut Call, qp: Qpn) {
        let device = self.device(call);
        device.destroy_qp(call.host, qp);
        device.queues.qps.remove(&qp);
        device.queues.failed.remove(&qp);
    }

    /// The command is only a doorbell. Any requests in it are ignored.
    fn post_send(&mut self, call: &mut Call, qp: Qpn, _: &[SendWr]) -> Posted {
        let state = self.device(call).qp(call.host, qp).scope.qp.state;
        if state < QpState::RTS {
            let refusal =
                refusal!(EINVAL, "a QP in state {state} cannot send; take it to RTS first");
            return Err(BadWr { index: 0, refusal });
        }
        self.ring_doorbell(call, qp);
        Ok(())
    }

    fn attach_mcast(&mut self, call: &mut Call, qp: Qpn, gid: [u8; 16], _: u16) -> Result<()> {
        let device = self.device(call);
        device.groups.attach(qp, gid, 0, &device.limits)
    }

    fn detach_mcast(&mut self, call: &mut Call, qp: Qpn, gid: [u8; 16]) {
        self.device(call).groups.detach(qp, gid);
    }

    fn create_ah(&mut self, call: &mut Call, pd: Pdn, attr: &QpDest) -> Result<Ahn> {
        let number = self.device(call).addresses.insert(|_| Ok((pd, checks::path(attr))))?;
        call.udata.reply(&CreateAhResp { ah_num: number.0, reserved: 0 });
        Ok(number)
    }

    fn destroy_ah(&mut self, call: &mut Call, _: Pdn, ah: Ahn) {
        self.device(call).addresses.remove(ah);
    }

    fn create_srq(&mut self, call: &mut Call, pd: Pdn, attr: &SrqAttr) -> Result<(Srqn, SrqAttr)> {
        require_room_for::<CreateSrqResp>(call)?;
        let Device { limits, queues: Queues { srqs, .. }, .. } = self.device(call);
        check_range("max_wr", attr.max_wr, 1..=limits.max_srq_wr)?;
        check_range("max_sge", attr.max_sge, 0..=limits.max_srq_sge)?;
        let (max_wr, max_sge) = (depth(attr.max_wr), attr.max_sge.max(1));
        let number = srqs.insert(|_| RecvQueue::new(&call.caller.mappings, pd, max_wr, max_sge))?;
        let queue = srqs.get(number);
        queue.limit = attr.srq_limit;
        call.udata.reply(&CreateSrqResp {
            mi: announce(&queue.ring),
            srq_num: number.0,
            reserved: 0,
        });
        Ok((number, SrqAttr { max_wr, max_sge, ..*attr }))
    }

    fn modify_srq(
        &mut self,
        call: &mut Call,
        srq: Srqn,
        attr: &SrqAttr,
        mask: SrqAttrMask,
    ) -> Result<()> {
        let has_address = call.udata.input.len() >= size_of::<ModifySrq>();
        require!(has_address, EINVAL, "the command lacks the address for a new ring's offset");
        let Device { limits, queues, .. } = self.device(call);
        let RecvQueue { ring, limit, .. } = queues.srqs.get(srq);
        if mask.contains(SrqAttrMask::LIMIT) {
            check_range("srq_limit", attr.srq_limit, 0..=ring.capacity().min(limits.max_srq_wr))?;
        }
        if mask.contains(SrqAttrMask::MAX_WR) {
            check_range("max_wr", attr.max_wr, 1.max(*limit)..=limits.max_srq_wr)?;
            let resized = ring.resized(&call.caller.mappings, depth(attr.max_wr))?;
            call.store(call.udata.read::<ModifySrq>().mmap_info_addr, &announce(&resized))?;
            *ring = resized;
        }
        if mask.contains(SrqAttrMask::LIMIT) {
            *limit = attr.srq_limit;
        }
        Ok(())
    }

    fn query_srq(&mut self, call: &mut Call, srq: Srqn) -> Result<SrqAttr> {
        let RecvQueue { ring, max_sge, limit, .. } = self.device(call).queues.srqs.get(srq);
        Ok(SrqAttr { max_wr: ring.capacity(), max_sge: *max_sge, srq_limit: *limit })
    }

    fn destroy_srq(&mut self, call: &mut Call, srq: Srqn) {
        self.device(call).queues.srqs.remove(srq);
    }
}
