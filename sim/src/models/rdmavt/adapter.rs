//! What a device says about itself, and how it behaves on the wire. The limits are the real drivers' defaults.

use std::time::Duration;

use ferrule_abi::rdmavt::{ABI_VERSION, Driver, OPFN_OPCODE, WC_WITH_INVALIDATE};
use ferrule_abi::uverbs::{QueryDeviceResp, QueryPortResp};
use ferrule_abi::verbs::{Gid, WcStatus, WrOpcode};

use crate::base::fault::Hooks;
use crate::base::ids::NodeId;
use crate::base::shared::page_size;
use crate::kernel::driver::{Counters, Identity, PciFunction};
use crate::transport::packet::MTU_4096;
use crate::transport::port::{Port, PortCounters, Quirks};

const PKEYS: [u16; 4] = [0xffff, 0, 0, 0];

fn guid(node: NodeId) -> u64 {
    0x0011_7501_0102_0304 + u64::from(node.0)
}

/// The port's only GID, under the link-local prefix.
fn gid(node: NodeId) -> [u8; 16] {
    (0xfe80 << 112 | u128::from(guid(node))).to_be_bytes()
}

pub fn port(driver: Driver, node: NodeId, hooks: Hooks) -> Port {
    let quirks = Quirks {
        copies_within_port: true,
        // rdmavt counts in jiffies, and waits at least four.
        least_ack_wait: Duration::from_millis(4),
        zero_timeout_expires: true,
        ignores_local_iova: true,
        invalidating_send_needs_write: true,
        invalidated_flag: WC_WITH_INVALIDATE,
        short_receive_status: WcStatus::LOC_QP_OP_ERR,
        resumes_at_next_post: true,
        overflow_hides_last_wqe: true,
        // hfi1 negotiates its optional features so.
        own_request: (driver == Driver::Hfi1).then_some(WrOpcode(OPFN_OPCODE)),
        invalidates_regions: true,
        ignores_responder_resources: true,
        reset_clears_attributes: true,
        hides_drain: true,
        ..Quirks::NONE
    };
    // LID 0 is reserved.
    Port::new(node, Some(node.0 + 1), vec![Gid(gid(node))], quirks, hooks)
}

fn pci_id(driver: Driver) -> (u16, u16) {
    match driver {
        Driver::Hfi1 => (0x8086, 0x24f0),
        Driver::Qib => (0x1077, 0x7322),
    }
}

/// What sysfs shows.
pub fn identity(driver: Driver, node: NodeId) -> Identity {
    const CHANNEL_ADAPTER: u8 = 1;
    let ((vendor, device), is_hfi1) = (pci_id(driver), driver == Driver::Hfi1);
    let module = if is_hfi1 { "hfi1" } else { "ib_qib" };
    Identity {
        pci: Some(PciFunction { vendor, device, class: 0x02_0800, driver: module }),
        node_type: CHANNEL_ADAPTER,
        protocol: if is_hfi1 { "opa" } else { "ib" },
        abi_version: ABI_VERSION,
        driver_id: driver.id(),
        num_comp_vectors: 1,
        gids: vec![gid(node)],
        pkeys: PKEYS.to_vec(),
        has_diag_counters: !is_hfi1,
        // Only hfi1's driver describes its firmware.
        firmware: if is_hfi1 { "1.27.0" } else { "" },
        ..Identity::default()
    }
}

/// The answer to `query_device`, which is also where the model looks up its limits.
pub fn device_attr(driver: Driver, node: NodeId) -> QueryDeviceResp {
    const SYS_IMAGE_GUID: u32 = 1 << 11;
    const RC_RNR_NAK_GEN: u32 = 1 << 12;
    const SRQ_RESIZE: u32 = 1 << 13;
    const MEM_MGT_EXTENSIONS: u32 = 1 << 21;
    // The driver says `GLOB`, but the daemon can't lock out a client's own stores.
    const ATOMIC_HCA: u32 = 1;

    let (max_qp, max_cqe, extensions) = match driver {
        Driver::Hfi1 => (32768, 0x2f_ffff, MEM_MGT_EXTENSIONS),
        Driver::Qib => (16384, 0x2_ffff, 0),
    };
    QueryDeviceResp {
        fw_ver: 1 << 32 | 27 << 16,
        node_guid: guid(node).to_be(),
        sys_image_guid: guid(node).to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: page_size() as u64,
        vendor_id: 0x1175,
        vendor_part_id: pci_id(driver).1.into(),
        device_cap_flags: SYS_IMAGE_GUID | RC_RNR_NAK_GEN | SRQ_RESIZE | extensions,
        max_qp,
        max_qp_wr: 0x3fff,
        max_sge: 96,
        max_sge_rd: 96,
        max_cq: 0x1_ffff,
        max_cqe,
        max_mr: 1 << 16,
        max_pd: 0xffff,
        max_qp_rd_atom: 16,
        max_qp_init_rd_atom: 255,
        atomic_cap: ATOMIC_HCA,
        max_mcast_grp: 16384,
        max_mcast_qp_attach: 16,
        max_total_mcast_qp_attach: 16384 * 16,
        max_ah: 0xffff,
        max_srq: 1024,
        max_srq_wr: 0x1_ffff,
        max_srq_sge: 128,
        max_pkeys: PKEYS.len() as u16,
        phys_port_cnt: 1,
        ..QueryDeviceResp::default()
    }
}

/// The answer to `query_port`.
pub fn port_attr(port: &Port) -> QueryPortResp {
    const WIDTH_4X: u8 = 2;
    const SPEED_EDR: u8 = 32;

    QueryPortResp {
        gid_tbl_len: 1,
        pkey_tbl_len: PKEYS.len() as u16,
        active_mtu: MTU_4096,
        active_width: WIDTH_4X,
        active_speed: SPEED_EDR,
        ..port.attributes()
    }
}

/// The files of hfi1's `hw_counters`, or of qib's `diag_counters`.
pub fn counters(driver: Driver, counted: &PortCounters) -> Counters {
    let rows = [
        ("LoopPkts", "loop_pkts", counted.looped),
        ("RcResend", "rc_resends", counted.resends),
        ("RnrNak", "rnr_naks", counted.rnr_naks),
        ("OtherNak", "other_naks", counted.other_naks),
        ("RcTimeOut", "rc_timeouts", counted.timeouts),
        ("PktDrop", "pkt_drops", counted.drops),
        ("DmaWait", "dmawait", counted.engine_waits),
        ("RcSeqNak", "rc_seqnak", counted.gaps_reported),
        // The kernel spells it so.
        ("RcDupRew", "rc_dupreq", counted.duplicates),
        ("RdmaSeq", "rdma_seq", counted.read_gaps),
        ("SeqNak", "seq_naks", counted.sequence_naks),
    ];
    let named = |(hfi1, qib, count)| (if driver == Driver::Hfi1 { hfi1 } else { qib }, count);
    Counters { port: rows.map(named).into(), ..Counters::default() }
}
