//! The send ring (the LLQ) and its doorbell.
//!
//! Every WQE that a doorbell announces is copied out at once. Completions come out of order, so
//! the provider may reuse any slot as soon as any request has completed.

use ferrule_abi::efa::io::WIDE_WQE_SIZE;

use super::failure::Failure;
use super::wqe::{self, Rejected, Request, WqeFormat};
use crate::base::shared::SharedMemory;

pub(super) struct SendQueue {
    ring: SharedMemory,
    pub doorbell: SharedMemory,
    /// A power of two.
    pub depth: u32,
    pub format: WqeFormat,
    fetched: u16,
    /// The phase of the current lap. Unknown after a reset, which providers' phases survive.
    lap: Option<bool>,
}

impl SendQueue {
    pub fn new(ring: SharedMemory, doorbell: SharedMemory, depth: u32, format: WqeFormat) -> Self {
        Self { ring, doorbell, depth, format, fetched: 0, lap: Some(false) }
    }

    pub fn reset(&mut self) {
        // The provider counts from zero again, so the old value must not look like a post.
        self.doorbell.store_u32(0, 0);
        self.fetched = 0;
        self.lap = None;
    }

    /// How many WQEs await [`Self::fetch`]. More than `limit` are skipped.
    pub fn announced(&mut self, limit: u32) -> Result<u32, Failure> {
        let producer = self.doorbell.load_u32(0) as u16;
        let posted = u32::from(producer.wrapping_sub(self.fetched));
        if posted > limit {
            self.fetched = producer;
            self.lap = None;
            return Err(Failure::Overrun { posted, limit });
        }
        Ok(posted)
    }

    pub fn fetch(&mut self) -> Result<Request, Rejected> {
        let slot = u32::from(self.fetched) & (self.depth - 1);
        self.fetched = self.fetched.wrapping_add(1);
        let mut bytes = [0; WIDE_WQE_SIZE];
        let size = self.format.size;
        self.ring.read_bytes(slot as usize * size, &mut bytes[..size]);
        let lap = self.lap.unwrap_or_else(|| wqe::phase(&bytes));
        self.lap = Some(lap ^ (slot == self.depth - 1));
        wqe::decode(&bytes, self.format, lap)
    }
}
