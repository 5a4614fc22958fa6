//! A region's page list: copying it from the guest, and reaching the region's bytes through it.

use std::ops::Range;
use std::rc::Rc;

use ferrule_sim::base::memory::{Memory, MemoryFault};
use ferrule_sim::base::refusal::Result;
use ferrule_sim::require;
use zerocopy::IntoBytes;

use super::layout::ControlBuffer;
use crate::guest_memory::GuestMemory;

/// How many page addresses are in each piece of an indirect list.
const ADDRESSES_PER_PIECE: usize = 512;
/// How many addresses of pieces are in a full chunk, before the link to the next chunk.
const PIECES_PER_CHUNK: usize = 510;

/// Where a registration's page addresses are.
pub enum Source<'a> {
    /// In the command.
    Inline(&'a [u64]),
    /// In one array.
    Direct(ControlBuffer),
    /// In an array whose pieces are listed by a chain of chunks.
    Indirect(ControlBuffer),
}

/// An address space that starts at the first byte of a region's first page.
#[derive(Debug)]
pub struct PageList {
    guest: Rc<GuestMemory>,
    pages: Vec<u64>,
    page_size: u64,
}

fn read_addresses(guest: &GuestMemory, address: u64, count: usize) -> Result<Vec<u64>> {
    let (memory, mut list) = (guest.slice(address, count * size_of::<u64>())?, vec![0; count]);
    memory.read_bytes(0, list.as_mut_bytes());
    Ok(list)
}

fn read_indirect(guest: &GuestMemory, mut chunk: ControlBuffer, count: usize) -> Result<Vec<u64>> {
    let (mut pieces, mut pages) = (Vec::new(), Vec::new());
    let mut wanted = count.div_ceil(ADDRESSES_PER_PIECE);
    while wanted > 0 {
        let here = wanted.min(PIECES_PER_CHUNK);
        pieces.extend(read_addresses(guest, chunk.address(here)?, here)?);
        wanted -= here;
        if wanted > 0 {
            let link = chunk.address(here)? + (here * size_of::<u64>()) as u64;
            chunk = guest.slice(link, size_of::<ControlBuffer>())?.read(0);
        }
    }
    for piece in pieces {
        pages.extend(read_addresses(guest, piece, ADDRESSES_PER_PIECE.min(count - pages.len()))?);
    }
    Ok(pages)
}

impl PageList {
    /// Copies `count` page addresses. The driver frees its list once the command completes.
    pub fn copy(
        guest: &Rc<GuestMemory>,
        source: Source,
        count: usize,
        page_size: u64,
    ) -> Result<Self> {
        let pages = match source {
            Source::Inline(list) => list.iter().take(count).copied().collect(),
            Source::Direct(array) => read_addresses(guest, array.address(count)?, count)?,
            Source::Indirect(chunk) => read_indirect(guest, chunk, count)?,
        };
        let is_whole = pages.len() == count;
        require!(is_whole, EINVAL, "the region's {count} pages don't fit in the command");
        let aligned = pages.iter().all(|page| page % page_size == 0);
        require!(aligned, EINVAL, "a page's address is not a multiple of {page_size:#x}");
        Ok(Self { guest: Rc::clone(guest), pages, page_size })
    }

    /// Visits, in order, the guest address of each page's share of `len` bytes at `address`.
    fn walk(
        &self,
        address: u64,
        len: usize,
        mut visit: impl FnMut(u64, Range<usize>) -> Result<(), MemoryFault>,
    ) -> Result<(), MemoryFault> {
        let mut done = 0;
        while done < len {
            let at = address + done as u64;
            let page = self.pages.get((at / self.page_size) as usize);
            let page = page.ok_or(MemoryFault::Unmapped(address))?;
            let offset = at % self.page_size;
            let end = len.min(done + (self.page_size - offset) as usize);
            visit(page + offset, done..end)?;
            done = end;
        }
        Ok(())
    }
}

impl Memory for PageList {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryFault> {
        self.walk(address, bytes.len(), |at, range| self.guest.read(at, &mut bytes[range]))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryFault> {
        self.walk(address, bytes.len(), |at, range| self.guest.write(at, &bytes[range]))
    }
}

#[cfg(test)]
mod tests {
    use ferrule_sim::base::shared::SharedMemory;

    use super::*;

    const PAGE: u64 = 4096;

    fn guest(pages: u64) -> (Rc<GuestMemory>, SharedMemory) {
        let (guest, ram) =
            (GuestMemory::default(), SharedMemory::new((pages * PAGE) as usize).unwrap());
        guest.add(0, ram.clone());
        (Rc::new(guest), ram)
    }

    #[test]
    fn a_write_follows_the_pages_and_stops_at_their_end() {
        let (guest, ram) = guest(4);
        let list =
            PageList::copy(&guest, Source::Inline(&[3 * PAGE, PAGE, 0, 0]), 2, PAGE).unwrap();
        list.write(PAGE - 2, b"abcd").unwrap();
        assert_eq!(&ram.read::<[u8; 2]>(4 * PAGE as usize - 2), b"ab");
        assert_eq!(&ram.read::<[u8; 2]>(PAGE as usize), b"cd");
        assert!(list.write(2 * PAGE - 1, b"ab").is_err());
    }

    #[test]
    fn an_indirect_list_is_followed_into_its_second_chunk() {
        let (guest, ram) = guest(4);
        let (first_chunk, second_chunk, common_piece, last_piece) = (0, PAGE, 2 * PAGE, 3 * PAGE);
        ram.write(first_chunk, &[common_piece; 510]);
        ram.write(first_chunk + 510 * 8, &[20u32, second_chunk as u32, 0]);
        ram.write(second_chunk as usize, &last_piece);
        ram.write(common_piece as usize, &[7 * PAGE; 512]);
        ram.write(last_piece as usize, &[8 * PAGE, 9 * PAGE]);
        let chunk = zerocopy::transmute!([510 * 8 + 12u32, first_chunk as u32, 0]);
        let list = PageList::copy(&guest, Source::Indirect(chunk), 510 * 512 + 2, PAGE).unwrap();
        assert_eq!(list.pages[510 * 512 - 1..], [7 * PAGE, 8 * PAGE, 9 * PAGE]);
    }
}
