//! The function's configuration space, and what lies where in its BARs.
//!
//! QEMU emulates BAR sizing and the MSI-X table itself, so only their descriptions are here.

use ferrule_abi::efa::PCI_VENDOR;
use ferrule_sim::models::efa::profile::{EVENT_QUEUES, Profile};

/// Registers, with the MSI-X table. Every write is a message.
pub const REGISTER_BAR: u32 = 0;
pub const REGISTER_BAR_SIZE: u64 = 0x4000;
const MSIX_TABLE: u32 = 0x2000;
const MSIX_PENDING: u32 = 0x3000;
/// One for the admin queues, then one for each event queue.
pub const VECTORS: u32 = 1 + EVENT_QUEUES;

/// Send rings, which the guest maps.
pub const LLQ_BAR: u32 = 2;

/// Doorbells. Every write is a message, so none is missed as it can be in shared memory.
pub const DOORBELL_BAR: u32 = 4;
pub const DOORBELL_BAR_SIZE: usize = 0x4_0000;
const FIRST_CQ_DOORBELL: u32 = 0x2_0000;

/// A register in the doorbell BAR, by the index of its QP or CQ.
#[derive(Clone, Copy)]
pub enum Doorbell {
    Send(u32),
    Receive(u32),
    Cq(u32),
}

impl Doorbell {
    pub fn offset(self) -> u32 {
        match self {
            Self::Send(qp) => qp * 8,
            Self::Receive(qp) => qp * 8 + 4,
            Self::Cq(cq) => FIRST_CQ_DOORBELL + cq * 4,
        }
    }

    pub fn at(offset: u32) -> Self {
        match offset.checked_sub(FIRST_CQ_DOORBELL) {
            Some(rest) => Self::Cq(rest / 4),
            None if offset % 8 == 0 => Self::Send(offset / 8),
            None => Self::Receive(offset / 8),
        }
    }
}

/// The bytes of the LLQ BAR that each QP index owns: whole guest pages.
pub fn llq_stride(profile: &Profile) -> usize {
    profile.max_llq_size().max(4096) as usize
}

pub const CONFIG_SIZE: usize = 256;
const COMMAND: usize = 0x04;
const MSIX_CAPABILITY: usize = 0x40;

pub struct ConfigSpace([u8; CONFIG_SIZE]);

impl ConfigSpace {
    pub fn new(device: u16) -> Self {
        const HAS_CAPABILITIES: u32 = 1 << 20;
        const CLASS_ETHERNET: u32 = 0x02_0000 << 8;
        const WIDE_PREFETCHABLE_BAR: u32 = 0b1100;
        const MSIX_ID: u32 = 0x11;
        let ids = u32::from(device) << 16 | u32::from(PCI_VENDOR);
        let words = [
            (0x00, ids),
            (COMMAND, HAS_CAPABILITIES),
            (0x08, CLASS_ETHERNET),
            (0x10 + 4 * LLQ_BAR as usize, WIDE_PREFETCHABLE_BAR),
            (0x2c, ids),
            (0x34, MSIX_CAPABILITY as u32),
            (MSIX_CAPABILITY, (VECTORS - 1) << 16 | MSIX_ID),
            (MSIX_CAPABILITY + 4, MSIX_TABLE | REGISTER_BAR),
            (MSIX_CAPABILITY + 8, MSIX_PENDING | REGISTER_BAR),
        ];
        let mut bytes = [0; CONFIG_SIZE];
        for (offset, word) in words {
            bytes[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
        }
        Self(bytes)
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        for (byte, value) in bytes.iter_mut().zip(self.0.iter().skip(offset)) {
            *byte = *value;
        }
    }

    /// Only the command register and the MSI-X enable and mask bits can change.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        for ((at, byte), value) in self.0.iter_mut().enumerate().skip(offset).zip(bytes) {
            let writable = match at {
                _ if at / 2 == COMMAND / 2 => 0xff,
                _ if at == MSIX_CAPABILITY + 3 => 0xc0,
                _ => 0,
            };
            *byte = *byte & !writable | value & writable;
        }
    }
}
