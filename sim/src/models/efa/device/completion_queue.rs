//! Completion queues: their rings, and the arming that turns a completion into an event.
//!
//! A full ring is overwritten. The device can't do better, because providers need not report
//! what they have consumed except when they arm.

use std::slice;

use ferrule_abi::efa::doorbell::CqDoorbell;
use ferrule_abi::efa::io::{CqeHeader, WideRxCqe};
use zerocopy::IntoBytes;

use crate::base::ids::Cqn;
use crate::base::memory::{Span, scatter};
use crate::base::shared::SharedMemory;

/// A CQ to create.
pub struct CqSpec {
    /// The rings, back to back and zeroed.
    pub rings: Span,
    /// The entries in each ring.
    pub depth: u32,
    /// 16 or 32 bytes.
    pub entry_size: u32,
    /// The number of rings.
    pub sub_cqs: u16,
    /// The doorbell, zeroed, of a CQ that raises events.
    pub doorbell: Option<SharedMemory>,
    /// Whether receives from unknown peers carry their GID.
    pub with_sgid: bool,
    /// Whether QPs with 64-bit request ids may complete here.
    pub long_ids: bool,
}

/// One of a CQ's rings, as a QP refers to it.
#[derive(Clone, Copy)]
pub(super) struct SubCq {
    pub cq: Cqn,
    pub ring: u16,
}

pub(super) struct CompletionQueue {
    pub spec: CqSpec,
    /// The entries ever written to each ring.
    produced: Vec<u32>,
    /// The entries that no poll is known to have taken, or to be about to skip.
    pub unpolled: u32,
    /// Whether an overflow has been named.
    pub has_overflowed: bool,
    /// The work queues that complete here.
    pub users: u32,
    next_ring: u16,
    /// The sequence number of the arming that has yet to raise an event.
    armed: Option<u8>,
    /// The sequence number of the last arming that raised one. The doorbell may still show it.
    answered: Option<u8>,
}

impl CompletionQueue {
    pub fn new(spec: CqSpec) -> Self {
        let produced = vec![0; spec.sub_cqs.into()];
        let (unpolled, has_overflowed) = (0, false);
        Self {
            spec,
            produced,
            unpolled,
            has_overflowed,
            users: 0,
            next_ring: 0,
            armed: None,
            answered: None,
        }
    }

    pub fn unpolled_after(&mut self, taken: u32) -> u32 {
        self.unpolled = self.unpolled.saturating_sub(taken);
        self.unpolled
    }

    /// The entries that the doorbell has not acknowledged. It counts in 16 bits.
    pub fn unconsumed(&mut self) -> u32 {
        let Some(register) = &self.spec.doorbell else { return 0 };
        let produced = self.produced.iter().fold(0u16, |sum, &ring| sum.wrapping_add(ring as u16));
        produced.wrapping_sub(CqDoorbell::from_bits(register.load_u32(0)).consumed).into()
    }

    /// Adds a user, and picks its ring.
    pub fn attach(&mut self) -> u16 {
        self.users += 1;
        let ring = self.next_ring;
        self.next_ring = (ring + 1) % self.spec.sub_cqs;
        ring
    }

    /// Where a ring's next entry goes, counting over all rings.
    pub fn next_slot(&self, ring: u16) -> u32 {
        let depth = self.spec.depth;
        u32::from(ring) * depth + (self.produced[usize::from(ring)] & (depth - 1))
    }

    pub fn push(&mut self, ring: u16, mut entry: WideRxCqe) {
        /// The header's flags, with the phase, are the last of these bytes, so they land last.
        const ANNOUNCEMENT: usize = std::mem::offset_of!(CqeHeader, qp_num);

        let slot = self.next_slot(ring);
        let CqSpec { rings, depth, entry_size, .. } = &self.spec;
        let produced = &mut self.produced[usize::from(ring)];
        if *produced & depth == 0 {
            entry.base.header.flags |= CqeHeader::PHASE;
        }
        *produced = produced.wrapping_add(1);
        self.unpolled = self.unpolled.saturating_add(1);

        let (rings, offset) = (slice::from_ref(rings), u64::from(slot * entry_size));
        let (announcement, rest) = entry.as_bytes()[..*entry_size as usize].split_at(ANNOUNCEMENT);
        // A ring that has been unmapped loses only its owner's entries.
        let _ = scatter(rings, offset + ANNOUNCEMENT as u64, rest)
            .and_then(|()| scatter(rings, offset, announcement));
    }

    /// Whether to raise an event now that there are entries to consume.
    pub fn take_arming(&mut self) -> bool {
        let armed = self.armed.take();
        self.answered = armed.or(self.answered);
        armed.is_some()
    }

    /// Acts on the doorbell, and says whether to raise an event.
    pub fn read_doorbell(&mut self, known_to_be_armed: bool) -> bool {
        let Some(register) = &self.spec.doorbell else { return false };
        let doorbell = CqDoorbell::from_bits(register.load_u32(0));
        if !(doorbell.arm || known_to_be_armed) || self.answered == Some(doorbell.sequence) {
            return false;
        }
        self.armed = Some(doorbell.sequence);
        let produced = self.produced.iter().fold(0u16, |sum, &ring| sum.wrapping_add(ring as u16));
        produced != doorbell.consumed && self.take_arming()
    }
}
