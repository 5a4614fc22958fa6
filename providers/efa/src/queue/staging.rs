//! Where the `ibv_wr_*` calls assemble WQEs until `ibv_wr_complete` sends them all or none.
//!
//! A staged request has no id and no place in the ring yet, so abandoning it undoes nothing. Its
//! `wr_id` waits in a word of the WQE that goes to the device as zero.
//!
//! There is always a current WQE. Before the first request it is a scratch one, so that setters
//! need no check.

#![allow(unsafe_code)]

use std::collections::TryReserveError;
use std::ptr::NonNull;
use std::slice;

use ferrule_core::mmio::Block;
use zerocopy::transmute;

use super::ring::try_collect;
use super::wqe::Wqe;

/// The word that holds a 64-bit request id's upper bits, which stay zero.
const WR_ID_WORD: usize = 3;
/// Blocks beyond the requests': the scratch WQE before them, and half of one after.
const SPARE_BLOCKS: usize = 3;

/// Aligned so that no WQE straddles a cache line.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Line(Block);

/// See the module's description.
///
/// `lines <= current <= last`, and the two lines from `last` on are within `lines`.
pub struct Staging {
    current: NonNull<Line>,
    last: NonNull<Line>,
    lines: NonNull<[Line]>,
}

// SAFETY: the pointers all lead into an allocation that this value owns.
unsafe impl Send for Staging {}

/// The lines in one WQE.
const fn stride(wide: bool) -> usize {
    if wide { 2 } else { 1 }
}

impl Staging {
    /// Room for `capacity` WQEs of one size.
    pub fn new(capacity: u32, wide: bool) -> Result<Self, TryReserveError> {
        let used = capacity as usize * stride(wide);
        let lines = try_collect((0..used + SPARE_BLOCKS).map(|_| Line::default()))?;
        let lines = NonNull::from(Box::leak(lines));
        let current = lines.cast::<Line>();
        // SAFETY: there are `SPARE_BLOCKS` more lines than `used`.
        Ok(Self { current, last: unsafe { current.add(used) }, lines })
    }

    /// The request that setters apply to. If WQEs are not wide, its second half means nothing.
    #[inline(always)]
    pub fn current(&mut self) -> &mut Wqe {
        // SAFETY: two initialised lines follow `current`, and any bytes are a valid `Wqe`.
        unsafe { self.current.cast().as_mut() }
    }

    /// Makes `wqe` the current request. Returns false if there is no room for it.
    #[inline(always)]
    pub fn push<const WIDE: bool>(&mut self, wr_id: u64, wqe: Wqe) -> bool {
        // SAFETY: two lines follow `current`, so this is at most the end of the allocation.
        let next = unsafe { self.current.add(stride(WIDE)) };
        if next > self.last {
            return false;
        }
        self.current = next;
        let [mut first, second] = wqe.blocks();
        first[WR_ID_WORD] = wr_id;
        // SAFETY: `next <= last`, so it and the following line are ours.
        unsafe {
            next.write(Line(first));
            if WIDE {
                next.add(1).write(Line(second));
            }
        }
        true
    }

    /// Each staged request's `wr_id` and WQE.
    #[inline(always)]
    pub fn requests<const WIDE: bool>(&self) -> impl ExactSizeIterator<Item = (u64, Wqe)> {
        let scratch = self.lines.cast::<Line>();
        // SAFETY: the lines after the scratch WQE, up to the end of the current one, are within
        // the allocation and initialised.
        let lines = unsafe {
            let length = self.current.offset_from(scratch) as usize;
            slice::from_raw_parts(scratch.add(stride(WIDE)).as_ptr(), length)
        };
        lines.chunks_exact(stride(WIDE)).map(|lines| {
            let mut first = lines[0].0;
            let wr_id = std::mem::take(&mut first[WR_ID_WORD]);
            (wr_id, transmute!([first, if WIDE { lines[1].0 } else { Block::default() }]))
        })
    }

    /// Forgets every request.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.current = self.lines.cast();
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: `lines` came from `Box::leak`, and nothing else owns it.
        drop(unsafe { Box::from_raw(self.lines.as_ptr()) });
    }
}
