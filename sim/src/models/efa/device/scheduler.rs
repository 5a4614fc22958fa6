//! The scheduler that gives each busy QP a turn.

use std::mem;
use std::time::Duration;

use ferrule_abi::verbs::QpState;

use super::adapter::Adapter;
use super::failure::Failure;
use super::outbox::{Flow, Outbox, Transfer};
use super::queue_pair::{QpAttributes, RETRY_FOR_EVER};
use super::transport::{Attempt, Network, SLICE_BYTES, Sender};
use super::wqe::{Rejected, Request};
use crate::base::fault::Queue;
use crate::base::host::{Host, Time};
use crate::base::ids::{Cqn, NodeId, Qpn};
use crate::kernel::driver::Progress;

/// What a try costs of a QP's turn at least, so a turn is one full slice or 64 small requests.
const LEAST_COST: u64 = SLICE_BYTES / 64;
/// The first wait for a peer that has no receive posted.
const RNR_DELAY: Duration = Duration::from_micros(100);
/// The first wait for an answer.
const RETRANSMIT_DELAY: Duration = Duration::from_millis(1);
/// How often a wait doubles.
const MAX_DOUBLINGS: u32 = 5;
/// How often a stalled engine looks whether it may go on.
const STALL_RECHECK: Duration = Duration::from_millis(1);

/// A QP's share of one step.
struct Turn {
    sender: Sender,
    /// The bytes that it may still move.
    budget: u64,
    worked: bool,
}

impl Network {
    /// Connects adapters, each of which has its position as its node id.
    pub fn new(adapters: Vec<Adapter>) -> Self {
        Self { adapters, spare_spans: Default::default(), spare_slots: Vec::new() }
    }

    /// One of the adapters.
    pub fn adapter(&self, node: NodeId) -> &Adapter {
        &self.adapters[usize::from(node.0)]
    }

    /// One of the adapters, for admin operations.
    pub fn adapter_mut(&mut self, node: NodeId) -> &mut Adapter {
        &mut self.adapters[usize::from(node.0)]
    }

    /// Looks at the doorbells, and gives a turn to every QP that has something to do.
    pub fn step(&mut self, host: &mut Host) -> Progress {
        let mut progress = Progress::default();
        let mut slots = mem::take(&mut self.spare_slots);
        for node in 0..self.adapters.len() {
            let adapter = &mut self.adapters[node];
            progress.doorbells += adapter.send_doorbells.slots() + adapter.cq_doorbells.slots();
            adapter.cq_doorbells.poll(host.now, &mut slots);
            for cq in slots.drain(..) {
                adapter.cq_doorbell_written(host, Cqn(cq));
            }
            slots.append(&mut adapter.busy);
            adapter.send_doorbells.poll(host.now, &mut slots);
            slots.sort_unstable();
            slots.dedup();
            for slot in slots.drain(..) {
                let (worked, due) = self.give_turn(host, Sender { node, slot });
                progress.worked |= worked;
                progress.deadline = progress.deadline.into_iter().chain(due).min();
            }
        }
        self.spare_slots = slots;
        progress
    }

    /// Gives one QP a turn now. A real device acts on a doorbell before the command that follows
    /// it, so call this before modifying or destroying a QP whose doorbell is only polled.
    pub fn catch_up(&mut self, host: &mut Host, node: NodeId, qpn: Qpn) {
        if let Some(slot) = self.adapter(node).find_qp(qpn) {
            self.give_turn(host, Sender { node: node.0.into(), slot });
        }
    }

    /// Returns whether the QP did anything, and when it next needs a turn.
    fn give_turn(&mut self, host: &mut Host, sender: Sender) -> (bool, Option<Time>) {
        let Sender { node, slot } = sender;
        let adapter = &mut self.adapters[node];
        if adapter.qps.get(slot).is_none() {
            return (false, None);
        }
        let mut turn =
            Turn { sender, budget: SLICE_BYTES, worked: adapter.fetch(host.now, slot, u32::MAX) };
        adapter.qps[slot].outbox.release(host.now);
        let has_work = adapter.qps[slot].outbox.due().is_some_and(|due| due <= host.now);
        let stalled = has_work && adapter.hooks.engine_stalled();
        if has_work && !stalled {
            // The peer may be this very QP, so its outbox can't stay borrowed from it.
            let mut outbox = mem::take(&mut adapter.qps[slot].outbox);
            self.retry_flows(host, &mut turn, &mut outbox);
            self.start_requests(host, &mut turn, &mut outbox);
            self.adapters[node].qps[slot].outbox = outbox;
        }
        let adapter = &mut self.adapters[node];
        turn.worked |= adapter.flush(host, slot);
        let due = adapter.qps[slot].outbox.due();
        if due.is_some() {
            adapter.busy.push(slot);
        }
        (turn.worked, due.map(|due| if stalled { host.now + STALL_RECHECK } else { due }))
    }

    fn attributes(&self, Sender { node, slot }: Sender) -> QpAttributes {
        self.adapters[node].qps[slot].attributes
    }

    fn may_go_on(&self, turn: &Turn) -> bool {
        turn.budget > 0 && matches!(self.attributes(turn.sender).state, QpState::RTS | QpState::SQD)
    }

