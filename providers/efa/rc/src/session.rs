//! All that lasts from RTR to the halt: finding the peer, and keeping it informed.
//!
//! Each time a QP reaches RTR it takes an *epoch*, a number greater than any that its QP number has
//! had. Messages name both ends' epochs, so those of an earlier connection are known and dropped.
//! An end learns its peer's epoch from a status, and sends no request until the peer has shown that
//! it knows this one's.
//!
//! Transfers carry no epoch, and only the Q_Key keeps those of an earlier connection out. The
//! attributes give an end two Q_Keys, and it listens at the second if its last peer knows the first.

use std::mem;
use std::time::Duration;

use ferrule_abi::verbs::QpAttr;
use zerocopy::IntoBytes;

use crate::io::Link;
use crate::outbox::{Label, Outbox};
use crate::peer::Peer;
use crate::timer::{Silence, Verdict};
use crate::wire::{Header, Status, flag, kind};

/// The bit in which an end's two Q_Keys differ. It is above those of a PSN.
pub const SECOND_QKEY: u32 = 1 << 30;

/// The sender of a status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// It belongs to an earlier connection.
    Stale,
    Known,
    /// An epoch of the peer that has not been heard of.
    New,
}

pub struct Session {
    pub outbox: Outbox,
    pub peer: Peer,
    /// The Q_Key at which this end listens.
    pub qkey: u32,
    /// The peer's first Q_Key, by this end's attributes.
    pub peer_qkey: u32,
    pub status_is_due: bool,
    /// Whether a request of the peer has come.
    pub is_established: bool,
    statuses: u32,
    asks_due: u8,
    /// How often a peer that does not know this end has been asked.
    calls: u32,
    /// Whether a message has come, and whether one could not go, since the timer last looked.
    has_heard: bool,
    pub has_failed: bool,
    silence: Option<Silence>,
}

impl Session {
    pub fn new(epoch: u64, qkey: u32) -> Self {
        Self {
            outbox: Outbox::new(epoch),
            peer: Peer::default(),
            qkey,
            peer_qkey: 0,
            status_is_due: false,
            is_established: false,
            statuses: epoch as u32,
            asks_due: 0,
            calls: 0,
            has_heard: false,
            has_failed: false,
            silence: None,
        }
    }

    pub fn sender_of(&self, status: &Header) -> Sender {
        let is_for_us = status.flags & flag::ASK != 0 || status.to.get() == self.outbox.epoch;
        match status.from.get() {
            from if from < self.outbox.peer.max(1) || !is_for_us => Sender::Stale,
            from if from == self.outbox.peer => Sender::Known,
            _ => Sender::New,
        }
    }

    /// Takes what a status says of its sender, which holds whether or not that knows this end.
    pub fn greet(&mut self, header: &Header, status: &Status) {
        if header.from.get() != self.outbox.peer {
            self.outbox.turn_to(header.from.get());
            (self.peer, self.calls) = (Peer::default(), 0);
        }
        self.peer.note(header.sequence.get(), status);
        self.outbox.qkey = self.peer.qkey();
        self.status_is_due |= header.flags & flag::ASK != 0;
    }

    /// Whether a message belongs to this connection. If so, the peer is there.
    pub fn hears(&mut self, header: &Header, link: &mut impl Link) -> bool {
        let (from, to) = (header.from.get(), header.to.get());
        let is_ours = from != 0 && (from, to) == (self.outbox.peer, self.outbox.epoch);
        if is_ours {
            (self.peer.knows_us, self.has_heard) = (true, true);
            self.outbox.resend(link);
        }
        is_ours
    }

    /// Asks a peer that does not know this end for its status. After that, the timer does.
    pub fn call(&mut self) {
        self.asks_due = self.asks_due.max((self.calls == 0).into());
    }

    /// Whether the peer waits for something that has not reached its device.
    pub fn owes(&self) -> bool {
        self.status_is_due || self.outbox.owes_ack() || self.outbox.is_answering()
    }

    /// Writes off what the peer is owed.
    pub fn give_up(&mut self) {
        (self.status_is_due, self.asks_due) = (false, 0);
        self.outbox.turn_to(self.outbox.peer);
    }

    /// Sends the statuses that are due, and an acknowledgement if nothing else has carried it.
    pub fn speak(&mut self, link: &mut impl Link, status: impl Fn() -> Status) -> Option<()> {
        while self.status_is_due || self.asks_due > 0 {
            let slot = self.outbox.vacancy()?;
            let (qkey, resumptions) = (self.qkey.into(), self.peer.resumptions.into());
            let status = Status { qkey, resumptions, ..status() };
            let is_ask = !mem::take(&mut self.status_is_due);
            let qkey = if is_ask { self.take_ask() } else { self.outbox.qkey };
            self.statuses = self.statuses.wrapping_add(1);
            let flags = u8::from(is_ask) * flag::ASK;
            let label = Label { kind: kind::STATUS, flags, sequence: self.statuses };
            let length = size_of::<Header>() + size_of::<Status>();
            link.outgoing(slot)[size_of::<Header>()..length].copy_from_slice(status.as_bytes());
            self.outbox.send_to(link, slot, label, length, qkey);
        }
        if self.outbox.owes_ack() {
            let label = Label { kind: kind::ACK, flags: 0, sequence: 0 };
            self.outbox.send(link, self.outbox.vacancy()?, label, size_of::<Header>());
        }
        Some(())
    }

    /// Where the next ask goes. Calls take turns at the peer's Q_Keys, since a status that has
    /// named one may be of a peer long gone. The first goes to the one that matches this end's.
    fn take_ask(&mut self) -> u32 {
        self.asks_due -= 1;
        if self.peer.knows_us {
            return self.outbox.qkey;
        }
        self.calls = self.calls.wrapping_add(1);
        let turn = if self.calls % 2 == 0 { SECOND_QKEY } else { 0 };
        self.peer_qkey ^ (self.qkey & SECOND_QKEY) ^ turn
    }

    /// Times the peer's stall, or its silence if an answer `is_due`. `None` if there is neither.
    pub fn tick(
        &mut self,
        now: Duration,
        is_due: bool,
        attr: &QpAttr,
        link: &mut impl Link,
    ) -> Option<Verdict> {
        if mem::take(&mut self.has_heard) || !is_due {
            (self.silence, self.has_failed) = (None, false);
        }
        match self.peer.stalled_until(now).filter(|_| is_due) {
            Some(then) if now < then => return Some(Verdict::WaitUntil(then)),
            Some(_) => {
                self.peer.resume();
                self.status_is_due = true;
            }
            None if is_due => {}
            None => return None,
        }
        let verdict =
            self.silence.get_or_insert(Silence::new(now)).judge(now, self.has_failed, attr);
        if let Verdict::TryAgain(_) = verdict {
            self.has_failed = false;
            if !self.outbox.is_asking() {
                self.asks_due = if self.peer.knows_us { 1 } else { 2 };
            }
            self.outbox.resend(link);
        }
        Some(verdict)
    }
}
