//! Notices writes to doorbells that are plain memory.
//!
//! A doorbell that changed lately is read on every poll. The rest are swept at an interval that
//! grows with their number, so idle queues take a small, fixed share of the time however many
//! there are, and a few are still read on every poll.

use std::time::Duration;

use crate::base::host::Time;
use crate::base::shared::SharedMemory;

/// How long a doorbell is read on every poll after its last change.
const HOT_FOR: Duration = Duration::from_millis(20);
/// What each doorbell adds to the interval between sweeps: some twenty times the cost of a read.
const SWEEP_INTERVAL_EACH: Duration = Duration::from_nanos(200);

struct Watch {
    doorbell: SharedMemory,
    seen: u32,
    /// Set while the slot is on the hot list.
    hot_until: Option<Time>,
}

impl Watch {
    fn has_changed(&mut self) -> bool {
        let value = self.doorbell.load_u32(0);
        std::mem::replace(&mut self.seen, value) != value
    }
}

#[derive(Default)]
pub(super) struct Scanner {
    watches: Vec<Option<Watch>>,
    hot: Vec<u32>,
    next_sweep: Option<Time>,
}

impl Scanner {
    /// Starts, or starts again, to watch a doorbell whose value is zero.
    pub fn watch(&mut self, slot: u32, doorbell: SharedMemory) {
        self.forget(slot);
        let index = slot as usize;
        if self.watches.len() <= index {
            self.watches.resize_with(index + 1, || None);
        }
        self.watches[index] = Some(Watch { doorbell, seen: 0, hot_until: None });
    }

    pub fn forget(&mut self, slot: u32) {
        let watch = self.watches.get_mut(slot as usize).and_then(Option::take);
        if watch.is_some_and(|watch| watch.hot_until.is_some()) {
            self.hot.retain(|&hot| hot != slot);
        }
        while let Some(None) = self.watches.last() {
            self.watches.pop();
        }
    }

    /// How many slots a sweep visits.
    pub fn slots(&self) -> u32 {
        self.watches.len() as u32
    }

    /// Expects a doorbell to be written soon.
    pub fn expect(&mut self, slot: u32, now: Time) {
        if let Some(Some(watch)) = self.watches.get_mut(slot as usize) {
            if watch.hot_until.replace(now + HOT_FOR).is_none() {
                self.hot.push(slot);
            }
        }
    }

    /// Adds to `changed` the slots whose doorbells were found to have a new value.
    pub fn poll(&mut self, now: Time, changed: &mut Vec<u32>) {
        let first = changed.len();
        if self.next_sweep.is_none_or(|due| due <= now) {
            self.next_sweep = Some(now + SWEEP_INTERVAL_EACH * self.slots());
            for (slot, watch) in self.watches.iter_mut().enumerate() {
                if watch.as_mut().is_some_and(Watch::has_changed) {
                    changed.push(slot as u32);
                }
            }
        }
        self.hot.retain(|&slot| {
            let Some(watch) = &mut self.watches[slot as usize] else { return false };
            if watch.has_changed() {
                changed.push(slot);
            }
            watch.hot_until = watch.hot_until.filter(|&until| now < until);
            watch.hot_until.is_some()
        });
        for &slot in &changed[first..] {
            self.expect(slot, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn among_a_thousand_only_recently_rung_doorbells_are_read_between_sweeps() {
        let (page, mut scanner) = (SharedMemory::new(4000).unwrap(), Scanner::default());
        (0..1000).for_each(|slot| scanner.watch(slot, page.slice(slot as usize * 4, 4).unwrap()));
        let mut rung_at = |micros: u64, slots: &[usize]| {
            slots.iter().for_each(|slot| page.store_u32(slot * 4, micros as u32 + 1));
            let mut changed = Vec::new();
            scanner.poll(Time::from_micros(micros), &mut changed);
            changed
        };
        assert_eq!(rung_at(0, &[7]), [7]);
        assert_eq!(rung_at(1, &[7, 8]), [7]);
        assert_eq!(rung_at(200, &[]), [8]);
        assert_eq!(rung_at(1_000_000, &[]), [0; 0]);
        assert_eq!(rung_at(1_000_001, &[7]), [0; 0]);
        assert_eq!(rung_at(1_000_200, &[]), [7]);
    }
}
