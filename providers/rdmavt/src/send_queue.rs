//! `ibv_post_send`. The queue and its lock are the kernel's, so this only checks and encodes.
//!
//! The kernel refuses a whole submission over one request that it can't decode, and blames none.
//! So those faults are caught here, the requests before them are posted, and `bad_wr` is exact.

use core::mem::MaybeUninit;

use ferrule_abi::uverbs::{self, SendTarget};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{QpAttrMask, QpState, SendOps, Sge, WrOpcode};
use ferrule_core::boundary::{Posted, Rejected, SendWr};
use ferrule_core::objects::{Datagrams, Object};
use ferrule_core::{Errno, Provider, Result, explain, refuse};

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

    #[inline]
    pub fn check_opcode(self, opcode: WrOpcode) -> Result<()> {
        if opcode.0 < u32::BITS && self.opcodes & 1 << opcode.0 != 0 {
            return Ok(());
        }
        let offered = SendOps(self.opcodes.into());
        Err(refuse!(EINVAL, "this QP has no opcode {opcode}; it has {offered}"))
    }

    #[inline]
    pub fn bad_sges(self, count: i64) -> Errno {
        let limit = self.max_sge;
        refuse!(
            EINVAL,
            "num_sge is {count}; pass an sg_list of 0 to {limit}, or raise max_send_sge"
        )
    }
}

/// A request in the kernel's form. `None` for a datagram with no address handle. What `opcode`
/// doesn't use is unset in the caller's struct, and zero in ours.
#[inline(always)]
fn encode<P: Provider>(
    request: SendWr<'_, P>,
    opcode: WrOpcode,
    datagrams: Option<Datagrams>,
) -> Option<uverbs::SendWr> {
    let rdma = || SendTarget::rdma(request.rdma().remote_addr, request.rdma().rkey);
    let (ex, wr) = match (datagrams, opcode) {
        (Some(datagrams), _) => {
            let (ah, qpn) = (request.ah(datagrams)?.handle(), request.remote_qpn());
            let imm_data = if opcode == WrOpcode::SEND { 0 } else { request.imm_data() };
            (imm_data, SendTarget::ud(ah, qpn, request.remote_qkey()))
        }
        (_, WrOpcode::RDMA_WRITE | WrOpcode::RDMA_READ) => (0, rdma()),
        (_, WrOpcode::RDMA_WRITE_WITH_IMM) => (request.imm_data(), rdma()),
        (_, WrOpcode::SEND) => (0, SendTarget::default()),
        (_, WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD) => {
            let at = request.atomic();
            let swap = if opcode == WrOpcode::ATOMIC_CMP_AND_SWP { at.swap } else { 0 };
            (0, SendTarget::atomic(at.remote_addr, at.compare_add, swap, at.rkey))
        }
        _ => (request.imm_data(), SendTarget::default()),
    };
    let (wr_id, send_flags) = (request.wr_id(), request.flags());
    Some(uverbs::SendWr { wr_id, num_sge: 0, opcode, send_flags, ex, wr })
}

/// Checks a request, and gives it in the kernel's form with its SGEs.
#[inline]
pub fn prepare<'a, P: Provider>(
    rules: &SendRules,
    request: SendWr<'a, P>,
) -> Result<(uverbs::SendWr, &'a [Sge])> {
    rules.check_opcode(request.opcode())?;
    let sges = request.sges(rules.max_sge);
    let sges = sges.ok_or_else(|| rules.bad_sges(request.num_sge().into()))?;
    let encoded = encode(request, request.opcode(), rules.datagrams)
        .ok_or_else(|| refuse!(EINVAL, "wr.ud.ah is NULL; a datagram needs an address handle"))?;
    Ok((encoded, sges))
}

