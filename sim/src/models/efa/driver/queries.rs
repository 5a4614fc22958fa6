//! What the driver reports about a device, in sysfs and to the query verbs.

use ferrule_abi::efa::command::{QueryDeviceResponse, query_mr};
use ferrule_abi::efa::io::{MAX_RDMA_BUFFERS, MAX_SEND_BUFFERS};
use ferrule_abi::efa::{KERNEL_ABI_VERSION, PCI_VENDOR};
use ferrule_abi::uverbs::{DriverId, QueryDeviceResp, QueryPortResp};

use super::node::Tally;
use crate::base::refusal::Result;
use crate::base::shared::page_size;
use crate::kernel::driver::{Counters, DriverAttr, Identity, PciFunction};
use crate::models::efa::device::{Adapter, Statistics};
use crate::models::efa::profile::{MAX_MR_PAGES, MAX_RDMA_SIZE, MAX_RECV_SGE, PAGE_SIZES, Profile};
use crate::refusal;

const NODE_TYPE_UNSPECIFIED: u8 = 7;
const PORT_ACTIVE: u8 = 4;
const PHYSICAL_LINK_UP: u8 = 5;
const DEFAULT_PKEY: u16 = 0xffff;
/// The last device id in the table of libefa 39. It binds later ones by the driver's id, which comes
/// over netlink; with `netlink=off` it has only the modalias to go by.
const NEWEST_MODALIAS: u16 = 0xefa1;

pub(super) fn identity(adapter: &Adapter) -> Identity {
    let profile = adapter.profile();
    let modalias = format!(
        "pci:v{PCI_VENDOR:08X}d{:08X}sv{PCI_VENDOR:08X}sd{:08X}bc02sc00i00",
        profile.pci_device.min(NEWEST_MODALIAS),
        profile.pci_device,
    );
    Identity {
        pci: Some(PciFunction {
            vendor: PCI_VENDOR,
            device: profile.pci_device,
            class: 0x02_0000,
            driver: "efa",
        }),
        node_type: NODE_TYPE_UNSPECIFIED,
        abi_version: KERNEL_ABI_VERSION,
        driver_id: DriverId::EFA,
        num_comp_vectors: profile.event_queues().max(1),
        gids: vec![adapter.gid().0],
        pkeys: vec![DEFAULT_PKEY],
        arms_by_doorbell: true,
        forces_statuses: true,
        files: vec![("device/modalias", modalias)],
        ..Identity::default()
    }
}

pub(super) fn device_attr(adapter: &Adapter) -> QueryDeviceResp {
    let profile = adapter.profile();
    QueryDeviceResp {
        node_guid: u64::from_ne_bytes(adapter.guid()),
        max_mr_size: u64::from(MAX_MR_PAGES) * page_size() as u64,
        page_size_cap: PAGE_SIZES,
        vendor_id: PCI_VENDOR.into(),
        vendor_part_id: profile.pci_device.into(),
        hw_ver: profile.pci_device.into(),
        max_qp: profile.max_qp,
        max_qp_wr: profile.max_sq_depth.min(profile.max_rq_depth),
        max_sge: MAX_SEND_BUFFERS.min(MAX_RECV_SGE.into()) as u32,
        max_sge_rd: MAX_RDMA_BUFFERS as u32,
        max_cq: profile.max_cq,
        max_cqe: profile.max_cq_depth,
        max_mr: profile.max_mr,
        max_pd: profile.max_pd,
        max_ah: profile.max_ah,
        max_pkeys: 1,
        phys_port_cnt: 1,
        ..Default::default()
    }
}

pub(super) fn driver_attr(profile: &Profile) -> QueryDeviceResponse {
    QueryDeviceResponse {
        comp_mask: 0,
        max_sq_wr: profile.max_sq_depth,
        max_rq_wr: profile.max_rq_depth,
        max_sq_sge: MAX_SEND_BUFFERS as u16,
        max_rq_sge: MAX_RECV_SGE,
        max_rdma_size: MAX_RDMA_SIZE,
        device_caps: profile.visible_caps().bits(),
    }
}

/// The port is always active: the driver learns nothing of the link.
pub(super) fn port_attr(profile: &Profile) -> QueryPortResp {
    let (active_width, speed) = profile.port_width_and_speed();
    // `ibv_mtu` runs from 1 for 256 bytes to 5 for 4096.
    let mtu = (profile.mtu.min(4096).ilog2() - 7) as u8;
    QueryPortResp {
        state: PORT_ACTIVE,
        phys_state: PHYSICAL_LINK_UP,
        max_msg_sz: profile.mtu,
        max_mtu: mtu,
        active_mtu: mtu,
        gid_tbl_len: 1,
        pkey_tbl_len: 1,
        lmc: 1,
        max_vl_num: 1,
        active_width,
        // The core reports the fastest speed that fits this field.
        active_speed: speed.min(1 << 7) as u8,
        ..Default::default()
    }
}

pub(super) fn counters(adapter: &Adapter, tally: &Tally, keep_alives: u64) -> Counters {
    let mut port = adapter.statistics().named();
    if !adapter.profile().is_modern() {
        let [.., network] = Statistics::GROUP_SIZES;
        port.truncate(port.len() - network);
    }
    let device = vec![
        ("submitted_cmds", tally.commands),
        ("completed_cmds", tally.commands),
        ("cmds_err", tally.refused_commands),
        ("no_completion_cmds", 0),
        ("keep_alive_rcvd", keep_alives),
        ("alloc_pd_err", tally.alloc_pd),
        ("create_qp_err", tally.create_qp),
        ("create_cq_err", tally.create_cq),
        ("reg_mr_err", tally.reg_mr),
        ("alloc_ucontext_err", tally.alloc_ucontext),
        ("create_ah_err", tally.create_ah),
        ("mmap_err", tally.mmap),
    ];
    Counters { device, port }
}

/// Answers the region query: the device reaches all memory over its only interconnect, 0.
pub(super) fn query_region(attrs: &mut [DriverAttr]) -> Result<()> {
    let validity = query_mr::VALID_RECV | query_mr::VALID_RDMA_READ | query_mr::VALID_RDMA_RECV;
    let outputs = [
        (query_mr::IC_ID_VALIDITY, validity),
        (query_mr::RECV_IC_ID, 0),
        (query_mr::RDMA_READ_IC_ID, 0),
        (query_mr::RDMA_RECV_IC_ID, 0),
    ];
    for (id, value) in outputs {
        let attr =
            attrs.iter_mut().find(|attr| attr.id == id && attr.output_len >= size_of::<u16>());
        let attr = attr
            .ok_or_else(|| refusal!(EINVAL, "the region query needs the 16-bit output {id:#x}"))?;
        attr.output = value.to_ne_bytes().into();
    }
    Ok(())
}
