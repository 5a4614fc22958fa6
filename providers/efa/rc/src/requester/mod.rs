//! The send queue's way to the peer. A request passes three stages, each in the order of posting.
//!
//! 1. It is *started*: checked, and if it is a large read or write, handed to the device as
//!    transfers. Those overlap with earlier requests only where no order could be seen.
//! 2. It is *emitted* as numbered messages, once its transfers have ended. Of a large write that
//!    leaves the last bytes, and of a large read nothing. If a transfer has failed, for whatever
//!    reason, messages carry all of it: they are retried, and the peer refuses them in RC's terms.
//! 3. It is *completed*, once the peer has executed its messages.

mod entry;
mod window;

use std::collections::TryReserveError;
use std::ops::Range;

use ferrule_abi::verbs::{Access, SendFlags, Sge, Wc, WcStatus};
use window::{Awaited, Window};

use crate::io::{Delivery, Host, Link, Side, Transfer};
use crate::outbox::Outbox;
use crate::queue::{SendQueue, filled, pieces};
use crate::wire::{REPLY_PAYLOAD, SEGMENT};

/// The most transfers that an end has with the device.
pub const TRANSFERS: usize = 16;
/// The most unfinished requests that a transfer is compared with. Behind more, it waits.
const LOOK_BACK: u32 = 64;

/// What carries a request's bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Carrier {
    #[default]
    Messages,
    Device,
}

#[derive(Clone, Default)]
struct Progress {
    carrier: Carrier,
    /// Its transfers that have not ended.
    transfers: u8,
    error: Option<WcStatus>,
    /// The number of the first message after its own.
    end: u32,
    /// The span of its local buffers.
    local: Range<u64>,
}

/// What may be started.
#[derive(Clone, Copy)]
pub struct Leave {
    /// Whether new requests may.
    pub requests: bool,
    /// The transfers that both devices and the peer's QP allow.
    pub transfers: Access,
    pub longest_transfer: u32,
}

pub struct Requester {
    pub queue: SendQueue,
    /// By place in the queue.
    progress: Vec<Progress>,
    signal_all: bool,
    /// The next request to start, and how much of it the device has.
    starting: (u32, u32),
    /// The next request to emit, and how much of it has gone.
    emitting: (u32, u32),
    /// The request of each transfer.
    transfers: [Option<u32>; TRANSFERS],
    pub window: Window,
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Requester {
    pub fn new(queue: SendQueue, signal_all: bool) -> Result<Self, TryReserveError> {
        Ok(Self {
            progress: filled(queue.places())?,
            queue,
            signal_all,
            starting: (0, 0),
            emitting: (0, 0),
            transfers: [None; TRANSFERS],
            window: Window::default(),
        })
    }

    /// Numbers messages from `first` again. No request is under way.
    pub fn restart(&mut self, first: u32) {
        if self.queue.is_empty() {
            (self.queue.head, self.queue.tail) = (first, first);
        }
        (self.starting, self.emitting) = ((self.queue.head, 0), (self.queue.head, 0));
        (self.transfers, self.window) = ([None; TRANSFERS], Window::new(first));
    }

    fn progress(&mut self, number: u32) -> &mut Progress {
        &mut self.progress[self.queue.place(number)]
    }

    pub fn is_under_way(&self) -> bool {
        self.starting != (self.queue.head, 0)
    }

    /// Checks the buffers of the request that the peer is stalled on, as an adapter's retry would.
    pub fn check_stalled(&self, host: &impl Host) -> Result<(), WcStatus> {
        let is_oldest = self.window.has_caught_up() && self.window.awaits_answer();
        if is_oldest { entry::check(&self.queue, self.queue.head, host).map(drop) } else { Ok(()) }
    }

    /// Notes the end of a transfer.
    pub fn transferred(&mut self, tag: u8, delivery: Delivery) {
        let Some(number) = self.transfers[usize::from(tag)].take() else { return };
        let progress = self.progress(number);
        progress.transfers -= 1;
        if delivery != Delivery::Done {
            progress.carrier = Carrier::Messages;
        }
    }

    /// Completes the requests that the peer has executed. An error is the status of the oldest.
    pub fn finish(&mut self, link: &mut impl Link, host: &mut impl Host) -> Result<(), WcStatus> {
        let retired = self.window.retire(|Awaited { request, offset, size }, slot| {
            let reply = &link.incoming(slot)[REPLY_PAYLOAD..];
            pieces(self.queue.sges(request), offset, size).try_for_each(|(piece, within)| {
                host.write(piece, Access::LOCAL_WRITE, &reply[within])
            })?;
            link.release(slot);
            Some(())
        });
        if let Err(request) = retired {
            self.progress(request).error = Some(WcStatus::LOC_PROT_ERR);
        }
        self.complete(host)
    }

    /// The short cut. Emits the newest requests if they have one message each, and says whether
    /// that was all.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        outbox: &mut Outbox,
        link: &mut impl Link,
        host: &mut impl Host,
    ) -> bool {
        let number = self.starting.0;
        if self.emitting.0 == number
            && number.wrapping_add(1) == self.queue.tail
            && self.queue.entry(number).is_short_send()
        {
            return self.send_whole(outbox, link, host).is_some();
        }
        self.try_send_each(outbox, link, host).is_some() && self.emitting.0 == self.queue.tail
    }

