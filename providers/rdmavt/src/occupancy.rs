//! How full a send queue is, as far as its completions tell.
//!
//! The queue is the kernel's, which says only whether one more request fits. So this follows the
//! rule of verbs: a request holds its slot until its completion, or a later one, has been polled.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};
use std::collections::VecDeque;

use ferrule_core::Result;
use ferrule_core::heap::out_of_memory;

/// What has happened to a send queue since its last post. Any thread adds to it, with no lock.
#[derive(Default)]
pub struct Progress {
    polled: AtomicU64,
    was_reset: AtomicBool,
}

impl Progress {
    pub fn count_completion(&self) {
        self.polled.fetch_add(1, Relaxed);
    }

    pub fn note_reset(&self) {
        self.was_reset.store(true, Relaxed);
    }
}

/// The requests of a send queue, by their serial numbers.
pub struct Occupancy {
    depth: u64,
    posted: u64,
    /// Every request up to this one has left the queue.
    retired: u64,
    /// The signalled requests after that one, oldest first.
    signalled: VecDeque<u64>,
    /// Completions that are still to be polled, of requests that have been retired without them.
    overdue: u64,
}

impl Occupancy {
    pub fn new(depth: u32) -> Result<Self> {
        let mut signalled = VecDeque::new();
        signalled.try_reserve_exact(depth as usize).map_err(out_of_memory)?;
        Ok(Self { depth: depth.into(), posted: 0, retired: 0, signalled, overdue: 0 })
    }

    /// Must come before each post. Completions that belong to no request of ours are ignored: they
    /// are errors of unsignalled requests, or from before a reset.
    pub fn catch_up(&mut self, progress: &Progress) {
        if progress.was_reset.load(Relaxed) && progress.was_reset.swap(false, Relaxed) {
            (self.retired, self.overdue) = (self.posted, 0);
            self.signalled.clear();
        }
        let polled = progress.polled.swap(0, Relaxed);
        let fresh = polled.saturating_sub(self.overdue).min(self.signalled.len() as u64);
        self.overdue = self.overdue.saturating_sub(polled);
        self.retired = self.signalled.drain(..fresh as usize).next_back().unwrap_or(self.retired);
    }

    /// Notes a request that the kernel has taken.
    pub fn push(&mut self, is_signalled: bool) {
        self.posted += 1;
        // The kernel has room sooner than the rule says, and taking this request shows that.
        self.retired = self.retired.max(self.posted.saturating_sub(self.depth));
        if self.signalled.front().is_some_and(|oldest| *oldest <= self.retired) {
            self.signalled.pop_front();
            self.overdue += 1;
        }
        if is_signalled {
            self.signalled.push_back(self.posted);
        }
    }

    /// The serial numbers of the requests that may still be in the queue. They start at 1.
    pub fn queued(&self) -> Range<u64> {
        self.retired + 1..self.posted + 1
    }

    /// How many more requests fit. `None` if no completion is due, so that polling can't make more
    /// room: rdmavt frees unsignalled requests silently, and some programs signal none.
    pub fn room(&self) -> Option<u32> {
        (!self.signalled.is_empty()).then(|| (self.depth - (self.posted - self.retired)) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn completions_that_are_polled_late_free_no_slot_twice() {
        let (mut queue, progress) = (Occupancy::new(4).unwrap(), Progress::default());
        (0..7).for_each(|_| queue.push(true));
        let rooms = [(); 7].map(|()| {
            progress.count_completion();
            queue.catch_up(&progress);
            queue.room()
        });
        assert_eq!(rooms, [Some(0), Some(0), Some(0), Some(1), Some(2), Some(3), None]);
    }
}
