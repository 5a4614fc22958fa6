//! What a device says about itself, and how it behaves on the wire. The limits are the real driver's.
//!
//! Every device is on the loopback interface, which any host has and which owns all of 127/8.

use std::net::Ipv4Addr;
use std::num::NonZero;
use std::time::Duration;

use ferrule_abi::rdmavt::WC_WITH_INVALIDATE;
use ferrule_abi::rxe::ABI_VERSION;
use ferrule_abi::uverbs::{
    DEVICE_ATOMIC_WRITE, DEVICE_FLUSH_GLOBAL, DEVICE_FLUSH_PERSISTENT, DriverId, QueryDeviceResp,
    QueryPortResp,
};
use ferrule_abi::verbs::{Gid, WcStatus};

use crate::base::fault::Hooks;
use crate::base::ids::NodeId;
use crate::kernel::driver::{Counters, Identity, Netdev};
use crate::kernel::roce;
use crate::transport::port::{Port, PortCounters, Quirks};

/// The most inline data in a request.
pub const MAX_INLINE: u32 = 512;
/// The driver's limit for most kinds of object.
const MANY: u32 = 1 << 20;
/// The loopback interface's name and index, in every network namespace.
const LOOPBACK: (&str, u32) = ("lo", 1);

/// As if made from the MAC address 02:00:00:00:00:N+1.
fn guid(node: NodeId) -> u64 {
    0x0000_00ff_fe00_0001 + u64::from(node.0)
}

/// The link-local GID, then the address by which the connection manager knows the device.
fn gids(node: NodeId) -> [[u8; 16]; 2] {
    let address = Ipv4Addr::new(127, node.0 as u8, 0, 1);
    [(0xfe80 << 112 | u128::from(guid(node))).to_be_bytes(), roce::gid(address.into())]
}

pub fn port(node: NodeId, hooks: Hooks) -> Port {
    let quirks = Quirks {
        // The driver counts in jiffies, and waits at least one.
        least_ack_wait: Duration::from_millis(4),
        denied_receive_status: Some(WcStatus::REM_ACCESS_ERR),
        // The ring gets the kernel's own flag, as rdmavt's does.
        invalidated_flag: WC_WITH_INVALIDATE,
        flags_immediate_sends: true,
        hides_first_packet: true,
        ..Quirks::NONE
    };
    Port::new(node, None, gids(node).map(Gid).into(), quirks, hooks)
}

/// What sysfs shows.
pub fn identity(node: NodeId) -> Identity {
    const CHANNEL_ADAPTER: u8 = 1;
    let (name, index) = LOOPBACK;
    Identity {
        netdev: Some(Netdev { name: name.into(), index }),
        node_type: CHANNEL_ADAPTER,
        protocol: "roce",
        abi_version: ABI_VERSION,
        driver_id: DriverId::RXE,
        num_comp_vectors: std::thread::available_parallelism().map_or(1, NonZero::get) as u32,
        extended_caps: DEVICE_FLUSH_GLOBAL | DEVICE_FLUSH_PERSISTENT | DEVICE_ATOMIC_WRITE,
        gids: gids(node).into(),
        pkeys: vec![0xffff],
        files: vec![("node_desc", "rxe".into()), ("parent", name.into())],
        ..Identity::default()
    }
}

/// The answer to `query_device`, which is also where the model looks up its limits.
pub fn device_attr(node: NodeId) -> QueryDeviceResp {
    /// The counters of bad keys, path migration, and the port's checks and events.
    const PORT_FEATURES: u32 = 0b111_0110 | 1 << 10;
    /// `SYS_IMAGE_GUID`, `RC_RNR_NAK_GEN` and `SRQ_RESIZE`.
    const QUEUE_FEATURES: u32 = 0b111 << 11;
    /// `MEM_WINDOW`, `MEM_MGT_EXTENSIONS` and `MEM_WINDOW_TYPE_2B`.
    const MEMORY_FEATURES: u32 = 1 << 17 | 1 << 21 | 1 << 24;
    const ATOMIC_HCA: u32 = 1;

    QueryDeviceResp {
        node_guid: guid(node).to_be(),
        sys_image_guid: guid(node).to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: 0xffff_f000,
        vendor_id: 0xff_ffff,
        device_cap_flags: PORT_FEATURES | QUEUE_FEATURES | MEMORY_FEATURES,
        max_qp: MANY - 16,
        max_qp_wr: MANY,
        max_sge: 32,
        max_sge_rd: 32,
        max_cq: MANY,
        max_cqe: 0x7fff,
        max_mr: MANY / 2 - 1,
        max_mw: MANY / 2 - 1,
        max_pd: MANY,
        max_qp_rd_atom: 128,
        max_res_rd_atom: 0x3_f000,
        max_qp_init_rd_atom: 128,
        atomic_cap: ATOMIC_HCA,
        max_mcast_grp: 8192,
        max_mcast_qp_attach: 56,
        max_total_mcast_qp_attach: 8192 * 56,
        max_ah: 0x7fff,
        max_srq: MANY - 0x2_0001,
        max_srq_wr: MANY,
        max_srq_sge: 27,
        max_pkeys: 64,
        local_ca_ack_delay: 15,
        phys_port_cnt: 1,
        ..QueryDeviceResp::default()
    }
}

/// The answer to `query_port`, with the speed that the kernel gives an interface that names none.
pub fn port_attr(port: &Port, mtu: u32) -> QueryPortResp {
    const CM_SUPPORTED: u32 = 1 << 16;
    const WIDTH_1X: u8 = 1;
    const SPEED_SDR: u8 = 1;

    QueryPortResp {
        port_cap_flags: CM_SUPPORTED,
        gid_tbl_len: 1024,
        pkey_tbl_len: 1,
        active_mtu: (mtu / 128).ilog2() as u8,
        active_width: WIDTH_1X,
        active_speed: SPEED_SDR,
        ..port.attributes()
    }
}

/// The files of the port's `hw_counters`.
pub fn counters(counted: &PortCounters) -> Counters {
    let port = vec![
        ("sent_pkts", counted.packets_sent),
        ("rcvd_pkts", counted.packets_received),
        ("duplicate_request", counted.duplicates),
        ("out_of_seq_request", counted.gaps_reported),
        ("rcvd_rnr_err", counted.rnr_naks),
        ("send_rnr_err", counted.rnr_naks_sent),
        ("rcvd_seq_err", counted.sequence_naks),
        ("ack_deferred", counted.answers_received),
        ("retry_exceeded_err", counted.retries_exceeded),
        ("retry_rnr_exceeded_err", counted.rnr_retries_exceeded),
        ("completer_retry_err", counted.retries),
        // The host's IP stack refused a packet, and here there is none.
        ("send_err", 0),
        ("link_downed", counted.link_downs),
        ("rdma_sends", counted.sends),
        ("rdma_recvs", counted.receives),
    ];
    Counters { port, ..Counters::default() }
}
