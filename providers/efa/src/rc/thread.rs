//! The thread that runs the engine while the program does not.
//!
//! It sleeps on a completion channel. While the program polls, and so makes progress by itself, the
//! thread only naps, which spares both of them an event for each message. On a device with no
//! events it always naps.

use std::io::{ErrorKind, Read};
use std::mem;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use ferrule_core::heap::Shared;
use ferrule_core::objects::Hold;
use zerocopy::IntoBytes;

use super::events::Record;
use super::native::{self, Channel};
use super::os::{self, Mutex};
use super::state::{Sleep, State};
use crate::cq::Cq;

const NAP: Duration = Duration::from_millis(1);
/// The nap of a device with no events, while there is traffic.
pub const SHORT_NAP: Duration = Duration::from_micros(30);
/// How long the thread stays alert after it was last needed.
const ALERT: Duration = Duration::from_millis(10);
/// The longest sleep while QPs are in use. A post need not wake the thread to start a timer.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// The longest wait for `DEVICE_FATAL` once the channel has ended.
const LAST_WORD: Duration = Duration::from_secs(2);

/// Returns once the state no longer has the thread. `channel` is the engine's.
pub fn serve(state: &Mutex<State>, channel: Option<Shared<Channel>>) {
    let mut watcher = Watcher { channel, ..Watcher::default() };
    let mut woken_by = [false; 3];
    loop {
        let mut state = state.lock();
        let Some((fds, timeout)) = watcher.look(&mut state, woken_by) else { return };
        // Under the lock, since a poll rings the same doorbell. Another look must follow an arming.
        let has_armed = watcher.arm();
        drop(state);
        woken_by = if has_armed { [false; 3] } else { os::wait(fds, timeout) };
        if woken_by[1] {
            watcher.take_event();
        }
        if watcher.channel_has_failed {
            // The device is going. The kernel's word of that may be later, and is to be passed on first.
            os::wait([-1, -1, fds[2]], Some(LAST_WORD));
        }
    }
}

/// What the thread keeps to itself.
#[derive(Default)]
struct Watcher {
    /// Each group's CQ, and whether it is armed.
    cqs: Vec<(Hold<Cq>, bool)>,
    channel: Option<Shared<Channel>>,
    wants_events: bool,
    alert_until: Duration,
    channel_has_failed: bool,
    device_is_gone: bool,
}

impl Watcher {
    /// Makes progress. Returns for how long to sleep, and on what: the alarm, the channel and the
    /// kernel's events, which is also the order of `woken_by`.
    fn look(
        &mut self,
        state: &mut State,
        woken_by: [bool; 3],
    ) -> Option<([RawFd; 3], Option<Duration>)> {
        if woken_by[2] || self.channel_has_failed {
            self.pass_on_events(state);
        }
        let State { engine, thread, kernel_events, .. } = state;
        let (thread, now) = (thread.as_mut()?, os::now());
        if woken_by[0] {
            let _ = thread.alarm.read(&mut [0; 8]);
        }
        engine.progress();
        let timer = engine.tick(now).map(|then| then.saturating_sub(now));
        let (activity, has_events) = (mem::take(&mut engine.activity), self.channel.is_some());
        if activity.needs_thread || activity.ran && !has_events && !activity.polled {
            self.alert_until = now + ALERT;
        }
        let known = self.cqs.len();
        let is_watching_all = self.cqs.try_reserve(engine.group_cqs().len() - known).is_ok();
        if is_watching_all {
            self.cqs.extend(engine.group_cqs().skip(known).map(|cq| (cq.hold(), false)));
        }
        let (is_alert, must_poll) = (now < self.alert_until, !has_events && engine.watch());
        let has_flushed = engine.shared.flush_events();
        let (sleep, longest) = if must_poll && is_alert {
            (Sleep::Timed, Some(SHORT_NAP))
        } else if must_poll || !is_watching_all || activity.polled && !is_alert {
            (Sleep::Nap, Some(NAP))
        } else if !has_flushed || engine.has_timers() || activity.ran {
            (Sleep::Timed, Some(LONGEST_SLEEP))
        } else {
            (Sleep::Endless, None)
        };
        thread.sleep = sleep;
        self.wants_events = has_events && sleep != Sleep::Nap && !self.device_is_gone;
        let mut fds = [thread.alarm.as_raw_fd(), -1, -1];
        if !self.device_is_gone {
            fds[1] = self.channel.as_ref().map_or(-1, |channel| channel.fd());
            fds[2] = kernel_events.as_raw_fd();
        }
        Some((fds, timer.into_iter().chain(longest).min()))
    }

    /// Gives the program the kernel's events. Those end when the device goes.
    fn pass_on_events(&mut self, state: &mut State) {
        let mut record = Record::default();
        let is_open = loop {
            match state.kernel_events.read(record.as_mut_bytes()) {
                Ok(1..) => _ = state.shared.events.push(record),
                other => break other.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
            }
        };
        if mem::take(&mut self.channel_has_failed) || !is_open {
            self.device_is_gone = true;
            state.abort();
        }
    }

    /// Arms the CQs that need it, and says whether there were any.
    fn arm(&mut self) -> bool {
        let unarmed = self.cqs.iter_mut().filter(|(_, is_armed)| self.wants_events && !is_armed);
        unarmed.fold(false, |_, (cq, is_armed)| {
            native::arm(cq);
            *is_armed = true;
            true
        })
    }

    fn take_event(&mut self) {
        let fired = self.channel.as_ref().and_then(|channel| channel.take_event());
        for (cq, is_armed) in &mut self.cqs {
            *is_armed &= Some(cq.head().cast()) != fired;
        }
        self.channel_has_failed = fired.is_none();
    }
}
