//! Completion counters, each made of two of the device's event counters.

use ferrule_abi::efa::command::create_comp_cntr::{COMP_BUFFER, ERR_BUFFER};
use ferrule_abi::uverbs::ioctl::{CounterChange, CounterEntry};
use ferrule_abi::verbs::CountedOps;

use super::node::Node;
use crate::base::ids::{CounterNumber, Qpn};
use crate::base::memory::Span;
use crate::base::refusal::Result;
use crate::kernel::driver::DriverAttr;
use crate::models::efa::device::{CounterUpdate, QpEvents};
use crate::{refusal, require};

/// Each operation's event of success, and of failure. A target learns of no failures.
const EVENTS: [(CountedOps, QpEvents, QpEvents); 6] = [
    (CountedOps::SEND, QpEvents::SEND, QpEvents::SEND_ERROR),
    (CountedOps::RECV, QpEvents::RECV, QpEvents::RECV_ERROR),
    (CountedOps::RDMA_READ, QpEvents::READ, QpEvents::READ_ERROR),
    (CountedOps::RDMA_WRITE, QpEvents::WRITE, QpEvents::WRITE_ERROR),
    (CountedOps::REMOTE_RDMA_READ, QpEvents::REMOTE_READ, QpEvents::empty()),
    (CountedOps::REMOTE_RDMA_WRITE, QpEvents::REMOTE_WRITE, QpEvents::empty()),
];

fn buffer(attrs: &[DriverAttr], id: u16) -> Result<Span> {
    let span = attrs.iter().find(|attr| attr.id == id).and_then(|attr| attr.buffer.clone());
    let span =
        span.ok_or_else(|| refusal!(EINVAL, "a counter needs memory for both of its values"))?;
    let Span { address, len, .. } = span;
    let usable = len >= 8 && address % 8 == 0;
    require!(usable, EINVAL, "a counter's value needs 8 aligned bytes, not {len} at {address:#x}");
    Ok(span)
}

impl Node<'_> {
    pub fn create_counter(&mut self, attrs: &[DriverAttr]) -> Result<CounterNumber> {
        let (successes, errors) = (buffer(attrs, COMP_BUFFER)?, buffer(attrs, ERR_BUFFER)?);
        let counter = self.admin(|adapter| adapter.create_counter(successes))?;
        let errors = self
            .admin(|adapter| adapter.create_counter(errors))
            .inspect_err(|_| self.free(|adapter| adapter.destroy_counter(counter)))?;
        self.state.error_counters.insert(counter, errors);
        Ok(counter)
    }

    pub fn modify_counter(
        &mut self,
        counter: CounterNumber,
        entry: CounterEntry,
        change: CounterChange,
        value: u64,
    ) -> Result<()> {
        let half = if entry == CounterEntry::ERRORS {
            self.state.error_counters[&counter]
        } else {
            counter
        };
        let update =
            if change == CounterChange::SET { CounterUpdate::Set } else { CounterUpdate::Add };
        self.admin(|adapter| adapter.update_counter(half, update(value)))
    }

    pub fn attach_counter(
        &mut self,
        qpn: Qpn,
        counter: CounterNumber,
        operations: CountedOps,
    ) -> Result<()> {
        let rows = EVENTS.iter().filter(|(operation, ..)| operations.contains(*operation));
        let (successes, failures) =
            (rows.clone().map(|row| row.1).collect(), rows.map(|row| row.2).collect());
        let errors = self.state.error_counters[&counter];
        self.admin(|adapter| adapter.attach_counter(counter, qpn, successes))?;
        self.admin(|adapter| adapter.attach_counter(errors, qpn, failures))
            .inspect_err(|_| self.free(|adapter| adapter.detach_counter(counter, qpn, successes)))
    }

    pub fn destroy_counter(&mut self, counter: CounterNumber) {
        for half in [counter].into_iter().chain(self.state.error_counters.remove(&counter)) {
            self.free(|adapter| adapter.destroy_counter(half));
        }
    }
}
