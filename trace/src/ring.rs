//! A bounded queue of records in shared memory, with many writers and one reader.
//!
//! A writer never waits: when the ring is full it counts the record as lost. It claims a position
//! by advancing `HEAD`, fills the slot, and then stamps the slot with the position. A writer may
//! die or stop between the claim and the stamp, so the reader can pass over a slot; the checksum
//! exposes a record that such a writer damages when it resumes. All-zero memory is an empty ring.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::event::{Event, Record};
use crate::text::DeviceName;

// Words of the header. The writers' and the reader's positions have a cache line each.
const CLOSED: usize = 0;
const HEAD: usize = 16;
const LOST: usize = 17;
const TAIL: usize = 32;
const HEADER_WORDS: usize = 48;

// Words of a slot.
const STAMP: usize = 0;
const CHECKSUM: usize = 1;
const BODY: usize = 2;
const SLOT_WORDS: usize = 40;

fn mix(checksum: u64, word: u64) -> u64 {
    checksum.rotate_left(7).wrapping_add(word)
}

/// A view of a ring.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    header: &'a [AtomicU64],
    slots: &'a [AtomicU64],
    mask: u64,
}

impl<'a> Ring<'a> {
    /// The size in words of a ring that holds `records`, a power of two.
    pub const fn words_for(records: usize) -> usize {
        HEADER_WORDS + records * SLOT_WORDS
    }

    /// Views `words` as a ring, if their number is one that [`Self::words_for`] gives.
    #[inline]
    pub fn new(words: &'a [AtomicU64]) -> Option<Self> {
        let (header, slots) = words.split_at_checked(HEADER_WORDS)?;
        let records = slots.len() / SLOT_WORDS;
        (records.is_power_of_two() && slots.len() % SLOT_WORDS == 0).then(|| Self {
            header,
            slots,
            mask: records as u64 - 1,
        })
    }

    fn slot(&self, position: u64) -> &'a [AtomicU64] {
        &self.slots[(position & self.mask) as usize * SLOT_WORDS..][..SLOT_WORDS]
    }

    /// Appends a record, or counts it as lost and returns false.
    pub fn push(&self, record: &Record) -> bool {
        // Acquire pairs with the release in `Reader::advance`: the reader has left the slot.
        // A stale `head` may be behind the tail; the exchange then fails and tries again.
        let claim = self.header[HEAD].fetch_update(Relaxed, Relaxed, |head| {
            let used = head.wrapping_sub(self.header[TAIL].load(Acquire)) as i64;
            (used <= self.mask as i64).then(|| head.wrapping_add(1))
        });
        let Ok(position) = claim else {
            self.count_lost(1);
            return false;
        };
        let slot = self.slot(position);
        let (mut body, mut checksum) = (slot[BODY..].iter(), position);
        let mut put = |word| {
            checksum = mix(checksum, word);
            if let Some(cell) = body.next() {
                cell.store(word, Relaxed);
            }
        };
        put(record.time);
        put(record.pid.into());
        record.device.write(&mut put);
        record.event.encode(&mut put);
        slot[CHECKSUM].store(checksum, Relaxed);
        slot[STAMP].store(position.wrapping_add(1), Release);
        true
    }

    /// Counts records that a writer had to leave out.
    pub fn count_lost(&self, records: u64) {
        self.header[LOST].fetch_add(records, Relaxed);
    }

    /// How many records did not reach the reader.
    pub fn lost(&self) -> u64 {
        self.header[LOST].load(Relaxed)
    }

    /// Tells the writers that nobody reads any more.
    pub fn close(&self) {
        self.header[CLOSED].store(1, Relaxed);
    }

    /// Whether the reader has gone.
    pub fn is_closed(&self) -> bool {
        self.header[CLOSED].load(Relaxed) != 0
    }
}

/// The one reader of a ring. As an iterator it ends at the first record that isn't written yet.
pub struct Reader<'a> {
    ring: Ring<'a>,
    position: u64,
}

impl<'a> Reader<'a> {
    /// Starts at the beginning of a new ring.
    pub fn new(ring: Ring<'a>) -> Self {
        Self { ring, position: 0 }
    }

    /// How many slots writers have claimed that have not been read, at most the ring's size.
    pub fn backlog(&self) -> u64 {
        self.ring.header[HEAD].load(Relaxed).wrapping_sub(self.position).min(self.ring.mask + 1)
    }

    /// Gives up on the next record, whose writer has died or stopped, and counts it as lost.
    pub fn abandon_one(&mut self) {
        self.ring.count_lost(1);
        self.advance();
    }

    fn advance(&mut self) {
        self.position += 1;
        self.ring.header[TAIL].store(self.position, Release);
    }

    fn decode(&self, slot: &[AtomicU64]) -> Option<Record> {
        let (mut body, mut checksum) = (slot[BODY..].iter(), self.position);
        let mut take = || {
            let word = body.next().map_or(0, |cell| cell.load(Relaxed));
            checksum = mix(checksum, word);
            word
        };
        let record = Record {
            time: take(),
            pid: take() as u32,
            device: DeviceName::read(&mut take),
            event: Event::decode(&mut take)?,
        };
        (checksum == slot[CHECKSUM].load(Relaxed)).then_some(record)
    }
}

impl Iterator for Reader<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        loop {
            let slot = self.ring.slot(self.position);
            // Acquire pairs with the release of the stamp in `Ring::push`.
            if slot[STAMP].load(Acquire) != self.position + 1 {
                return None;
            }
            match self.decode(slot) {
                Some(record) => {
                    self.advance();
                    return Some(record);
                }
                None => self.abandon_one(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Reason;

    fn memory() -> [AtomicU64; Ring::words_for(4)] {
        core::array::from_fn(|_| AtomicU64::new(0))
    }

    fn timeout(psn: u32) -> Record {
        let event = Event::RcTimeout { qpn: 2, psn };
        Record { time: 5, pid: 7, device: DeviceName::new("hfi1_0"), event }
    }

    #[test]
    fn the_largest_record_survives_and_its_text_is_cut_between_characters() {
        let reason = Reason::new(format_args!("x{:é<300}", ""));
        assert_eq!(reason.as_str().len(), 223);
        let event = Event::Cause { qpn: 1, wr_id: u64::MAX, status: 10, vendor_err: 7, reason };
        let memory = memory();
        let ring = Ring::new(&memory).unwrap();
        let record = Record { event, ..timeout(0) };
        assert!(ring.push(&record));
        assert_eq!(Reader::new(ring).next(), Some(record));
    }

    #[test]
    fn a_full_ring_keeps_the_old_records_and_counts_the_new_ones() {
        let memory = memory();
        let ring = Ring::new(&memory).unwrap();
        let mut reader = Reader::new(ring);
        for lap in 1..=3 {
            (0..7).for_each(|psn| assert_eq!(ring.push(&timeout(psn)), psn < 4));
            assert!(reader.by_ref().eq((0..4).map(timeout)));
            assert_eq!(ring.lost(), 3 * lap);
        }
    }

    #[test]
    fn a_dead_writer_and_a_damaged_slot_each_cost_one_record() {
        let memory = memory();
        let ring = Ring::new(&memory).unwrap();
        let mut reader = Reader::new(ring);
        memory[HEAD].store(1, Relaxed);
        ring.push(&timeout(1));
        ring.push(&timeout(2));
        ring.slot(1)[BODY].store(6, Relaxed);
        assert_eq!((reader.next(), reader.backlog()), (None, 3));
        reader.abandon_one();
        assert_eq!((reader.next(), ring.lost()), (Some(timeout(2)), 2));
    }
}
