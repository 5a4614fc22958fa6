//! The CQ of a software driver: a [`Ring`] of completions, which a command arms.

use ferrule_abi::verbs::{Wc, WcStatus};

use super::ring::Ring;
use crate::transport::port::Entered;

/// Which completion raises the next event. A request for more is never narrowed by a later one.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Armed {
    No,
    Solicited,
    Any,
}

/// A CQ that its client polls in place.
#[derive(Debug)]
pub struct Cq {
    /// Its entries, each a [`Wc`].
    pub ring: Ring,
    armed: Armed,
    /// Overflow is permanent: polling or resizing does not clear it.
    overflowed: bool,
}

impl Cq {
    /// A CQ in an empty ring.
    pub fn new(ring: Ring) -> Self {
        Self { ring, armed: Armed::No, overflowed: false }
    }

    /// Asks for one event.
    pub fn arm(&mut self, solicited_only: bool) {
        self.armed = self.armed.max(if solicited_only { Armed::Solicited } else { Armed::Any });
    }

    /// Adds a completion, unless the CQ has overflowed.
    pub fn enter(&mut self, entry: &Wc, solicited: bool) -> Option<Entered> {
        let Self { ring, armed, overflowed } = self;
        let slot = ring.head();
        *overflowed |= ring.next(slot) == ring.tail();
        if *overflowed {
            return None;
        }
        ring.memory.write(ring.slot(slot), entry);
        ring.set_head(ring.next(slot));

        let urgent = solicited || entry.status != WcStatus::SUCCESS;
        let notifies = *armed == Armed::Any || *armed == Armed::Solicited && urgent;
        if notifies {
            *armed = Armed::No;
        }
        Some(Entered { slot, notifies })
    }
}
