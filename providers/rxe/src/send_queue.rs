//! Sends: their WQEs, `ibv_post_send`, and the doorbell.
//!
//! A WQE that the kernel has been shown can't be taken back, whatever becomes of its doorbell. So
//! whatever the kernel would refuse is refused here first.

use ferrule_abi::rxe::{AtomicTarget, BindTarget, DmaInfo, RdmaTarget, SendWqe, UdTarget};
use ferrule_abi::verbs::{self, QpAttrMask, QpState, SendFlags, SendOps, WrOpcode};
use ferrule_core::boundary::{Binding, Posted, SendWr};
use ferrule_core::objects::{Ah, QpChange};
use ferrule_core::{Errno, Result, bail, explain, rare, refuse};
use zerocopy::{Immutable, IntoBytes};

use crate::queue_pair::{self, Qp};
use crate::ring::{Slot, WorkRing, ring_doorbell};
use crate::{Rxe, probes};

pub struct SendQueue {
    pub ring: WorkRing<SendWqe>,
    /// The first error of the batch that is being built.
    pub failure: Option<Errno>,
    /// Whether the batch's last request is a datagram with no destination yet.
    pub lacks_address: bool,
}

impl SendQueue {
    pub fn new(ring: WorkRing<SendWqe>) -> Self {
        Self { ring, failure: None, lacks_address: false }
    }
}

/// Writing the parts of a WQE. The kernel reads only those that its opcode has.
impl Slot<'_, SendWqe> {
    #[inline]
    pub fn begin(&mut self, wr_id: u64, opcode: WrOpcode, flags: SendFlags, ex: u32) {
        let wqe = self.wqe();
        (wqe.wr.wr_id, wqe.wr.opcode, wqe.wr.send_flags, wqe.wr.ex) = (wr_id, opcode, flags, ex);
        (wqe.status, wqe.state) = (0, 0);
    }

    #[inline]
    pub fn set_length(&mut self, length: u32, num_sge: u32) {
        self.wqe().dma = DmaInfo { length, resid: length, num_sge, ..DmaInfo::default() };
    }

    #[inline]
    pub fn set_target<M: IntoBytes + Immutable>(&mut self, member: M) {
        self.wqe().wr.wr.as_mut_bytes()[..size_of::<M>()].copy_from_slice(member.as_bytes());
    }

    #[inline]
    pub fn set_rdma(&mut self, verbs::RdmaTarget { remote_addr, rkey }: verbs::RdmaTarget) {
        self.set_target(RdmaTarget { remote_addr, rkey, reserved: 0 });
        self.wqe().iova = remote_addr;
    }

    #[inline]
    pub fn set_atomic(&mut self, target: verbs::AtomicTarget) {
        let verbs::AtomicTarget { remote_addr, compare_add, swap, rkey } = target;
        self.set_target(AtomicTarget { remote_addr, compare_add, swap, rkey, reserved: 0 });
        self.wqe().iova = remote_addr;
    }

    #[inline]
    pub fn set_destination(&mut self, ah: &Ah<Rxe>, remote_qpn: u32, remote_qkey: u32) {
        let ah_num = ah.reply.ah_num;
        self.set_target(UdTarget { remote_qpn, remote_qkey, ah_num, ..UdTarget::default() });
        if ah_num == 0 {
            rare();
            let union = self.wqe().wr.wr.as_mut_bytes();
            union[size_of::<UdTarget>()..].copy_from_slice(ah.vector.as_bytes());
        }
    }

    pub fn set_binding(&mut self, binding: Binding) {
        let Binding { rkey: mw_rkey, new_rkey: rkey, lkey: mr_lkey, addr, length, access } =
            binding;
        self.set_target(BindTarget { addr, length, mr_lkey, mw_rkey, rkey, access });
    }
}

/// The bit of `send_ops_flags` for a request.
#[inline]
pub fn operation(opcode: WrOpcode) -> SendOps {
    match opcode {
        WrOpcode::FLUSH => SendOps::FLUSH,
        WrOpcode::ATOMIC_WRITE => SendOps::ATOMIC_WRITE,
        _ if opcode <= WrOpcode::TSO => SendOps(1 << opcode.0),
        _ => SendOps::empty(),
    }
}

#[inline]
pub fn takes_inline(opcode: WrOpcode) -> bool {
    opcode <= WrOpcode::SEND_WITH_IMM || opcode == WrOpcode::SEND_WITH_INV
}

