//! The receive ring. Its doorbell is read only when a message needs a receive.

use ferrule_abi::efa::io::RxDescriptor;

use super::failure::Failure;
use crate::base::shared::SharedMemory;
use crate::models::efa::profile::MAX_RECV_SGE;

const DESCRIPTOR_SIZE: usize = size_of::<RxDescriptor>();

/// One receive request.
#[derive(Default)]
pub(super) struct Receive {
    descriptors: [RxDescriptor; MAX_RECV_SGE as usize],
    count: usize,
}

impl Receive {
    pub fn id(&self) -> u16 {
        self.descriptors[0].req_id
    }

    pub fn descriptors(&self) -> Result<&[RxDescriptor], Failure> {
        let list = &self.descriptors[..self.count];
        let has = |descriptor: &RxDescriptor, bit| descriptor.lkey_ctrl & bit != 0;
        let starts_once = list.iter().rposition(|one| has(one, RxDescriptor::FIRST)) == Some(0);
        if starts_once && has(&list[self.count - 1], RxDescriptor::LAST) {
            Ok(list)
        } else {
            Err(Failure::Malformed("a receive's first and last bits don't enclose 1 to 3 buffers"))
        }
    }
}

pub(super) struct ReceiveQueue {
    /// Empty, or a power of two of descriptors.
    ring: SharedMemory,
    doorbell: SharedMemory,
    consumed: u16,
}

impl ReceiveQueue {
    /// The most descriptors that a 16-bit doorbell can count.
    const MAX_CAPACITY: usize = 1 << 16;

    /// Whether a ring of this size can hold `depth` receives.
    pub fn fits(bytes: usize, depth: u32) -> bool {
        let capacity = bytes / DESCRIPTOR_SIZE;
        let whole = bytes == 0 || bytes.is_power_of_two() && capacity > 0;
        whole && (depth as usize..=Self::MAX_CAPACITY).contains(&capacity)
    }

    pub fn new(ring: SharedMemory, doorbell: SharedMemory) -> Self {
        Self { ring, doorbell, consumed: 0 }
    }

    pub fn reset(&mut self) {
        self.doorbell.store_u32(0, 0);
        self.consumed = 0;
    }

    /// The oldest receive, if there is one. A doorbell that claims more than the ring holds is
    /// an error, and what it announced is skipped.
    pub fn peek(&mut self) -> Result<Option<Receive>, Failure> {
        let producer = self.doorbell.load_u32(0) as u16;
        let posted = usize::from(producer.wrapping_sub(self.consumed));
        let capacity = self.ring.len() / DESCRIPTOR_SIZE;
        if posted > capacity {
            self.consumed = producer;
            return Err(Failure::Overrun { posted: posted as u32, limit: capacity as u32 });
        }
        let mut receive = Receive::default();
        for descriptor in receive.descriptors.iter_mut().take(posted) {
            let slot = (usize::from(self.consumed) + receive.count) & (capacity - 1);
            *descriptor = self.ring.read(slot * DESCRIPTOR_SIZE);
            receive.count += 1;
            if descriptor.lkey_ctrl & RxDescriptor::LAST != 0 {
                break;
            }
        }
        Ok((posted > 0).then_some(receive))
    }

    /// Takes the receive that [`Self::peek`] has just returned.
    pub fn consume(&mut self, receive: &Receive) {
        self.consumed = self.consumed.wrapping_add(receive.count as u16);
    }
}
