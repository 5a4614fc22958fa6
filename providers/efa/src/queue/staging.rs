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

use super::rare;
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
/// `lines <= current <= last + 1`, and the three lines from `last` on are within `lines`.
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
        if self.current >= self.last {
            rare();
            return false;
        }
        // SAFETY: this is at most one line past `last`.
        let next = unsafe { self.current.add(stride(WIDE)) };
        self.current = next;
        let [mut first, second] = wqe.blocks();
        first[WR_ID_WORD] = wr_id;
        // SAFETY: `next <= last + 1`, so it and the following line are ours.
        unsafe {
            next.write(Line(first));
            if WIDE {
                next.add(1).write(Line(second));
            }
        }
        true
    }

    /// The requests, in order.
    #[inline(always)]
    pub fn requests<const WIDE: bool>(&self) -> impl ExactSizeIterator<Item = Staged<'_, WIDE>> {
        let scratch = self.lines.cast::<Line>();
        // SAFETY: the lines after the scratch WQE, up to the end of the current one, are within
        // the allocation and initialised.
        let lines = unsafe {
            let length = self.current.offset_from(scratch);
            std::hint::assert_unchecked(length >= 0);
            let length = length as usize;
            slice::from_raw_parts(scratch.add(stride(WIDE)).as_ptr(), length)
        };
        lines.chunks_exact(stride(WIDE)).map(Staged)
    }

    /// The request, if there is just one.
    #[inline(always)]
    pub fn only<const WIDE: bool>(&self) -> Option<Staged<'_, WIDE>> {
        let first = self.lines.cast::<Line>().as_ptr().wrapping_add(stride(WIDE));
        // SAFETY: two initialised lines follow `current`.
        (self.current.as_ptr() == first)
            .then(|| Staged(unsafe { self.current.cast::<[Line; 2]>().as_ref() }))
    }

    /// Forgets every request.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.current = self.lines.cast();
    }
}

/// A request that is waiting to be sent.
#[derive(Clone, Copy)]
pub struct Staged<'a, const WIDE: bool>(&'a [Line]);

impl<const WIDE: bool> Staged<'_, WIDE> {
    /// The caller's name for it.
    #[inline(always)]
    pub fn wr_id(self) -> u64 {
        self.0[0].0[WR_ID_WORD]
    }

    /// Its WQE.
    #[inline(always)]
    pub fn wqe(self) -> Wqe {
        let mut first = self.0[0].0;
        first[WR_ID_WORD] = 0;
        transmute!([first, if WIDE { self.0[1].0 } else { Block::default() }])
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: `lines` came from `Box::leak`, and nothing else owns it.
        drop(unsafe { Box::from_raw(self.lines.as_ptr()) });
    }
}