#[cold]
#[inline(never)]
pub fn bad_opcode(qp: &Qp, opcode: WrOpcode) -> Errno {
    let (qp_type, operations) = (qp.qp_type(), qp.operations);
    if operations.intersects(operation(opcode)) {
        return refuse!(EINVAL, "ibv_send_wr has no fields for {opcode}; use the ibv_wr_* calls");
    }
    refuse!(EINVAL, "{qp_type} on rxe has no opcode {opcode}; it has {operations}")
}

#[inline]
pub fn check_length(length: u64) -> Result<u32> {
    let too_long = |_| refuse!(EINVAL, "the request has {length} bytes; keep to max_msg_sz");
    length.try_into().map_err(too_long)
}

/// Refuses a QP that can't send yet.
#[inline]
pub fn check_state(qp: &Qp) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn examine(qp: &Qp) -> Result<()> {
        let (number, state) = (qp.number(), qp.qp_state());
        // A packet may have failed it since, and then its sends are flushed.
        if state == QpState::RTR && qp.query(QpAttrMask::STATE)?.0.qp_state == QpState::ERR {
            return Ok(());
        }
        Err(refuse!(EINVAL, "QP {number} is in {state}; move it to RTS first"))
    }
    if qp.qp_state() >= QpState::RTS { Ok(()) } else { examine(qp) }
}

/// Shows the kernel the new WQEs.
#[inline]
pub fn publish(qp: &Qp, ring: &mut WorkRing<SendWqe>) {
    #[cold]
    #[inline(never)]
    fn announce(qp: &Qp, ring: &WorkRing<SendWqe>) {
        for SendWqe { wr, dma, .. } in ring.unpublished() {
            probes::post_send(qp.kernel(), qp.number(), wr.wr_id, wr.opcode, dma.length.into());
        }
    }
    if probes::POST_SEND.is_raised() {
        announce(qp, ring);
    }
    ring.publish();
}

/// Tells the kernel of them. If it won't listen, the QP goes to ERR, where they complete as flushed.
/// If even that fails, the device is gone.
#[inline(always)]
pub fn notify(qp: &Qp) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn give_up(qp: &Qp, errno: Errno) -> Result<()> {
        let number = qp.number();
        queue_pair::modify(qp, &QpChange::to(QpState::ERR))
            .map_err(|_| explain!(errno, "the kernel refused the doorbell of QP {number}"))?;
        qp.kernel()
            .warn(format_args!("the doorbell of QP {number} gave {errno}; it is now in ERR"));
        Ok(())
    }
    ring_doorbell(qp.kernel(), qp.handle()).or_else(|errno| give_up(qp, errno))
}

#[inline(always)]
pub fn post<'a>(qp: &Qp, first: SendWr<'a, Rxe>) -> Posted<SendWr<'a, Rxe>> {
    if !try_publish(qp, first) {
        return post_general(qp, first);
    }
    notify(qp).map_err(|errno| first.reject(errno))
}

/// The short cut, for a list of sends, writes and reads with one buffer each, all of which fit.
#[inline(always)]
fn try_publish(qp: &Qp, first: SendWr<'_, Rxe>) -> bool {
    if qp.qp_state() < QpState::RTS || probes::POST_SEND.is_raised() {
        return false;
    }
    let Some(mut queue) = qp.sends.lock_at_once() else { return false };
    queue.ring.max_sge() > 0
        && queue.ring.try_publish(
            first.and_following(),
            #[inline(always)]
            |slot, request| fill(qp, slot, request),
        )
}

#[inline(always)]
fn fill(qp: &Qp, mut slot: Slot<'_, SendWqe>, request: SendWr<'_, Rxe>) -> bool {
    let (opcode, flags) = (request.opcode(), request.flags());
    if opcode > WrOpcode::RDMA_READ || !qp.operations.contains(operation(opcode)) {
        return false;
    }
    let Some([sge]) = request.exact_sges() else { return false };
    slot.set_length(sge.length, 1);
    slot.begin(request.wr_id(), opcode, flags, request.imm_data());
    match qp.datagrams.map(|datagrams| request.ah(datagrams)) {
        Some(Some(ah)) => slot.set_destination(ah, request.remote_qpn(), request.remote_qkey()),
        Some(None) => return false,
        // A send has no such target, and the kernel reads none.
        None => slot.set_rdma(request.rdma()),
    }
    if flags.contains(SendFlags::INLINE) {
        let piece = request.only_inline_of(opcode).filter(|_| opcode != WrOpcode::RDMA_READ);
        return piece.is_some_and(|piece| slot.set_inline(piece).is_some());
    }
    slot.set_sge(sge);
    true
}

