//! The `ibv_wr_*` calls. Requests are built in the kernel's form, and posted on completion.
//!
//! An error that is found while building fails the batch, and nothing is posted. What only the
//! kernel can check (keys, a full queue) it checks one request at a time, so it may refuse a batch
//! after posting its first part. Those requests complete as usual.

use core::marker::PhantomData;

use ferrule_abi::uverbs::{SendTarget, SendWr};
use ferrule_abi::verbs::{AtomicTarget, RdmaTarget, Sge, WrOpcode};
use ferrule_core::boundary::{Batch, InlineBuf, InlineData};
use ferrule_core::heap::out_of_memory;
use ferrule_core::lock::Lock;
use ferrule_core::objects::Ah;
use ferrule_core::{Errno, Result, refuse};

use crate::queue_pair::Qp;
use crate::send_queue::interpret;
use crate::submission::{Kept, MAX_REQUESTS, MAX_SGES};
use crate::{Adapter, Rdmavt};

/// A batch in the making: room for a full send queue, as one submission after another.
#[derive(Default)]
pub struct Draft {
    submissions: Vec<Kept>,
    /// The submission that is being filled.
    current: usize,
    /// The most requests in a batch, and how many this one has.
    depth: u32,
    requests: u32,
    /// The last request is a datagram that has no destination yet.
    unaddressed: bool,
    error: Option<Errno>,
}

impl Draft {
    pub fn with_room(depth: u32, max_sge: u32) -> Result<Self> {
        let max_sge = (max_sge as usize).min(MAX_SGES);
        let each = (MAX_SGES / max_sge.max(1)).min(MAX_REQUESTS).min(depth as usize).max(1);
        let count = (depth as usize).div_ceil(each);
        let mut submissions = Vec::new();
        submissions.try_reserve_exact(count).map_err(out_of_memory)?;
        for _ in 0..count {
            submissions.push(Kept::with_room(each, each * max_sge)?);
        }
        Ok(Self { submissions, depth, ..Self::default() })
    }

    /// Runs a step of building unless the batch has failed, so that the first error is the one
    /// that is returned and logged.
    #[inline(always)]
    fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) {
        if self.error.is_none() {
            if let Err(errno) = step(self) {
                self.error = Some(errno);
            }
        }
    }

    #[inline(always)]
    fn check_addressed(&self) -> Result<()> {
        if self.unaddressed {
            return Err(refuse!(EINVAL, "a datagram has no destination; call ibv_wr_set_ud_addr"));
        }
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, qp: &Qp, opcode: WrOpcode, ex: u32, wr: SendTarget) {
        self.step(|draft| {
            qp.sends.check_opcode(opcode)?;
            draft.check_addressed()?;
            let request =
                SendWr { wr_id: qp.wr_id(), num_sge: 0, opcode, send_flags: qp.wr_flags(), ex, wr };
            let (depth, room) = (draft.depth, draft.requests < draft.depth);
            if !(room && (draft.push(request) || draft.push_to_next(request))) {
                return Err(refuse!(
                    ENOMEM,
                    "a batch is longer than max_send_wr ({depth}); split it"
                ));
            }
            draft.requests += 1;
            draft.unaddressed = qp.sends.datagrams.is_some();
            Ok(())
        });
    }

    #[inline(always)]
    fn push(&mut self, request: SendWr) -> bool {
        self.submissions
            .get_mut(self.current)
            .is_some_and(|submission| submission.push(request, &[]))
    }

    #[inline(always)]
    fn push_to_next(&mut self, request: SendWr) -> bool {
        self.current += 1;
        self.begin_submission();
        self.push(request)
    }

    #[inline(always)]
    fn begin_submission(&mut self) {
        if let Some(submission) = self.submissions.get_mut(self.current) {
            submission.clear();
        }
    }

    /// The submission that holds the request which a setter is for.
    #[inline(always)]
    fn open(&mut self) -> Result<&mut Kept> {
        let open = self.submissions.get_mut(self.current).filter(|open| open.requests() > 0);
        open.ok_or_else(|| {
            refuse!(EINVAL, "a setter came before any request; call ibv_wr_send or the like first")
        })
    }
}

pub struct Builder<A>(PhantomData<A>);

impl<A: Adapter> Batch for Builder<A> {
    type Provider = Rdmavt<A>;
    type Draft = Draft;

    #[inline(always)]
    fn lock(qp: &Qp) -> &Lock<Draft> {
        &qp.draft
    }

    #[inline(always)]
    fn start(_: &Qp, draft: &mut Draft) {
        (draft.current, draft.requests, draft.unaddressed, draft.error) = (0, 0, false, None);
        draft.begin_submission();
    }

    #[inline(always)]
    fn complete(qp: &Qp, draft: &mut Draft) -> Result<()> {
        draft.error.map_or(Ok(()), Err)?;
        draft.check_addressed()?;
        let filled = draft.submissions.iter_mut().take(draft.current + 1);
        filled.filter(|submission| submission.requests() > 0).try_for_each(|submission| {
            submission.send(qp).map_err(|refusal| interpret(qp, refusal).0)
        })
    }

    #[inline(always)]
    fn abort(_: &Qp, _: &mut Draft) {}

    fn fail(draft: &mut Draft, errno: Errno) {
        draft.error.get_or_insert(errno);
    }

    #[inline(always)]
    fn send(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, extra: u32) {
        draft.add(qp, opcode, extra, SendTarget::default());
    }

    #[inline(always)]
    fn rdma(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, to: RdmaTarget, imm_data: u32) {
        draft.add(qp, opcode, imm_data, SendTarget::rdma(to.remote_addr, to.rkey));
    }

    #[inline(always)]
    fn atomic(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, at: AtomicTarget) {
        draft.add(
            qp,
            opcode,
            0,
            SendTarget::atomic(at.remote_addr, at.compare_add, at.swap, at.rkey),
        );
    }

    #[inline(always)]
    fn set_sges(qp: &Qp, draft: &mut Draft, sges: &[Sge]) {
        draft.step(|draft| {
            let open = draft.open()?;
            let fits = sges.len() <= qp.sends.max_sge as usize && open.set_last_sges(sges);
            if fits { Ok(()) } else { Err(qp.sends.bad_sges(sges.len() as i64)) }
        });
    }

    fn set_inline(qp: &Qp, draft: &mut Draft, pieces: &[InlineBuf]) {
        match pieces.iter().map(InlineData::size).fold(0, usize::saturating_add) {
            0 => Self::set_sges(qp, draft, &[]),
            size => draft.step(|_| {
                Err(refuse!(
                    EINVAL,
                    "{size} inline bytes exceed max_inline_data (0); use ibv_wr_set_sge"
                ))
            }),
        }
    }

    #[inline(always)]
    fn set_destination(qp: &Qp, draft: &mut Draft, ah: &Ah<Rdmavt<A>>, qpn: u32, qkey: u32) {
        draft.step(|draft| {
            match (qp.sends.datagrams, draft.open()?.last()) {
                (Some(_), Some(last)) => last.wr = SendTarget::ud(ah.handle(), qpn, qkey),
                _ => return Err(refuse!(EINVAL, "ibv_wr_set_ud_addr is for UD QPs only")),
            }
            draft.unaddressed = false;
            Ok(())
        });
    }
}
