//! When to try a silent peer again, and when to give it up.
//!
//! An adapter answers at once, and a process answers when it is scheduled. So `timeout` and
//! `retry_cnt` end a connection only if the device, too, could not reach the peer. A peer whose
//! device takes our messages has at least [`PATIENCE`].

use std::time::Duration;

use ferrule_abi::verbs::QpAttr;

const PATIENCE: Duration = Duration::from_secs(10);
/// The pause between tries is as long as the silence so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How long to wait for a peer with no receive, by its `min_rnr_timer`.
pub fn rnr_delay(code: u8) -> Duration {
    // InfiniBand's table, in units of 10 µs: 1, 2, 3, 4, 6, 8, 12 and so on, with 0 as the 32nd.
    let code = u32::from(code.wrapping_sub(1) % 32) + 1;
    let units: u64 = if code % 2 == 0 { 1 << (code / 2) } else { (3 << (code / 2)) / 2 };
    // Each retry wakes both processes, which is not worth doing more often.
    Duration::from_micros(10 * units).max(Duration::from_micros(200))
}

pub enum Verdict {
    WaitUntil(Duration),
    TryAgain(Duration),
    GiveUp,
}

/// A time during which an answer is due and none has come.
#[derive(Clone, Copy)]
pub struct Silence {
    since: Duration,
    last_try: Duration,
    next_try: Duration,
}

impl Silence {
    pub fn new(now: Duration) -> Self {
        Self { since: now, last_try: now, next_try: now + SHORTEST_PAUSE }
    }

    /// `undelivered` says whether the device has failed since the last try.
    pub fn judge(&mut self, now: Duration, undelivered: bool, attr: &QpAttr) -> Verdict {
        if now < self.next_try {
            return Verdict::WaitUntil(self.next_try);
        }
        // Measured to the last try, so that a late call can't cost the peer its chance.
        let tried_for = self.last_try - self.since;
        let timeout = Duration::from_nanos(4096 << attr.timeout.min(31));
        let allowed = timeout * attr.retry_cnt.into();
        if attr.timeout != 0 && tried_for >= allowed && (undelivered || tried_for >= PATIENCE) {
            return Verdict::GiveUp;
        }
        self.last_try = now;
        self.next_try = now + (now - self.since).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Verdict::TryAgain(self.next_try)
    }
}