#[inline(never)]
fn post_general<'a>(qp: &Qp, first: SendWr<'a, Rxe>) -> Posted<SendWr<'a, Rxe>> {
    check_state(qp).map_err(|errno| first.reject(errno))?;
    let mut queue = qp.sends.lock();
    let outcome = first.and_following().try_for_each(|request| {
        add(qp, &mut queue.ring, request).map_err(|errno| request.reject(errno))
    });
    if outcome.is_err() && queue.ring.unpublished().next().is_none() {
        return outcome;
    }
    publish(qp, &mut queue.ring);
    drop(queue);
    notify(qp).map_err(|errno| first.reject(errno)).and(outcome)
}

#[inline(always)]
fn add(qp: &Qp, ring: &mut WorkRing<SendWqe>, request: SendWr<'_, Rxe>) -> Result<()> {
    let opcode = request.opcode();
    if opcode > WrOpcode::SEND_WITH_INV || !qp.operations.contains(operation(opcode)) {
        return Err(bad_opcode(qp, opcode));
    }
    let (max_sge, mut flags) = (ring.max_sge(), request.flags());
    let mut slot = ring.next_slot();
    // The flag means nothing to a read or an atomic operation, whose buffers are the kernel's to fill.
    let length = if flags.contains(SendFlags::INLINE) && takes_inline(opcode) {
        request.inline_data(max_sge).and_then(|pieces| slot.set_inline(pieces)).map(u64::from)
    } else {
        flags.remove(SendFlags::INLINE);
        request.sges(max_sge).and_then(|sges| slot.set_sges(sges))
    };
    let Some(length) = length else { return Err(bad_payload(ring, request)) };
    slot.set_length(check_length(length)?, request.num_sge() as u32);
    slot.begin(request.wr_id(), opcode, flags, request.imm_data());
    match (qp.datagrams, opcode) {
        (Some(datagrams), _) => {
            let ah = request.ah(datagrams).ok_or_else(|| refuse!(EINVAL, "wr.ud.ah is NULL"))?;
            slot.set_destination(ah, request.remote_qpn(), request.remote_qkey());
        }
        (_, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM) => {}
        (_, WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM | WrOpcode::RDMA_READ) => {
            slot.set_rdma(request.rdma());
        }
        _ => add_uncommon(&mut slot, request, length)?,
    }
    if ring.advance() { Ok(()) } else { Err(full(ring, Errno::ENOMEM)) }
}

#[inline(never)]
fn add_uncommon(slot: &mut Slot<'_, SendWqe>, request: SendWr<'_, Rxe>, length: u64) -> Result<()> {
    match request.opcode() {
        WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD => {
            let address = request.atomic().remote_addr;
            if length < 8 || address % 8 != 0 {
                bail!(
                    EINVAL,
                    "an atomic has {length} bytes for {address:#x}; it needs 8, and an aligned target"
                );
            }
            slot.set_atomic(request.atomic());
        }
        WrOpcode::BIND_MW => match request.num_sge() {
            0 => slot.set_binding(request.binding()?),
            count => bail!(EINVAL, "num_sge is {count}; BIND_MW takes none"),
        },
        _ => {}
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn bad_payload(ring: &WorkRing<SendWqe>, request: SendWr<'_, Rxe>) -> Errno {
    let (count, max_sge) = (request.num_sge(), ring.max_sge());
    match request.sges(max_sge) {
        Some(sges) => bad_inline(ring, Errno::EINVAL, sges.iter().map(|sge| sge.length as usize)),
        None => bad_sges(ring, Errno::EINVAL, count.into()),
    }
}

#[cold]
#[inline(never)]
pub fn bad_sges(ring: &WorkRing<SendWqe>, errno: Errno, count: i64) -> Errno {
    let limit = ring.max_sge();
    explain!(errno, "num_sge is {count}; pass an sg_list of 0 to {limit} (max_send_sge)")
}

#[cold]
#[inline(never)]
pub fn bad_inline(
    ring: &WorkRing<SendWqe>,
    errno: Errno,
    sizes: impl Iterator<Item = usize>,
) -> Errno {
    let (length, limit) = (sizes.fold(0, usize::saturating_add), ring.max_inline());
    if length <= limit as usize {
        return refuse!(EINVAL, "the address of some inline data is NULL");
    }
    explain!(errno, "{length} bytes are inline; send at most {limit} (max_inline_data), or by lkey")
}

#[cold]
#[inline(never)]
pub fn full(ring: &WorkRing<SendWqe>, errno: Errno) -> Errno {
    let depth = ring.depth();
    explain!(errno, "all {depth} sends are outstanding; wait for some, or raise max_send_wr")
}
