//! What a context's lock guards: the engine, and what the thread is doing.
//!
//! The program's calls make progress themselves, and wake the thread only for what that would miss.

use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::thread::JoinHandle;

use ferrule_abi::verbs::Wc;
use ferrule_core::{Result, refuse};
use ferrule_efa_rc::SendQueue;

use super::engine::Engine;
use super::table::key_of;
use super::{native, os};
use crate::cq::Cq;

/// What the thread will not wake up for by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sleep {
    /// It is awake, or has been woken.
    None,
    /// Completions.
    Nap,
    /// Nothing.
    Timed,
    /// New timers.
    Endless,
}

pub struct Thread {
    pub handle: JoinHandle<()>,
    /// An eventfd.
    pub alarm: File,
    pub sleep: Sleep,
}

/// It dereferences to the engine.
pub struct State {
    pub engine: Engine,
    pub thread: Option<Thread>,
    /// The kernel's asynchronous events, which the thread passes on.
    pub kernel_events: File,
    last_epoch: u64,
}

impl Deref for State {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl State {
    pub fn new(engine: Engine, kernel_events: File) -> Self {
        // A fork may take an event between a `poll` and a `read` of this process.
        os::set_nonblocking(&kernel_events);
        Self { engine, thread: None, kernel_events, last_epoch: 0 }
    }

    pub fn wake_thread(&mut self) {
        if let Some(thread) = self.thread.as_mut().filter(|thread| thread.sleep != Sleep::None) {
            thread.sleep = Sleep::None;
            let _ = thread.alarm.write(&1u64.to_ne_bytes());
        }
    }

    fn wake_thread_from(&mut self, sleep: Sleep) {
        if self.thread.as_ref().is_some_and(|thread| thread.sleep == sleep) {
            self.wake_thread();
        }
    }

    /// Makes progress in a call of the program's.
    pub fn progress(&mut self) {
        self.engine.progress();
        if self.engine.activity.ran {
            self.wake_thread_from(Sleep::Endless);
        }
    }

    /// Makes progress, with a QP that has been given something to do.
    #[inline(never)]
    pub fn run(&mut self, number: u64) {
        self.make_ready(number);
        self.progress();
    }

    /// Has `fill` add to a QP's send queue, and sends what it has added, whatever it returns.
    #[inline(always)]
    pub fn post(
        &mut self,
        number: u64,
        fill: impl FnOnce(&mut SendQueue) -> Result<()>,
    ) -> Result<()> {
        let (qp, shared) = self.qp(number)?;
        let state = qp.connection.state();
        let queue = qp.connection.send_queue();
        let outcome = fill(
            queue.ok_or_else(|| refuse!(EINVAL, "the QP is in {state}; move it to RTS first"))?,
        );
        // A QP that is being timed already has the thread's attention.
        if !(qp.is_timed && qp.try_send(shared)) {
            self.run(number);
        }
        outcome
    }

    /// Fills the start of `room` from one of the program's CQs.
    pub fn poll(&mut self, cq: &Cq, room: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        match self.shared.cqs.get_mut(&key_of(cq)).filter(|soft| soft.is_engaged()) {
            Some(soft) if soft.waiting() >= room.len() => return Ok(soft.take(room)),
            Some(_) => self.activity.polled = true,
            None => return native::poll(cq, room).map(<[Wc]>::len),
        }
        self.progress();
        let shared = &mut self.shared;
        Ok(shared.cqs.get_mut(&key_of(cq)).map_or(0, |soft| {
            soft.absorb(&mut shared.channels);
            soft.take(room)
        }))
    }

    /// The program is about to sleep.
    pub fn hand_over(&mut self) {
        self.engine.activity.needs_thread = true;
        self.wake_thread_from(if self.channel.is_some() { Sleep::Nap } else { Sleep::Endless });
    }

    /// A number greater than any that a process of this host has taken before.
    pub fn new_epoch(&mut self) -> u64 {
        self.last_epoch = (os::now().as_nanos() as u64).max(self.last_epoch + 1);
        self.last_epoch
    }
}
