//! The ABI of rdmavt, the kernel library behind the hfi1 and qib drivers.
//!
//! Completion queues and receive queues are rings in mapped memory. A ring has one more slot than
//! it can hold entries, so `head == tail` means empty, and its indexes wrap at the slot count,
//! which need not be a power of two. The producer writes `head` and the consumer writes `tail`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::assert_layout;

/// The driver ABI version that rdmavt reports for every device.
pub const ABI_VERSION: u32 = 2;

/// The start of every ring. Entries follow at [`RING_ENTRIES`].
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct RingHeader {
    /// The slot that the producer fills next.
    pub head: u32,
    /// The slot that the consumer reads next.
    pub tail: u32,
}
assert_layout!(RingHeader, RING_ENTRIES, head: RING_HEAD, tail: RING_TAIL);

/// Offset of [`RingHeader::head`].
pub const RING_HEAD: usize = 0;
/// Offset of [`RingHeader::tail`].
pub const RING_TAIL: usize = 4;
/// Offset of a ring's first slot.
pub const RING_ENTRIES: usize = 8;

/// A slot of a completion ring. `ibv_wc` has the same layout, with padding in place of `port_num`.
#[derive(
    Clone, Copy, Debug, Default, Eq, PartialEq, FromBytes, Immutable, IntoBytes, KnownLayout,
)]
#[repr(C)]
#[allow(missing_docs, reason = "the fields are those of ibv_poll_cq(3)")]
pub struct CqEntry {
    pub wr_id: u64,
    pub status: u32,
    pub opcode: u32,
    pub vendor_err: u32,
    pub byte_len: u32,
    /// Immediate data in network order, or the invalidated key.
    pub imm_data: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    pub wc_flags: u32,
    pub pkey_index: u16,
    pub slid: u16,
    pub sl: u8,
    pub dlid_path_bits: u8,
    pub port_num: u8,
    pub reserved: u8,
}
assert_layout!(CqEntry, 48, wr_id: 0, status: 8, opcode: 12, vendor_err: 16, byte_len: 20,
    imm_data: 24, qp_num: 28, src_qp: 32, wc_flags: 36, pkey_index: 40, slid: 42, sl: 44,
    dlid_path_bits: 45, port_num: 46);

/// The bit of [`CqEntry::wc_flags`] with which rdmavt reports an invalidated key. It is the
/// kernel's own numbering, in which user space has `IBV_WC_IP_CSUM_OK` and not `IBV_WC_WITH_INV`.
pub const WC_WITH_INVALIDATE: u32 = 1 << 2;

/// The fixed part of a receive ring's slot. The queue's `max_sge` [`RecvSge`]s follow it.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct RecvEntry {
    /// The caller's tag, returned in the completion.
    pub wr_id: u64,
    /// How many buffers follow. The kernel does not compare this with `max_sge`.
    pub num_sge: u8,
    /// Unused.
    pub padding: [u8; 7],
}
assert_layout!(RecvEntry, 16, wr_id: 0, num_sge: 8);

/// One buffer of a receive, laid out as `ibv_sge`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct RecvSge {
    /// The buffer's address within its region.
    pub addr: u64,
    /// Its length in bytes.
    pub length: u32,
    /// The region's local key.
    pub lkey: u32,
}
assert_layout!(RecvSge, 16, addr: 0, length: 8, lkey: 12);

/// Bytes in a completion ring that holds `cqe` completions.
pub const fn cq_ring_bytes(cqe: u32) -> usize {
    RING_ENTRIES + (cqe as usize + 1) * size_of::<CqEntry>()
}

/// Bytes in one slot of a receive ring.
pub const fn recv_slot_bytes(max_sge: u32) -> usize {
    size_of::<RecvEntry>() + max_sge as usize * size_of::<RecvSge>()
}

/// Bytes in a receive ring that holds `max_wr` receives.
pub const fn recv_ring_bytes(max_wr: u32, max_sge: u32) -> usize {
    RING_ENTRIES + (max_wr as usize + 1) * recv_slot_bytes(max_sge)
}

/// The driver's part of the response to `create_cq`, `resize_cq`, `create_qp` and `create_srq`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct RingResponse {
    /// The `mmap` offset of the ring, good for one mapping. Zero for a QP that has an SRQ.
    pub offset: u64,
}
assert_layout!(RingResponse, 8, offset: 0);

