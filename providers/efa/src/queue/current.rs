//! The completion that a walk is on.
//!
//! Each field that a program reads is a call of its own, and libfabric makes six for a completion.
//! So the usual ones are decoded once, as the walk moves.

use ferrule_core::rare;

use super::cqe::{Cqe, Queue, opcode};

/// See the module's description.
#[derive(Default)]
pub struct Current {
    /// A copy, since the device may reuse the entry.
    pub cqe: Cqe,
    /// What has been decoded.
    pub summary: Summary,
}

/// One word, which for a plain send is a constant.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(8))]
#[allow(missing_docs, reason = "as in Cqe")]
pub struct Summary {
    pub opcode: u8,
    pub wc_flags: u8,
    pub is_unsolicited: bool,
    /// False once the walk has run off the end.
    pub exists: bool,
    pub byte_len: u32,
}

impl Current {
    /// Any completion.
    pub fn of(cqe: Cqe) -> Self {
        let summary = Summary {
            opcode: cqe.opcode().0 as u8,
            wc_flags: cqe.wc_flags().0 as u8,
            is_unsolicited: cqe.is_unsolicited(),
            exists: true,
            byte_len: cqe.byte_len(),
        };
        Self { cqe, summary }
    }

    /// Moves to a success that ends a request of `queue`.
    #[inline(always)]
    pub fn set_success(&mut self, cqe: &Cqe, queue: Queue) {
        self.cqe.set(cqe, queue);
        self.summary = Summary {
            opcode: opcode(queue, false).0 as u8,
            exists: true,
            byte_len: if queue == Queue::Send { 0 } else { cqe.short_length() },
            ..Summary::default()
        };
        if !cqe.is_plain() {
            rare();
            self.summary.opcode = opcode(queue, cqe.is_write()).0 as u8;
            self.summary.wc_flags = cqe.wc_flags().0 as u8;
            if queue == Queue::Receive {
                self.summary.byte_len = cqe.byte_len();
            }
        }
    }
}
