//! `ibv_post_send`. The queue and its lock are the kernel's, so this only checks and encodes.
//!
//! The kernel refuses a whole submission over one request that it can't decode, and blames none.
//! So those faults are caught here, the requests before them are posted, and `bad_wr` is exact.

use core::mem::MaybeUninit;

use ferrule_abi::uverbs::{self, SendTarget};
use ferrule_abi::verbs::{QpAttrMask, QpState, SendOps, Sge, WrOpcode};
use ferrule_core::boundary::{Posted, Rejected, SendWr};
use ferrule_core::objects::Datagrams;
use ferrule_core::{Errno, Provider, Result, explain, refuse};

use crate::probes;
use crate::queue_pair::Qp;
use crate::submission::{MAX_REQUESTS, MAX_SGES, Refusal, Submission, words};

/// The SGEs that a list may have before its submission needs more than 8 KiB of stack.
const USUAL_SGES: usize = 4 * MAX_REQUESTS;

/// What a QP's send requests must satisfy.
#[derive(Clone, Copy)]
pub struct SendRules {
    /// Bit `n` is set if opcode `n` is allowed.
    opcodes: u32,
    pub max_sge: u32,
    pub datagrams: Option<Datagrams>,
}

impl SendRules {
    pub fn new(offered: SendOps, max_sge: u32, datagrams: Option<Datagrams>) -> Self {
        Self { opcodes: offered.bits() as u32, max_sge: max_sge.min(MAX_SGES as u32), datagrams }
    }

    #[inline(always)]
    pub fn check_opcode(self, opcode: WrOpcode) -> Result<()> {
        if opcode.0 < u32::BITS && self.opcodes & 1 << opcode.0 != 0 {
            return Ok(());
        }
        let offered = SendOps(self.opcodes.into());
        Err(refuse!(EINVAL, "this QP has no opcode {opcode}; it has {offered}"))
    }

    #[inline(always)]
    pub fn bad_sges(self, count: i64) -> Errno {
        let limit = self.max_sge;
        refuse!(
            EINVAL,
            "num_sge is {count}; pass an sg_list of 0 to {limit}, or raise max_send_sge"
        )
    }
}

/// Checks a request and puts it in the kernel's form. Fields that its opcode doesn't use are
/// unset in the caller's struct, and zero in ours.
#[inline(always)]
fn encode<'a, P: Provider>(
    rules: SendRules,
    request: SendWr<'a, P>,
) -> Result<(uverbs::SendWr, &'a [Sge])> {
    let opcode = request.opcode();
    rules.check_opcode(opcode)?;
    let sges =
        request.sges(rules.max_sge).ok_or_else(|| rules.bad_sges(request.num_sge().into()))?;
    let rdma = || SendTarget::rdma(request.rdma().remote_addr, request.rdma().rkey);
    let (ex, target) = match opcode {
        WrOpcode::SEND => (0, SendTarget::default()),
        WrOpcode::RDMA_WRITE | WrOpcode::RDMA_READ => (0, rdma()),
        WrOpcode::RDMA_WRITE_WITH_IMM => (request.imm_data(), rdma()),
        WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD => {
            let at = request.atomic();
            let swap = if opcode == WrOpcode::ATOMIC_CMP_AND_SWP { at.swap } else { 0 };
            (0, SendTarget::atomic(at.remote_addr, at.compare_add, swap, at.rkey))
        }
        _ => (request.imm_data(), SendTarget::default()),
    };
    let wr = match rules.datagrams.map(|datagrams| request.ah(datagrams)) {
        None => target,
        Some(Some(ah)) => SendTarget::ud(ah.handle(), request.remote_qpn(), request.remote_qkey()),
        Some(None) => {
            return Err(refuse!(EINVAL, "wr.ud.ah is NULL; a datagram needs an address handle"));
        }
    };
    let (wr_id, send_flags) = (request.wr_id(), request.flags());
    Ok((uverbs::SendWr { wr_id, num_sge: 0, opcode, send_flags, ex, wr }, sges))
}

