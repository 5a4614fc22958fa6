//! How the daemon and its clients wait for each other, on processors that they may have to share.
//!
//! Yielding is the quickest way to take turns with others who yield. But a yield to a compiler, or
//! to a program that spins on memory, loses a whole time slice, whereas a sleeper that is woken runs
//! at once. So after a slow yield a waiter counts as crowded for a while, and sleeps instead.

use std::time::Duration;

/// A yield that takes this long went to a process that does not yield back.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// The pause grows by this factor while yields lose more than one part in this many of the time.
const GROWTH: u32 = 8;
/// The longest that a waiter goes without trying a yield.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The limit of a sleep that may well be for something of which nobody will tell.
const SHORT_SLEEP: Duration = Duration::from_micros(200);
/// The limit of one that a wake-up should end. It is past the kernel's next tick: an earlier timer
/// must be set in hardware, which on a virtual machine doubles the cost of a round trip.
const LONG_SLEEP: Duration = Duration::from_millis(5);
/// After this many wake-ups in a row, earlier sleeps that ran out are forgotten.
const RELIABLE: u8 = 16;

/// Reads `CLOCK_MONOTONIC`.
#[allow(unsafe_code)]
pub fn now() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: there is room for the time. rustix would call `dlsym`, and clear a program's `dlerror`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// What one thread has learnt from its waits.
#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pause: Duration,
    pause_ends: Duration,
    wake_ups: u8,
    time_outs: u32,
}

impl Waiter {
    /// One that has not waited yet.
    pub const NEW: Self =
        Self { pause: Duration::ZERO, pause_ends: Duration::ZERO, wake_ups: 0, time_outs: 0 };

    /// Whether to sleep rather than yield.
    pub fn is_crowded(&self, now: Duration) -> bool {
        now < self.pause_ends
    }

    /// Gives up the processor at the time `from`, and notes for how long.
    pub fn yield_now(&mut self, from: Duration) {
        rustix::thread::sched_yield();
        self.yielded(from, now());
    }

    fn yielded(&mut self, from: Duration, until: Duration) {
        let lost = until.saturating_sub(from);
        if lost >= SLOW_YIELD {
            let is_repeat = from < self.pause_ends + lost * GROWTH;
            self.pause =
                if is_repeat { lost.max(self.pause * GROWTH) } else { lost }.min(LONGEST_PAUSE);
            self.pause_ends = until + self.pause;
        }
    }

    /// How long to sleep at most. Long sleeps are tried ever more seldom while sleeps run out.
    pub fn patience(&self) -> Duration {
        if self.time_outs.count_ones() <= 1 { LONG_SLEEP } else { SHORT_SLEEP }
    }

    /// Whether the latest sleep ended in a wake-up.
    pub fn was_woken(&self) -> bool {
        self.wake_ups > 0
    }

    /// Notes how a sleep ended.
    pub fn slept(&mut self, was_woken: bool) {
        self.wake_ups = if was_woken { self.wake_ups.saturating_add(1) } else { 0 };
        let time_outs = self.time_outs.saturating_add((!was_woken).into());
        self.time_outs = if self.wake_ups < RELIABLE { time_outs } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slow_yields_in_a_row_lengthen_the_pause() {
        let (mut waiter, micros) = (Waiter::NEW, Duration::from_micros);
        let mut pause_after = |from, until| {
            waiter.yielded(micros(from), micros(until));
            waiter.pause_ends.saturating_sub(micros(until)).as_millis()
        };
        assert_eq!([pause_after(49_000, 49_100), pause_after(50_000, 53_000)], [0, 3]);
        assert_eq!([pause_after(60_000, 63_000), pause_after(200_000, 202_000)], [24, 2]);
    }
}
