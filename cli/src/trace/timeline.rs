//! Merges the ring and the kernel's events into order of time.
//!
//! A post is stamped before the call and written after it, and the kernel's events come by another
//! road, so records arrive a little out of order. Each is held until it is too old to be overtaken.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ferrule_trace::{Reader, Record, Ring, now};

use super::kernel::Tracepoints;

const HOLD_NANOSECONDS: u64 = 500_000_000;
const MAX_HELD: usize = 1 << 17;
/// How many records are taken between looks at the program and its signals.
const BATCH: usize = 1 << 12;
/// How long a writer may take over one record before it is taken for dead.
const PATIENCE_NANOSECONDS: u64 = 1_000_000_000;

/// Records that wait for their turn. The heap moves only keys, since records are large.
#[derive(Default)]
struct Held {
    /// The time, the order of arrival, and the index in `records`.
    order: BinaryHeap<Reverse<(u64, u64, usize)>>,
    records: Vec<Record>,
    free: Vec<usize>,
    arrivals: u64,
}

impl Held {
    fn push(&mut self, record: Record) {
        let index = self.free.pop().unwrap_or(self.records.len());
        match self.records.get_mut(index) {
            Some(place) => *place = record,
            None => self.records.push(record),
        }
        self.arrivals += 1;
        self.order.push(Reverse((record.time, self.arrivals, index)));
    }

    fn pop_before(&mut self, horizon: u64) -> Option<Record> {
        let &Reverse((time, _, index)) = self.order.peek()?;
        (time < horizon || self.order.len() > MAX_HELD).then(|| {
            self.order.pop();
            self.free.push(index);
            self.records[index]
        })
    }
}

/// Every source of records.
pub struct Timeline<'a> {
    ring: Ring<'a>,
    reader: Reader<'a>,
    kernel: Option<Tracepoints>,
    held: Held,
    /// When the ring last gave a record or had none to give.
    progress: u64,
}

impl<'a> Timeline<'a> {
    /// Reads a new ring, and the kernel's events if they are given.
    pub fn new(ring: Ring<'a>, kernel: Option<Tracepoints>) -> Self {
        Self { ring, reader: Reader::new(ring), kernel, held: Held::default(), progress: now() }
    }

    /// Takes in a batch of records, and says whether there were any.
    pub fn gather(&mut self) -> bool {
        let before = self.held.arrivals;
        self.reader.by_ref().take(BATCH).for_each(|record| self.held.push(record));
        if self.held.arrivals != before || self.reader.backlog() == 0 {
            self.progress = now();
        } else if now() - self.progress > PATIENCE_NANOSECONDS {
            self.reader.abandon_one();
            self.progress = now();
        }
        if let Some(kernel) = &mut self.kernel {
            kernel.read(|record| self.held.push(record));
        }
        self.held.arrivals != before
    }

    /// Takes in what was written until now, calling `drain` along the way. The program has ended,
    /// so a record that is still unfinished will stay so.
    pub fn close(&mut self, mut drain: impl FnMut(&mut Self)) {
        self.ring.close();
        for _ in 0..self.reader.backlog() {
            match self.reader.next() {
                Some(record) => self.held.push(record),
                None if self.reader.backlog() > 0 => self.reader.abandon_one(),
                None => break,
            }
            if self.held.order.len() > MAX_HELD + BATCH {
                drain(self);
            }
        }
        if let Some(kernel) = &mut self.kernel {
            kernel.stop();
            while kernel.read(|record| self.held.push(record)) {}
        }
    }

    /// Gives up the records that nothing can overtake any more, or else all of them.
    pub fn take_settled(&mut self, everything: bool) -> impl Iterator<Item = Record> {
        let horizon = if everything { u64::MAX } else { now().saturating_sub(HOLD_NANOSECONDS) };
        std::iter::from_fn(move || self.held.pop_before(horizon))
    }

    /// How many records were lost on the way here.
    pub fn lost(&self) -> u64 {
        self.ring.lost() + self.kernel.as_ref().map_or(0, Tracepoints::lost)
    }
}
