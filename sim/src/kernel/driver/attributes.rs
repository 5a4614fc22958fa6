//! The decoded core attributes of each verb. Fields that carry no comment are the `ibv_` struct's
//! fields of the same name.

#![allow(missing_docs)]

use ferrule_abi::uverbs::DriverId;
pub use ferrule_abi::uverbs::QpCap;
pub use ferrule_abi::verbs::Sge;
use ferrule_abi::verbs::{Access, SendFlags, WrOpcode};

use crate::base::ids::{Ahn, Cqn, Pdn, Srqn};
use crate::base::memory::Span;
use crate::transport::qp_state::{QpState, QpType};

/// What never changes about a device.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub pci_vendor: u16,
    pub pci_device: u16,
    pub pci_class: u32,
    /// The module that the PCI function is bound to.
    pub pci_driver: &'static str,
    /// `ibv_node_type`: 1 for a channel adapter, 7 for unspecified.
    pub node_type: u8,
    /// The driver's own ABI version.
    pub abi_version: u32,
    /// The `rdma_driver_id` that ioctls must carry.
    pub driver_id: DriverId,
    pub num_comp_vectors: u32,
    /// The port's GID table. Zeros mark an empty entry.
    pub gids: Vec<[u8; 16]>,
    /// The port's P_Key table.
    pub pkeys: Vec<u16>,
    /// The port's counters are in `diag_counters`, and not in `hw_counters`.
    pub has_diag_counters: bool,
    /// A provider arms a CQ by a doorbell, and not by a command.
    pub arms_by_doorbell: bool,
    /// The model consults `status` fault rules.
    pub forces_statuses: bool,
    /// More files, by path from the device's folder, such as `("board_id", "...")`.
    pub files: Vec<(&'static str, String)>,
}

/// The files of the two `hw_counters` folders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub device: Vec<(&'static str, u64)>,
    pub port: Vec<(&'static str, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct CqInit {
    pub cqe: u32,
    pub comp_vector: u32,
    pub flags: u32,
    /// The caller's own memory for the ring, if it gave any.
    pub buffer: Option<Span>,
}

#[derive(Clone, Copy, Debug)]
pub struct QpInit {
    pub pd: Pdn,
    pub send_cq: Cqn,
    pub recv_cq: Cqn,
    pub srq: Option<Srqn>,
    pub qp_type: QpType,
    pub cap: QpCap,
    pub sq_sig_all: bool,
    pub create_flags: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    pub dgid: [u8; 16],
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AhAttr {
    /// Present if `is_global` was set.
    pub grh: Option<GlobalRoute>,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub port_num: u8,
}

/// In a modify, only the fields that the mask names are meaningful.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpAttr {
    pub qp_state: QpState,
    pub cur_qp_state: QpState,
    pub path_mtu: u8,
    pub path_mig_state: u8,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: Access,
    pub cap: QpCap,
    pub ah_attr: AhAttr,
    pub alt_ah_attr: AhAttr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub en_sqd_async_notify: bool,
    pub sq_draining: bool,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alt_port_num: u8,
    pub alt_timeout: u8,
    /// Filled by a query only.
    pub sq_sig_all: bool,
}

/// What a send request is aimed at. The QP's type and the opcode decide which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A send on a connected QP.
    Peer,
    Rdma {
        remote_addr: u64,
        rkey: u32,
    },
    Atomic {
        remote_addr: u64,
        rkey: u32,
        compare_add: u64,
        swap: u64,
    },
    Datagram {
        ah: Ahn,
        remote_qpn: u32,
        remote_qkey: u32,
    },
}

/// A send request whose opcode the core allows: 0 to 6, or `SEND_WITH_INV`.
#[derive(Clone, Copy, Debug)]
pub struct SendWr<'a> {
    pub wr_id: u64,
    pub opcode: WrOpcode,
    pub send_flags: SendFlags,
    /// Immediate data as it came, in network order; or the key to invalidate.
    pub imm_data: u32,
    pub target: Target,
    pub sg_list: &'a [Sge],
}

#[derive(Clone, Copy, Debug)]
pub struct RecvWr<'a> {
    pub wr_id: u64,
    pub sg_list: &'a [Sge],
}

/// One attribute in the driver's own namespace (ids from 0x1000) of an ioctl method.
#[derive(Clone, Debug, Default)]
pub struct DriverAttr {
    pub id: u16,
    /// The bytes of an input.
    pub input: Vec<u8>,
    /// The memory that a buffer descriptor names, already checked and pinned.
    pub buffer: Option<Span>,
    /// How many bytes an output has room for.
    pub output_len: usize,
    /// The bytes of an output. Left empty, the attribute is not marked valid.
    pub output: Vec<u8>,
}

/// What a driver's attribute carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrKind {
    Input,
    Output,
    /// An `ib_uverbs_buffer_desc`, naming memory by address or by dmabuf.
    Buffer,
}

/// The limits of completion counters.
#[derive(Clone, Copy, Debug, Default)]
pub struct CounterCaps {
    pub max_counters: u32,
    pub max_value: u64,
    pub supported_qp_attach_ops: u32,
}
