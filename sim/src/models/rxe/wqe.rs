//! Takes new WQEs from a QP's send ring.
//!
//! The client wrote them and nothing has checked them, so a post cannot be refused. A bad one is
//! queued to fail in its turn.

use std::rc::Rc;

use ferrule_abi::rxe::{AtomicTarget, BindTarget, FlushTarget, RdmaTarget, SendWqe, UdTarget};
use ferrule_abi::uverbs::QpDest;
use ferrule_abi::verbs::{Access, QpType, SendFlags, Sge, WcOpcode, WcStatus, WrOpcode};

use super::checks::ACCESS;
use super::queues::{Queues, sges};
use crate::base::host::Host;
use crate::base::ids::{Ahn, Qpn};
use crate::base::memory::Span;
use crate::base::region::Key;
use crate::kernel::ring::Ring;
use crate::transport::context::QpContext;
use crate::transport::device::Device;
use crate::transport::packet::{MAX_MESSAGE, Message, SendWr, Target};
use crate::transport::send_queue::Local;
use crate::transport::window::Binding;

/// A copy of a WQE. Inline data stays in its slot, as does the WQE until it completes.
struct Wqe {
    fixed: SendWqe,
    /// None if it claims more than its slot holds.
    payload: Option<(Vec<Sge>, Option<Span>)>,
    /// What an atomic write stores.
    operand: u64,
}

impl Wqe {
    fn read(ring: &Ring, index: u32, room: u32) -> Self {
        let fixed: SendWqe = ring.memory.read(ring.slot(index));
        let (rest, dma) = (ring.slot(index) + size_of::<SendWqe>(), fixed.dma);
        let payload = match fixed.wr.opcode {
            WrOpcode::ATOMIC_WRITE | WrOpcode::FLUSH | WrOpcode::BIND_MW | WrOpcode::LOCAL_INV => {
                Some((Vec::new(), None))
            }
            _ if fixed.wr.send_flags.contains(SendFlags::INLINE) => {
                (dma.length <= room).then(|| {
                    let memory = Rc::new(ring.memory.clone());
                    (
                        Vec::new(),
                        Some(Span { memory, address: rest as u64, len: dma.length.into() }),
                    )
                })
            }
            _ => (dma.num_sge <= room / size_of::<Sge>() as u32)
                .then(|| (sges(ring, rest, dma.num_sge), None)),
        };
        Self { fixed, payload, operand: ring.memory.read(rest) }
    }

    fn target(&self, kind: QpType) -> Target {
        let (SendWqe { wr, iova: remote_addr, dma, .. }, value) = (self.fixed, self.operand);
        let RdmaTarget { rkey, .. } = wr.wr.member();
        match wr.opcode {
            _ if kind == QpType::UD => {
                let UdTarget { ah_num, remote_qpn, remote_qkey, .. } = wr.wr.member();
                Target::Datagram { ah: Ahn(ah_num), remote_qpn, remote_qkey }
            }
            WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM | WrOpcode::RDMA_READ => {
                Target::Rdma { remote_addr, rkey }
            }
            WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD => {
                let AtomicTarget { rkey, compare_add, swap, .. } = wr.wr.member();
                Target::Atomic { remote_addr, rkey, compare_add, swap }
            }
            WrOpcode::ATOMIC_WRITE => Target::AtomicWrite { remote_addr, rkey, value },
            WrOpcode::FLUSH => {
                const WHOLE_REGION: u8 = 1;
                let FlushTarget { rkey, placement, level, .. } = wr.wr.member();
                // The two placements are in the order of their rights.
                let placement = Access(u32::from(placement & 3) * Access::FLUSH_GLOBAL.0);
                let remote_addr = (level != WHOLE_REGION).then_some(remote_addr);
                Target::Flush { remote_addr, rkey, length: dma.length, placement }
            }
            _ => Target::Peer,
        }
    }

