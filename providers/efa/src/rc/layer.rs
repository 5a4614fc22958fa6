//! The RC layer of an open device: its state under one lock, and the life of its thread.

use std::mem;
use std::thread::sleep;
use std::time::Duration;

use ferrule_core::heap::{self, Shared};
use ferrule_core::{Result, bail, refuse};

use super::engine::Engine;
use super::events::EventFile;
use super::native::Native;
use super::os::{self, Guard, Mutex, now};
use super::state::{Sleep, State, Thread};
use super::thread::{SHORT_NAP, serve};

/// The longest that a call waits for the last answers to leave.
const LINGER: Duration = Duration::from_secs(3);
/// How long a process that is leaving waits for requests that an adapter would have sent at once.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Layer {
    pub native: Native,
    pub state: Shared<Mutex<State>>,
}

impl Layer {
    /// Adds the layer to a context that the program has not seen yet. It needs its thread from the
    /// start, since that also passes on the kernel's asynchronous events.
    pub fn new(native: Native) -> Result<Self> {
        let events = EventFile::for_asynchronous_events()?;
        let kernel_events = native.kernel.divert_events(events.socket.reader()?)?;
        let state = State::new(Engine::new(native, events), kernel_events.into());
        Ok(Self { native, state: Shared::new(heap::boxed(Mutex::new(state))?)? })
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, State> {
        self.state.lock()
    }

    /// Takes the lock, and makes sure of the thread, which a forked process has to start again.
    pub fn lock_with_thread(&self) -> Result<Guard<'_, State>> {
        let mut state = self.lock();
        if state.is_inherited {
            bail!(
                EPERM,
                "the context had RC QPs when this process was forked; open the device again"
            );
        }
        if state.thread.is_none() {
            let new_channel = || Shared::new(heap::boxed(self.native.create_channel()?)?);
            state.channel = self.native.has_events().then(new_channel).transpose()?;
            let (alarm, shared, channel) =
                (os::eventfd()?, self.state.clone(), state.channel.clone());
            let handle = os::spawn("ferrule-rc", move || serve(&shared, channel))
                .map_err(|error| refuse!(EAGAIN, "RC needs a thread: {error}"))?;
            state.thread = Some(Thread { handle, alarm, sleep: Sleep::None });
        }
        Ok(state)
    }

    /// Makes progress until a QP has given its peer all that it owes. An adapter acknowledges a
    /// message before the program sees it, and so before the program can stop the QP.
    pub fn settle(&self, number: u64) {
        let is_settled =
            |state: &mut State| state.qps.get(&number).is_none_or(|qp| qp.connection.is_settled());
        self.progress_until(|| Some(self.lock()), is_settled);
    }

    /// The same for every QP, in a process that is leaving.
    pub fn settle_all(&self) {
        let (end_of_grace, mut is_first) = (now() + GRACE, true);
        let have_settled = |state: &mut State| {
            state.have_all_settled(mem::take(&mut is_first), now() < end_of_grace)
        };
        // `exit` may be called by a signal handler, with the lock held.
        self.progress_until(|| self.state.try_lock(), have_settled);
    }

    fn progress_until<'a>(
        &self,
        lock: impl Fn() -> Option<Guard<'a, State>>,
        mut is_done: impl FnMut(&mut State) -> bool,
    ) {
        let deadline = now() + LINGER;
        loop {
            // Read first, so that a thread that was stopped still gets a round after the deadline.
            let time = now();
            let is_done = lock().is_some_and(|mut state| {
                state.progress();
                state.tick(now());
                is_done(&mut state) || state.is_inherited
            });
            if is_done || time > deadline {
                return;
            }
            sleep(SHORT_NAP);
        }
    }

    /// Ends the thread, and destroys the native objects while their context is still whole.
    pub fn close(&self) {
        self.settle_all();
        let mut state = self.lock();
        state.wake_thread();
        let thread = state.thread.take();
        drop(state);
        if let Some(Thread { handle, alarm, .. }) = thread {
            let _ = handle.join();
            drop(alarm);
        }
        self.lock().clear();
    }
}
