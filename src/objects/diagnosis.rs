//! Which of a command's fields the kernel refused.
//!
//! The kernel gives only an errno. So once it has, and only if somebody listens, the command is
//! held against the specification and the limits that the device reports.

use core::fmt::{self, Write};

use ferrule_abi::uverbs::{ModifyQp, QpDest};
use ferrule_abi::verbs::{
    Access, QpAttrMask as Mask, QpCap, QpState, QpType, transition_attributes,
};

use crate::Errno;
use crate::kernel::Kernel;
use crate::mapping::{locked_memory_limit, page_size};

/// The first LID of multicast groups.
const MULTICAST: u32 = 0xc000;
/// A Q_Key with this bit needs `CAP_NET_RAW`.
const PRIVILEGED_QKEY: u32 = 1 << 31;

/// A field's name and value, the least and greatest that it may be, and what sets that limit.
type Bound = (&'static str, u32, u32, u32, &'static str);

/// Describes the first value that is out of its bounds, if one is.
fn out_of_bounds(
    out: &mut dyn Write,
    bounds: impl IntoIterator<Item = Bound>,
) -> Option<fmt::Result> {
    let mut bounds = bounds.into_iter();
    let (field, value, least, most, why) = bounds.find(|it| !(it.2..=it.3).contains(&it.1))?;
    Some(match least == most {
        true => write!(out, "{field} is {value}, and must be {most} ({why})"),
        false => write!(out, "{field} is {value}, and must be from {least} to {most} ({why})"),
    })
}

/// A peer's address, as in `ah_attr`.
pub(super) fn address(out: &mut dyn Write, kernel: &Kernel, to: &QpDest) -> Option<fmt::Result> {
    let ports = kernel.limits().phys_port_cnt.into();
    out_of_bounds(out, [("ah_attr.port_num", to.port_num.into(), 1, ports, "phys_port_cnt")])
        .or_else(|| {
            let port = kernel.query_port(to.port_num).ok()?;
            let index = if to.is_global == 0 { 0 } else { to.sgid_index.into() };
            let by_index =
                "gid_tbl_len; the pingpongs take the GID index as -g, and perftest as -x";
            let gid =
                ("ah_attr.grh.sgid_index", index, 0, port.gid_tbl_len.saturating_sub(1), by_index);
            let level = ("ah_attr.sl", to.sl.into(), 0, 15, "4 bits");
            let lid =
                ("ah_attr.dlid", to.dlid.into(), (port.lid != 0).into(), 0xffff, "the peer's lid");
            out_of_bounds(out, [gid, level, lid])
        })
}

fn transition(
    out: &mut dyn Write,
    qp_type: QpType,
    from: QpState,
    to: QpState,
    mask: Mask,
) -> Option<fmt::Result> {
    // SRD has UD's table, and can also be told how often to retry.
    let (table, extra) = match (qp_type, from) {
        (QpType::DRIVER, QpState::RTR) => (QpType::UD, Mask::RNR_RETRY),
        (QpType::DRIVER, _) => (QpType::UD, Mask::empty()),
        _ => (qp_type, Mask::empty()),
    };
    let Some((needed, accepted)) = transition_attributes(table, from, to) else {
        return Some(write!(out, "qp_state can't skip a step; go RESET, INIT, RTR, RTS in turn"));
    };
    let (missing, surplus) = (needed - mask, mask - needed - accepted - extra - Mask::STATE);
    match (missing.is_empty(), surplus.is_empty()) {
        (false, _) => Some(write!(out, "attr_mask lacks {missing}, which this step needs")),
        (_, false) => Some(write!(out, "attr_mask has {surplus}, which this step does not take")),
        _ => None,
    }
}

