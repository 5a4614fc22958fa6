//! The decoded core attributes of each verb. Fields that carry no comment are the `ibv_` struct's
//! fields of the same name.

#![allow(missing_docs)]

use ferrule_abi::uverbs::{DEVICE_FLUSH_GLOBAL, DEVICE_FLUSH_PERSISTENT, DriverId};
use ferrule_abi::verbs::Sge;

use crate::base::memory::Span;

/// A device's place on the PCI bus.
#[derive(Clone, Copy, Debug)]
pub struct PciFunction {
    pub vendor: u16,
    pub device: u16,
    pub class: u32,
    /// The module that it is bound to.
    pub driver: &'static str,
}

/// One of the host's network interfaces.
#[derive(Clone, Debug)]
pub struct Netdev {
    pub name: String,
    pub index: u32,
}

/// What never changes about a device.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// A device that is only software has none.
    pub pci: Option<PciFunction>,
    /// The interface of an Ethernet port, whose GIDs are all of RoCE v2.
    pub netdev: Option<Netdev>,
    /// `ibv_node_type`: 1 for a channel adapter, 7 for unspecified.
    pub node_type: u8,
    /// What netlink calls the port's protocol, if it has a name.
    pub protocol: &'static str,
    /// The firmware's version, if the driver describes it.
    pub firmware: &'static str,
    /// The driver's own ABI version.
    pub abi_version: u32,
    /// The `rdma_driver_id` that ioctls must carry.
    pub driver_id: DriverId,
    pub num_comp_vectors: u32,
    /// The capabilities that only the extended query has room for.
    pub extended_caps: u64,
    /// The start of the port's GID table. The rest of `gid_tbl_len` is empty.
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

impl Identity {
    /// Whether peers can flush its regions.
    pub fn can_flush(&self) -> bool {
        self.extended_caps & (DEVICE_FLUSH_GLOBAL | DEVICE_FLUSH_PERSISTENT) != 0
    }

    /// Whether `rdma_cm` serves the device, as it does every channel adapter.
    pub fn has_connection_manager(&self) -> bool {
        self.node_type == 1
    }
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
