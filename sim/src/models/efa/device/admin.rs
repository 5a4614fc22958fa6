//! The admin operations on address handles, CQs and event counters.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::io::{CQE_SIZE, WIDE_CQE_SIZE};
use ferrule_abi::verbs::{Gid, QpState};

use super::adapter::Adapter;
use super::addresses::{Address, Addresses};
use super::completion_queue::{CompletionQueue, CqSpec};
use super::event_counters::{CounterUpdate, EventCounter, QpEvents};
use crate::base::host::{Event, Host};
use crate::base::ids::{Ahn, CounterNumber, Cqn, Pdn, Qpn};
use crate::base::memory::Span;
use crate::base::refusal::Result;
use crate::base::slots::unknown;
use crate::require;

impl Adapter {
    /// Creates an address handle, or adds a user to the one that `pd` has for `gid`.
    pub fn create_ah(&mut self, pd: Pdn, gid: Gid) -> Result<Ahn> {
        let domain = self.pds.named(pd.0)?;
        if let Some(ah) = self.addresses.find(pd, gid) {
            self.addresses.table[ah.0].users += 1;
            return Ok(ah);
        }
        let ah =
            Ahn(self.addresses.table.insert(Address { pd, gid, has_answered: false, users: 1 })?);
        self.addresses.by_peer.insert((pd, gid), ah);
        domain.users += 1;
        Ok(ah)
    }

    /// Undoes one [`Self::create_ah`].
    pub fn destroy_ah(&mut self, pd: Pdn, ah: Ahn) -> Result<()> {
        let address =
            self.addresses.get_mut(pd, ah).ok_or_else(|| unknown(Addresses::NOUN, ah.0))?;
        address.users -= 1;
        if address.users == 0 {
            let gid = self.addresses.table.remove(ah.0, |_| 0)?.gid;
            self.addresses.by_peer.remove(&(pd, gid));
            self.pds[pd.0].users -= 1;
        }
        Ok(())
    }

    /// How many times an address handle has been created and not yet destroyed.
    pub fn ah_users(&self, ah: Ahn) -> u32 {
        self.addresses.table.get(ah.0).map_or(0, |address| address.users)
    }

    /// The number that the next CQ will get.
    pub fn next_cq(&self) -> Result<Cqn> {
        self.cqs.vacancy().map(Cqn)
    }

    /// Creates a CQ.
    pub fn create_cq(&mut self, spec: CqSpec) -> Result<Cqn> {
        self.check_cq(&spec)?;
        let doorbell = spec.doorbell.clone();
        let number = self.cqs.insert(CompletionQueue::new(spec))?;
        if let Some(doorbell) = doorbell {
            self.cq_doorbells.watch(number, doorbell);
        }
        Ok(Cqn(number))
    }

    fn check_cq(&self, spec: &CqSpec) -> Result<()> {
        self.require_if(spec.doorbell.is_some(), DeviceCaps::CQ_NOTIFICATIONS)?;
        self.require_if(spec.long_ids, DeviceCaps::SQ_64_BIT_REQ_ID)?;
        let CqSpec { depth, entry_size, sub_cqs, .. } = *spec;
        let (limit, expected) = (self.profile.max_cq_depth, self.profile.sub_cqs);
        let valid_depth = depth.is_power_of_two() && depth <= limit;
        require!(valid_depth, EINVAL, "CQ depth {depth} is not a power of two up to {limit}");
        let narrow = entry_size == CQE_SIZE as u32 && !spec.with_sgid;
        let valid_size = narrow || entry_size == WIDE_CQE_SIZE as u32;
        require!(valid_size, EINVAL, "the device can't write this CQ's {entry_size}-byte entries");
        require!(sub_cqs == expected, EINVAL, "a CQ has {expected} sub-CQs, not {sub_cqs}");
        let (given, needed) = (spec.rings.len, u64::from(depth * entry_size) * u64::from(sub_cqs));
        require!(given >= needed, EINVAL, "the CQ's rings need {needed} bytes, not {given}");
        Ok(())
    }

    /// Destroys a CQ that no QP uses.
    pub fn destroy_cq(&mut self, cq: Cqn) -> Result<()> {
        self.cqs.remove(cq.0, |queue| queue.users)?;
        self.cq_doorbells.forget(cq.0);
        Ok(())
    }

    /// Reads a CQ's doorbell, which has been written.
    pub fn cq_doorbell_written(&mut self, host: &mut Host, cq: Cqn) {
        self.read_cq_doorbell(host, cq, false);
    }

    /// Arms a CQ whose doorbell was written to arm it, and may have been overwritten since.
    pub fn arm_cq(&mut self, host: &mut Host, cq: Cqn) {
        self.read_cq_doorbell(host, cq, true);
        self.name_overflow(cq, CompletionQueue::unconsumed);
    }

    /// Learns that polls find a CQ empty, having `taken` more of its entries.
    pub fn cq_drained(&mut self, cq: Cqn, taken: u32) {
        self.name_overflow(cq, |queue| queue.unpolled_after(taken));
    }

    fn name_overflow(&mut self, cq: Cqn, waiting: impl FnOnce(&mut CompletionQueue) -> u32) {
        let Some(queue) = self.cqs.get_mut(cq.0) else { return };
        let room = queue.spec.depth * u32::from(queue.spec.sub_cqs);
        if waiting(queue) > room && !std::mem::replace(&mut queue.has_overflowed, true) {
            self.hooks.overflowed();
        }
    }

    fn read_cq_doorbell(&mut self, host: &mut Host, cq: Cqn, known_to_be_armed: bool) {
        if self.cqs.get_mut(cq.0).is_some_and(|queue| queue.read_doorbell(known_to_be_armed)) {
            host.events.push(Event::Completion(self.node, cq));
        }
    }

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
        let is_idle = matches!(state, QpState::RESET | QpState::INIT);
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