fn values(out: &mut dyn Write, kernel: &Kernel, change: &ModifyQp) -> Option<fmt::Result> {
    let device = kernel.limits();
    let port_number = if change.attr_mask.contains(Mask::AV) { change.dest.port_num } else { 1 };
    let port = kernel.query_port(port_number).unwrap_or_default();
    let (ports, last_pkey) =
        (device.phys_port_cnt.into(), port.pkey_tbl_len.saturating_sub(1).into());
    let (reads_in, reads_out) = (device.max_qp_rd_atom, device.max_qp_init_rd_atom);
    let peers_lid = "an address of a group is for UD alone";
    // Some drivers let the last three pass, so they are blamed only if nothing else is wrong.
    let bounds: [(Mask, Bound); 13] = [
        (Mask::PORT, ("port_num", change.port_num.into(), 1, ports, "phys_port_cnt")),
        (Mask::PKEY_INDEX, ("pkey_index", change.pkey_index.into(), 0, last_pkey, "pkey_tbl_len")),
        (
            Mask::ALT_PATH,
            ("alt_pkey_index", change.alt_pkey_index.into(), 0, last_pkey, "pkey_tbl_len"),
        ),
        (Mask::AV, ("ah_attr.dlid", change.dest.dlid.into(), 0, MULTICAST - 1, peers_lid)),
        (Mask::DEST_QPN, ("dest_qp_num", change.dest_qp_num, 0, 0xff_ffff, "24 bits")),
        (Mask::MIN_RNR_TIMER, ("min_rnr_timer", change.min_rnr_timer.into(), 0, 31, "5 bits")),
        (Mask::RETRY_CNT, ("retry_cnt", change.retry_cnt.into(), 0, 7, "3 bits")),
        (Mask::RNR_RETRY, ("rnr_retry", change.rnr_retry.into(), 0, 7, "7 is for ever")),
        (
            Mask::MAX_DEST_RD_ATOMIC,
            ("max_dest_rd_atomic", change.max_dest_rd_atomic.into(), 0, reads_in, "max_qp_rd_atom"),
        ),
        (
            Mask::PATH_MTU,
            ("path_mtu", change.path_mtu.into(), 1, port.max_mtu, "max_mtu; IBV_MTU_256 is 1"),
        ),
        (
            Mask::MAX_QP_RD_ATOMIC,
            ("max_rd_atomic", change.max_rd_atomic.into(), 0, reads_out, "max_qp_init_rd_atom"),
        ),
        (Mask::TIMEOUT, ("timeout", change.timeout.into(), 0, 31, "5 bits")),
        (Mask::QKEY, ("qkey", change.qkey, 0, PRIVILEGED_QKEY - 1, "more needs CAP_NET_RAW")),
    ];
    let given = bounds.into_iter().filter(|(bit, _)| change.attr_mask.contains(*bit));
    out_of_bounds(out, given.map(|(_, bound)| bound))
}

/// A refused `ibv_modify_qp`.
pub(super) fn modify_qp(
    out: &mut dyn Write,
    kernel: &Kernel,
    (qp_type, from, to): (QpType, QpState, QpState),
    change: &ModifyQp,
) -> fmt::Result {
    let mask = change.attr_mask;
    transition(out, qp_type, from, to, mask)
        .or_else(|| mask.contains(Mask::AV).then(|| address(out, kernel, &change.dest))?)
        .or_else(|| {
            mask.contains(Mask::ALT_PATH)
                .then(|| address(&mut Prefixed(out, "alt_"), kernel, &change.alt_dest))?
        })
        .or_else(|| values(out, kernel, change))
        .unwrap_or_else(|| {
            write!(out, "the driver refused one of {mask}, or the QP has since failed")
        })
}

/// Writes a prefix before whatever comes first.
struct Prefixed<'a>(&'a mut dyn Write, &'static str);

impl Write for Prefixed<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_str(core::mem::take(&mut self.1))?;
        self.0.write_str(text)
    }
}

/// A refused QP.
pub(super) fn create_qp(
    out: &mut dyn Write,
    kernel: &Kernel,
    cap: QpCap,
    has_srq: bool,
) -> fmt::Result {
    let device = kernel.limits();
    let sending = [
        ("cap.max_send_wr", cap.max_send_wr, 0, device.max_qp_wr, "max_qp_wr"),
        ("cap.max_send_sge", cap.max_send_sge, 0, device.max_sge, "max_sge"),
    ];
    let receiving = [
        ("cap.max_recv_wr", cap.max_recv_wr, 0, device.max_qp_wr, "max_qp_wr"),
        ("cap.max_recv_sge", cap.max_recv_sge, 0, device.max_sge, "max_sge"),
    ];
    let any_queue = cap.max_send_wr | cap.max_send_sge | cap.max_recv_wr | cap.max_recv_sge;
    out_of_bounds(out, sending.into_iter().chain(receiving.into_iter().filter(|_| !has_srq)))
        .unwrap_or_else(|| match any_queue {
            0 => write!(out, "cap has no sends and no receives; ask for some of either"),
            _ => write!(
                out,
                "the driver refused cap.max_inline_data {}, or a handle is stale",
                cap.max_inline_data
            ),
        })
}

