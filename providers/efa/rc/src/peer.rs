//! What one end knows of the other's present epoch, from its statuses.
//!
//! A peer that has no receive for a request *stalls*, and says so. It executes nothing more until
//! this end has waited as its `min_rnr_timer` asks, and tells it to resume.

use std::time::Duration;

use ferrule_abi::verbs::{Access, WcStatus};

use crate::timer::rnr_delay;
use crate::wire::{Nonsense, Status, precedes};

/// The `rnr_retry` that means for ever.
const ENDLESS: u8 = 7;
const REFUSALS: [WcStatus; 3] =
    [WcStatus::REM_INV_REQ_ERR, WcStatus::REM_ACCESS_ERR, WcStatus::REM_OP_ERR];

#[derive(Default)]
pub struct Peer {
    /// Whether it has named this end's epoch.
    pub knows_us: bool,
    /// The number of its newest status, and that status.
    newest: Option<u32>,
    status: Status,
    /// Its stalls that have been noticed, and those that have been waited out.
    stalls: u32,
    pub resumptions: u32,
    /// The request that it last stalled on, and how often in a row.
    stalled_on: (u32, u32),
    resume_at: Option<Duration>,
}

impl Peer {
    /// Keeps a status, unless it has been overtaken.
    pub fn note(&mut self, sequence: u32, status: &Status) {
        if self.newest.is_none_or(|newest| precedes(newest, sequence)) {
            (self.newest, self.status) = (Some(sequence), *status);
        }
    }

    pub fn is_newest(&self, sequence: u32) -> bool {
        self.newest == Some(sequence)
    }

    /// The Q_Key at which it listens.
    pub fn qkey(&self) -> u32 {
        self.status.qkey.get()
    }

    /// The remote rights that its QP gives and its device can serve.
    pub fn transfers(&self) -> Access {
        Access(self.status.transfers.into())
    }

    /// The status, if any, with which its newest status fails the request that it is `stuck_at`.
    /// That is `None` if no such request is under way.
    pub fn verdict(
        &mut self,
        stuck_at: Option<u32>,
        rnr_retry: u8,
    ) -> Result<Option<WcStatus>, Nonsense> {
        let refusal = WcStatus(self.status.refusal.into());
        if refusal != WcStatus::SUCCESS && stuck_at.is_some() {
            return REFUSALS.contains(&refusal).then_some(Some(refusal)).ok_or(Nonsense);
        }
        if self.status.stalls.get() == self.stalls {
            return Ok(None);
        }
        let request = stuck_at.ok_or(Nonsense)?;
        let earlier = if self.stalled_on.0 == request { self.stalled_on.1 } else { 0 };
        if rnr_retry != ENDLESS && earlier >= rnr_retry.into() {
            // The stall goes unnoticed, so the peer is never told to resume.
            return Ok(Some(WcStatus::RNR_RETRY_EXC_ERR));
        }
        self.stalls = self.status.stalls.get();
        self.stalled_on = (request, earlier.saturating_add(1));
        Ok(None)
    }

    pub fn is_stalled(&self) -> bool {
        self.stalls != self.resumptions
    }

    /// When to let it try again, if it is stalled.
    pub fn stalled_until(&mut self, now: Duration) -> Option<Duration> {
        let delay = || now + rnr_delay(self.status.rnr_timer);
        self.is_stalled().then(|| *self.resume_at.get_or_insert_with(delay))
    }

    pub fn resume(&mut self) {
        (self.resumptions, self.resume_at) = (self.stalls, None);
    }
}
