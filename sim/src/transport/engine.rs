//! A device's send engine: a finite ring of descriptors, one for each packet, and a wait list.
//!
//! A working engine empties its ring at once, so only a stalled one has any state. A QP whose
//! packets do not all fit joins the wait list. If its wait times out it leaves the list, tries
//! again, and so joins anew.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrule_trace::Event;

use crate::base::fault::Hooks;
use crate::base::host::Time;
use crate::base::ids::Qpn;

/// The size of the ring.
pub const DESCRIPTORS: u64 = 64;
/// How long a sender waits for room.
pub const WAIT: Duration = Duration::from_secs(1);

const ENGINE: u32 = 0;
const ROOM_AVAILABLE: u32 = 0;
const ACTIVE: u32 = 0;
const DEFERRED: u32 = 1;

#[derive(Debug, Default)]
struct Sender {
    descriptors: u64,
    /// When its wait ends, if it is on the wait list.
    waits_until: Option<Time>,
}

/// The QPs whose packets a stalled engine holds up.
#[derive(Debug, Default)]
pub(super) struct Engine {
    senders: BTreeMap<Qpn, Sender>,
    used: u64,
}

impl Engine {
    /// Whether any QP is held up.
    pub fn has_backlog(&self) -> bool {
        !self.senders.is_empty()
    }

    /// Takes as many of a QP's `packets` unsent packets as fit. Returns whether it must wait.
    pub fn submit(&mut self, hooks: &Hooks, now: Time, qp: Qpn, packets: u64) -> bool {
        let sender = self.senders.entry(qp).or_default();
        let taken = packets.saturating_sub(sender.descriptors).min(DESCRIPTORS - self.used);
        sender.descriptors += taken;
        self.used += taken;
        let deferred = sender.descriptors < packets;
        if deferred {
            let joined = sender.waits_until.is_none();
            sender.waits_until.get_or_insert(now + WAIT);
            hooks.trace(|| Event::UsdmaDefer { queue: qp.0.into(), engine: ENGINE, joined });
        }
        deferred
    }

    /// Returns the QPs that may try again: those whose wait has timed out, or all if the stall is over.
    pub fn wake(&mut self, hooks: &Hooks, now: Time) -> Vec<Qpn> {
        if self.has_backlog() && !hooks.engine_stalled() {
            return self.resume(hooks, now);
        }
        let mut expired = Vec::new();
        for (&qp, sender) in &mut self.senders {
            if sender.waits_until.take_if(|end| *end <= now).is_some() {
                hooks.trace(|| Event::UsdmaWe { queue: qp.0.into(), state: DEFERRED, result: 0 });
                expired.push(qp);
            }
        }
        expired
    }

    fn resume(&mut self, hooks: &Hooks, now: Time) -> Vec<Qpn> {
        let senders = std::mem::take(self).senders;
        for (qp, sender) in &senders {
            let Some(end) = sender.waits_until else { continue };
            let queue = qp.0.into();
            let result = end.saturating_sub(now).as_millis().max(1) as i32;
            hooks.trace(|| Event::UsdmaActivate { queue, reason: ROOM_AVAILABLE });
            hooks.trace(|| Event::UsdmaWe { queue, state: ACTIVE, result });
        }
        senders.into_keys().collect()
    }

    /// Discards what a QP has in the ring.
    pub fn forget(&mut self, qp: Qpn) {
        self.used -= self.senders.remove(&qp).map_or(0, |sender| sender.descriptors);
    }
}
