//! Modifying and querying a QP. A modify that is refused changes nothing.

use ferrule_abi::rdmavt::Transport;
use ferrule_abi::uverbs::QueryDeviceResp;
use ferrule_abi::verbs::QpAttrMask as Mask;

use super::adapter::{MTU_256, MTU_4096};
use super::address;
use super::packet::Psn;
use super::qp::Qp;
use super::scope::Scope;
use crate::base::refusal::Result;
use crate::kernel::driver::QpAttr;
use crate::require;
use crate::transport::qp_state::{QpState, QpType, check_transition};

/// The largest QP number.
pub const MAX_QPN: u32 = 0xff_ffff;

const MIGRATED: u8 = 0;
const REARM: u8 = 1;

impl Qp {
    /// Changes the attributes that `mask` names.
    pub fn modify(
        &mut self,
        scope: &mut Scope,
        limits: &QueryDeviceResp,
        attr: &QpAttr,
        mask: Mask,
    ) -> Result<()> {
        // rdmavt believes a caller who states the current state.
        let from =
            if mask.contains(Mask::CUR_STATE) { attr.cur_qp_state } else { self.attr.qp_state };
        let to = if mask.contains(Mask::STATE) { attr.qp_state } else { from };
        let kind = match self.transport {
            Transport::Rc => QpType::Rc,
            Transport::Uc => QpType::Uc,
            Transport::Ud => QpType::Ud,
        };
        check_transition(kind, from, to, mask)?;
        check_ranges(limits, attr, mask)?;
        for (flag, path) in [(Mask::AV, &attr.ah_attr), (Mask::ALT_PATH, &attr.alt_ah_attr)] {
            if mask.contains(flag) {
                address::check_path(scope.port.driver, path)?;
            }
        }
        if mask.contains(Mask::PATH_MIG_STATE) {
            self.check_migration(attr.path_mig_state, to)?;
        }

        match to {
            QpState::Reset => self.reset(scope),
            QpState::Err => self.flush(scope),
            // Returning to RTS does not restart the send queue: the next post does.
            _ => self.attr.qp_state = to,
        }
        self.store(attr, mask);
        if (self.transport, from, to) == (Transport::Rc, QpState::Rtr, QpState::Rts) {
            self.post_negotiation(scope);
        }
        Ok(())
    }

    fn check_migration(&self, wanted: u8, to: QpState) -> Result<()> {
        let allowed = match wanted {
            REARM => to == QpState::Rts,
            MIGRATED => self.attr.path_mig_state != REARM,
            _ => false,
        };
        let present = self.attr.path_mig_state;
        require!(allowed, EINVAL, "path_mig_state cannot go from {present} to {wanted} in {to:?}");
        Ok(())
    }

    fn store(&mut self, attr: &QpAttr, mask: Mask) {
        macro_rules! copy {
            ($($flag:ident: $($field:ident)+;)*) => {$(
                if mask.contains(Mask::$flag) {
                    $(self.attr.$field = attr.$field;)+
                }
            )*};
        }
        copy! {
            ACCESS_FLAGS: qp_access_flags;
            ALT_PATH: alt_ah_attr alt_pkey_index alt_port_num;
            AV: ah_attr;
            DEST_QPN: dest_qp_num;
            MAX_DEST_RD_ATOMIC: max_dest_rd_atomic;
            MAX_QP_RD_ATOMIC: max_rd_atomic;
            MIN_RNR_TIMER: min_rnr_timer;
            PATH_MIG_STATE: path_mig_state;
            PATH_MTU: path_mtu;
            PKEY_INDEX: pkey_index;
            PORT: port_num;
            QKEY: qkey;
            RETRY_CNT: retry_cnt;
            RNR_RETRY: rnr_retry;
            TIMEOUT: timeout;
        }
        if mask.contains(Mask::SQ_PSN) {
            self.sq.set_psn(Psn::new(attr.sq_psn));
        }
        if mask.contains(Mask::RQ_PSN) {
            self.responder.expected = Psn::new(attr.rq_psn);
            self.attr.rq_psn = self.responder.expected.get();
        }
    }

    /// Every attribute, whatever the caller's mask.
    pub fn query(&self) -> QpAttr {
        QpAttr {
            cur_qp_state: self.attr.qp_state,
            sq_psn: self.sq.psn(self.sq.posted).get(),
            sq_draining: self.attr.qp_state == QpState::Sqd && self.sq.acked < self.sq.sent,
            ..self.attr
        }
    }
}

fn check_ranges(limits: &QueryDeviceResp, attr: &QpAttr, mask: Mask) -> Result<()> {
    let last_pkey = u32::from(limits.max_pkeys) - 1;
    let ranges = [
        (Mask::PKEY_INDEX, "pkey_index", attr.pkey_index.into(), 0, last_pkey),
        (Mask::ALT_PATH, "alt_pkey_index", attr.alt_pkey_index.into(), 0, last_pkey),
        (Mask::MIN_RNR_TIMER, "min_rnr_timer", attr.min_rnr_timer.into(), 0, 31),
        (Mask::DEST_QPN, "dest_qp_num", attr.dest_qp_num, 0, MAX_QPN),
        (Mask::RETRY_CNT, "retry_cnt", attr.retry_cnt.into(), 0, 7),
        (Mask::RNR_RETRY, "rnr_retry", attr.rnr_retry.into(), 0, 7),
        (Mask::PATH_MTU, "path_mtu", attr.path_mtu.into(), MTU_256.into(), MTU_4096.into()),
        (
            Mask::MAX_DEST_RD_ATOMIC,
            "max_dest_rd_atomic",
            attr.max_dest_rd_atomic.into(),
            0,
            limits.max_qp_rd_atom,
        ),
    ];
    for (flag, name, value, least, most) in ranges {
        require!(
            !mask.contains(flag) || (least..=most).contains(&value),
            EINVAL,
            "{name} is {value}, but must be from {least} to {most}"
        );
    }
    Ok(())
}