/// A refused CQ.
pub(super) fn create_cq(
    out: &mut dyn Write,
    kernel: &Kernel,
    depth: u32,
    vector: u32,
) -> fmt::Result {
    let last_vector = kernel.comp_vectors().saturating_sub(1);
    let depth = ("cqe", depth, 1, kernel.limits().max_cqe, "max_cqe");
    out_of_bounds(out, [depth, ("comp_vector", vector, 0, last_vector, "num_comp_vectors")])
        .unwrap_or_else(|| write!(out, "the channel is closed, or belongs to another context"))
}

/// A refused SRQ.
pub(super) fn create_srq(
    out: &mut dyn Write,
    kernel: &Kernel,
    max_wr: u32,
    max_sge: u32,
) -> fmt::Result {
    let device = kernel.limits();
    let depth = ("attr.max_wr", max_wr, 1, device.max_srq_wr, "max_srq_wr");
    out_of_bounds(out, [depth, ("attr.max_sge", max_sge, 1, device.max_srq_sge, "max_srq_sge")])
        .unwrap_or_else(|| write!(out, "the PD's handle is stale"))
}

/// A refused region, at `start` with `length` and `iova`.
pub(super) fn region(
    out: &mut dyn Write,
    kernel: &Kernel,
    errno: Errno,
    (start, length, iova): (u64, u64, u64),
    access: Access,
) -> fmt::Result {
    let device = kernel.limits();
    let changes = access & (Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    let lacks = |flag: Access, limit: u32| if limit == 0 { flag } else { Access::empty() };
    let lacking =
        lacks(Access::REMOTE_ATOMIC, device.atomic_cap) | lacks(Access::MW_BIND, device.max_mw);
    let optional = access - Access::LOCAL_WRITE - Access::OPTIONAL;
    // The flag that a device is likeliest to lack comes first.
    let suspects =
        [access & Access::ON_DEMAND, access & lacking, optional - Access::REMOTE_READ, optional];
    match (errno, locked_memory_limit()) {
        (Errno::ENOMEM | Errno::EPERM, Some(limit)) => write!(
            out,
            "length passes the locked-memory limit of {} KiB; raise it with `ulimit -l unlimited` \
             or memlock in /etc/security/limits.conf",
            limit / 1024
        ),
        (Errno::ENOMEM, _) => {
            write!(out, "no room for it (max_mr is {}); deregister some", device.max_mr)
        }
        (Errno::EFAULT, _) => {
            write!(out, "the whole range must be mapped, and writable if the access writes")
        }
        (Errno::EOPNOTSUPP, _) => {
            let flags = suspects.into_iter().find(|flags| !flags.is_empty()).unwrap_or(access);
            write!(out, "the device lacks {flags}; leave it out")
        }
        _ if length == 0 || length > device.max_mr_size => {
            write!(out, "length must be from 1 to {} (max_mr_size)", device.max_mr_size)
        }
        _ if !changes.is_empty() && !access.contains(Access::LOCAL_WRITE) => {
            write!(out, "{changes} needs LOCAL_WRITE too")
        }
        _ if (start ^ iova) % page_size() as u64 != 0 => {
            write!(out, "iova {iova:#x} must have the address's offset in its page")
        }
        _ => write!(out, "an access flag is unknown, or the PD's handle is stale"),
    }
}

/// Warns of an address that the kernel has accepted, though it names no port.
pub(super) fn check_is_somebodys(kernel: &Kernel, call: &str, to: &QpDest) {
    if to.dlid == 0 && (to.is_global == 0 || to.dgid == [0; 16]) {
        kernel.warn(format_args!(
            "{call}: the destination has LID 0 and a GID of zeros, so nothing sent there arrives; \
             set ah_attr.is_global and grh.dgid, as -g 0 does for the pingpongs and -x 0 for perftest"
        ));
    }
}
