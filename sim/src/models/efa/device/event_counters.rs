//! Event counters: 64-bit values that the device keeps and copies to host memory.
//!
//! A verbs completion counter is two of them, one for successes and one for errors.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::io::Op;

use super::adapter::Adapter;
use super::slots::unknown;
use crate::base::ids::{CounterNumber, Qpn};
use crate::base::memory::Span;
use crate::base::refusal::Result;
use crate::require;
use crate::transport::qp_state::QpState;

bitflags::bitflags! {
    /// What a counter can count on a QP. The bits are the admin interface's.
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub struct QpEvents: u32 {
        /// A send succeeded.
        const SEND = 1 << 0;
        /// A send failed.
        const SEND_ERROR = 1 << 1;
        /// A receive succeeded.
        const RECV = 1 << 2;
        /// A receive failed.
        const RECV_ERROR = 1 << 3;
        /// An RDMA read succeeded.
        const READ = 1 << 4;
        /// An RDMA read failed.
        const READ_ERROR = 1 << 5;
        /// An RDMA write succeeded.
        const WRITE = 1 << 6;
        /// An RDMA write failed.
        const WRITE_ERROR = 1 << 7;
        /// A peer read from this side.
        const REMOTE_READ = 1 << 8;
        /// A peer wrote to this side.
        const REMOTE_WRITE = 1 << 9;
    }
}

impl QpEvents {
    pub(super) fn of_request(op: Op, succeeded: bool) -> Self {
        match (op, succeeded) {
            (Op::Send, true) => Self::SEND,
            (Op::Send, false) => Self::SEND_ERROR,
            (Op::RdmaRead, true) => Self::READ,
            (Op::RdmaRead, false) => Self::READ_ERROR,
            (Op::RdmaWrite, true) => Self::WRITE,
            (Op::RdmaWrite, false) => Self::WRITE_ERROR,
        }
    }
}

/// A change to a counter's value.
#[derive(Clone, Copy, Debug)]
pub enum CounterUpdate {
    /// Replaces it.
    Set(u64),
    /// Adds to it, wrapping at [`Adapter::COUNTER_MAX`].
    Add(u64),
}

pub(super) struct EventCounter {
    copy: Span,
    value: u64,
    /// The attachments to QPs.
    pub users: u32,
}

impl EventCounter {
    fn change(&mut self, change: CounterUpdate) {
        self.value = Adapter::COUNTER_MAX
            & match change {
                CounterUpdate::Set(value) => value,
                CounterUpdate::Add(amount) => self.value.wrapping_add(amount),
            };
        // Memory that has gone loses only its owner's count.
        let _ = self.copy.memory.write(self.copy.address, &self.value.to_le_bytes());
    }
}

impl Adapter {
    /// The value after which a counter returns to zero.
    pub const COUNTER_MAX: u64 = (1 << 31) - 1;

    /// Creates a counter at zero, whose value is copied to eight bytes of host memory.
    pub fn create_counter(&mut self, copy: Span) -> Result<CounterNumber> {
        self.require_if(true, DeviceCaps::COMP_CNTR)?;
        require!(copy.len >= 8, EINVAL, "a counter needs 8 bytes, not {}", copy.len);
        let number = self.counters.insert(EventCounter { copy, value: 0, users: 0 })?;
        self.counters[number].change(CounterUpdate::Set(0));
        Ok(CounterNumber(number))
    }

    /// Destroys a counter that is attached to no QP.
    pub fn destroy_counter(&mut self, counter: CounterNumber) -> Result<()> {
        self.counters.remove(counter.0, |counter| counter.users).map(drop)
    }

    /// Changes a counter's value.
    pub fn update_counter(&mut self, counter: CounterNumber, update: CounterUpdate) -> Result<()> {
        self.counters.named(counter.0).map(|counter| counter.change(update))
    }

    /// Makes a counter count `events` of a QP that is in RESET or INIT.
    pub fn attach_counter(
        &mut self,
        counter: CounterNumber,
        qpn: Qpn,
        events: QpEvents,
    ) -> Result<()> {
        let slot = self.slot_of(qpn)?;
        let (qp, users) = (&mut self.qps[slot], &mut self.counters.named(counter.0)?.users);
        let state = qp.attributes.state;
        let is_idle = matches!(state, QpState::Reset | QpState::Init);
        require!(is_idle, EINVAL, "a counter joins a QP in RESET or INIT, not in {state:?}");
        let is_free = !qp.counters.iter().any(|(_, counted)| counted.intersects(events));
        require!(is_free, EINVAL, "the QP already has a counter for one of {events:?}");
        qp.counters.push((counter, events));
        *users += 1;
        Ok(())
    }

    /// Undoes an [`Self::attach_counter`] with the same arguments.
    pub fn detach_counter(
        &mut self,
        counter: CounterNumber,
        qpn: Qpn,
        events: QpEvents,
    ) -> Result<()> {
        let slot = self.slot_of(qpn)?;
        let attached = &mut self.qps[slot].counters;
        let index = attached.iter().position(|&entry| entry == (counter, events));
        attached.swap_remove(index.ok_or_else(|| unknown("attached counter", counter.0))?);
        self.counters[counter.0].users -= 1;
        Ok(())
    }

    /// Counts an event of the QP in `slot`.
    pub(super) fn count(&mut self, slot: u32, event: QpEvents) {
        let attached = self.qps[slot].counters.iter().find(|(_, counted)| counted.contains(event));
        if let Some((counter, _)) = attached {
            self.counters[counter.0].change(CounterUpdate::Add(1));
        }
    }
}
