//! The memory that a device reads and writes by DMA: a client's, a guest's, or a test's.

use std::cell::RefCell;
use std::fmt::Debug;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{Ordering::Release, fence};

use crate::base::page_table::PageTable;
use crate::base::shared::SharedMemory;

/// Why an access failed. An address is where the access began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe each case")]
pub enum MemoryFault {
    #[error("nothing accessible is mapped at {0:#x}")]
    Unmapped(u64),
    #[error(
        "the registration is stale: memory at {0:#x} has since been unmapped or freed, and an adapter would use the old pages"
    )]
    Stale(u64),
    #[error(
        "memory at {0:#x} has been protected (mprotect) or cut off since it was registered; only the simulator minds"
    )]
    Protected(u64),
    #[error("the memory's owner has exited")]
    OwnerGone,
    #[error(
        "the memory's owner has changed its user or stopped being dumpable, which shuts the simulator out"
    )]
    Forbidden,
}

/// An address space.
pub trait Memory: Debug {
    /// Fills `bytes` from `address`.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryFault>;

    /// Writes `bytes` at `address`, in the order of [`stores`]. Success means that all have landed.
    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryFault>;

    /// The pages that the device has found, if this is the memory of an on-demand region.
    fn page_table(&self) -> Option<&PageTable> {
        None
    }
}

const WORD: usize = size_of::<u64>();

/// The parts of a write, some of them empty, each to be copied after the one before.
///
/// Programs spin on a write's last byte or word, so that goes last and in one piece. Whole aligned
/// words have a part to themselves, so that no copy routine cuts one in two.
pub fn stores(address: u64, len: usize) -> [Range<usize>; 4] {
    let (start, end) = (address as usize, (address as usize).wrapping_add(len));
    let is_last_word = |&size: &usize| size <= len && end % size == 0;
    let last = len - [WORD, 4, 2, 1].into_iter().find(is_last_word).unwrap_or(0);
    let words = last.min(start.wrapping_neg() % WORD);
    let rest = last - (last - words) % WORD;
    [0..words, words..rest, rest..last, last..len]
}

impl Memory for SharedMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryFault> {
        if !self.contains(address as usize, bytes.len()) {
            return Err(MemoryFault::Unmapped(address));
        }
        self.read_bytes(address as usize, bytes);
        Ok(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryFault> {
        if !self.contains(address as usize, bytes.len()) {
            return Err(MemoryFault::Unmapped(address));
        }
        for part in stores(address, bytes.len()) {
            fence(Release);
            self.write_bytes(address as usize + part.start, &bytes[part]);
        }
        Ok(())
    }
}

/// A range of some address space whose key, bounds and rights have been checked.
///
/// A span does not keep its region registered. Resolve the key again after any wait.
#[derive(Clone, Debug)]
pub struct Span {
    /// The address space.
    pub memory: Rc<dyn Memory>,
    /// Where the range starts.
    pub address: u64,
    /// Its length in bytes.
    pub len: u64,
}

/// The pieces of `spans` that hold `len` bytes from `offset` on, as far as they reach.
fn pieces(
    spans: &[Span],
    mut offset: u64,
    mut len: usize,
) -> impl Iterator<Item = (&dyn Memory, u64, usize)> {
    spans.iter().filter_map(move |span| {
        let skipped = offset.min(span.len);
        offset -= skipped;
        let taken = (span.len - skipped).min(len as u64) as usize;
        len -= taken;
        (taken > 0).then(|| (&*span.memory, span.address.wrapping_add(skipped), taken))
    })
}

/// The sum of the spans' lengths.
pub fn total_len(spans: &[Span]) -> u64 {
    spans.iter().fold(0, |sum, span| sum.saturating_add(span.len))
}

/// Fills `bytes` from a scatter list, starting `offset` bytes into it. A short list is a fault.
pub fn gather(spans: &[Span], offset: u64, bytes: &mut [u8]) -> Result<(), MemoryFault> {
    let mut done = 0;
    for (memory, address, len) in pieces(spans, offset, bytes.len()) {
        memory.read(address, &mut bytes[done..done + len])?;
        done += len;
    }
    if done == bytes.len() { Ok(()) } else { Err(past_the_end(spans)) }
}

/// Writes `bytes` to a scatter list, starting `offset` bytes into it. A short list is a fault.
pub fn scatter(spans: &[Span], offset: u64, bytes: &[u8]) -> Result<(), MemoryFault> {
    let mut done = 0;
    for (memory, address, len) in pieces(spans, offset, bytes.len()) {
        memory.write(address, &bytes[done..done + len])?;
        done += len;
    }
    if done == bytes.len() { Ok(()) } else { Err(past_the_end(spans)) }
}

fn past_the_end(spans: &[Span]) -> MemoryFault {
    MemoryFault::Unmapped(spans.last().map_or(0, |span| span.address.wrapping_add(span.len)))
}

/// Which side of a [`copy`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CopyFault {
    /// Reading failed.
    #[error("reading the source: {0}")]
    Source(MemoryFault),
    /// Writing failed.
    #[error("writing the destination: {0}")]
    Destination(MemoryFault),
}

