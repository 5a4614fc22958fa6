//! Which changes of state RC allows, and which attributes each takes.

use std::fmt;

use ferrule_abi::verbs::{QpAttr, QpAttrMask as Mask, QpState};

/// The most that `max_rd_atomic` and `max_dest_rd_atomic` may be.
pub const MAX_RD_ATOMIC: u8 = 16;

/// Why `ibv_modify_qp` is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadChange {
    /// There is no way from the one state to the other.
    Transition(QpState, QpState),
    /// The change needs these attributes too.
    Missing(Mask),
    /// The change does not take these.
    Surplus(Mask),
    /// An attribute, its value, and the least and most that it may be.
    Value(&'static str, u32, [u32; 2]),
}

impl fmt::Display for BadChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transition(from, to) => write!(f, "an RC QP can't go from {from} to {to}"),
            Self::Missing(mask) => write!(f, "this change of state also needs {mask}"),
            Self::Surplus(mask) => write!(f, "this change of state does not take {mask}"),
            Self::Value(name, value, [least, most]) => {
                write!(f, "{name} is {value}; it must be from {least} to {most}")
            }
        }
    }
}

/// The attributes that a transition needs, and those that it also takes. There is one path, so
/// there is no alternate, and it stays as it was at RTR.
fn masks(from: QpState, to: QpState) -> Option<(Mask, Mask)> {
    let binding = Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS;
    let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
    let responder = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let requester = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
    let running = Mask::CUR_STATE | Mask::ACCESS_FLAGS | Mask::MIN_RNR_TIMER | Mask::PATH_MIG_STATE;
    let none = Mask::empty();
    Some(match (from, to) {
        (QpState::RESET, QpState::ERR) => return None,
        (_, QpState::RESET | QpState::ERR) => (none, none),
        (QpState::RESET, QpState::INIT) => (binding, none),
        (QpState::INIT, QpState::INIT) => (none, binding),
        (QpState::INIT, QpState::RTR) => (path | responder, Mask::ACCESS_FLAGS | Mask::PKEY_INDEX),
        (QpState::RTR, QpState::RTS) => (Mask::SQ_PSN | requester, running),
        (QpState::RTS | QpState::SQD, QpState::RTS) => (none, running),
        (QpState::RTS, QpState::SQD) => (none, Mask::EN_SQD_ASYNC_NOTIFY),
        (QpState::SQD, QpState::SQD) => (none, binding | responder | requester),
        _ => return None,
    })
}

/// `current` with the attributes of `change` that `mask` names.
pub fn apply(current: &QpAttr, change: &QpAttr, mask: Mask) -> Result<QpAttr, BadChange> {
    let mut attr = *current;
    let within = |name, value: u32, range @ [least, most]: [u32; 2]| {
        (least..=most).contains(&value).then_some(()).ok_or(BadChange::Value(name, value, range))
    };
    if mask.contains(Mask::STATE) {
        attr.qp_state = change.qp_state;
    }
    let (from, to) = (current.qp_state, attr.qp_state);
    let (needed, taken) = masks(from, to).ok_or(BadChange::Transition(from, to))?;
    let (missing, surplus) = (needed - mask, mask - needed - taken - Mask::STATE);
    if !missing.is_empty() {
        return Err(BadChange::Missing(missing));
    }
    if !surplus.is_empty() {
        return Err(BadChange::Surplus(surplus));
    }
    macro_rules! take {
        ($($bit:ident: $field:ident $($range:expr)?;)*) => {$(
            if mask.contains(Mask::$bit) {
                $(within(stringify!($field), change.$field.into(), $range)?;)?
                attr.$field = change.$field;
            }
        )*};
    }
    attr.en_sqd_async_notify = 0;
    take! {
        EN_SQD_ASYNC_NOTIFY: en_sqd_async_notify;
        ACCESS_FLAGS: qp_access_flags;
        PKEY_INDEX: pkey_index [0, 0];
        PORT: port_num [1, 1];
        AV: ah_attr;
        PATH_MTU: path_mtu [1, 5];
        TIMEOUT: timeout;
        RETRY_CNT: retry_cnt [0, 7];
        RNR_RETRY: rnr_retry [0, 7];
        RQ_PSN: rq_psn;
        SQ_PSN: sq_psn;
        MAX_QP_RD_ATOMIC: max_rd_atomic;
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic [0, MAX_RD_ATOMIC.into()];
        MIN_RNR_TIMER: min_rnr_timer [0, 31];
        DEST_QPN: dest_qp_num [0, 0xff_ffff];
    }
    attr.rq_psn &= 0xff_ffff;
    attr.sq_psn &= 0xff_ffff;
    Ok(attr)
}
