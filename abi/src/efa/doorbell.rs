//! Doorbell values. Each doorbell is one 32-bit register that is only ever written.

/// The bytes in one unit of `max_tx_batch`.
pub const TX_BATCH_UNIT: usize = 64;

/// The value of a CQ's doorbell.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct CqDoorbell {
    /// The completions consumed so far, over all sub-CQs.
    pub consumed: u16,
    /// The events taken so far; only the low two bits are sent.
    pub sequence: u8,
    /// Whether the next completion should raise an event.
    pub arm: bool,
}

impl CqDoorbell {
    const SEQUENCE_SHIFT: u32 = 29;
    const SEQUENCE_MASK: u8 = 0b11;
    const ARM_SHIFT: u32 = 31;

    /// Encodes the register.
    #[inline]
    pub const fn to_bits(self) -> u32 {
        self.consumed as u32
            | ((self.sequence & Self::SEQUENCE_MASK) as u32) << Self::SEQUENCE_SHIFT
            | (self.arm as u32) << Self::ARM_SHIFT
    }

    /// Decodes the register.
    pub const fn from_bits(bits: u32) -> Self {
        Self {
            consumed: bits as u16,
            sequence: (bits >> Self::SEQUENCE_SHIFT) as u8 & Self::SEQUENCE_MASK,
            arm: bits >> Self::ARM_SHIFT != 0,
        }
    }
}
