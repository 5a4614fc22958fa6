//! The messages that have been emitted and not finished with, and the replies that they await.

use ferrule_abi::verbs::WcStatus;

use crate::wire::{Nonsense, REPLIES, WINDOW, precedes};

/// Where a reply goes.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub request: u32,
    pub offset: u32,
    pub size: u32,
}

#[derive(Default)]
pub struct Window {
    /// The number of the next message.
    pub next: u32,
    /// The first message that the peer has not executed.
    acknowledged: u32,
    /// The first message that is unacknowledged, or whose reply is not in place.
    retired: u32,
    /// Each with the receive buffer that holds it, once it has come.
    awaited: [Option<(Awaited, Option<u8>)>; WINDOW as usize],
    replies: u32,
    /// The status of the first unacknowledged message, if it has failed.
    pub refusal: Option<WcStatus>,
}

impl Window {
    pub fn new(first: u32) -> Self {
        Self { next: first, acknowledged: first, retired: first, ..Self::default() }
    }

    pub fn awaits_answer(&self) -> bool {
        self.retired != self.next
    }

    /// Whether every message before `end` is finished with.
    pub fn has_passed(&self, end: u32) -> bool {
        !precedes(self.retired, end)
    }

    /// Whether all that the peer has executed is finished with.
    pub fn has_caught_up(&self) -> bool {
        self.retired == self.acknowledged
    }

    /// The refusal, once every message before the refused one is finished with.
    pub fn failure(&self) -> Option<WcStatus> {
        self.refusal.filter(|_| self.has_caught_up())
    }

    /// Whether this is the first message that has been sent and not executed.
    pub fn is_next_at_peer(&self, sequence: u32) -> bool {
        sequence == self.acknowledged && sequence != self.next
    }

    /// Whether a message may go that `wants_reply`, or `is_fenced` behind all replies.
    pub fn admits(&self, wants_reply: bool, is_fenced: bool) -> bool {
        self.next.wrapping_sub(self.retired) < WINDOW
            && !(is_fenced && self.replies > 0 || wants_reply && self.replies == REPLIES)
    }

    pub fn push(&mut self, reply: Option<Awaited>) {
        if let Some(reply) = reply {
            self.awaited[(self.next % WINDOW) as usize] = Some((reply, None));
            self.replies += 1;
        }
        self.next = self.next.wrapping_add(1);
    }

    /// Notes what the peer has executed.
    pub fn acknowledge(&mut self, acknowledged: u32) -> Result<(), Nonsense> {
        if precedes(self.acknowledged, acknowledged) {
            let ahead = |number: u32| number.wrapping_sub(self.acknowledged);
            let was_sent = ahead(acknowledged) <= ahead(self.next);
            self.acknowledged = was_sent.then_some(acknowledged).ok_or(Nonsense)?;
        }
        Ok(())
    }

    /// Takes a reply and its buffer. Returns whether it is new.
    pub fn accept(&mut self, sequence: u32, slot: u8, size: u32) -> Result<bool, Nonsense> {
        if precedes(sequence, self.retired) {
            return Ok(false);
        }
        let was_sent = sequence.wrapping_sub(self.retired) < self.next.wrapping_sub(self.retired);
        match &mut self.awaited[(sequence % WINDOW) as usize] {
            Some((awaited, held)) if was_sent && awaited.size == size => {
                Ok(*held.get_or_insert(slot) == slot)
            }
            _ => Err(Nonsense),
        }
    }

    /// Has `place` put each reply in place, in order, since their buffers may overlap. An error is
    /// the request for which it could not.
    pub fn retire(&mut self, mut place: impl FnMut(Awaited, u8) -> Option<()>) -> Result<(), u32> {
        while self.retired != self.acknowledged {
            let reply = &mut self.awaited[(self.retired % WINDOW) as usize];
            if let Some((awaited, slot)) = *reply {
                let Some(slot) = slot else { break };
                place(awaited, slot).ok_or(awaited.request)?;
                *reply = None;
                self.replies -= 1;
            }
            self.retired = self.retired.wrapping_add(1);
        }
        Ok(())
    }
}
