//! Which QP state transitions the verbs allow, and the attributes that each needs and accepts.

use ferrule_abi::verbs::QpAttrMask;

use crate::base::refusal::Result;
use crate::{refusal, require};

/// A QP's state, numbered as `ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QpState {
    /// Newly created or reset.
    #[default]
    Reset,
    /// Initialised.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// Send queue drained.
    Sqd,
    /// Send queue in error.
    Sqe,
    /// In error.
    Err,
}

impl QpState {
    /// The state with this number.
    pub fn from_wire(number: u8) -> Option<Self> {
        [Self::Reset, Self::Init, Self::Rtr, Self::Rts, Self::Sqd, Self::Sqe, Self::Err]
            .get(usize::from(number))
            .copied()
    }
}

/// A QP's transport, numbered as `ibv_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    /// Reliable connection.
    Rc = 2,
    /// Unreliable connection.
    Uc = 3,
    /// Unreliable datagram.
    Ud = 4,
    /// A transport that the driver's own input names.
    Driver = 0xff,
}

/// The attributes that a transition needs, and those that it also accepts.
fn attributes(kind: QpType, from: QpState, to: QpState) -> Option<(QpAttrMask, QpAttrMask)> {
    use QpAttrMask as M;
    use QpState::{Err, Init, Reset, Rtr, Rts, Sqd, Sqe};

    let pick = |datagram: M, connected: M, reliable_too: M| match kind {
        QpType::Ud => datagram,
        QpType::Uc => connected,
        QpType::Rc => connected | reliable_too,
        QpType::Driver => M::empty(),
    };
    let none = M::empty();
    let binding =
        pick(M::PKEY_INDEX | M::PORT | M::QKEY, M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS, none);
    let migration = M::ALT_PATH | M::ACCESS_FLAGS | M::PATH_MIG_STATE;
    let sending = pick(M::CUR_STATE | M::QKEY, M::CUR_STATE | migration, M::MIN_RNR_TIMER);
    let retries = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let responder = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;

    Some(match (from, to) {
        (Reset, Err) => return None,
        (_, Reset | Err) => (none, none),
        (Reset, Init) => (binding, none),
        (Init, Init) => (none, binding),
        (Init, Rtr) => (
            pick(none, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN, responder),
            pick(M::PKEY_INDEX | M::QKEY, M::ALT_PATH | M::ACCESS_FLAGS | M::PKEY_INDEX, none),
        ),
        (Rtr, Rts) => (pick(M::SQ_PSN, M::SQ_PSN, retries), sending),
        (Rts | Sqd, Rts) => (none, sending),
        (Rts, Sqd) => (none, pick(M::EN_SQD_ASYNC_NOTIFY, M::EN_SQD_ASYNC_NOTIFY, none)),
        (Sqd, Sqd) => (
            none,
            pick(
                M::PKEY_INDEX | M::QKEY,
                M::AV | M::PKEY_INDEX | migration,
                M::PORT | retries | responder,
            ),
        ),
        (Sqe, Rts) if kind == QpType::Rc => (none, none),
        (Sqe, Rts) => (none, pick(M::CUR_STATE | M::QKEY, M::CUR_STATE | M::ACCESS_FLAGS, none)),
        _ => return None,
    })
}

/// Checks a modify against the table, as the kernel's `ib_modify_qp_is_ok` does for its drivers.
pub fn check_transition(kind: QpType, from: QpState, to: QpState, mask: QpAttrMask) -> Result<()> {
    check_attributes(from, to, mask, attributes(kind, from, to))
}

/// Checks a modify against one row of a table: the attributes needed and those also accepted, or
/// `None` where the transition does not exist. This serves transports with a table of their own.
pub fn check_attributes(
    from: QpState,
    to: QpState,
    mask: QpAttrMask,
    row: Option<(QpAttrMask, QpAttrMask)>,
) -> Result<()> {
    let can_be_assumed = matches!(from, QpState::Rtr | QpState::Rts | QpState::Sqd | QpState::Sqe);
    require!(
        !mask.contains(QpAttrMask::CUR_STATE) || can_be_assumed,
        EINVAL,
        "IBV_QP_CUR_STATE cannot be {from:?}"
    );
    let (needed, accepted) =
        row.ok_or_else(|| refusal!(EINVAL, "a QP cannot go from {from:?} to {to:?}"))?;
    let (missing, surplus) = (needed - mask, mask - needed - accepted - QpAttrMask::STATE);
    require!(missing.is_empty(), EINVAL, "going from {from:?} to {to:?} also needs {missing:?}");
    require!(surplus.is_empty(), EINVAL, "going from {from:?} to {to:?} does not take {surplus:?}");
    Ok(())
}
