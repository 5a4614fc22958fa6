//! Completion counters, each made of two of the device's event counters.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::command::create_comp_cntr::{COMP_BUFFER, ERR_BUFFER};
use ferrule_abi::uverbs::ioctl::{CounterChange, CounterEntry};
use ferrule_abi::verbs::CountedOps;

use super::node::Node;
use crate::base::ids::{CounterNumber, Qpn};
use crate::base::memory::Span;
use crate::base::refusal::Result;
use crate::kernel::driver::{CompletionCounters, CounterCaps, CounterEdit, DriverAttr};
use crate::models::efa::device::{COUNTER_MAX, CounterUpdate, QpEvents};
use crate::models::efa::profile::MAX_COUNTERS;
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

impl CompletionCounters for Node<'_> {
    fn caps(&self) -> CounterCaps {
        let caps = CounterCaps {
            max_counters: MAX_COUNTERS / 2,
            max_value: COUNTER_MAX,
            supported_qp_attach_ops: CountedOps::all().bits(),
        };
        if self.profile.caps.contains(DeviceCaps::COMP_CNTR) { caps } else { Default::default() }
    }

    fn create(&mut self, attrs: &[DriverAttr]) -> Result<CounterNumber> {
        let (successes, errors) = (buffer(attrs, COMP_BUFFER)?, buffer(attrs, ERR_BUFFER)?);
        let counter = self.admin(|adapter| adapter.create_counter(successes))?;
        let errors = self
            .admin(|adapter| adapter.create_counter(errors))
            .inspect_err(|_| self.free(|adapter| adapter.destroy_counter(counter)))?;
        self.state.error_counters.insert(counter, errors);
        Ok(counter)
    }

    fn modify(&mut self, counter: CounterNumber, how: CounterEdit, value: u64) -> Result<()> {
        let ((entry, change), errors) = (how, self.state.error_counters[&counter]);
        let half = if entry == CounterEntry::ERRORS { errors } else { counter };
        let update =
            if change == CounterChange::SET { CounterUpdate::Set } else { CounterUpdate::Add };
        self.admin(|adapter| adapter.update_counter(half, update(value)))
    }

    fn attach(&mut self, counter: CounterNumber, qpn: Qpn, operations: CountedOps) -> Result<()> {
        let rows = EVENTS.iter().filter(|(operation, ..)| operations.contains(*operation));
        let (successes, failures) =
            (rows.clone().map(|row| row.1).collect(), rows.map(|row| row.2).collect());
        let errors = self.state.error_counters[&counter];
        self.admin(|adapter| adapter.attach_counter(counter, qpn, successes))?;
        self.admin(|adapter| adapter.attach_counter(errors, qpn, failures))
            .inspect_err(|_| self.free(|adapter| adapter.detach_counter(counter, qpn, successes)))
    }

    fn destroy(&mut self, counter: CounterNumber) {
        for half in [counter].into_iter().chain(self.state.error_counters.remove(&counter)) {
            self.free(|adapter| adapter.destroy_counter(half));
        }
    }
}
