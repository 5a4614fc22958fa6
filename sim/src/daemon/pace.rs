//! How the daemon waits, since it shares a few processors with clients that spin.
//!
//! While there is traffic it yields between rounds, which is the quickest way to take turns with
//! clients that yield too. But yielding to one that spins on memory, or to a compiler, loses a whole
//! time slice, whereas a sleeper is woken ahead of them. So after slow yields it sleeps instead.

use std::time::Duration;

use crate::base::host::Time;

/// How long after its last work the daemon keeps looking for more.
const SPIN: Duration = Duration::from_micros(100);
/// A yield that takes this long went to a process that does not yield back.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// How long to do without yielding after a slow one. It grows while they keep being slow.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(128);
const SHORTEST_NAP: Duration = Duration::from_micros(25);
/// The longest that a doorbell waits when nobody polls.
const LONGEST_NAP: Duration = Duration::from_millis(5);
/// What each doorbell adds to that: over a hundred times the cost of reading it with cold caches.
const LONGEST_NAP_EACH: Duration = Duration::from_micros(10);

pub struct Pace {
    last_work: Time,
    pause: Duration,
    pause_ends: Time,
}

impl Pace {
    pub fn new(now: Time) -> Self {
        Self { last_work: now, pause: SHORTEST_PAUSE, pause_ends: Time::ZERO }
    }

    pub fn worked(&mut self, now: Time) {
        self.last_work = now;
    }

    pub fn should_spin(&self, now: Time) -> bool {
        now < self.last_work + SPIN && now >= self.pause_ends
    }

    pub fn yielded(&mut self, from: Time, until: Time) {
        if until >= from.max(self.last_work) + SLOW_YIELD {
            let is_repeat = from < self.pause_ends + SHORTEST_PAUSE;
            self.pause =
                if is_repeat { (self.pause * 4).min(LONGEST_PAUSE) } else { SHORTEST_PAUSE };
            self.pause_ends = until + self.pause;
        }
    }

    /// How long to sleep while a doorbell, which cannot wake the daemon, might be rung.
    pub fn nap(&self, now: Time, doorbells: u32) -> Option<Duration> {
        let longest = LONGEST_NAP + LONGEST_NAP_EACH * doorbells;
        (doorbells > 0)
            .then(|| (now.saturating_sub(self.last_work) / 4).clamp(SHORTEST_NAP, longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_doorbells_lengthen_only_the_naps_of_a_long_idle_daemon() {
        let pace = Pace::new(Time::ZERO);
        let nap = |idle, doorbells| {
            pace.nap(Time::from_micros(idle), doorbells).map(|nap| nap.as_micros())
        };
        assert_eq!([nap(0, 1), nap(0, 1000), nap(4000, 1000)], [25, 25, 1000].map(Some));
        assert_eq!([nap(1_000_000, 1), nap(1_000_000, 1000)], [5010, 15_000].map(Some));
        assert_eq!(nap(1_000_000, 0), None);
    }
}