/// Adds requests for as long as they have one SGE and `opcode`, both of which the QP must allow.
/// Returns the first that it leaves out.
#[inline(always)]
fn add_run<'a, P: Provider>(
    submission: &mut Submission<&mut [MaybeUninit<u64>]>,
    mut next: Option<SendWr<'a, P>>,
    opcode: WrOpcode,
    datagrams: Option<Datagrams>,
) -> Option<SendWr<'a, P>> {
    macro_rules! add {
        ($opcode:expr, $datagrams:expr) => {
            submission.extend(|| {
                let request = next.filter(|next| next.shape_is(1, $opcode))?;
                let parts = (encode(request, $opcode, $datagrams)?, &request.exact_sges::<1>()?[0]);
                next = request.next();
                Some(parts)
            })
        };
    }
    // The commonest kinds of request each get a loop that is compiled for them.
    match (opcode, datagrams) {
        (WrOpcode::RDMA_WRITE, None) => add!(WrOpcode::RDMA_WRITE, None),
        (WrOpcode::SEND, None) => add!(WrOpcode::SEND, None),
        _ => add!(opcode, datagrams),
    }
    next
}

/// The short cut: a lone request with one SGE needs no loop and little stack.
#[inline(always)]
pub fn post<'a, P: Provider, T>(
    qp: &Object<VerbsQp, T>,
    rules: &SendRules,
    first: SendWr<'a, P>,
) -> Posted<SendWr<'a, P>> {
    let post_any = |first| post_list::<P, T, { words(MAX_REQUESTS, USUAL_SGES) }>(qp, rules, first);
    if first.next().is_some() {
        return post_any(first);
    }
    let mut storage = [MaybeUninit::uninit(); words(1, 1)];
    let mut submission = Submission::within::<1, { words(1, 1) }>(&mut storage);
    rules.check_opcode(first.opcode()).map_err(|errno| first.reject(errno))?;
    if rules.max_sge == 0
        || add_run(&mut submission, Some(first), first.opcode(), rules.datagrams).is_some()
    {
        return post_any(first);
    }
    submission.send(qp).map_err(|refusal| blame(qp, first, refusal))
}

/// Posts a list in as few submissions as fit `WORDS` of stack.
#[inline(never)]
fn post_list<'a, P: Provider, T, const WORDS: usize>(
    qp: &Object<VerbsQp, T>,
    rules: &SendRules,
    mut first: SendWr<'a, P>,
) -> Posted<SendWr<'a, P>> {
    const ROOMY: usize = words(MAX_REQUESTS, MAX_SGES);
    let mut storage = [MaybeUninit::uninit(); WORDS];
    loop {
        let mut submission = Submission::within::<MAX_REQUESTS, WORDS>(&mut storage);
        let mut next = Some(first);
        while let Some(request) = next {
            let (encoded, sges) = match prepare(rules, request) {
                Ok(prepared) => prepared,
                Err(errno) if submission.requests() == 0 => return Err(request.reject(errno)),
                // It is met again, as the first of the next submission.
                Err(_) => break,
            };
            if !submission.push(encoded, sges) {
                if WORDS < ROOMY && submission.requests() < MAX_REQUESTS {
                    return post_list::<P, T, ROOMY>(qp, rules, first);
                }
                break;
            }
            next = request.next();
            if sges.len() == 1 {
                next = add_run(&mut submission, next, encoded.opcode, rules.datagrams);
            }
        }
        submission.send(qp).map_err(|refusal| blame(qp, first, refusal))?;
        let Some(next) = next else { return Ok(()) };
        first = next;
    }
}

/// Finds the first request that the kernel did not post, in the submission that began at `first`.
#[cold]
#[inline(never)]
fn blame<'a, P: Provider, T>(
    qp: &Object<VerbsQp, T>,
    first: SendWr<'a, P>,
    refusal: Refusal,
) -> Rejected<SendWr<'a, P>> {
    let (errno, posted) = interpret(qp, refusal);
    first.and_following().nth(posted).unwrap_or(first).reject(errno)
}

pub fn is_before_rts(state: QpState) -> bool {
    matches!(state, QpState::RESET | QpState::INIT | QpState::RTR)
}

/// Explains a refusal, and says how many requests of its submission were posted.
#[cold]
pub fn interpret<T>(qp: &Object<VerbsQp, T>, (errno, blamed): Refusal) -> (Errno, usize) {
    let number = qp.number();
    // In these states the kernel posts nothing, and yet blames the last request. A QP leaves them
    // by itself only for ERR, so the kernel is asked only if we believe that it is in one.
    let state = qp.qp_state();
    if is_before_rts(state)
        && qp.query(QpAttrMask::STATE).is_ok_and(|(attr, _)| is_before_rts(attr.qp_state))
    {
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