    #[inline(never)]
    fn try_send_each(
        &mut self,
        outbox: &mut Outbox,
        link: &mut impl Link,
        host: &mut impl Host,
    ) -> Option<()> {
        let leave = Leave { requests: true, transfers: Access::empty(), longest_transfer: 0 };
        while self.emitting == self.starting && self.starting.0 != self.queue.tail {
            (self.queue.entry(self.starting.0).length <= SEGMENT).then_some(())?;
            self.start(leave, 0, link, host)?;
            self.emit(outbox, link, host)?;
        }
        Some(())
    }

    /// Starts and emits a send of one message, or does neither.
    #[inline(always)]
    fn send_whole(
        &mut self,
        outbox: &mut Outbox,
        link: &mut impl Link,
        host: &mut impl Host,
    ) -> Option<()> {
        let number = self.starting.0;
        let entry = self.queue.entry(number);
        let label = entry.label(self.window.next);
        let slot = outbox.vacancy().filter(|_| self.window.admits(false, entry.is_fenced()))?;
        let length =
            entry::encode(&self.queue, number, 0..entry.length, link.outgoing(slot), host)?;
        outbox.send(link, slot, label, length);
        self.window.push(None);
        *self.progress(number) = Progress { end: self.window.next, ..Progress::default() };
        self.starting = (number.wrapping_add(1), 0);
        self.emitting = self.starting;
        Some(())
    }

    /// Moves every request on as far as it can go. An error is the status of the oldest.
    pub fn run(
        &mut self,
        leave: Leave,
        outbox: &mut Outbox,
        link: &mut impl Link,
        host: &mut impl Host,
    ) -> Result<(), WcStatus> {
        loop {
            while self.starting.0 != self.queue.tail
                && self.start(leave, outbox.qkey, link, host).is_some()
            {}
            while self.emitting.0 != self.starting.0 && self.emit(outbox, link, host).is_some() {}
            // Only a request that needs no message can complete at once.
            let oldest = self.queue.head;
            if !self.window.awaits_answer() {
                self.complete(host)?;
            }
            if self.queue.head == oldest {
                return Ok(());
            }
        }
    }

    fn complete(&mut self, host: &mut impl Host) -> Result<(), WcStatus> {
        while self.is_under_way() {
            let number = self.queue.head;
            let Progress { error, end, .. } = *self.progress(number);
            error.map_or(Ok(()), Err)?;
            if number == self.emitting.0 || !self.window.has_passed(end) {
                break;
            }
            let entry = self.queue.entry(number);
            if self.signal_all || entry.request.flags.contains(SendFlags::SIGNALED) {
                host.complete(Side::Send, entry.completion(WcStatus::SUCCESS), false);
            }
            self.queue.head = number.wrapping_add(1);
        }
        self.window.failure().map_or(Ok(()), Err)
    }

