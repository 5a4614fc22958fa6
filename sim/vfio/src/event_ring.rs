//! A ring in guest RAM that the device fills: admin completions, asynchronous events or an EQ.

use ferrule_sim::base::memory::Memory;

use crate::guest_memory::GuestMemory;

/// Where a ring is and how far it has been filled.
#[derive(Clone, Copy, Default)]
pub struct EventRing {
    pub base: u64,
    /// Zero until the driver has set the ring up.
    pub depth: u16,
    pub produced: u32,
}

impl EventRing {
    /// Writes an entry whose phase is bit 0 of the byte at `phase_at`. That bit is 1 on the first
    /// lap, and lands last.
    pub fn push(&mut self, guest: &GuestMemory, entry: &mut [u8], phase_at: usize) {
        let Some(lap) = self.produced.checked_div(self.depth.into()) else { return };
        let slot = self.produced % u32::from(self.depth);
        self.produced = self.produced.wrapping_add(1);
        entry[phase_at] |= u8::from(lap % 2 == 0);
        let address = self.base.wrapping_add(u64::from(slot) * entry.len() as u64);
        let (announcement, rest) = entry.split_at(phase_at + 1);
        // Like any DMA to nowhere, a failed write is lost.
        let _ = guest
            .write(address.wrapping_add(announcement.len() as u64), rest)
            .and_then(|()| guest.write(address, announcement));
    }
}
