//! A completion queue. The model produces, and the client consumes without a command.

use ferrule_abi::verbs::{Wc, WcStatus};

use super::ring::Ring;
use crate::base::refusal::Result;
use crate::kernel::mmap::Mappings;

/// Which completion raises the next event. A request for more is never narrowed by a later one.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Armed {
    No,
    Solicited,
    Any,
}

/// A completion queue.
#[derive(Debug)]
pub struct Cq {
    /// Where completions go.
    pub ring: Ring,
    armed: Armed,
    /// Overflow is permanent: polling or resizing does not clear it.
    overflowed: bool,
}

/// A completion that found room.
pub struct Entered {
    /// Where it went.
    pub slot: u32,
    /// Whether it raises a completion event.
    pub notifies: bool,
}

impl Cq {
    /// An empty queue with room for `cqe` completions.
    pub fn new(mappings: &Mappings, cqe: u32) -> Result<Self> {
        let ring = Ring::new(mappings, cqe, size_of::<Wc>())?;
        Ok(Self { ring, armed: Armed::No, overflowed: false })
    }

    /// Asks for one event.
    pub fn arm(&mut self, solicited_only: bool) {
        self.armed = self.armed.max(if solicited_only { Armed::Solicited } else { Armed::Any });
    }

    /// Adds a completion, unless the queue has overflowed.
    pub fn enter(&mut self, entry: &Wc, solicited: bool) -> Option<Entered> {
        let slot = self.ring.head();
        let next = self.ring.next(slot);
        self.overflowed |= next == self.ring.tail();
        if self.overflowed {
            return None;
        }
        self.ring.memory.write(self.ring.slot(slot), entry);
        self.ring.set_head(next);

        let urgent = solicited || entry.status != WcStatus::SUCCESS;
        let notifies = self.armed == Armed::Any || self.armed == Armed::Solicited && urgent;
        if notifies {
            self.armed = Armed::No;
        }
        Some(Entered { slot, notifies })
    }
}
