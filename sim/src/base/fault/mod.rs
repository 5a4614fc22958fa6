//! Faults on purpose: the rules of a fabric, and the hooks through which its devices consult them.
//!
//! A device holds a [`Hooks`]. While no rule of a kind exists and nobody traces, asking costs one
//! load. Rules are tried in the order in which they were added, and the first that fires wins.

mod engine;
mod parse;
mod rule;
mod sink;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use engine::{Engine, Occasion};
pub use engine::{MAX_RULES, TooManyRules};
use ferrule_abi::observer::CQ_OVERFLOW;
pub use ferrule_protocol::control::Direction;
pub use ferrule_trace::Queue;
use ferrule_trace::{DeviceName, Event, Reason};
pub use parse::RuleError;
pub use rule::{Action, Answer, Call, Rule};
use sink::Sink;
pub use sink::TraceError;

/// Bits of [`Shared::active`]: one for each kind of rule, and one for tracing.
mod active {
    pub const DROP: u8 = 1 << 0;
    pub const SUPPRESS: u8 = 1 << 1;
    pub const STALL: u8 = 1 << 2;
    pub const STATUS: u8 = 1 << 3;
    pub const FAIL: u8 = 1 << 4;
    pub const LINK_DOWN: u8 = 1 << 5;
    pub const CONNECT: u8 = 1 << 6;
    pub const TRACE: u8 = 1 << 7;
}

#[derive(Default)]
struct Shared {
    active: AtomicU8,
    state: Mutex<State>,
}

/// The rules and the trace of one fabric.
#[derive(Default)]
pub struct State {
    /// The rules.
    pub engine: Engine,
    /// Where events go.
    pub sink: Sink,
}

/// The faults of one fabric. Clones share them.
#[derive(Clone, Default)]
pub struct Faults(Arc<Shared>);

impl Faults {
    /// No rules yet. `seed` decides the outcome of every probability.
    pub fn new(seed: u64) -> Self {
        let faults = Self::default();
        faults.update(|state| state.engine = Engine::new(seed));
        faults
    }

    /// The hooks for the device of that name.
    pub fn device(&self, name: &str) -> Hooks {
        Hooks { faults: self.clone(), device: DeviceName::new(name) }
    }

    /// Adds a rule in the language of `ferrule fault add`, with any status as a number, and returns its id.
    pub fn add(&self, rule: &str) -> Result<u32, Box<dyn std::error::Error>> {
        let rule = Rule::parse(rule, |_| None)?;
        Ok(self.update(|state| state.engine.add(vec![rule], None))?[0])
    }

    /// Reads or changes the rules and the trace.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        let tracing = if state.sink.is_attached() { active::TRACE } else { 0 };
        self.0.active.store(state.engine.active_kinds() | tracing, Relaxed);
        result
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What one device asks of the fault rules, and where it reports. The default has no rules.
#[derive(Clone, Default)]
pub struct Hooks {
    faults: Faults,
    device: DeviceName,
}

impl Hooks {
    #[inline]
    fn any(&self, kind: u8) -> bool {
        self.faults.0.active.load(Relaxed) & kind != 0
    }

    #[inline]
    fn consult(&self, kind: u8, occasion: Occasion) -> Option<Action> {
        self.any(kind).then(|| self.consult_rules(occasion))?
    }

    #[cold]
    fn consult_rules(&self, occasion: Occasion) -> Option<Action> {
        self.faults.update(|state| state.engine.consult(self.device, occasion))
    }

    /// Whether any packet may be dropped. If not, a model can move many at once without asking.
    #[inline]
    pub fn drops_packets(&self) -> bool {
        self.any(active::DROP)
    }

    /// Whether to lose this packet of the local QP `qpn`. A hit is counted and traced here.
    pub fn drop_packet(&self, direction: Direction, opcode: u8, qpn: u32) -> bool {
        let hit = self.consult(active::DROP, Occasion::Packet { direction, opcode, qpn }).is_some();
        if hit {
            self.trace(|| Event::Fault { qpn, opcode, transmit: direction == Direction::Tx });
        }
        hit
    }

    /// Whether this receiver keeps quiet about packets that were spoiled on purpose.
    pub fn suppresses_errors(&self) -> bool {
        self.consult(active::SUPPRESS, Occasion::Complaint).is_some()
    }

    /// Whether the send engine is stuck. Ask only when it has work: a timed stall starts then.
    #[inline]
    pub fn engine_stalled(&self) -> bool {
        self.consult(active::STALL, Occasion::EngineWork).is_some()
    }

    /// Whether the port's cable is in.
    #[inline]
    pub fn link_is_up(&self) -> bool {
        self.consult(active::LINK_DOWN, Occasion::Link).is_none()
    }

    /// The device's own status with which a request must complete. Ask once for each request.
    #[inline]
    pub fn forced_status(&self, queue: Queue, qpn: u32) -> Option<u8> {
        match self.consult(active::STATUS, Occasion::Request { queue, qpn })? {
            Action::Status { status, .. } => Some(status),
            _ => None,
        }
    }

    /// The errno with which a create or an mmap must fail. Ask once for each call.
    pub fn refuse(&self, call: Call) -> Option<i32> {
        let Action::Fail { errno, .. } = self.consult(active::FAIL, Occasion::Call(call))? else {
            return None;
        };
        self.refused(errno, format_args!("a fault rule made this {call} call fail"));
        Some(errno)
    }

    /// What must become of a connection request that arrives. Ask each time that it is sent.
    pub fn connection_answer(&self) -> Option<Answer> {
        match self.consult(active::CONNECT, Occasion::ConnectionRequest)? {
            Action::Connect(answer) => Some(answer),
            _ => None,
        }
    }

    /// Whether somebody is tracing.
    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.any(active::TRACE)
    }

    /// Traces an event, which is built only if somebody is tracing.
    #[inline]
    pub fn trace(&self, event: impl FnOnce() -> Event) {
        if self.is_tracing() {
            self.record(event());
        }
    }

    /// Reports why a request completes with the `ibv_wc_status` `status`. Flushes need no reason.
    pub fn cause(&self, qpn: u32, wr_id: u64, status: u32, vendor_err: u32, why: fmt::Arguments) {
        self.record(Event::Cause { qpn, wr_id, status, vendor_err, reason: Reason::new(why) });
    }

    /// Reports why a request of the sender `qpn` was dropped or is waiting, with no error to show.
    pub fn undelivered(&self, qpn: u32, wr_id: u64, why: fmt::Arguments) {
        self.record(Event::Undelivered { qpn, wr_id, reason: Reason::new(why) });
    }

    /// Reports that a CQ has lost completions.
    pub fn overflowed(&self) {
        self.record(Event::Warning { reason: Reason::new(CQ_OVERFLOW) });
    }

    /// Keeps what a provider has said among the recent errors. A trace hears of it by itself.
    pub fn observed(&self, errno: i32, text: &str) {
        let event = Event::from_provider(errno, text);
        self.faults.update(|state| state.sink.remember(self.device, event));
    }

    /// Reports why a command is refused.
    pub fn refused(&self, errno: i32, why: fmt::Arguments) {
        self.record(Event::Refusal { errno, reason: Reason::new(why) });
    }

    #[cold]
    fn record(&self, event: Event) {
        self.faults.update(|state| state.sink.record(self.device, event));
    }

    /// The latest causes and refusals of the whole fabric, oldest first.
    pub fn recent_errors(&self) -> Vec<Event> {
        self.faults.lock().sink.recent_errors().map(|record| record.event).collect()
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Hooks").field(&self.device).finish()
    }
}
