//! What went wrong in a trace: grouped, counted, and with the likeliest culprit first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use ferrule_abi::verbs::WcStatus;
use ferrule_trace::{DeviceName, Event, Record};

use crate::explain::errno_name;

/// Past this, a new kind of trouble is only counted among the events.
const MAX_GROUPS: usize = 1000;
const MAX_SHOWN: usize = 10;

/// In the order of blame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    /// A request completed in error.
    Failed,
    Warning,
    /// The provider refused a call.
    Refused,
    Undelivered,
    /// The simulated kernel refused a command.
    Command,
    /// Libraries send again when the receiver was not ready, and flushes follow other errors.
    Routine,
}

/// Events that differ only in their numbers.
pub struct Cause {
    kind: Kind,
    /// The description of the first.
    pub text: String,
    pub count: u64,
    first: u64,
    last: u64,
}

impl Cause {
    /// Healthy programs probe for features, send before their peers are ready, and tear down with
    /// requests in flight. Only a failed request is worth showing for one that succeeded.
    pub fn failed_a_request(&self) -> bool {
        self.kind == Kind::Failed
    }

    /// A failure starts with the first failed request, but ends with the last refused call.
    fn rank(&self) -> (Kind, Reverse<u64>, u64) {
        let is_call = matches!(self.kind, Kind::Refused | Kind::Command);
        (self.kind, Reverse(if is_call { self.last } else { 0 }), self.first)
    }
}

/// The causes so far.
#[derive(Default)]
pub struct Causes {
    groups: HashMap<(Kind, DeviceName, String), Cause>,
    /// The statuses for which the simulator has given a reason, which precedes the completion.
    explained: HashSet<(DeviceName, u32)>,
}

impl Causes {
    fn describe(&mut self, device: DeviceName, event: &Event) -> Option<(Kind, String)> {
        let failure = |qpn, status, why: &str| {
            let status = WcStatus(status);
            let is_routine = matches!(status, WcStatus::WR_FLUSH_ERR | WcStatus::RNR_RETRY_EXC_ERR);
            (
                if is_routine { Kind::Routine } else { Kind::Failed },
                format!(" QP {qpn}: {status}: {why}"),
            )
        };
        Some(match *event {
            Event::Cause { qpn, status, reason, .. } => {
                self.explained.insert((device, status));
                failure(qpn, status, reason.as_str())
            }
            Event::Completion { status: 0, .. } => return None,
            Event::Completion { status, .. } if self.explained.contains(&(device, status)) => {
                return None;
            }
            Event::Completion { qpn, status, vendor_err, .. } => failure(
                qpn,
                status,
                &format!("see `ferrule explain status={status} vendor_err={vendor_err}`"),
            ),
            Event::Undelivered { qpn, reason, .. } => {
                (Kind::Undelivered, format!(" QP {qpn}: not delivered: {reason}"))
            }
            Event::Warning { reason } => (Kind::Warning, format!(": {reason}")),
            Event::CallRefused { reason, .. } => (Kind::Refused, format!(": {reason}")),
            Event::Refusal { errno, reason } => {
                (Kind::Command, format!(": {}: {reason}", errno_name(errno).unwrap_or("refused")))
            }
            _ => return None,
        })
    }

    pub fn count(&mut self, &Record { time, device, ref event, .. }: &Record) {
        let Some((kind, text)) = self.describe(device, event) else { return };
        let is_number = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit());
        let words = text.split(|it: char| !it.is_alphanumeric()).filter(|word| !is_number(word));
        let key = (kind, device, words.collect());
        if self.groups.len() < MAX_GROUPS || self.groups.contains_key(&key) {
            let new = || Cause {
                kind,
                text: format!("{device}{text}"),
                count: 0,
                first: time,
                last: time,
            };
            let cause = self.groups.entry(key).or_insert_with(new);
            (cause.count, cause.last) = (cause.count + 1, time);
        }
    }

    /// The foremost causes.
    pub fn ranked(self) -> Vec<Cause> {
        let mut causes: Vec<_> = self.groups.into_values().collect();
        causes.sort_by_key(Cause::rank);
        causes.truncate(MAX_SHOWN);
        causes
    }
}
