//! The ABI of rdmavt, the kernel library behind the hfi1 and qib drivers.
//!
//! Completion queues and receive queues are rings in mapped memory. A ring has one more slot than
//! it can hold entries, so `head == tail` means empty, and its indexes wrap at the slot count,
//! which need not be a power of two. The producer writes `head` and the consumer writes `tail`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::uverbs::DriverId;
use crate::verbs::{QpType, SendOps, Sge, WcFlags, WcOpcode, WrOpcode};

/// The driver ABI version that rdmavt reports for every device.
pub const ABI_VERSION: u32 = 2;

/// Offset of the `u32` that names the slot which the producer fills next.
pub const RING_HEAD: usize = 0;
/// Offset of the `u32` that names the slot which the consumer reads next.
pub const RING_TAIL: usize = 4;
/// Offset of a ring's first slot. A completion ring's slots are [`Wc`](crate::verbs::Wc)s.
pub const RING_ENTRIES: usize = 8;

/// The bit of `wc_flags` with which rdmavt reports an invalidated key. It is the
/// kernel's own numbering, in which user space has `IBV_WC_IP_CSUM_OK` and not `IBV_WC_WITH_INV`.
pub const WC_WITH_INVALIDATE: WcFlags = WcFlags(1 << 2);

/// Bytes in one slot of a receive ring.
pub const fn recv_slot_bytes(max_sge: u32) -> usize {
    size_of::<RecvEntry>() + max_sge as usize * size_of::<Sge>()
}

c_structs! {
    derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout);

    /// The fixed part of a receive ring's slot. The queue's `max_sge` [`Sge`]s follow it.
    struct RecvEntry, 16 {
        /// The caller's tag, returned in the completion.
        wr_id @ 0: u64,
        /// How many buffers follow. The kernel does not compare this with `max_sge`.
        num_sge @ 8: u8,
        /// Unused.
        padding: [u8; 7],
    }

    /// The driver's part of the response to `create_cq`, `resize_cq`, `create_qp` and `create_srq`.
    struct RingResponse, 8 {
        /// The `mmap` offset of the ring, good for one mapping. Zero for a QP that has an SRQ.
        offset @ 0: u64,
    }

    /// The driver's part of the `modify_srq` command, which has no response.
    struct ModifySrqCommand, 8 {
        /// The address of a `u64` to which a resize writes the new ring's `mmap` offset.
        offset_addr @ 0: u64,
    }
}

/// A driver built on rdmavt.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Driver {
    /// Omni-Path.
    Hfi1,
    /// TrueScale and InfiniPath.
    Qib,
}

/// A request that user space may post.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Operation {
    /// What is asked for. `1 << request` is its bit in `send_ops_flags`.
    pub request: WrOpcode,
    /// What it completes as.
    pub completion: WcOpcode,
    /// The transports that carry it.
    pub transports: &'static [QpType],
}

/// The request with which hfi1 negotiates features when an RC QP enters RTS. Drivers keep the
/// opcodes from 0xf0 up for themselves.
pub const OPFN_OPCODE: u32 = 0xf2;

/// Every operation of hfi1. qib lacks the last.
const OPERATIONS: &[Operation] = {
    const RELIABLE: &[QpType] = &[QpType::RC];
    const CONNECTED: &[QpType] = &[QpType::RC, QpType::UC];
    const ALL: &[QpType] = &[QpType::RC, QpType::UC, QpType::UD];
    const fn row(request: WrOpcode, completion: WcOpcode, on: &'static [QpType]) -> Operation {
        Operation { request, completion, transports: on }
    }
    &[
        row(WrOpcode::RDMA_WRITE, WcOpcode::RDMA_WRITE, CONNECTED),
        row(WrOpcode::RDMA_WRITE_WITH_IMM, WcOpcode::RDMA_WRITE, CONNECTED),
        row(WrOpcode::SEND, WcOpcode::SEND, ALL),
        row(WrOpcode::SEND_WITH_IMM, WcOpcode::SEND, ALL),
        row(WrOpcode::RDMA_READ, WcOpcode::RDMA_READ, RELIABLE),
        row(WrOpcode::ATOMIC_CMP_AND_SWP, WcOpcode::COMP_SWAP, RELIABLE),
        row(WrOpcode::ATOMIC_FETCH_AND_ADD, WcOpcode::FETCH_ADD, RELIABLE),
        row(WrOpcode::SEND_WITH_INV, WcOpcode::SEND, RELIABLE),
    ]
};

impl Driver {
    /// The kernel module's name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Hfi1 => "hfi1",
            Self::Qib => "qib",
        }
    }

    /// The kernel's `rdma_driver_id`.
    pub const fn id(self) -> DriverId {
        match self {
            Self::Hfi1 => DriverId::HFI1,
            Self::Qib => DriverId::QIB,
        }
    }

    /// The PCI vendor and device ids of the driver's adapters.
    pub const fn pci_ids(self) -> &'static [(u16, u16)] {
        match self {
            Self::Hfi1 => &[(0x8086, 0x24f0), (0x8086, 0x24f1)],
            Self::Qib => &[
                (0x1fc1, 0x000d),
                (0x1fc1, 0x0010),
                (0x1077, 0x6220),
                (0x1077, 0x7220),
                (0x1077, 0x7322),
            ],
        }
    }

    /// The requests that the driver takes from user space.
    pub const fn operations(self) -> &'static [Operation] {
        match self {
            Self::Hfi1 => OPERATIONS,
            Self::Qib => OPERATIONS.split_at(OPERATIONS.len() - 1).0,
        }
    }

    /// The operation with this `ibv_wr_opcode`, if the driver has it on `transport`.
    pub fn operation(self, transport: QpType, request: WrOpcode) -> Option<&'static Operation> {
        self.operations()
            .iter()
            .find(|op| op.request == request && op.transports.contains(&transport))
    }

    /// A mask with bit `opcode` set for each request allowed on `transport`. These are also the
    /// `send_ops_flags` that such a QP may ask for.
    pub fn opcode_mask(self, transport: QpType) -> SendOps {
        let allowed = self.operations().iter().filter(|op| op.transports.contains(&transport));
        SendOps(allowed.fold(0, |mask, op| mask | 1 << op.request.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hfi1_sends_with_invalidate() {
        assert_eq!(Driver::Hfi1.opcode_mask(QpType::RC).0, 0x27f);
        assert_eq!(Driver::Qib.opcode_mask(QpType::RC).0, 0x07f);
    }

    #[test]
    fn unreliable_transports_neither_read_nor_do_atomics() {
        for driver in [Driver::Hfi1, Driver::Qib] {
            assert_eq!(driver.opcode_mask(QpType::UC).0, 0b1111);
            assert_eq!(driver.opcode_mask(QpType::UD).0, 0b1100);
        }
    }

    #[test]
    fn reserved_opcodes_are_not_operations() {
        assert_eq!(Driver::Hfi1.operation(QpType::RC, WrOpcode(OPFN_OPCODE)), None);
    }
}
