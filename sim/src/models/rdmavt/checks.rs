//! What rdmavt refuses in a QP, an address or a send request, in rdmavt's order.

use ferrule_abi::rdmavt::Driver;
use ferrule_abi::uverbs::{ModifyQp, QpDest, QueryDeviceResp};
use ferrule_abi::verbs::{QpAttrMask, QpState, QpType, WcOpcode};

use crate::base::ids::Pdn;
use crate::base::memory::total_len;
use crate::base::refusal::{Result, check_range};
use crate::transport::context::QpContext;
use crate::transport::packet::{
    MAX_MESSAGE, MAX_MTU, MAX_QPN, MTU_256, MTU_4096, MULTICAST_LIDS, Message, SendWr,
};
use crate::transport::qp_state::{QpInit, transition};
use crate::transport::queue_pair::{MIGRATED, Qp};
use crate::{refusal, require};

pub fn new_qp(limits: &QueryDeviceResp, init: &QpInit) -> Result<()> {
    let (cap, flags) = (init.cap, init.create_flags);
    require!(flags == 0, EOPNOTSUPP, "rdmavt takes no QP flags, but got {flags:#x}");
    check_range("max_send_sge", cap.max_send_sge, 0..=limits.max_sge)?;
    check_range("max_send_wr", cap.max_send_wr, 0..=limits.max_qp_wr)?;
    if init.srq.is_none() {
        check_range("max_recv_sge", cap.max_recv_sge, 0..=limits.max_sge)?;
        check_range("max_recv_wr", cap.max_recv_wr, 0..=limits.max_qp_wr)?;
        let total = cap.max_send_sge + cap.max_send_wr + cap.max_recv_sge + cap.max_recv_wr;
        require!(total > 0, EINVAL, "every capacity of the QP is 0");
    }
    require!(init.qp_type != QpType::DRIVER, EOPNOTSUPP, "rdmavt offers only RC, UC and UD");
    Ok(())
}

pub fn address(driver: Driver, &QpDest { sl, static_rate: rate, .. }: &QpDest) -> Result<()> {
    let levels = if driver == Driver::Hfi1 { 32 } else { 16 };
    require!(sl < levels, EINVAL, "sl {sl} is not one of the port's {levels} service levels");
    let is_rate = matches!(rate, 0 | 2..=23);
    require!(is_rate, EINVAL, "static_rate {rate} is not an ibv_rate; 0 means the port's own rate");
    Ok(())
}

/// Checks what the transport does not.
pub fn modify(
    driver: Driver,
    limits: &QueryDeviceResp,
    qp: &QpContext,
    change: &ModifyQp,
) -> Result<()> {
    let mask = change.attr_mask;
    require!(!mask.contains(QpAttrMask::RATE_LIMIT), EOPNOTSUPP, "rdmavt has no rate limit");
    let paths = [(QpAttrMask::AV, &change.dest), (QpAttrMask::ALT_PATH, &change.alt_dest)];
    for (_, path @ QpDest { dlid, .. }) in paths.into_iter().filter(|it| mask.contains(it.0)) {
        require!(
            *dlid < MULTICAST_LIDS.start,
            EINVAL,
            "dlid {dlid:#x} is a multicast LID; a connection needs one below 0xc000"
        );
        address(driver, path)?;
    }
    if mask.contains(QpAttrMask::PATH_MIG_STATE) {
        let (_, to) = transition(qp.state, change);
        check_migration(qp.attr.path_mig_state, change.path_mig_state, to)?;
    }
    check_ranges(limits, change)
}

/// Checks a request whose address handle, if it has one, is in `address_pd`. Returns what it
/// completes as.
pub fn send(
    driver: Driver,
    qp: &Qp,
    request: &SendWr,
    address_pd: Option<Pdn>,
) -> Result<WcOpcode> {
    let (context, &SendWr { opcode, sg_list, .. }) = (&qp.scope.qp, request);
    let (attr, kind, message) = (&context.attr, context.transport, Message::new(request, MAX_MTU));
    check_range("num_sge", sg_list.len() as u32, 0..=attr.max_send_sge)?;
    let operation = driver
        .operation(kind, opcode)
        .ok_or_else(|| refusal!(EINVAL, "{} has no {opcode} on a {kind} QP", driver.name()))?;
    require!(
        !message.is_atomic()
            || sg_list.first().is_some_and(|sge| sge.length >= 8 && sge.addr % 8 == 0),
        EINVAL,
        "an atomic needs a first SGE of at least 8 bytes, aligned to 8"
    );
    require!(
        !message.fetches() || attr.max_rd_atomic > 0,
        EINVAL,
        "{opcode} needs max_rd_atomic above 0; set it when the QP goes to RTS"
    );
    let is_own = address_pd.is_none_or(|pd| pd == context.pd);
    require!(is_own, EINVAL, "the address handle is in another PD than the QP");
    require!(
        qp.requester.sq.outstanding() < attr.max_send_wr,
        ENOMEM,
        "the send queue holds max_send_wr = {} requests; wait for one to complete",
        attr.max_send_wr
    );
    let buffers = qp.scope.resolve_send(opcode, sg_list);
    let length = total_len(&buffers.map_err(|denied| refusal!(EINVAL, "bad lkey: {denied}"))?);
    let most = if kind == QpType::UD { MAX_MTU } else { MAX_MESSAGE };
    require!(length <= most.into(), EINVAL, "the message has {length} bytes; {most} can be sent");
    Ok(operation.completion)
}

fn check_migration(present: u8, wanted: u8, to: QpState) -> Result<()> {
    const REARM: u8 = 1;
    let allowed = wanted == REARM && to == QpState::RTS || wanted == MIGRATED && present != REARM;
    require!(allowed, EINVAL, "path_mig_state cannot go from {present} to {wanted} in {to}");
    Ok(())
}

fn check_ranges(limits: &QueryDeviceResp, change: &ModifyQp) -> Result<()> {
    let (last_pkey, most_reads) = (u32::from(limits.max_pkeys) - 1, limits.max_qp_rd_atom);
    let reads = change.max_dest_rd_atomic;
    let ranges = [
        (QpAttrMask::PKEY_INDEX, "pkey_index", change.pkey_index.into(), 0..=last_pkey),
        (QpAttrMask::ALT_PATH, "alt_pkey_index", change.alt_pkey_index.into(), 0..=last_pkey),
        (QpAttrMask::MIN_RNR_TIMER, "min_rnr_timer", change.min_rnr_timer.into(), 0..=31),
        (QpAttrMask::DEST_QPN, "dest_qp_num", change.dest_qp_num, 0..=MAX_QPN),
        (QpAttrMask::RETRY_CNT, "retry_cnt", change.retry_cnt.into(), 0..=7),
        (QpAttrMask::RNR_RETRY, "rnr_retry", change.rnr_retry.into(), 0..=7),
        (
            QpAttrMask::PATH_MTU,
            "path_mtu",
            change.path_mtu.into(),
            MTU_256.into()..=MTU_4096.into(),
        ),
        (QpAttrMask::MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", reads.into(), 0..=most_reads),
    ];
    let mut named = ranges.into_iter().filter(|(flag, ..)| change.attr_mask.contains(*flag));
    named.try_for_each(|(_, name, value, range)| check_range(name, value, range))
}
