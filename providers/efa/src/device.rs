//! What an open device can do, as the kernel reports it.

use std::any::Any;
use std::sync::atomic::AtomicBool;

use ferrule_abi::efa::command::{
    AllocContext, AllocContextResponse, DeviceCaps, QueryDeviceResponse,
};
use ferrule_core::kernel::{DriverData, Kernel};
use ferrule_core::{Result, bail, refuse};

/// An open EFA device.
pub struct Efa {
    /// Its limits.
    pub device: Device,
    /// The RC layer's state, if that is switched on. Only the layer looks inside.
    pub layer: Option<Box<dyn Any + Send + Sync>>,
    /// Whether the program has called `efadv_query_device`, and so knows that this is EFA.
    pub was_queried: AtomicBool,
}

/// The device's limits and features.
#[derive(Clone, Copy, Debug, Default)]
pub struct Device {
    /// Optional features.
    pub caps: DeviceCaps,
    /// The rings in each CQ.
    pub sub_cqs: u16,
    /// The most inline bytes in a 64-byte WQE.
    pub narrow_inline: u16,
    /// The most inline bytes in any WQE.
    pub max_inline: u16,
    /// The largest send ring, in bytes.
    pub max_llq_size: u32,
    /// The most 64-byte units between doorbells, or 0 for no limit.
    pub max_tx_batch: u16,
    /// The shallowest send ring, or 0 for no limit.
    pub min_sq_depth: u16,
    /// The deepest send queue.
    pub max_sq_depth: u32,
    /// The most descriptors in a receive ring.
    pub max_rq_descriptors: u32,
    /// The most buffers in a send.
    pub max_send_sge: u16,
    /// The most buffers in a receive.
    pub max_recv_sge: u16,
    /// The most local buffers in an RDMA request.
    pub max_rdma_sge: u32,
    /// The longest RDMA request, in bytes.
    pub max_rdma_size: u32,
}

impl Device {
    /// Opens the context and asks for its limits.
    pub fn open(kernel: &Kernel) -> Result<Self> {
        let supported_caps = AllocContext::TX_BATCH | AllocContext::MIN_SQ_WR;
        let command = AllocContext { supported_caps, ..Default::default() };
        let mut context = AllocContextResponse::default();
        kernel.get_context(DriverData::new(&command, &mut context))?;

        let answers = |command| context.cmds_supp_udata_mask & command != 0;
        if !answers(AllocContextResponse::UDATA_CREATE_AH) {
            bail!(
                EOPNOTSUPP,
                "the kernel's efa driver doesn't number its address handles; update the driver"
            );
        }
        let mut limits = QueryDeviceResponse::default();
        let basics =
            kernel.query_device(match answers(AllocContextResponse::UDATA_QUERY_DEVICE) {
                true => DriverData::new(&(), &mut limits),
                false => DriverData::none(),
            })?;
        Ok(Self {
            caps: DeviceCaps::from_bits_truncate(limits.device_caps),
            sub_cqs: context.sub_cqs_per_cq,
            narrow_inline: context.inline_buf_size,
            max_inline: match context.inline_buf_size_ex {
                0 => context.inline_buf_size,
                size => size,
            },
            max_llq_size: context.max_llq_size,
            max_tx_batch: context.max_tx_batch,
            min_sq_depth: context.min_sq_wr,
            max_sq_depth: limits.max_sq_wr,
            max_rq_descriptors: limits.max_rq_wr,
            max_send_sge: limits.max_sq_sge,
            max_recv_sge: limits.max_rq_sge,
            max_rdma_sge: basics.base.max_sge_rd,
            max_rdma_size: limits.max_rdma_size,
        })
    }

    /// Refuses a request for `feature` unless the device has `cap`.
    pub fn require(&self, cap: DeviceCaps, feature: &'static str) -> Result<()> {
        if self.caps.contains(cap) {
            return Ok(());
        }
        Err(refuse!(
            EOPNOTSUPP,
            "this device or its kernel driver lacks {feature}; check efadv_query_device, and leave it out"
        ))
    }
}