    /// Tries a transfer, charges the turn for it, and completes it if it is over.
    fn advance(&mut self, host: &mut Host, turn: &mut Turn, transfer: &mut Transfer) -> Attempt {
        let before = transfer.moved;
        let attempt = self.attempt(host, turn.sender, transfer);
        turn.budget = turn.budget.saturating_sub((transfer.moved - before).max(LEAST_COST));
        turn.worked |= matches!(attempt, Attempt::Advanced);
        if let Attempt::Finished(outcome) = attempt {
            turn.worked = true;
            let Sender { node, slot } = turn.sender;
            self.adapters[node].complete_request(host, slot, transfer.request.ticket, outcome);
        }
        attempt
    }

    fn fail(&mut self, host: &mut Host, turn: &mut Turn, (ticket, failure): Rejected) {
        turn.worked = true;
        let Sender { node, slot } = turn.sender;
        self.adapters[node].complete_request(host, slot, ticket, Err(failure));
    }

    fn start_requests(&mut self, host: &mut Host, turn: &mut Turn, outbox: &mut Outbox) {
        while self.may_go_on(turn) {
            let next = match outbox.current.take() {
                Some(transfer) => Some(transfer),
                None => {
                    let Some(decoded) = outbox.ready.pop_front() else { break };
                    let request =
                        decoded.and_then(|request| self.unless_forced(turn.sender, request));
                    let request = request.map_err(|rejected| self.fail(host, turn, rejected));
                    request.ok().and_then(|request| outbox.join_flow(Transfer::new(request)))
                }
            };
            let Some(mut transfer) = next else { continue };
            match self.advance(host, turn, &mut transfer) {
                Attempt::Finished(_) => {}
                Attempt::Advanced => outbox.current = Some(transfer),
                setback => {
                    let mut flow = Flow::new(transfer);
                    self.update_flow(host, turn, &mut flow, setback);
                    outbox.flows.extend((!flow.queue.is_empty()).then_some(flow));
                }
            }
        }
    }

    fn unless_forced(&self, sender: Sender, request: Request) -> Result<Request, Rejected> {
        let adapter = &self.adapters[sender.node];
        match adapter.hooks.forced_status(Queue::Send, adapter.qps[sender.slot].number.into()) {
            Some(code) => Err((request.ticket, Failure::Forced(code))),
            None => Ok(request),
        }
    }

    fn retry_flows(&mut self, host: &mut Host, turn: &mut Turn, outbox: &mut Outbox) {
        // The longest wait first, so that no flow can use up every turn.
        outbox.flows.sort_unstable_by_key(|flow| flow.retry_at);
        for flow in &mut outbox.flows {
            while flow.retry_at <= host.now && self.may_go_on(turn) {
                let Some(first) = flow.queue.front_mut() else { break };
                let attempt = self.advance(host, turn, first);
                self.update_flow(host, turn, flow, attempt);
            }
        }
        outbox.flows.retain(|flow| !flow.queue.is_empty());
        // New requests get a share too: they may be what the waiting ones wait for.
        turn.budget = turn.budget.max(LEAST_COST);
    }

    /// Applies the result of trying a flow's first request to the whole flow.
    fn update_flow(&mut self, host: &mut Host, turn: &mut Turn, flow: &mut Flow, attempt: Attempt) {
        let delay = match attempt {
            Attempt::Finished(_) | Attempt::Advanced => {
                if matches!(attempt, Attempt::Finished(_)) {
                    flow.queue.pop_front();
                }
                (flow.setbacks, flow.timeouts, flow.retry_at) = (0, 0, host.now);
                return;
            }
            Attempt::NotReady => {
                self.note_refusal(host, turn, flow);
                RNR_DELAY
            }
            Attempt::Silent(failure) => {
                self.note_timeout(host, turn, flow, failure);
                RETRANSMIT_DELAY
            }
        };
        flow.retry_at = host.now + delay * (1 << flow.setbacks.min(MAX_DOUBLINGS));
        flow.setbacks = flow.setbacks.saturating_add(1);
    }

    /// Fails the requests that have now seen one refusal more than the QP retries.
    fn note_refusal(&mut self, host: &mut Host, turn: &mut Turn, flow: &mut Flow) {
        flow.refusals += 1;
        flow.timeouts = 0;
        let retries = self.attributes(turn.sender).rnr_retry;
        if retries == RETRY_FOR_EVER {
            return;
        }
        let spent = |transfer: &Transfer| flow.refusals - transfer.refusals_before > retries.into();
        let count = flow.queue.partition_point(spent);
        for Transfer { request, .. } in flow.queue.drain(..count) {
            let failure = Failure::NotReady { qp: request.dest_qp, retries };
            self.fail(host, turn, (request.ticket, failure));
        }
    }

    /// Fails the whole flow once the peer has been silent for too long.
    fn note_timeout(&mut self, host: &mut Host, turn: &mut Turn, flow: &mut Flow, why: Failure) {
        flow.timeouts += 1;
        let adapter = &mut self.adapters[turn.sender.node];
        adapter.statistics.retrans_timeout_events += 1;
        if flow.timeouts > adapter.profile.retransmits {
            adapter.statistics.unresponsive_remote_events += 1;
            for transfer in flow.queue.drain(..) {
                self.fail(host, turn, (transfer.request.ticket, why));
            }
        }
    }
}
