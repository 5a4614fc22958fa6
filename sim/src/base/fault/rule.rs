//! What a fault rule says. A rule displays as text that parses back to the same rule.

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use ferrule_protocol::control::Direction;

use super::Queue;

/// A probability of one, in the parts that [`Rule::probability`] counts.
pub(super) const CERTAIN: u32 = 1_000_000_000;

/// A call that a rule can make fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Opening the device.
    Context,
    /// Allocating a protection domain.
    Pd,
    /// Registering a region.
    Mr,
    /// Creating a completion queue.
    Cq,
    /// Creating a queue pair.
    Qp,
    /// Creating a shared receive queue.
    Srq,
    /// Creating an address handle.
    Ah,
    /// Mapping a ring or a doorbell.
    Mmap,
}

impl Call {
    pub(super) const ALL: [Self; 8] =
        [Self::Context, Self::Pd, Self::Mr, Self::Cq, Self::Qp, Self::Srq, Self::Ah, Self::Mmap];
}

/// What becomes of a connection request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It is rejected, with this InfiniBand reason.
    Reject(u8),
    /// It never arrives.
    Lose,
}

/// What a rule does when it fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each action describes its fields")]
pub enum Action {
    /// Loses a packet whose opcode equals `opcode` in the bits of `mask`.
    Drop { direction: Direction, opcode: u8, mask: u8 },
    /// Silences a receiver about packets that were spoiled on transmit.
    Suppress,
    /// Stops the send engine, for `duration` or until the rule is cleared.
    Stall { duration: Option<Duration> },
    /// Completes a request on `queue` with the device status `status`.
    Status { queue: Queue, status: u8 },
    /// Fails `call` with `errno`.
    Fail { call: Call, errno: i32 },
    /// Holds the link down.
    LinkDown,
    /// Keeps a connection request from its listener.
    Connect(Answer),
}

/// An action, and where and when it happens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// What happens.
    pub action: Action,
    /// The only device to which it happens.
    pub device: Option<String>,
    /// The only QP to which it happens.
    pub qp: Option<u32>,
    /// How many matches pass before the rule starts.
    pub after: u64,
    /// From then on, only every so many matches are candidates.
    pub interval: NonZeroU64,
    /// A candidate's chance, in parts per billion.
    pub probability: u32,
    /// How many times the rule fires before it is spent.
    pub times: Option<NonZeroU64>,
}

impl From<Action> for Rule {
    /// The rule that always fires, everywhere.
    fn from(action: Action) -> Self {
        let interval = NonZeroU64::MIN;
        Self {
            action,
            device: None,
            qp: None,
            after: 0,
            interval,
            probability: CERTAIN,
            times: None,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Drop { direction, mask: 0, .. } => write!(out, "drop {direction}"),
            Self::Drop { direction, opcode, mask } => {
                write!(out, "drop {direction} opcode={opcode:#04x} mask={mask:#04x}")
            }
            Self::Suppress => write!(out, "suppress"),
            Self::Stall { duration: None } => write!(out, "stall"),
            Self::Stall { duration: Some(time) } => write!(out, "stall for={}ms", time.as_millis()),
            Self::Status { queue: Queue::Send, status } => write!(out, "status {status} send"),
            Self::Status { queue: Queue::Recv, status } => write!(out, "status {status} recv"),
            Self::Fail { call, errno } => write!(out, "fail {call} errno={errno}"),
            Self::LinkDown => write!(out, "link down"),
            Self::Connect(Answer::Reject(reason)) => write!(out, "connect reject reason={reason}"),
            Self::Connect(Answer::Lose) => write!(out, "connect lose"),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.action)?;
        if let Some(device) = &self.device {
            write!(out, " device={device}")?;
        }
        if let Some(qp) = self.qp {
            write!(out, " qp={qp}")?;
        }
        if self.after != 0 {
            write!(out, " after={}", self.after)?;
        }
        if self.interval.get() != 1 {
            write!(out, " interval={}", self.interval)?;
        }
        if self.probability != CERTAIN {
            let percent = f64::from(self.probability) / f64::from(CERTAIN / 100);
            write!(out, " probability={percent}%")?;
        }
        self.times.map_or(Ok(()), |times| write!(out, " times={times}"))
    }
}