/// Small enough to stay in a core's own cache between being read and being written.
const COPY_CHUNK: usize = 256 << 10;
/// Processors tell loads from earlier stores by an address's offset in this many bytes.
const ALIAS_PERIOD: usize = 4096;

/// Where in `buffer` to keep bytes on their way between two addresses: on a cache line whose offset
/// in [`ALIAS_PERIOD`] is far from both of theirs.
///
/// On AMD's Zen 3 the kernel copies five times slower if the destination's offset is just past the
/// source's, as a buffer from `malloc` is past a page-aligned one.
fn stopover(buffer: usize, from: u64, to: u64) -> usize {
    let gap = to.wrapping_sub(from) as usize % ALIAS_PERIOD;
    let halfway = if gap < ALIAS_PERIOD / 2 { (gap + ALIAS_PERIOD) / 2 } else { gap / 2 };
    ((from as usize).wrapping_add(halfway) & !63).wrapping_sub(buffer) % ALIAS_PERIOD
}

/// Copies `len` bytes between scatter lists, each entered at its own offset, in ascending order.
///
/// Each call costs at least two system calls, so copy whole messages rather than packets.
pub fn copy(
    source: &[Span],
    source_offset: u64,
    destination: &[Span],
    destination_offset: u64,
    len: u64,
) -> Result<(), CopyFault> {
    thread_local!(static BOUNCE: RefCell<Vec<u8>> = RefCell::new(vec![0; ALIAS_PERIOD + COPY_CHUNK]));
    let start =
        |spans, offset| pieces(spans, offset, 1).next().map_or(0, |(_, address, _)| address);
    let (from, to) = (start(source, source_offset), start(destination, destination_offset));
    BOUNCE.with_borrow_mut(|bounce| {
        // The buffer's words are the destination's, and so no chunk ends in the middle of one.
        let skipped = stopover(bounce.as_ptr().addr(), from, to);
        let bounce = &mut bounce[skipped..][..COPY_CHUNK];
        let mut done = 0;
        while done < len {
            let room = &mut bounce[to.wrapping_add(done) as usize % WORD..];
            let taken = (len - done).min(room.len() as u64);
            let chunk = &mut room[..taken as usize];
            gather(source, source_offset + done, chunk).map_err(CopyFault::Source)?;
            scatter(destination, destination_offset + done, chunk)
                .map_err(CopyFault::Destination)?;
            done += taken;
        }
        Ok(())
    })
}

