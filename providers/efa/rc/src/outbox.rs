//! The send buffers. One is free again as soon as the peer's device has its message, so no end ever
//! waits for the other's software to get one. A message that the device could not deliver is
//! parked in its buffer, to be sent again as it is.

use zerocopy::IntoBytes;

use crate::io::Link;
use crate::wire::{Header, VERSION, flag, kind};

/// The send buffers of an end.
pub const SEND_SLOTS: usize = 40;

/// A bit for each buffer.
type Slots = u64;

const ALL: Slots = (1 << SEND_SLOTS) - 1;

pub struct Outbox {
    /// This end's epoch.
    pub epoch: u64,
    /// The peer's epoch, or 0.
    pub peer: u64,
    /// The Q_Key that messages go to.
    pub qkey: u32,
    /// What messages acknowledge: the number of the next request to execute.
    pub expected: u32,
    /// What the last message acknowledged.
    announced: u32,
    /// The length and Q_Key of what each buffer holds.
    contents: [(u16, u32); SEND_SLOTS],
    with_device: Slots,
    parked: Slots,
    /// Those that were for an earlier epoch of the peer.
    stale: Slots,
    /// Those that the peer may be waiting for.
    answers: Slots,
    asks: Slots,
}

impl Outbox {
    pub fn new(epoch: u64) -> Self {
        Self {
            epoch,
            peer: 0,
            qkey: 0,
            expected: 0,
            announced: 0,
            contents: [(0, 0); SEND_SLOTS],
            with_device: 0,
            parked: 0,
            stale: 0,
            answers: 0,
            asks: 0,
        }
    }

    /// Turns to a new epoch of the peer, which numbers its requests from the epoch's low half.
    pub fn turn_to(&mut self, peer: u64) {
        (self.peer, self.expected, self.announced) = (peer, peer as u32, peer as u32);
        (self.stale, self.parked, self.answers, self.asks) = (self.with_device, 0, 0, 0);
    }

    /// A free buffer, which stays free until it is sent.
    pub fn vacancy(&self) -> Option<u8> {
        let free = ALL & !(self.with_device | self.parked);
        (free != 0).then(|| free.trailing_zeros() as u8)
    }

    /// Puts a header before what the buffer holds, and sends its first `length` bytes.
    #[inline(always)]
    pub fn send(&mut self, link: &mut impl Link, slot: u8, label: Label, length: usize) {
        self.send_to(link, slot, label, length, self.qkey);
    }

    #[inline(always)]
    pub fn send_to(
        &mut self,
        link: &mut impl Link,
        slot: u8,
        label: Label,
        length: usize,
        qkey: u32,
    ) {
        let header = Header {
            version: VERSION,
            kind: label.kind,
            flags: label.flags,
            reserved: 0,
            sequence: label.sequence.into(),
            acknowledged: self.expected.into(),
            to: self.peer.into(),
            from: self.epoch.into(),
        };
        link.outgoing(slot)[..size_of::<Header>()].copy_from_slice(header.as_bytes());
        let is_ask = label.flags & flag::ASK != 0;
        let is_answer = self.owes_ack() || label.kind <= kind::REPLY && !is_ask;
        self.asks |= Slots::from(is_ask) << slot;
        self.answers |= Slots::from(is_answer) << slot;
        self.with_device |= 1 << slot;
        self.announced = self.expected;
        self.contents[usize::from(slot)] = (length as u16, qkey);
        link.send(slot, length, qkey);
    }

    /// Takes a buffer back from the device. Returns whether the present peer has missed its message.
    pub fn take_back(&mut self, slot: u8, delivered: bool) -> bool {
        let bit = 1 << slot;
        let was_missed = !delivered && self.stale & bit == 0;
        // An ask may have gone to the wrong Q_Key, and the timer makes a new one.
        if was_missed && self.asks & bit == 0 {
            self.parked |= bit;
        } else {
            self.answers &= !bit;
        }
        self.with_device &= !bit;
        self.stale &= !bit;
        self.asks &= !bit;
        was_missed
    }

    pub fn resend(&mut self, link: &mut impl Link) {
        while self.parked != 0 {
            let slot = self.parked.trailing_zeros() as u8;
            let (length, qkey) = self.contents[usize::from(slot)];
            self.parked &= !(1 << slot);
            self.with_device |= 1 << slot;
            link.send(slot, length.into(), qkey);
        }
    }

    pub fn owes_ack(&self) -> bool {
        self.announced != self.expected
    }

    pub fn is_asking(&self) -> bool {
        self.asks != 0
    }

    /// Whether the device is still busy with something that the peer waits for.
    pub fn is_answering(&self) -> bool {
        self.answers & self.with_device != 0
    }
}

/// The fields of a header that differ from one message to the next.
#[derive(Clone, Copy)]
pub struct Label {
    pub kind: u8,
    pub flags: u8,
    pub sequence: u32,
}
