//! Polling a CQ, and the coming and going of its work queues.
//!
//! A walk holds the CQ's lock across the program's own code, which may create, reset and destroy
//! QPs, or wait for a thread that does. So none of those ever waits for that lock.

use ferrule_abi::efa::io::CqeHeader;
use ferrule_core::Result;

use super::Lock;
use super::cqe::{Cqe, Queue};
use super::current::Current;
use super::entry::Entry;
use super::ids::FreeIds;
use super::sub_cq::{Position, ReadBarrier, SubCqs};
use super::table::{QpTable, Reader, Row};
use super::work_queue::{Verdict, WorkQueue};

/// What the CQ's lock guards.
pub struct Poller {
    /// The way to each QP's requests.
    pub reader: Reader,
    /// The completion that the iterator is on.
    pub current: Current,
    /// A walk may take the short cut before this. Those entries are ready, and no tracer was
    /// attached when that was last asked.
    pub short_cut_end: Position,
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
        let poller = Poller { reader, current: Current::default(), short_cut_end: 0 };
        Ok(Self { sub_cqs, poller: lock(poller), table })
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
            WorkQueue::new(
                (qp_num, queue),
                capacity,
                next_id,
                self.sub_cqs.all().len(),
                follows_reset,
            )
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

    /// Consumes the next entry of any kind, passing over those that a RESET discarded. Returns a
    /// copy of it, and its `wr_id`.
    pub fn take(&self, reader: &mut Reader) -> Result<Option<(Cqe, u64)>, Stale> {
        while let Some((sub_cq, entry)) = self.sub_cqs.next_ready() {
            let cqe = *entry.cqe();
            // In this order, since a queue that begins once the entry is consumed won't disown it.
            let queue = reader.work_queue(cqe.qp_num(), cqe.queue());
            sub_cq.consume();
            match queue
                .map_or(Verdict::Stale, |queue| queue.judge(&cqe, sub_cq, self.sub_cqs.all()))
            {
                Verdict::Report(wr_id) => return Ok(Some((cqe, wr_id))),
                Verdict::Discarded => {}
                Verdict::Stale => return Err(Stale(*cqe.header())),
            }
        }
        Ok(None)
    }

    /// The short cut. Consumes `entry`, which is ready at the head of the only sub-CQ, if it is plainly
    /// a success. It is shown to `deliver` with its `wr_id`, which is returned.
    #[inline(always)]
    pub fn take_success(
        &self,
        reader: &mut Reader,
        entry: &Entry,
        deliver: impl FnOnce(&Cqe, Queue, u64),
    ) -> Option<u64> {
        let cqe = entry.cqe();
        // A branch is predicted, so the work queue is found without waiting for the CQE.
        match cqe.queue() {
            Queue::Send => self.take_success_of(Queue::Send, reader, cqe, deliver),
            Queue::Receive => self.take_success_of(Queue::Receive, reader, cqe, deliver),
        }
    }

    #[inline(always)]
    fn take_success_of(
        &self,
        queue: Queue,
        reader: &mut Reader,
        cqe: &Cqe,
        deliver: impl FnOnce(&Cqe, Queue, u64),
    ) -> Option<u64> {
        let request = reader.find(queue, cqe)?;
        let wr_id = request.wr_id()?;
        deliver(cqe, queue, wr_id);
        self.sub_cqs.only.consume_ready();
        request.complete();
        Some(wr_id)
    }
}
