//! The calls that describe a device or an object.

use ferrule_abi::efa::command::{DeviceCaps, query_mr};
use ferrule_abi::efa::efadv::*;
use ferrule_abi::efa::io::{RxDescriptor, WIDE_CQE_SIZE};
use ferrule_abi::uverbs::ioctl::{Method, Object};
use ferrule_core::kernel::Call;
use ferrule_core::objects::Mr;
use ferrule_core::{Errno, Result, explain};
use zerocopy::FromZeros;

use super::options::zero;
use super::versioned::{Versioned, end_of};
use crate::cq::Cq;
use crate::device::Device;
use crate::ports::RawQueue;
use crate::qp::Qp;
use crate::qp::shape::at_most;

/// The device's attributes, as far as the caller's struct has whole fields for them.
pub fn device(device: &Device, caller: &Versioned<efadv_device_attr>) -> efadv_device_attr {
    let with_caps = caller.reaches(end_of!(efadv_device_attr, device_caps));
    // RDMA is offered only to a caller that can see its limit.
    let with_rdma = caller.reaches(end_of!(efadv_device_attr, max_rdma_size));
    let caps = [
        (DeviceCaps::RDMA_READ, EFADV_DEVICE_ATTR_CAPS_RDMA_READ * u32::from(with_rdma)),
        (DeviceCaps::RDMA_WRITE, EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE * u32::from(with_rdma)),
        (DeviceCaps::RNR_RETRY, EFADV_DEVICE_ATTR_CAPS_RNR_RETRY),
        (DeviceCaps::CQ_WITH_SGID, EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID),
        (DeviceCaps::UNSOLICITED_WRITE_RECV, EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV),
        (DeviceCaps::CQ_WITH_EXT_MEM, EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF),
        (DeviceCaps::COMP_CNTR, EFADV_DEVICE_ATTR_CAPS_COMP_CNTR),
    ];
    efadv_device_attr {
        comp_mask: 0,
        max_sq_wr: device.max_sq_depth,
        max_rq_wr: device.max_rq_descriptors,
        max_sq_sge: device.max_send_sge,
        max_rq_sge: device.max_recv_sge,
        inline_buf_size: device.narrow_inline,
        inline_buf_size_ex: device.max_inline,
        device_caps: caps
            .iter()
            .filter(|(cap, _)| with_caps && device.caps.contains(*cap))
            .map(|(_, bit)| bit)
            .sum(),
        max_rdma_size: if with_rdma { device.max_rdma_size } else { 0 },
    }
}

pub fn max_sq_depth(device: &Device, attr: &efadv_sq_depth_attr) -> Result<u32> {
    zero("comp_mask", attr.comp_mask)?;
    at_most("max_send_sge", attr.max_send_sge, device.max_send_sge.into())?;
    at_most("max_rdma_sge", attr.max_rdma_sge, device.max_rdma_sge)?;
    device.check_inline(attr.max_inline_data)?;
    let inline_write = attr.flags & EFADV_SQ_DEPTH_ATTR_INLINE_WRITE != 0;
    Ok(device.max_send_depth(attr.max_inline_data, inline_write))
}

pub fn max_rq_depth(device: &Device, attr: &efadv_rq_depth_attr) -> Result<u32> {
    zero("comp_mask", attr.comp_mask)?;
    at_most("max_recv_sge", attr.max_recv_sge, device.max_recv_sge.into())?;
    Ok(device.max_receive_depth(attr.max_recv_sge))
}

pub fn mr(mr: &Mr) -> Result<efadv_mr_attr> {
    let (mut valid, mut recv, mut rdma_read, mut rdma_recv) = (0u16, 0u16, 0u16, 0u16);
    let mut call = Call::new(Method { object: Object::MR, id: query_mr::METHOD });
    call.handle(query_mr::HANDLE, mr.handle())
        .output(query_mr::IC_ID_VALIDITY, &mut valid)
        .output(query_mr::RECV_IC_ID, &mut recv)
        .output(query_mr::RDMA_READ_IC_ID, &mut rdma_read)
        .output(query_mr::RDMA_RECV_IC_ID, &mut rdma_recv);
    mr.kernel().call(&mut call).map_err(|errno| match errno {
        Errno::EOPNOTSUPP => {
            explain!(errno, "the kernel's efa driver can't query regions; update it")
        }
        _ => errno,
    })?;

    let mut attr = efadv_mr_attr::new_zeroed();
    if valid & query_mr::VALID_RECV != 0 {
        attr.ic_id_validity |= EFADV_MR_ATTR_VALIDITY_RECV_IC_ID;
        attr.recv_ic_id = recv;
    }
    if valid & query_mr::VALID_RDMA_READ != 0 {
        attr.ic_id_validity |= EFADV_MR_ATTR_VALIDITY_RDMA_READ_IC_ID;
        attr.rdma_read_ic_id = rdma_read;
    }
    if valid & query_mr::VALID_RDMA_RECV != 0 {
        attr.ic_id_validity |= EFADV_MR_ATTR_VALIDITY_RDMA_RECV_IC_ID;
        attr.rdma_recv_ic_id = rdma_recv;
    }
    Ok(attr)
}

/// The send queue, then the receive queue.
pub fn work_queues(qp: &Qp) -> [efadv_wq_attr; 2] {
    let attr = |raw: RawQueue, entry_size, num_entries, max_batch, caps| efadv_wq_attr {
        buffer: std::ptr::with_exposed_provenance_mut(raw.ring),
        doorbell: std::ptr::with_exposed_provenance_mut(raw.doorbell),
        entry_size,
        num_entries,
        max_batch,
        caps,
        ..efadv_wq_attr::new_zeroed()
    };
    let ([send, receive], shape) = (qp.export(), qp.shape);
    let wide_ids = qp.device.caps.contains(DeviceCaps::SQ_64_BIT_REQ_ID);
    let caps = if wide_ids { EFADV_WQ_CAPS_64_BIT_REQ_ID } else { 0 };
    [
        attr(send, shape.wqe_size, shape.send_depth, shape.max_batch.get(), caps),
        attr(receive, size_of::<RxDescriptor>() as u32, shape.descriptors, shape.descriptors, 0),
    ]
}

pub fn cq(cq: &Cq) -> efadv_cq_attr {
    efadv_cq_attr {
        comp_mask: 0,
        buffer: cq.memory.address(),
        entry_size: WIDE_CQE_SIZE as u32,
        num_entries: cq.depth(),
        doorbell: cq.doorbell.as_ref().map_or(std::ptr::null_mut(), |doorbell| doorbell.address()),
    }
}
