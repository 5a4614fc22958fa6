//! A QP's unfinished requests, and the order in which they are tried.
//!
//! A request is *held* (only when reordering), then *ready*. If it has to wait for its peer it
//! joins a *flow*, as do later requests with the same route. So one slow or dead peer delays no
//! other, and a thousand waiting requests cost one retry timer.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::failure::Failure;
use super::wqe::{Rejected, Request, Ticket};
use crate::base::host::Time;

/// How a QP's requests are reordered.
#[derive(Clone, Copy, Default)]
pub(super) struct Shuffle {
    /// How many later requests may overtake one.
    pub window: u32,
    pub seed: u64,
    /// How long after the last post the held requests stop waiting to be overtaken.
    pub patience: Duration,
}

impl Shuffle {
    /// The position at which the `index`th request is released. It depends on nothing but the
    /// seed, so the order is the same however the posts fall between the device's steps.
    fn position(&self, index: u64) -> u64 {
        // SplitMix64's output function.
        let mut bits = self.seed.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        index + (bits ^ bits >> 31) % (u64::from(self.window) + 1)
    }
}

/// A request that has been started.
pub(super) struct Transfer {
    pub request: Request,
    /// The bytes that the peer has acknowledged.
    pub moved: u64,
    /// The length of the slice after them, once it has been transmitted.
    pub in_flight: Option<u64>,
    /// The peer's answer to that slice, if it was lost. The peer repeats it and does nothing twice.
    pub lost_answer: Option<Result<(), Failure>>,
    /// The incarnation of the peer QP that has told this request to wait.
    pub waits_for: Option<u64>,
    /// Its flow's [`Flow::refusals`] when it joined.
    pub refusals_before: u64,
}

impl Transfer {
    pub fn new(request: Request) -> Self {
        Self {
            request,
            moved: 0,
            in_flight: None,
            lost_answer: None,
            waits_for: None,
            refusals_before: 0,
        }
    }

    pub fn route(&self) -> Route {
        let Request { ah, dest_qp, .. } = self.request;
        Route { ah, dest_qp, needs_receive: self.request.notifies_peer() }
    }
}

/// What requests that must wait together have in common.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) struct Route {
    ah: u16,
    dest_qp: u16,
    needs_receive: bool,
}

/// Requests that wait for one peer. Only the first is tried, and it speaks for the rest.
pub(super) struct Flow {
    pub route: Route,
    pub queue: VecDeque<Transfer>,
    pub retry_at: Time,
    /// How often the peer has had no receive posted.
    pub refusals: u64,
    /// The tries that have failed since the last that did not.
    pub setbacks: u32,
    /// How many of those in a row got no answer.
    pub timeouts: u32,
}

impl Flow {
    pub fn new(first: Transfer) -> Self {
        let (route, queue) = (first.route(), VecDeque::from([first]));
        Self { route, queue, retry_at: Time::ZERO, refusals: 0, setbacks: 0, timeouts: 0 }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    shuffle: Shuffle,
    accepted: u64,
    last_accepted: Time,
    /// By release position, then by order of posting.
    held: BTreeMap<(u64, u64), Result<Request, Rejected>>,
    pub ready: VecDeque<Result<Request, Rejected>>,
    /// A long transfer that has used up its turn. It goes before the ready requests.
    pub current: Option<Transfer>,
    pub flows: Vec<Flow>,
}

impl Outbox {
    pub fn new(shuffle: Shuffle) -> Self {
        Self { shuffle, ..Self::default() }
    }

    pub fn len(&self) -> u32 {
        let waiting: usize = self.flows.iter().map(|flow| flow.queue.len()).sum();
        (self.held.len() + self.ready.len() + usize::from(self.current.is_some()) + waiting) as u32
    }

    pub fn accept(&mut self, now: Time, decoded: Result<Request, Rejected>) {
        if self.shuffle.window == 0 {
            return self.ready.push_back(decoded);
        }
        self.held.insert((self.shuffle.position(self.accepted), self.accepted), decoded);
        self.accepted += 1;
        self.last_accepted = now;
    }

    /// Makes ready the held requests that nothing later can overtake, or all if none is coming.
    pub fn release(&mut self, now: Time) {
        let all = now >= self.last_accepted + self.shuffle.patience;
        while let Some(first) = self.held.first_entry() {
            if !all && first.key().0 > self.accepted {
                break;
            }
            self.ready.push_back(first.remove());
        }
    }

    /// Puts a transfer behind those that wait on its route, or hands it back if none do.
    pub fn join_flow(&mut self, transfer: Transfer) -> Option<Transfer> {
        let route = transfer.route();
        let Some(flow) = self.flows.iter_mut().find(|flow| flow.route == route) else {
            return Some(transfer);
        };
        flow.queue.push_back(Transfer { refusals_before: flow.refusals, ..transfer });
        None
    }

    /// When there will next be something to do, if ever.
    pub fn due(&self) -> Option<Time> {
        if self.current.is_some() || !self.ready.is_empty() {
            return Some(Time::ZERO);
        }
        let held = (!self.held.is_empty()).then(|| self.last_accepted + self.shuffle.patience);
        self.flows.iter().map(|flow| flow.retry_at).chain(held).min()
    }

    /// Empties the outbox, oldest requests first.
    pub fn drain(&mut self) -> impl Iterator<Item = Ticket> + '_ {
        let waiting = self.flows.drain(..).flat_map(|flow| flow.queue);
        let started = waiting.chain(self.current.take()).map(|transfer| transfer.request.ticket);
        let unstarted = self.ready.drain(..).chain(std::mem::take(&mut self.held).into_values());
        started.chain(unstarted.map(|decoded| match decoded {
            Ok(Request { ticket, .. }) | Err((ticket, _)) => ticket,
        }))
    }
}