    /// What it does in place of sending, if anything.
    fn local(
        &self,
        qp: &QpContext,
        request: &SendWr,
        has_address: bool,
        mtu: u32,
    ) -> Option<Local> {
        let (kind, opcode, message) = (qp.transport, request.opcode, Message::new(request, mtu));
        let length = message.length;
        let fail = |why| Local::Fail(WcStatus::LOC_QP_OP_ERR, why);
        Some(match opcode {
            _ if completion(kind, opcode).is_none() => {
                fail(format!("rxe has no {opcode} on a {kind} QP"))
            }
            _ if self.payload.is_none() => {
                fail("the WQE has more SGEs or inline data than its QP allows".into())
            }
            _ if message.fetches() && request.inline.is_some() => {
                fail(format!("{opcode} cannot be inline"))
            }
            _ if message.needs_resource() && qp.attr.max_rd_atomic == 0 => fail(format!(
                "{opcode} needs max_rd_atomic above 0; set it when the QP goes to RTS"
            )),
            _ if length > MAX_MESSAGE || message.is_atomic() && length < 8 => {
                Local::Fail(WcStatus::LOC_LEN_ERR, format!("{opcode} cannot have {length} bytes"))
            }
            _ if kind == QpType::UD && length > mtu => {
                Local::Drop(format!("the datagram has {length} bytes, but the port's MTU is {mtu}"))
            }
            _ if kind == QpType::UD && !has_address => fail(
                "the address handle has been destroyed, or is in another PD than the QP".into(),
            ),
            WrOpcode::LOCAL_INV => Local::Invalidate(Key(request.imm_data)),
            WrOpcode::BIND_MW => bind(self.fixed.wr.wr.member()),
            _ => return None,
        })
    }
}

fn bind(BindTarget { addr, length, mr_lkey, mw_rkey, rkey, access }: BindTarget) -> Local {
    let (window, region, unknown) =
        (Key(mw_rkey), Key(mr_lkey), access - ACCESS - Access::ZERO_BASED);
    if !unknown.is_empty() {
        return Local::Fail(WcStatus::MW_BIND_ERR, format!("a window cannot have {unknown}"));
    }
    Local::Bind(Binding { window, tag: rkey as u8, region, address: addr, len: length, access })
}

/// What a request completes as, if a QP of this type has it.
fn completion(kind: QpType, opcode: WrOpcode) -> Option<WcOpcode> {
    let (completion, widest) = match opcode {
        WrOpcode::SEND | WrOpcode::SEND_WITH_IMM => (WcOpcode::SEND, QpType::UD),
        WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => (WcOpcode::RDMA_WRITE, QpType::UC),
        WrOpcode::BIND_MW => (WcOpcode::BIND_MW, QpType::UC),
        WrOpcode::SEND_WITH_INV => (WcOpcode::SEND, QpType::RC),
        WrOpcode::RDMA_READ => (WcOpcode::RDMA_READ, QpType::RC),
        WrOpcode::ATOMIC_CMP_AND_SWP => (WcOpcode::COMP_SWAP, QpType::RC),
        WrOpcode::ATOMIC_FETCH_AND_ADD => (WcOpcode::FETCH_ADD, QpType::RC),
        WrOpcode::LOCAL_INV => (WcOpcode::LOCAL_INV, QpType::RC),
        WrOpcode::FLUSH => (WcOpcode::FLUSH, QpType::RC),
        WrOpcode::ATOMIC_WRITE => (WcOpcode::ATOMIC_WRITE, QpType::RC),
        _ => return None,
    };
    // RC has all that UC has, and UC all that UD has.
    (kind <= widest).then_some(completion)
}

/// Queues the WQEs that are new in the ring. `mtu` is the port's.
pub fn fetch(device: &mut Device<Queues>, host: &mut Host, number: Qpn, mtu: u32) {
    let qp = device.qp(host, number);
    let (known, kind, pd) = (qp.requester.sq.outstanding(), qp.scope.qp.transport, qp.scope.qp.pd);
    let room = qp.scope.qp.attr.max_inline_data;
    let ring = &device.queues.qps[&number].sends;
    let (tail, mask) = (ring.tail(), ring.capacity());
    for place in known..ring.count_from(tail) {
        let wqe = Wqe::read(&device.queues.qps[&number].sends, (tail + place) & mask, room);
        let (wr, target) = (wqe.fixed.wr, wqe.target(kind));
        let address: Option<QpDest> = match target {
            Target::Datagram { ah, .. } => {
                device.addresses.find(ah).filter(|it| it.0 == pd).map(|it| it.1)
            }
            _ => None,
        };
        let request = SendWr {
            wr_id: wr.wr_id,
            opcode: wr.opcode,
            send_flags: wr.send_flags,
            imm_data: wr.ex,
            target,
            sg_list: wqe.payload.as_ref().map_or(&[], |(sges, _)| sges),
            inline: wqe.payload.as_ref().and_then(|(_, inline)| inline.as_ref()),
        };
        let (mut qp, done) = (device.qp(host, number), completion(kind, wr.opcode));
        match wqe.local(qp.scope.qp, &request, address.is_some(), mtu) {
            Some(local) => {
                qp.requester.sq.post_local(&mut qp.scope, &request, done.unwrap_or_default(), local)
            }
            None => qp.requester.sq.post(&mut qp.scope, &request, address, done),
        }
    }
}