/// The driver's part of the `modify_srq` command, which has no response.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct ModifySrqCommand {
    /// The address of a `u64` to which a resize writes the new ring's `mmap` offset.
    pub offset_addr: u64,
}
assert_layout!(ModifySrqCommand, 8, offset_addr: 0);

/// A driver built on rdmavt.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Driver {
    /// Omni-Path.
    Hfi1,
    /// TrueScale and InfiniPath.
    Qib,
}

/// The transports of rdmavt, numbered as `ibv_qp_type`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum Transport {
    /// Reliable connection.
    Rc = 2,
    /// Unreliable connection.
    Uc = 3,
    /// Unreliable datagram.
    Ud = 4,
}

impl Transport {
    /// The transport with this `ibv_qp_type`.
    pub const fn from_qp_type(qp_type: u32) -> Option<Self> {
        match qp_type {
            2 => Some(Self::Rc),
            3 => Some(Self::Uc),
            4 => Some(Self::Ud),
            _ => None,
        }
    }
}

/// A request that user space may post.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Operation {
    /// The opcode's name, without the `IBV_WR_` prefix.
    pub name: &'static str,
    /// The `ibv_wr_opcode`. `1 << request` is its bit in `send_ops_flags`.
    pub request: u32,
    /// The `ibv_wc_opcode` that it completes as.
    pub completion: u32,
    /// The transports that carry it.
    pub transports: &'static [Transport],
}

/// The first opcode that drivers keep for their own requests.
pub const FIRST_RESERVED_OPCODE: u32 = 0xf0;
/// The request with which hfi1 negotiates features when an RC QP enters RTS.
pub const OPFN_OPCODE: u32 = FIRST_RESERVED_OPCODE + 2;

/// Every operation of hfi1. qib lacks the last.
const OPERATIONS: &[Operation] = {
    const RELIABLE: &[Transport] = &[Transport::Rc];
    const CONNECTED: &[Transport] = &[Transport::Rc, Transport::Uc];
    const ALL: &[Transport] = &[Transport::Rc, Transport::Uc, Transport::Ud];
    &[
        Operation { name: "RDMA_WRITE", request: 0, completion: 1, transports: CONNECTED },
        Operation { name: "RDMA_WRITE_WITH_IMM", request: 1, completion: 1, transports: CONNECTED },
        Operation { name: "SEND", request: 2, completion: 0, transports: ALL },
        Operation { name: "SEND_WITH_IMM", request: 3, completion: 0, transports: ALL },
        Operation { name: "RDMA_READ", request: 4, completion: 2, transports: RELIABLE },
        Operation { name: "ATOMIC_CMP_AND_SWP", request: 5, completion: 3, transports: RELIABLE },
        Operation { name: "ATOMIC_FETCH_AND_ADD", request: 6, completion: 4, transports: RELIABLE },
        Operation { name: "SEND_WITH_INV", request: 9, completion: 0, transports: RELIABLE },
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
    pub const fn id(self) -> u32 {
        match self {
            Self::Hfi1 => 15,
            Self::Qib => 16,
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
    pub fn operation(self, transport: Transport, request: u32) -> Option<&'static Operation> {
        self.operations()
            .iter()
            .find(|op| op.request == request && op.transports.contains(&transport))
    }

    /// A mask with bit `opcode` set for each request allowed on `transport`. These are also the
    /// `send_ops_flags` that such a QP may ask for.
    pub fn opcode_mask(self, transport: Transport) -> u64 {
        let allowed = self.operations().iter().filter(|op| op.transports.contains(&transport));
        allowed.fold(0, |mask, op| mask | 1 << op.request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hfi1_sends_with_invalidate() {
        assert_eq!(Driver::Hfi1.opcode_mask(Transport::Rc), 0x27f);
        assert_eq!(Driver::Qib.opcode_mask(Transport::Rc), 0x07f);
    }

    #[test]
    fn unreliable_transports_neither_read_nor_do_atomics() {
        for driver in [Driver::Hfi1, Driver::Qib] {
            assert_eq!(driver.opcode_mask(Transport::Uc), 0b1111);
            assert_eq!(driver.opcode_mask(Transport::Ud), 0b1100);
        }
    }

    #[test]
    fn reserved_opcodes_are_not_operations() {
        assert_eq!(Driver::Hfi1.operation(Transport::Rc, OPFN_OPCODE), None);
    }
}
