//! What surrounds a model: the clock, regions and event delivery.

use std::time::Duration;

use ferrule_abi::verbs::EventType;
pub use ferrule_protocol::waiter::now as monotonic_now;

use crate::base::ids::{Cqn, NodeId, Qpn, Srqn};
use crate::base::region::Regions;

/// A reading of `CLOCK_MONOTONIC`, or of a test's own clock.
pub type Time = Duration;

/// What an asynchronous event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A CQ; its owner is told.
    Cq(Cqn),
    /// A QP; its owner is told.
    Qp(Qpn),
    /// An SRQ; its owner is told.
    Srq(Srqn),
    /// The device's only port; every context on the device is told.
    Port,
}

/// Something that a client is to be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// An armed CQ received a completion.
    Completion(NodeId, Cqn),
    /// An asynchronous event.
    Async(NodeId, Subject, EventType),
}

/// Everything that a model may touch besides its own state.
#[derive(Debug, Default)]
pub struct Host {
    /// The time, set before each call into the model. Models read no other clock.
    pub now: Time,
    /// Every registered region.
    pub regions: Regions,
    /// Events that the model has raised. They are delivered, in order, when its call returns.
    pub events: Vec<Event>,
}

/// What a step of the devices did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Whether anything happened. If so, the next step follows at once.
    pub worked: bool,
    /// When the earliest timer expires.
    pub deadline: Option<Time>,
    /// How many doorbells a client could ring by a store, with no command. While there are any, the
    /// daemon naps between steps; otherwise it sleeps until a command or the deadline.
    pub doorbells: u32,
}