/// The usual post, a lone request with one SGE, needs no loop and little stack.
#[inline(always)]
pub fn post<'a, P: Provider>(qp: &Qp, first: SendWr<'a, P>) -> Posted<SendWr<'a, P>> {
    if first.next().is_some() || first.num_sge() != 1 {
        return post_list::<P, { words(MAX_REQUESTS, USUAL_SGES) }>(qp, first);
    }
    let (request, sges) = encode(qp.sends, first).map_err(|errno| first.reject(errno))?;
    let mut storage = [MaybeUninit::uninit(); words(1, 1)];
    let mut submission = Submission::within::<1, { words(1, 1) }>(&mut storage);
    submission.push(request, sges);
    probes::send(qp, request.wr_id, request.opcode, sges);
    submission.send(qp).map_err(|refusal| blame(qp, first, refusal))
}

/// Posts a list in as few submissions as fit `WORDS` of stack.
#[inline(never)]
fn post_list<'a, P: Provider, const WORDS: usize>(
    qp: &Qp,
    mut first: SendWr<'a, P>,
) -> Posted<SendWr<'a, P>> {
    const ROOMY: usize = words(MAX_REQUESTS, MAX_SGES);
    let rules = qp.sends;
    let mut storage = [MaybeUninit::uninit(); WORDS];
    loop {
        let mut submission = Submission::within::<MAX_REQUESTS, WORDS>(&mut storage);
        // The first request that stays out, and its fault if it has one.
        let left_out = first.and_following().find_map(|request| match encode(rules, request) {
            Ok((encoded, sges)) => (!submission.push(encoded, sges)).then_some((request, None)),
            Err(errno) => Some((request, Some(errno))),
        });
        let count = submission.requests();
        if WORDS < ROOMY && count < MAX_REQUESTS && matches!(left_out, Some((_, None))) {
            return post_list::<P, ROOMY>(qp, first);
        }
        if count > 0 {
            probes::sends(qp, first.and_following().take(count));
            submission.send(qp).map_err(|refusal| blame(qp, first, refusal))?;
        }
        match left_out {
            None => return Ok(()),
            Some((request, Some(errno))) => return Err(request.reject(errno)),
            Some((request, None)) => first = request,
        }
    }
}

/// Finds the first request that the kernel did not post, in the submission that began at `first`.
#[cold]
#[inline(never)]
fn blame<'a, P: Provider>(
    qp: &Qp,
    first: SendWr<'a, P>,
    refusal: Refusal,
) -> Rejected<SendWr<'a, P>> {
    let (errno, posted) = interpret(qp, refusal);
    first.and_following().nth(posted).unwrap_or(first).reject(errno)
}

/// Explains a refusal, and says how many requests of its submission were posted.
#[cold]
pub fn interpret(qp: &Qp, (errno, blamed): Refusal) -> (Errno, usize) {
    let number = qp.number();
    // In these states the kernel posts nothing, and yet blames the last request. A QP leaves them
    // by itself only for ERR, so the kernel is asked only if we believe that it is in one.
    let early = |state| matches!(state, QpState::RESET | QpState::INIT | QpState::RTR);
    let state = qp.qp_state();
    if early(state) && qp.query(QpAttrMask::STATE).is_ok_and(|(attr, _)| early(attr.qp_state)) {
        return (explain!(errno, "QP {number} is in {state}; move it to RTS first"), 0);
    }
    let cause = match (errno, blamed) {
        (Errno::ENOMEM, Some(_)) => "its send queue is full; poll the CQ, or raise max_send_wr",
        (Errno::EINVAL, Some(_)) => {
            "each SGE must lie in the region that its lkey names, in the QP's PD, with LOCAL_WRITE \
             for a read or an atomic; those need max_rd_atomic above 0, and an atomic 8 aligned \
             bytes; a datagram must fit the MTU, and its address handle be in the QP's PD"
        }
        (Errno::EINVAL, None) => "an address handle is not of this context",
        (Errno::EIO, _) => "the device is gone",
        _ => "the kernel could not take the requests",
    };
    let posted = blamed.unwrap_or(0);
    (explain!(errno, "QP {number} took {posted} requests and refused the next: {cause}"), posted)
}
