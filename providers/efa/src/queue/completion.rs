//! Polling a CQ, and the coming and going of its work queues.
//!
//! A walk holds the CQ's lock across the program's own code, which may create, reset and destroy
//! QPs, or wait for a thread that does. So none of those ever waits for that lock.

use ferrule_abi::efa::io::CqeHeader;
use ferrule_core::Result;

use super::Lock;
use super::cqe::{Cqe, Queue};
use super::ids::FreeIds;
use super::sub_cq::{Position, ReadBarrier, SubCq, SubCqs};
use super::table::{QpTable, Reader, Row};
use super::work_queue::{Verdict, WorkQueue};

/// What the CQ's lock guards.
pub struct Poller {
    /// The way to each QP's requests.
    pub reader: Reader,
    /// The completion that the iterator is on.
    pub current: Cqe,
}

/// A CQE that ends no request of this CQ's. It has been consumed.
#[derive(Debug)]
pub struct Stale(pub CqeHeader);

/// The data path's part of a CQ.
pub struct Completions<'m, B> {
    /// The rings.
    pub sub_cqs: SubCqs<'m, B>,
    /// What pollers lock.
    pub poller: Lock<Poller>,
    table: QpTable,
}

impl<'m, B: ReadBarrier> Completions<'m, B> {
    /// A CQ with no work queues, whose poller is behind the given `lock`.
    pub fn new(sub_cqs: SubCqs<'m, B>, lock: impl FnOnce(Poller) -> Lock<Poller>) -> Result<Self> {
        let (table, reader) = QpTable::new()?;
        Ok(Self { sub_cqs, poller: lock(Poller { reader, current: Cqe::default() }), table })
    }

    /// Allocates what a new or reset work queue needs, so that [`Self::begin`] can't fail.
    pub fn prepare(
        &self,
        qp_num: u16,
        queue: Queue,
        capacity: u32,
        follows_reset: bool,
    ) -> Result<(FreeIds, Row)> {
        self.table.new_row(qp_num, queue, |next_id| {
            WorkQueue::new(capacity, next_id, self.sub_cqs.all().len(), follows_reset)
        })
    }

    /// Gives a work queue the CQEs that are written from now on. The device has created or reset
    /// it, and nothing has been posted to it since.
    pub fn begin(&self, row: &Row) {
        row.begin(self.sub_cqs.all());
        row.insert();
    }

    /// Frees what reset and destroyed work queues have left, unless the CQ is being polled. Then
    /// the end of a walk does it, or the next call of this.
    pub fn tidy(&self) {
        if let Some(mut poller) = self.poller.try_lock() {
            poller.reader.free_retired();
        }
    }

    /// Whether the holder of the lock has [`Reader::free_retired`] to call.
    pub fn is_untidy(&self) -> bool {
        self.table.has_retired()
    }

    /// Consumes the next entry, passing over those that a RESET discarded, and hands it to
    /// `deliver` with its `wr_id`.
    #[inline(always)]
    pub fn take<R>(
        &self,
        reader: &mut Reader,
        mut deliver: impl FnMut(&Cqe, u64) -> R,
    ) -> Result<Option<R>, Stale> {
        while let Some(sub_cq) = self.sub_cqs.next_ready() {
            if let Some(delivered) = take_success(sub_cq, sub_cq.head(), reader, &mut deliver) {
                return Ok(Some(delivered));
            }
            let cqe = *sub_cq.entry(sub_cq.head()).cqe();
            match self.take_other(sub_cq, reader, &cqe) {
                Verdict::Report(wr_id) => return Ok(Some(deliver(&cqe, wr_id))),
                Verdict::Discarded => {}
                Verdict::Stale => return Err(Stale(cqe.header())),
            }
        }
        Ok(None)
    }

    /// Consumes `cqe`, of any kind, from the head of `sub_cq`.
    #[cold]
    fn take_other(&self, sub_cq: &SubCq<'m, B>, reader: &mut Reader, cqe: &Cqe) -> Verdict {
        sub_cq.consume(sub_cq.head());
        let queue = reader.find(cqe.header().qp_num, cqe.queue());
        queue.map_or(Verdict::Stale, |queue| queue.judge(cqe, sub_cq, self.sub_cqs.all()))
    }
}

/// Consumes the ready entry at `head` if it is plainly the success of a request in flight, and hands
/// it to `deliver` with its `wr_id`.
#[inline(always)]
pub fn take_success<B: ReadBarrier, R>(
    sub_cq: &SubCq<'_, B>,
    head: Position,
    reader: &mut Reader,
    deliver: impl FnOnce(&Cqe, u64) -> R,
) -> Option<R> {
    let cqe: &Cqe = &sub_cq.entry(head).cqe();
    reader.find(cqe.header().qp_num, cqe.queue())?.complete(
        cqe,
        #[inline(always)]
        |wr_id| {
            let delivered = deliver(cqe, wr_id);
            sub_cq.consume(head);
            delivered
        },
    )
}
