//! What the layer adds to one of the program's CQs, which is a native one.
//!
//! Once an RC QP uses the CQ, all its completions pass through one queue here, those of native QPs
//! too. Only the kernel can write to a completion channel, so an event is raised by a *bell*: a QP
//! that sends to itself and completes on the CQ. The program may then have been waiting on the
//! channel since before the CQ was made. A device with no events has no such way, and there the
//! channel's descriptor is replaced.

use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::os::fd::RawFd;

use ferrule_abi::verbs::{EventType, Wc};
use ferrule_core::Result;
use ferrule_core::heap::out_of_memory;
use ferrule_core::objects::Hold;

use super::events::EventFile;
use super::native::{self, Srd, Work};
use super::table::{Table, key_of};
use crate::cq::Cq;

/// The layer's part of the program's channels, by their descriptors' numbers.
#[derive(Default)]
pub struct Channels {
    pub replaced: Table<EventFile>,
    /// The CQs whose events the program has yet to read. Only the first one's bell has been rung,
    /// since the device would not keep two in order.
    owed: Table<VecDeque<u64>>,
}

impl Channels {
    /// Puts a descriptor of the layer's in the place of a channel's, unless one is there.
    pub fn replace(&mut self, fd: u64) -> Result<()> {
        // libibverbs tells no provider when a channel is destroyed.
        self.replaced.retain(|fd, file| file.socket.is_at(fd as RawFd));
        if self.replaced.get(&fd).is_none() {
            self.replaced.reserve(1)?;
            let file = EventFile::for_completion_events()?;
            file.socket.take_place_of(fd as RawFd)?;
            self.replaced.insert(fd, file);
        }
        Ok(())
    }

    /// Makes room for an event of each of so many CQs.
    pub fn reserve(&mut self, fd: u64, cqs: usize) -> Result<()> {
        self.owed.reserve(1)?;
        let owed = self.owed.remove(&fd).unwrap_or_default();
        self.owed.insert(fd, owed).try_reserve(cqs).map_err(out_of_memory)
    }

    /// The program has read an event of `cq`, or will read none of them if that `is_gone`.
    pub fn pass_on(&mut self, cq: &SoftCq, is_gone: bool, others: &Table<SoftCq>) -> Option<()> {
        let Signal::Kernel(fd, _) = cq.signal else { return None };
        let owed = self.owed.get_mut(&fd)?;
        let was_ringing = owed.front() == Some(&cq.key()) && owed.pop_front().is_some();
        if is_gone {
            owed.retain(|&other| other != cq.key());
        }
        others.get(owed.front().filter(|_| was_ringing)?).map(SoftCq::ring)
    }
}

/// How the CQ's events reach its channel.
pub enum Signal {
    /// It has no channel.
    None,
    /// The descriptor's number and, once an RC QP uses the CQ, the bell and its receives' group.
    Kernel(u64, Option<(Srd, usize)>),
    /// The descriptor's number.
    Replaced(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arming {
    Off,
    Solicited,
    Any,
}

pub struct SoftCq {
    pub signal: Signal,
    pub native: Hold<Cq>,
    pub arming: Arming,
    /// The work queues of RC QPs that complete here.
    pub users: u32,
    /// The events that the layer has written itself: for the channel, and asynchronous ones.
    pub raised: [u32; 2],
    has_overrun: bool,
    depth: usize,
    /// It has no room until it is needed.
    queue: VecDeque<Wc>,
}

impl SoftCq {
    pub fn new(native: Hold<Cq>, signal: Signal) -> Self {
        let (arming, depth, queue) = (Arming::Off, native.depth() as usize, VecDeque::new());
        Self { signal, native, arming, users: 0, raised: [0; 2], has_overrun: false, depth, queue }
    }

    pub fn key(&self) -> u64 {
        key_of(&*self.native)
    }

    /// Makes completions pass through the queue from now on.
    pub fn engage(&mut self) -> Result<()> {
        self.queue.try_reserve_exact(self.depth - self.queue.len()).map_err(out_of_memory)
    }

    pub fn is_engaged(&self) -> bool {
        self.queue.capacity() > 0
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    fn bell(&self) -> Option<&Srd> {
        if let Signal::Kernel(_, Some((bell, _))) = &self.signal { Some(bell) } else { None }
    }

    /// Adds a completion, unless the CQ overruns. That is for good.
    #[inline(always)]
    pub fn push(
        &mut self,
        wc: Wc,
        solicited: bool,
        channels: &mut Channels,
        events: &mut EventFile,
    ) -> Option<()> {
        if self.has_overrun || self.queue.len() == self.depth {
            self.overrun(events);
            return None;
        }
        self.queue.push_back(wc);
        if self.arming >= if solicited { Arming::Solicited } else { Arming::Any } {
            self.notify(channels);
        }
        Some(())
    }

    #[cold]
    fn overrun(&mut self, events: &mut EventFile) {
        if !mem::replace(&mut self.has_overrun, true) {
            events.raise(self.key(), EventType::CQ_ERR, &mut self.raised[1]);
        }
    }

    #[cold]
    fn notify(&mut self, channels: &mut Channels) -> Option<()> {
        self.arming = Arming::Off;
        match self.signal {
            Signal::None => {}
            Signal::Replaced(fd) => {
                let channel = channels.replaced.get_mut(&fd)?;
                channel.raise(self.key(), EventType::default(), &mut self.raised[0]);
            }
            Signal::Kernel(fd, _) => {
                let owed = channels.owed.get_mut(&fd)?;
                // It grows only if the program arms CQs again and again, and reads no event.
                owed.try_reserve(1).ok()?;
                owed.push_back(self.key());
                if owed.len() == 1 {
                    self.ring();
                }
            }
        }
        Some(())
    }

    fn ring(&self) {
        if let Some(bell) = self.bell() {
            native::arm(&self.native);
            // These fail only if the device is gone, and then the kernel wakes the program.
            let _ = bell.receive([(0, bell.piece(0, 1))].into_iter());
            let _ = bell.post(&[(0, Work::Send(0, 1), bell.loop_qkey())]);
        }
    }

    /// Moves the native CQ's completions into the queue, as far as there is room.
    pub fn absorb(&mut self, channels: &mut Channels) {
        let (before, bell) = (self.queue.len(), self.bell().map(|bell| bell.qp.number()));
        while self.is_engaged() {
            let mut room = [MaybeUninit::uninit(); 16];
            let wanted = (self.depth - self.queue.len()).min(room.len());
            let polled = native::poll(&self.native, &mut room[..wanted]).unwrap_or_default();
            for &wc in polled.iter().filter(|wc| Some(wc.qp_num) != bell) {
                self.queue.push_back(wc);
            }
            if polled.len() < wanted.max(1) {
                break;
            }
        }
        let is_awaited = self.arming != Arming::Off && matches!(self.signal, Signal::Replaced(_));
        if is_awaited && self.queue.len() > before {
            self.notify(channels);
        }
    }

    #[inline(always)]
    pub fn take(&mut self, room: &mut [MaybeUninit<Wc>]) -> usize {
        if let [place] = room {
            return self.queue.pop_front().map(|wc| place.write(wc)).is_some().into();
        }
        let mut count = 0;
        while let Some((place, wc)) =
            room.get_mut(count).and_then(|place| Some((place, self.queue.pop_front()?)))
        {
            place.write(wc);
            count += 1;
        }
        count
    }
}