/// Copies the `part` of a message of `length` bytes that some packets carry. A word of the
/// destination that two packets share lands whole, with the later one.
pub fn copy_part(
    source: &[Span],
    destination: &[Span],
    part: Range<u64>,
    length: u64,
) -> Result<(), CopyFault> {
    let start_of_word = |offset: u64| match pieces(destination, offset, 1).next() {
        Some((_, address, _)) if offset < length => offset.saturating_sub(address % WORD as u64),
        _ => offset,
    };
    let start = start_of_word(part.start);
    copy(source, start, destination, start, start_of_word(part.end).saturating_sub(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(memory: &SharedMemory, pieces: &[(u64, u64)]) -> Vec<Span> {
        let span = |&(address, len)| Span { memory: Rc::new(memory.clone()), address, len };
        pieces.iter().map(span).collect()
    }

    #[test]
    fn a_copy_follows_both_lists_across_chunks_and_touches_nothing_else() {
        const LEN: usize = 3 * COPY_CHUNK;
        let (from, to) = (SharedMemory::new(LEN).unwrap(), SharedMemory::new(LEN).unwrap());
        let pattern: Vec<u8> = (0..LEN).map(|index| (index % 251) as u8 + 1).collect();
        from.write_bytes(0, &pattern);
        let long = 2 * COPY_CHUNK + 5;
        let source = spans(&from, &[(10, 3), (0, 0), (100, long as u64)]);
        let destination = spans(&to, &[(0, 7), (50, LEN as u64 - 50)]);
        copy(&source, 1, &destination, 4, 2 + long as u64).unwrap();

        let (mut expected, mut found) = (vec![0; LEN], vec![0; LEN]);
        expected[4..7].copy_from_slice(&[pattern[11], pattern[12], pattern[100]]);
        expected[50..49 + long].copy_from_slice(&pattern[101..100 + long]);
        to.read_bytes(0, &mut found);
        assert!(found == expected);
    }

    #[test]
    fn a_word_that_two_packets_share_lands_with_the_later() {
        let (from, to) = (SharedMemory::new(64).unwrap(), SharedMemory::new(64).unwrap());
        from.write_bytes(0, &[1; 64]);
        let (source, destination) = (spans(&from, &[(0, 42)]), spans(&to, &[(3, 42)]));
        for (part, landed) in [(0..16, 3..16), (16..32, 3..32), (32..42, 3..45)] {
            copy_part(&source, &destination, part, 42).unwrap();
            let mut found = [0; 64];
            to.read_bytes(0, &mut found);
            assert_eq!(found, std::array::from_fn(|at| u8::from(landed.contains(&at))));
        }
    }

    #[test]
    fn a_writes_parts_cover_it_in_order_and_cut_no_aligned_word() {
        for (address, len) in (0..8).flat_map(|address| (0..40).map(move |len| (address, len))) {
            let parts = stores(address as u64, len);
            assert!(parts.iter().cloned().flatten().eq(0..len));
            assert_eq!(parts[3].is_empty(), len == 0);
            for cut in parts.map(|part| address + part.start).into_iter().filter(|cut| cut % 8 != 0)
            {
                assert!(cut & !7 < address || cut | 7 >= address + len, "{len} at {address}");
            }
        }
    }

    #[test]
    fn bytes_stop_over_far_from_both_ends_offsets() {
        let buffer = 0x7f00_0000_0010;
        let gaps = |from| (0..4096).map(move |gap| (from, gap));
        for (from, gap) in [0, 16, 4095, u64::MAX].into_iter().flat_map(gaps) {
            let to = from.wrapping_add(gap);
            let place = (buffer + stopover(buffer, from, to)) as u64;
            assert!(place % 64 == 0 && place < buffer as u64 + 4096);
            for end in [from, to] {
                assert!((900..=3196).contains(&(place.wrapping_sub(end) % 4096)), "{from} to {to}");
            }
        }
    }

    #[test]
    fn a_list_that_is_too_short_is_a_fault_on_its_own_side() {
        let memory = SharedMemory::new(64).unwrap();
        let (short, long) = (spans(&memory, &[(0, 4)]), spans(&memory, &[(8, 8)]));
        assert!(matches!(copy(&short, 0, &long, 0, 5), Err(CopyFault::Source(_))));
        assert!(matches!(copy(&long, 0, &short, 0, 5), Err(CopyFault::Destination(_))));
    }
}
