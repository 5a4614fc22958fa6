//! From the attribute structs of the create calls to the provider's own terms.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::efadv::*;
use ferrule_abi::verbs::{QpInitMask, QpType};
use ferrule_core::objects::CqBuffer;
use ferrule_core::{Result, bail, refuse};

use crate::counter::Location;
use crate::cq::{CqOptions, ExternalRing};
use crate::device::Device;
use crate::qp::QpOptions;

/// Refuses a field that is reserved and yet set.
pub fn zero(name: &'static str, value: u64) -> Result<()> {
    if value == 0 { Ok(()) } else { Err(refuse!(EINVAL, "{name} is {value:#x}; it must be 0")) }
}

/// Splits a flag word into the `known` flags, and refuses any other.
fn flags<T: Copy + Into<u64>, const N: usize>(
    name: &'static str,
    value: T,
    known: [T; N],
) -> Result<[bool; N]> {
    let (value, known) = (value.into(), known.map(Into::<u64>::into));
    let all: u64 = known.iter().sum();
    if value & !all != 0 {
        bail!(EOPNOTSUPP, "{name} is {value:#x}, and only {all:#x} is known; clear the rest");
    }
    Ok(known.map(|flag| value & flag != 0))
}

pub fn check_verbs_type(qp_type: QpType) -> Result<()> {
    if qp_type != QpType::DRIVER {
        bail!(
            EINVAL,
            "qp_type is {qp_type}; set IBV_QPT_DRIVER, or make a UD QP with ibv_create_qp"
        );
    }
    Ok(())
}

pub fn check_driver_type(kind: u32) -> Result<()> {
    if kind != EFADV_QP_DRIVER_TYPE_SRD {
        bail!(EOPNOTSUPP, "driver_qp_type is {kind}; the only one is EFADV_QP_DRIVER_TYPE_SRD");
    }
    Ok(())
}

pub fn qp(device: &Device, attr: &efadv_qp_init_attr, mask: QpInitMask) -> Result<QpOptions> {
    zero("efa_attr's comp_mask", attr.comp_mask)?;
    zero("efa_attr's reserved byte", attr.reserved.into())?;
    check_driver_type(attr.driver_qp_type)?;
    let known = [EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV, EFADV_QP_FLAGS_INLINE_WRITE];
    let [unsolicited_receives, inline_write] = flags("efa_attr's flags", attr.flags, known)?;
    if unsolicited_receives {
        let feature = "unsolicited receives (EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV)";
        device.require(DeviceCaps::UNSOLICITED_WRITE_RECV, feature)?;
    }
    if inline_write {
        device.require(DeviceCaps::RDMA_WRITE, "RDMA writes (EFADV_QP_FLAGS_INLINE_WRITE)")?;
    }
    // A missing PD is the graver fault, and is reported next.
    let wr_flags = if mask.contains(QpInitMask::PD) { attr.wr_flags } else { 0 };
    let [hints] = flags("wr_flags", wr_flags, [EFADV_WR_EX_WITH_PROCESSING_HINTS])?;
    Ok(QpOptions { unsolicited_receives, inline_write, hints, service_level: attr.sl })
}

/// # Safety
/// The dmabuf's `buffer` is as the header describes it.
pub unsafe fn cq(device: &Device, attr: &efadv_cq_init_attr) -> Result<CqOptions> {
    zero("efa_attr's comp_mask", attr.comp_mask)?;
    let known = [EFADV_WC_EX_WITH_SGID, EFADV_WC_EX_WITH_IS_UNSOLICITED];
    let [source_gid, unsolicited] = flags("efa_attr's wc_flags", attr.wc_flags, known)?;
    if source_gid {
        device.require(DeviceCaps::CQ_WITH_SGID, "source GIDs (EFADV_WC_EX_WITH_SGID)")?;
    }
    if unsolicited {
        let feature = "unsolicited receives (EFADV_WC_EX_WITH_IS_UNSOLICITED)";
        device.require(DeviceCaps::UNSOLICITED_WRITE_RECV, feature)?;
    }
    let efadv_cq_dmabuf { buffer, length, offset, fd, .. } = attr.ext_mem_dmabuf;
    // Unknown `flags` pass, as they do in rdma-core's provider.
    let external = (attr.flags & EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF != 0)
        // SAFETY: by the caller's promise.
        .then(|| unsafe { ExternalRing::new(CqBuffer { fd, offset, length }, buffer) });
    Ok(CqOptions { source_gid, unsolicited, external, layer: None })
}

/// The external locations of the two counts.
///
/// # Safety
/// Each location's `ptr` is as the header describes it.
pub unsafe fn counter(attr: &efadv_comp_cntr_init_attr) -> Result<[Option<Location>; 2]> {
    flags("efa_attr's comp_mask", attr.comp_mask, [])?;
    let known =
        [EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM, EFADV_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM];
    let [successes, errors] = flags("efa_attr's flags", attr.flags, known)?;
    let locate = |wanted: bool, memory: &efadv_memory_location| {
        let dmabuf = match memory.r#type {
            EFADV_MEMORY_LOCATION_VA => None,
            EFADV_MEMORY_LOCATION_DMABUF => Some((memory.dmabuf.fd, memory.dmabuf.offset)),
            other => {
                bail!(EOPNOTSUPP, "a location's type is {other}; use VA or DMABUF");
            }
        };
        // SAFETY: by the caller's promise.
        Ok(wanted.then(|| unsafe { Location::new(memory.ptr, dmabuf) }))
    };
    Ok([locate(successes, &attr.comp_cntr_ext_mem)?, locate(errors, &attr.err_cntr_ext_mem)?])
}
