//! What rdma_rxe refuses in a region or a QP, and what it grants in place of what was asked.

use ferrule_abi::uverbs::{ModifyQp, QpCap, QpDest, QueryDeviceResp};
use ferrule_abi::verbs::{Access, QpAttrMask as Mask, QpState, QpType, Sge};

use super::adapter::MAX_INLINE;
use super::queues::depth;
use crate::base::refusal::{Result, check_range};
use crate::require;
use crate::transport::packet::{MAX_QPN, MTU_256, MTU_4096};
use crate::transport::qp_state::QpInit;

const SGE_BYTES: u32 = size_of::<Sge>() as u32;

/// The rights that regions and QPs can have. Windows can also be zero-based.
pub const ACCESS: Access = Access::all().difference(Access::ZERO_BASED.union(Access::HUGETLB));

pub fn region(access: Access) -> Result<()> {
    require!(ACCESS.contains(access), EOPNOTSUPP, "rxe has no regions with {}", access - ACCESS);
    let is_volatile = !access.contains(Access::FLUSH_PERSISTENT);
    require!(is_volatile, EINVAL, "IBV_ACCESS_FLUSH_PERSISTENT needs persistent memory");
    Ok(())
}

/// Returns the capacities granted. SGEs and inline data share a WQE's room, so each gets all of it.
pub fn new_qp(limits: &QueryDeviceResp, init: &QpInit) -> Result<QpCap> {
    let (cap, flags) = (init.cap, init.create_flags);
    require!(flags == 0, EOPNOTSUPP, "rxe takes no QP flags, but got {flags:#x}");
    require!(init.qp_type != QpType::DRIVER, EOPNOTSUPP, "rxe offers only RC, UC and UD");
    check_range("max_send_wr", cap.max_send_wr, 0..=limits.max_qp_wr)?;
    check_range("max_send_sge", cap.max_send_sge, 0..=limits.max_sge)?;
    if init.srq.is_none() {
        check_range("max_recv_wr", cap.max_recv_wr, 0..=limits.max_qp_wr)?;
        check_range("max_recv_sge", cap.max_recv_sge, 0..=limits.max_sge)?;
    }
    check_range("max_inline_data", cap.max_inline_data, 0..=MAX_INLINE)?;
    let room = cap.max_inline_data.max(cap.max_send_sge * SGE_BYTES);
    Ok(QpCap {
        max_send_wr: depth(cap.max_send_wr),
        max_recv_wr: init.srq.map_or_else(|| depth(cap.max_recv_wr), |_| cap.max_recv_wr),
        max_send_sge: room / SGE_BYTES,
        max_inline_data: room,
        ..cap
    })
}

/// What the driver keeps of an address.
pub fn path(path: &QpDest) -> QpDest {
    QpDest { dlid: 0, sl: 0, src_path_bits: 0, static_rate: 0, ..*path }
}

/// Checks what the transport does not, and returns the change as the driver makes it.
pub fn modify(limits: &QueryDeviceResp, change: &ModifyQp, is_draining: bool) -> Result<ModifyQp> {
    let (mask, access) = (change.attr_mask, change.qp_access_flags);
    require!(!mask.contains(Mask::RATE_LIMIT), EOPNOTSUPP, "rxe has no rate limit");
    let is_known = !mask.contains(Mask::ACCESS_FLAGS) || ACCESS.contains(access);
    require!(is_known, EINVAL, "qp_access_flags cannot have {}", access - ACCESS);
    let reads = 0..=limits.max_qp_rd_atom;
    let ranges = [
        (Mask::PATH_MTU, "path_mtu", change.path_mtu, MTU_256.into()..=MTU_4096.into()),
        (Mask::MAX_QP_RD_ATOMIC, "max_rd_atomic", change.max_rd_atomic, reads.clone()),
        (Mask::MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", change.max_dest_rd_atomic, reads),
        (Mask::TIMEOUT, "timeout", change.timeout, 0..=31),
    ];
    let mut named = ranges.into_iter().filter(|(flag, ..)| mask.contains(*flag));
    named.try_for_each(|(_, name, value, range)| check_range(name, value.into(), range))?;
    let leaves = mask.contains(Mask::STATE) && QpState(change.qp_state.into()) != QpState::ERR;
    require!(!(is_draining && leaves), EINVAL, "the QP is draining; wait for IBV_EVENT_SQ_DRAINED");

    let rounded = |count: u8| count.checked_next_power_of_two().filter(|_| count > 0).unwrap_or(0);
    Ok(ModifyQp {
        dest: path(&change.dest),
        dest_qp_num: change.dest_qp_num & MAX_QPN,
        max_rd_atomic: rounded(change.max_rd_atomic),
        max_dest_rd_atomic: rounded(change.max_dest_rd_atomic),
        ..*change
    })
}
