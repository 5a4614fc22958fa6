//! How a QP starts, and the check of its state transitions.
//! These hold for every model, whether or not it uses the rest of the transport.

use ferrule_abi::uverbs::{ModifyQp, QpCap, QueryQpResp};
use ferrule_abi::verbs::{QpAttrMask, QpState, QpType, transition_attributes};

use crate::base::ids::{Cqn, Pdn, Srqn};
use crate::base::refusal::Result;
use crate::{refusal, require};

/// What a QP is created with.
#[allow(missing_docs, reason = "named as in `ibv_qp_init_attr`")]
#[derive(Clone, Copy, Debug)]
pub struct QpInit {
    pub pd: Pdn,
    pub send_cq: Cqn,
    pub recv_cq: Cqn,
    pub srq: Option<Srqn>,
    pub qp_type: QpType,
    pub cap: QpCap,
    pub sq_sig_all: bool,
    pub create_flags: u32,
}

impl QpInit {
    /// What a query reports of these.
    pub fn attributes(&self) -> QueryQpResp {
        let QpCap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } =
            self.cap;
        let mut attr = QueryQpResp { max_send_wr, max_recv_wr, max_send_sge, ..Default::default() };
        (attr.max_recv_sge, attr.max_inline_data) = (max_recv_sge, max_inline_data);
        QueryQpResp { sq_sig_all: self.sq_sig_all.into(), ..attr }
    }
}

/// The states before and after a modify. Drivers believe a caller who states the first.
pub fn transition(present: QpState, change: &ModifyQp) -> (QpState, QpState) {
    let named = |flag, state: u8| change.attr_mask.contains(flag).then_some(QpState(state.into()));
    let from = named(QpAttrMask::CUR_STATE, change.cur_qp_state).unwrap_or(present);
    (from, named(QpAttrMask::STATE, change.qp_state).unwrap_or(from))
}

/// Checks a modify against the table, as the kernel's `ib_modify_qp_is_ok` does for its drivers.
pub fn check_transition(kind: QpType, from: QpState, to: QpState, mask: QpAttrMask) -> Result<()> {
    let can_be_assumed = matches!(from, QpState::RTR | QpState::RTS | QpState::SQD | QpState::SQE);
    require!(
        !mask.contains(QpAttrMask::CUR_STATE) || can_be_assumed,
        EINVAL,
        "IBV_QP_CUR_STATE cannot be {from}"
    );
    let (needed, accepted) = transition_attributes(kind, from, to)
        .ok_or_else(|| refusal!(EINVAL, "a QP cannot go from {from} to {to}"))?;
    let (missing, surplus) = (needed - mask, mask - needed - accepted - QpAttrMask::STATE);
    require!(missing.is_empty(), EINVAL, "going from {from} to {to} also needs {missing:?}");
    require!(surplus.is_empty(), EINVAL, "going from {from} to {to} does not take {surplus:?}");
    Ok(())
}
