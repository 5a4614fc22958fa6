//! What a CQ knows of a work queue, from its creation or RESET until its next RESET or its end.
//!
//! A CQE names its request by a QP number and a 16-bit id, and both are reused. So a work queue
//! notes how far each sub-CQ had been written when it began: whatever lies before that is not its
//! own, however often the ids have come round. In case a device is late with a CQE, its ids also
//! differ from its predecessor's.

use std::ptr;

use ferrule_core::{Result, heap};

use super::atomic::Ordering::Relaxed;
use super::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use super::cqe::{Cqe, Queue, success_tag};
use super::ids::{self, FreeIds, OWN_ID, Request, Requests};
use super::sub_cq::{ReadBarrier, SubCq};

// Reasons why a tag alone doesn't identify a request. They lie above its 48 bits.
/// The CQ may still hold entries from before the beginning.
const YOUNG: u64 = 1 << 48;
/// The program may write send WQEs itself, with 64-bit ids of its own.
const EXPORTED: u64 = 1 << 49;
/// Its QP number may be a successor's by now.
const ENDING: u64 = 1 << 50;

/// What a CQE means to the work queue that it names.
pub enum Verdict {
    /// It is to be reported, with this `wr_id`.
    Report(u64),
    /// A RESET has discarded its request.
    Discarded,
    /// It ends no request.
    Stale,
}

/// See the module's description.
pub struct WorkQueue {
    /// The first id's tag, and any reasons to look closer. Those put every tag out of range.
    base: AtomicU64,
    requests: Requests,
    /// For each sub-CQ, the first position that can be this queue's.
    starts: Box<[AtomicUsize]>,
    follows_reset: bool,
}

impl WorkQueue {
    /// A queue that has not begun. `next_id` is where its predecessor's ids ended.
    pub fn new(
        (qp_num, queue): (u16, Queue),
        capacity: u32,
        next_id: &AtomicU32,
        sub_cqs: usize,
        follows_reset: bool,
    ) -> Result<(FreeIds, Self)> {
        let count = capacity + 1;
        let latest = (1 << u16::BITS) - count;
        let first_id = match next_id.load(Relaxed) {
            next if next <= latest => next,
            // A range this long must overlap the last. Keep them as far apart as can be.
            next if next <= count => latest,
            _ => 0,
        };
        next_id.store(first_id + count, Relaxed);
        let (free, requests) = ids::new(capacity, first_id as u16)?;
        let starts = heap::slice(sub_cqs, |_| AtomicUsize::new(0))?;
        let base = AtomicU64::new(success_tag(qp_num, queue, first_id as u16) | YOUNG);
        Ok((free, Self { base, requests, starts, follows_reset }))
    }

    /// Disowns all that the device has written so far.
    pub fn begin<B: ReadBarrier>(&self, sub_cqs: &[SubCq<'_, B>]) {
        for (start, sub_cq) in self.starts.iter().zip(sub_cqs) {
            start.store(sub_cq.written_end(), Relaxed);
        }
        self.mature(sub_cqs);
    }

    /// Stops being young, once all that was disowned has been consumed.
    fn mature<B: ReadBarrier>(&self, sub_cqs: &[SubCq<'_, B>]) {
        let mut starts = sub_cqs.iter().zip(&self.starts);
        if starts.all(|(sub_cq, start)| sub_cq.head() >= start.load(Relaxed)) {
            self.base.fetch_and(!YOUNG, Relaxed);
        }
    }

    /// Notes that the program may write WQEs itself, with 64-bit ids of its own.
    pub fn export(&self) {
        self.base.fetch_or(EXPORTED, Relaxed);
    }

    /// Whether [`Self::export`] has been called.
    pub fn is_exported(&self) -> bool {
        self.base.load(Relaxed) & EXPORTED != 0
    }

    /// Notes that the kernel may give the QP's number to another from now on.
    pub fn end(&self) {
        self.base.fetch_or(ENDING, Relaxed);
    }

    /// The request that a success names, if it is this queue's and its tag is all it takes to know.
    #[inline]
    pub fn find(&self, tag: u64) -> Option<Request<'_>> {
        self.requests.get(tag.wrapping_sub(self.base.load(Relaxed)))
    }

    /// Judges any CQE, which has just been consumed from `source`, and ends its request.
    pub fn judge<B: ReadBarrier>(
        &self,
        cqe: &Cqe,
        source: &SubCq<'_, B>,
        sub_cqs: &[SubCq<'_, B>],
    ) -> Verdict {
        let not_ours = if self.follows_reset { Verdict::Discarded } else { Verdict::Stale };
        let base = self.base.load(Relaxed);
        if base & YOUNG != 0 {
            self.mature(sub_cqs);
            let start =
                sub_cqs.iter().zip(&self.starts).find(|(sub_cq, _)| ptr::eq(*sub_cq, source));
            if start.is_some_and(|(_, start)| source.head() <= start.load(Relaxed)) {
                return not_ours;
            }
        }
        if cqe.queue() == Queue::Receive && cqe.is_unsolicited() {
            return Verdict::Report(0);
        }
        if base & EXPORTED != 0 && cqe.long_id() >> u16::BITS != OWN_ID >> u16::BITS {
            return Verdict::Report(cqe.long_id());
        }
        let index = cqe.header().req_id.wrapping_sub(base as u16);
        let wr_id = self.requests.get(index.into()).and_then(Request::end);
        wr_id.map_or(not_ours, Verdict::Report)
    }
}
