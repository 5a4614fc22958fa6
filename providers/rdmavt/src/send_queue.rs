//! `ibv_post_send`. The queue and its lock are the kernel's, so this only checks and encodes.
//!
//! The kernel refuses a whole submission over one request that it can't decode, and blames none.
//! So those faults are caught here, the requests before them are posted, and `bad_wr` is exact.

use core::mem::MaybeUninit;

use ferrule_abi::uverbs::{self, SendTarget};
use ferrule_abi::verbs::{QpAttrMask, QpState, SendOps, WrOpcode};
use ferrule_core::boundary::{Posted, Rejected, SendWr};
use ferrule_core::objects::Datagrams;
use ferrule_core::{Errno, Provider, Result, explain, rare, refuse};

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

/// The parts of a request that depend on its opcode: the immediate data or key, and the target.
/// What an opcode doesn't use is unset in the caller's struct, and zero in ours.
type Specifics = (u32, SendTarget);

/// A submission that is being filled from a list.
struct Filler<'a, 's, P> {
    rules: SendRules,
    submission: Submission<&'s mut [MaybeUninit<u64>]>,
    /// The first request that has not been added.
    next: Option<SendWr<'a, P>>,
}

impl<'a, P: Provider> Filler<'a, '_, P> {
    /// Adds `first`, which is the next request, and those like it that follow. False if it doesn't fit.
    #[inline(always)]
    fn add_run(&mut self, first: SendWr<'a, P>) -> Result<bool> {
        let opcode = first.opcode();
        self.rules.check_opcode(opcode)?;
        if let Some(datagrams) = self.rules.datagrams {
            return self.add_alike(first, |request| {
                let (ah, qpn) = (request.ah(datagrams)?.handle(), request.remote_qpn());
                let imm_data = if opcode == WrOpcode::SEND { 0 } else { request.imm_data() };
                Some((imm_data, SendTarget::ud(ah, qpn, request.remote_qkey())))
            });
        }
        let rdma = |request: SendWr<'a, P>| {
            SendTarget::rdma(request.rdma().remote_addr, request.rdma().rkey)
        };
        // Tests cost the commonest opcodes less than a jump table would.
        if matches!(opcode, WrOpcode::RDMA_WRITE | WrOpcode::RDMA_READ) {
            return self.add_alike(first, |request| Some((0, rdma(request))));
        }
        match opcode {
            WrOpcode::SEND => self.add_alike(first, |_| Some((0, SendTarget::default()))),
            WrOpcode::RDMA_WRITE_WITH_IMM => {
                self.add_alike(first, |request| Some((request.imm_data(), rdma(request))))
            }
            WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD => {
                self.add_alike(first, |request| {
                    let at = request.atomic();
                    let swap = if opcode == WrOpcode::ATOMIC_CMP_AND_SWP { at.swap } else { 0 };
                    Some((0, SendTarget::atomic(at.remote_addr, at.compare_add, swap, at.rkey)))
                })
            }
            _ => self.add_alike(first, |request| Some((request.imm_data(), SendTarget::default()))),
        }
    }

    /// Lists mostly repeat one opcode with one SGE. What was checked of the first request then
    /// holds for its followers, and they get a loop of their own.
    #[inline(always)]
    fn add_alike(
        &mut self,
        first: SendWr<'a, P>,
        specifics: impl Fn(SendWr<'a, P>) -> Option<Specifics>,
    ) -> Result<bool> {
        let (rules, opcode) = (self.rules, first.opcode());
        let encode = |request: SendWr<'a, P>| {
            let ((ex, wr), wr_id, send_flags) =
                (specifics(request)?, request.wr_id(), request.flags());
            Some(uverbs::SendWr { wr_id, num_sge: 0, opcode, send_flags, ex, wr })
        };
        let sges =
            first.sges(rules.max_sge).ok_or_else(|| rules.bad_sges(first.num_sge().into()))?;
        let encoded = encode(first).ok_or_else(|| {
            refuse!(EINVAL, "wr.ud.ah is NULL; a datagram needs an address handle")
        })?;
        if !self.submission.push(encoded, sges) {
            return Ok(false);
        }
        self.next = first.next();
        if sges.len() == 1 {
            self.submission.extend(|| {
                let request = self.next.filter(|next| next.shape_is(1, opcode))?;
                let parts = (encode(request)?, &request.exact_sges::<1>()?[0]);
                self.next = request.next();
                Some(parts)
            });
        }
        Ok(true)
    }
}

/// The usual post, a lone request with one SGE, needs no loop and little stack.
#[inline(always)]
pub fn post<'a, P: Provider>(qp: &Qp, first: SendWr<'a, P>) -> Posted<SendWr<'a, P>> {
    if first.next().is_some() || first.num_sge() != 1 {
        return post_list::<P, { words(MAX_REQUESTS, USUAL_SGES) }>(qp, first);
    }
    let mut storage = [MaybeUninit::uninit(); words(1, 1)];
    let submission = Submission::within::<1, { words(1, 1) }>(&mut storage);
    let mut filler = Filler { rules: qp.sends, submission, next: Some(first) };
    filler.add_run(first).map_err(|errno| first.reject(errno))?;
    filler.submission.send(qp).map_err(|refusal| blame(qp, first, refusal))
}

/// Posts a list in as few submissions as fit `WORDS` of stack.
#[inline(never)]
fn post_list<'a, P: Provider, const WORDS: usize>(
    qp: &Qp,
    mut first: SendWr<'a, P>,
) -> Posted<SendWr<'a, P>> {
    const ROOMY: usize = words(MAX_REQUESTS, MAX_SGES);
    let mut storage = [MaybeUninit::uninit(); WORDS];
    loop {
        let submission = Submission::within::<MAX_REQUESTS, WORDS>(&mut storage);
        let mut filler = Filler { rules: qp.sends, submission, next: Some(first) };
        // The first request that stays out, and its fault if it has one.
        let left_out = loop {
            let Some(next) = filler.next else { break None };
            match filler.add_run(next) {
                Ok(true) => {}
                unadded => break Some((next, unadded.err())),
            }
        };
        let count = filler.submission.requests();
        if let Some((request, fault)) = left_out {
            rare();
            match fault {
                Some(errno) if count == 0 => return Err(request.reject(errno)),
                None if WORDS < ROOMY && count < MAX_REQUESTS => {
                    return post_list::<P, ROOMY>(qp, first);
                }
                // A faulty request is met again, as the first of the next submission.
                _ => {}
            }
        }
        filler.submission.send(qp).map_err(|refusal| blame(qp, first, refusal))?;
        let Some(next) = filler.next else { return Ok(()) };
        first = next;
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