    /// Starts the next request, or the next transfer of it.
    #[inline(never)]
    fn start(
        &mut self,
        leave: Leave,
        qkey: u32,
        link: &mut impl Link,
        host: &impl Host,
    ) -> Option<()> {
        let (number, offset) = self.starting;
        if offset == 0 && !leave.requests {
            return None;
        }
        let (entry, following) = (self.queue.entry(number), (number.wrapping_add(1), 0));
        // Nothing passes a send, so one of a single message is checked by the copying of it.
        if entry.is_short_send() {
            *self.progress(number) = Progress::default();
        } else if offset == 0 {
            let (carrier, error, local) = match entry::check(&self.queue, number, host) {
                Ok(local) if entry.suits(leave.transfers) => (Carrier::Device, None, local),
                Ok(local) => (Carrier::Messages, None, local),
                Err(status) => (Carrier::Messages, Some(status), 0..0),
            };
            if carrier == Carrier::Device && !self.can_overtake(number, &local) {
                return None;
            }
            *self.progress(number) = Progress { carrier, error, local, ..Progress::default() };
        }
        if self.progress(number).carrier == Carrier::Messages {
            self.starting = following;
            return Some(());
        }
        let tag = self.transfers.iter().position(Option::is_none)?;
        let entry = self.queue.entry(number);
        let size = (entry.body() - offset).min(leave.longest_transfer);
        let (local, _) = pieces(self.queue.sges(number), offset, size).next()?;
        let addr = entry.request.remote_addr.wrapping_add(offset.into());
        let remote = Sge { addr, length: local.length, lkey: entry.request.rkey };
        link.transfer(tag as u8, Transfer { is_write: !entry.fetches(), local, remote }, qkey);
        let offset = offset + local.length;
        self.starting = if offset == entry.body() { following } else { (number, offset) };
        self.transfers[tag] = Some(number);
        self.progress(number).transfers += 1;
        Some(())
    }

    /// Whether the device may move a request's body while the earlier requests are unfinished.
    fn can_overtake(&self, number: u32, local: &Range<u64>) -> bool {
        let entry = self.queue.entry(number);
        let commutes = |earlier: u32| {
            let (other, progress) =
                (self.queue.entry(earlier), &self.progress[self.queue.place(earlier)]);
            let by_device = progress.carrier == Carrier::Device;
            let has_moved = by_device && progress.transfers == 0;
            if other.operation() != entry.operation() || progress.error.is_some() {
                return false;
            }
            if entry.fetches() {
                let is_apart = !entry.is_fenced() && !overlap(local, &progress.local);
                return has_moved || by_device && is_apart;
            }
            // Two keys may name the same memory by different addresses.
            let to_land = other.remote(if has_moved { other.body() } else { 0 }..other.length);
            other.request.rkey == entry.request.rkey
                && !overlap(&entry.remote(0..entry.body()), &to_land)
        };
        let ahead = number.wrapping_sub(self.queue.head);
        ahead <= LOOK_BACK && (1..=ahead).all(|back| commutes(number.wrapping_sub(back)))
    }

    /// Emits the next message.
    #[inline(never)]
    fn emit(
        &mut self,
        outbox: &mut Outbox,
        link: &mut impl Link,
        host: &mut impl Host,
    ) -> Option<()> {
        let (number, emitted) = self.emitting;
        let Progress { carrier, transfers, error, .. } = *self.progress(number);
        if transfers > 0 || error.is_some() {
            return None;
        }
        let entry = self.queue.entry(number);
        let offset = if carrier == Carrier::Device { entry.body() } else { emitted };
        let size = (entry.size() - offset).min(SEGMENT);
        let is_last = offset + size == entry.size();
        if carrier == Carrier::Messages || !entry.fetches() {
            if !self.window.admits(entry.fetches(), emitted == 0 && entry.is_fenced()) {
                return None;
            }
            let (slot, part) = (outbox.vacancy()?, offset..offset + size);
            let Some(length) = entry::encode(&self.queue, number, part, link.outgoing(slot), host)
            else {
                self.progress(number).error = Some(WcStatus::LOC_PROT_ERR);
                return None;
            };
            outbox.send(link, slot, entry.label(self.window.next), length);
            self.window.push(entry.fetches().then_some(Awaited { request: number, offset, size }));
        }
        self.progress(number).end = self.window.next;
        self.emitting = if is_last { (number.wrapping_add(1), 0) } else { (number, offset + size) };
        Some(())
    }

    /// Takes the oldest request off a queue that has failed, and returns its completion.
    pub fn abandon(&mut self, status: WcStatus) -> Option<Wc> {
        let number = (!self.queue.is_empty()).then_some(self.queue.head)?;
        self.queue.head = number.wrapping_add(1);
        Some(self.queue.entry(number).completion(status))
    }
}
