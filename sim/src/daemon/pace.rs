//! When the daemon spins and naps, and whom it wakes, since it shares a few processors with its clients.

use std::time::Duration;

use ferrule_protocol::waiter::Waiter;

use crate::base::host::Time;

/// How long after its last work the daemon keeps looking for more.
const SPIN: Duration = Duration::from_micros(100);
const SHORTEST_NAP: Duration = Duration::from_micros(25);
/// The longest that a doorbell waits when nobody polls.
const LONGEST_NAP: Duration = Duration::from_millis(5);
/// What each doorbell adds to that: over a hundred times the cost of reading it with cold caches.
const LONGEST_NAP_EACH: Duration = Duration::from_micros(10);

pub struct Pace {
    last_work: Time,
    last_delivery: Time,
    pub waiter: Waiter,
    /// Whether the latest news found a client asleep. It will need a processor, and will wake the daemon.
    pub has_sleepers: bool,
}

impl Pace {
    pub fn new(now: Time) -> Self {
        Self { last_work: now, last_delivery: Time::ZERO, waiter: Waiter::NEW, has_sleepers: false }
    }

    pub fn worked(&mut self, now: Time) {
        self.last_work = now;
    }

    pub fn delivered(&mut self, now: Time) {
        self.last_delivery = now;
    }

    /// Whether a message has just landed, with no processor to spare for waiting for the answer.
    pub fn expects_answer(&self, now: Time) -> bool {
        now < self.last_delivery + SPIN && self.is_crowded(now)
    }

    fn is_crowded(&self, now: Time) -> bool {
        self.has_sleepers || self.waiter.is_crowded(now)
    }

    /// Yields, unless it is better to sleep.
    pub fn spin(&mut self, now: Time) -> bool {
        let spins = now < self.last_work + SPIN && !self.is_crowded(now);
        if spins {
            self.waiter.yield_now(now.max(self.last_work));
        }
        spins
    }

    /// How long to wait for a wake-up. None comes from a client that spins on its queues itself, as
    /// libfabric does, and then each message waits for a nap to run out.
    pub fn patience(&self) -> Duration {
        if self.waiter.was_woken() { self.waiter.patience() } else { SHORTEST_NAP }
    }

    /// How long to sleep while a doorbell, which cannot wake the daemon, might be rung.
    pub fn nap(&self, now: Time, doorbells: u32) -> Option<Duration> {
        let shortest = if self.is_crowded(now) { self.patience() } else { SHORTEST_NAP };
        let longest = LONGEST_NAP + LONGEST_NAP_EACH * doorbells;
        (doorbells > 0).then(|| (now.saturating_sub(self.last_work) / 4).max(shortest).min(longest))
    }
}

/// A client's part in an exchange of messages.
///
/// One that has just answered a message is left asleep until its peer has had a turn. Woken at once,
/// it would only go to sleep again or, if it spins on memory, keep that peer off the processor.
#[derive(Default)]
pub struct Turn {
    /// The count of writes to its regions, as last seen.
    writes: u64,
    /// Whether it was written to by the latest step that wrote to anybody.
    pub is_addressed: bool,
    /// Whether it has news that it has not been told.
    pub is_held: bool,
}

impl Turn {
    pub fn has_mail(&self, writes: u64) -> bool {
        writes != self.writes
    }

    /// Follows a step that wrote to somebody. Returns whether this client seems to have answered.
    pub fn pass(&mut self, writes: u64) -> bool {
        let has_mail = std::mem::replace(&mut self.writes, writes) != writes;
        std::mem::replace(&mut self.is_addressed, has_mail) && !has_mail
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

    #[test]
    fn a_crowded_daemon_naps_briefly_while_nobody_wakes_it() {
        let mut pace = Pace { has_sleepers: true, ..Pace::new(Time::ZERO) };
        let naps = [true, false, false, false, true].map(|was_woken| {
            pace.waiter.slept(was_woken);
            pace.nap(Time::ZERO, 1).map(|nap| nap.as_micros())
        });
        assert_eq!(naps, [5000, 25, 25, 25, 200].map(Some));
    }
}
