//! How the daemon sleeps, and wakes its clients.

use std::sync::atomic::{Ordering::SeqCst, fence};

use ferrule_protocol::mailbox::daemon::{ASLEEP, AWAKE, LISTENING, NAPPING};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::thread::futex::{self, ClockId, Wait, WaitvFlags};

use super::Daemon;
use super::peers::Channel;
use crate::base::host::Time;
use crate::kernel::driver::Progress;

/// With more mailboxes than this, their futexes cost more than the sockets.
const MOST_FUTEXES: usize = 8;

impl Daemon {
    /// Wakes all who sleep, but for those whose [turn](super::pace::Turn) has just ended.
    pub(super) fn tell_clients(&mut self) {
        self.pace.has_sleepers = self.channels.iter().any(|channel| channel.mailbox.has_sleeper());
        let has_mail =
            |channel: &Channel| channel.mailbox.turn.has_mail(channel.client.pins.writes.get());
        let is_mail_out = self.channels.iter().any(has_mail);
        if is_mail_out {
            self.pace.delivered(self.core.host.now);
        }
        self.news = self.news.wrapping_add(1);
        for Channel { mailbox, client, .. } in &mut self.channels {
            let has_answered = is_mail_out && mailbox.turn.pass(client.pins.writes.get());
            mailbox.turn.is_held = has_answered && mailbox.has_sleeper();
            if !mailbox.turn.is_held {
                mailbox.tell(self.news);
            }
        }
    }

    /// Sleeps until there may be something to do, and says whether it is on a socket.
    pub(super) fn sleep(&mut self, progress: Progress) -> bool {
        let now = self.core.host.now;
        let holds = self.channels.iter().any(|channel| channel.mailbox.turn.is_held);
        let (state, nap) = match self.pace.nap(now, progress.doorbells) {
            None if !holds => (ASLEEP, None),
            // The sockets wait meanwhile, so this is always brief.
            _ if self.pace.expects_answer(now) && self.can_listen() => {
                (LISTENING, Some(self.pace.patience()))
            }
            nap => (NAPPING, nap),
        };
        self.announce(state);
        fence(SeqCst);
        // Whoever posted, rang or went to sleep before that has sent no wake-up.
        let (has_news, Progress { deadline, .. }) = self.round();
        let has_ended_turn =
            |Channel { mailbox, .. }: &Channel| mailbox.turn.is_addressed && mailbox.has_sleeper();
        let mut is_woken = false;
        if !(has_news || holds && self.channels.iter().any(has_ended_turn)) {
            let nap = nap.map(|nap| now + nap);
            let until =
                [nap, deadline].into_iter().flatten().fold(self.next_housekeeping, Time::min);
            is_woken = if state == LISTENING {
                self.listen(until)
            } else {
                self.watch_sockets(now, until)
            };
            if is_woken || nap == Some(until) {
                self.pace.waiter.slept(is_woken);
            }
        }
        self.announce(AWAKE);
        if holds && !has_news && !(is_woken && self.round().0) {
            self.tell_clients();
        }
        is_woken && state != LISTENING || !self.has_been_used
    }

    fn announce(&self, state: u32) {
        self.channels.iter().for_each(|channel| channel.mailbox.announce(state));
    }

    fn can_listen(&self) -> bool {
        self.has_futex_waitv && (1..=MOST_FUTEXES).contains(&self.channels.len())
    }

    /// Waits on every mailbox's futex. Returns whether it was woken.
    fn listen(&mut self, until: Time) -> bool {
        let mut futexes = [Wait::new(); MOST_FUTEXES];
        let places = futexes.iter_mut().zip(&self.channels);
        let count = places.map(|(futex, channel)| *futex = channel.mailbox.futex()).count();
        let until = Timespec::try_from(until).ok();
        let flags = WaitvFlags::empty();
        let outcome = futex::waitv(&futexes[..count], flags, until.as_ref(), ClockId::Monotonic);
        self.has_futex_waitv =
            matches!(outcome, Ok(_) | Err(Errno::AGAIN | Errno::INTR | Errno::TIMEDOUT));
        outcome != Err(Errno::TIMEDOUT)
    }

    /// Waits for any socket. Returns whether it was woken.
    fn watch_sockets(&self, now: Time, until: Time) -> bool {
        // `epoll_wait` would round the time up to a millisecond.
        let timeout = Timespec::try_from(until.saturating_sub(now)).ok();
        poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref()) != Ok(0)
    }
}
