//! Completion queues: their rings, and the arming that turns a completion into an event.
//!
//! A full ring is overwritten. The device can't do better, because providers need not report
//! what they have consumed except when they arm.

use std::slice;

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::doorbell::CqDoorbell;
use ferrule_abi::efa::io::{CQE_SIZE, CqeHeader, WIDE_CQE_SIZE, WideRxCqe};
use zerocopy::IntoBytes;

use super::adapter::Adapter;
use crate::base::host::{Event, Host};
use crate::base::ids::Cqn;
use crate::base::memory::{Span, scatter};
use crate::base::refusal::Result;
use crate::base::shared::SharedMemory;
use crate::require;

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
    /// The work queues that complete here.
    pub users: u32,
    next_ring: u16,
    /// The sequence number of the arming that has yet to raise an event.
    armed: Option<u8>,
    /// The sequence number of the last arming that raised one. The doorbell may still show it.
    answered: Option<u8>,
}

impl CompletionQueue {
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
    fn read_doorbell(&mut self, known_to_be_armed: bool) -> bool {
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

impl Adapter {
    /// The number that the next CQ will get.
    pub fn next_cq(&self) -> Result<Cqn> {
        self.cqs.vacancy().map(Cqn)
    }

    /// Creates a CQ.
    pub fn create_cq(&mut self, spec: CqSpec) -> Result<Cqn> {
        self.check_cq(&spec)?;
        let doorbell = spec.doorbell.clone();
        let produced = vec![0; spec.sub_cqs.into()];
        let queue =
            CompletionQueue { spec, produced, users: 0, next_ring: 0, armed: None, answered: None };
        let number = self.cqs.insert(queue)?;
        if let Some(doorbell) = doorbell {
            self.cq_doorbells.watch(number, doorbell);
        }
        Ok(Cqn(number))
    }

    fn check_cq(&self, spec: &CqSpec) -> Result<()> {
        self.require_if(spec.doorbell.is_some(), DeviceCaps::CQ_NOTIFICATIONS)?;
        self.require_if(spec.long_ids, DeviceCaps::SQ_64_BIT_REQ_ID)?;
        let CqSpec { depth, entry_size, sub_cqs, .. } = *spec;
        let (limit, expected) = (self.profile.max_cq_depth, self.profile.sub_cqs);
        let valid_depth = depth.is_power_of_two() && depth <= limit;
        require!(valid_depth, EINVAL, "CQ depth {depth} is not a power of two up to {limit}");
        let narrow = entry_size == CQE_SIZE as u32 && !spec.with_sgid;
        let valid_size = narrow || entry_size == WIDE_CQE_SIZE as u32;
        require!(valid_size, EINVAL, "the device can't write this CQ's {entry_size}-byte entries");
        require!(sub_cqs == expected, EINVAL, "a CQ has {expected} sub-CQs, not {sub_cqs}");
        let (given, needed) = (spec.rings.len, u64::from(depth * entry_size) * u64::from(sub_cqs));
        require!(given >= needed, EINVAL, "the CQ's rings need {needed} bytes, not {given}");
        Ok(())
    }

    /// Destroys a CQ that no QP uses.
    pub fn destroy_cq(&mut self, cq: Cqn) -> Result<()> {
        self.cqs.remove(cq.0, |queue| queue.users)?;
        self.cq_doorbells.forget(cq.0);
        Ok(())
    }

    /// Reads a CQ's doorbell, which has been written.
    pub fn cq_doorbell_written(&mut self, host: &mut Host, cq: Cqn) {
        self.read_cq_doorbell(host, cq, false);
    }

    /// Arms a CQ whose doorbell was written to arm it, and may have been overwritten since.
    pub fn arm_cq(&mut self, host: &mut Host, cq: Cqn) {
        self.read_cq_doorbell(host, cq, true);
    }

    fn read_cq_doorbell(&mut self, host: &mut Host, cq: Cqn, known_to_be_armed: bool) {
        if self.cqs.get_mut(cq.0).is_some_and(|queue| queue.read_doorbell(known_to_be_armed)) {
            host.events.push(Event::Completion(self.node, cq));
        }
    }
}
