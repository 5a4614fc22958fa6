//! A whole QP, and the verbs that concern both of its halves. A refused modify changes nothing.

use ferrule_abi::uverbs::{ModifyQp, QueryDeviceResp, QueryQpResp};
use ferrule_abi::verbs::{Access, QpAttrMask as Mask, QpState, QpType};

use super::context::Scope;
use super::packet::{MAX_QPN, MTU_256, MTU_4096, Psn};
use super::qp_state::{check_transition, transition};
use super::requester::Requester;
use super::responder::Responder;
use crate::base::refusal::{Result, check_range};
use crate::require;

const MIGRATED: u8 = 0;
const REARM: u8 = 1;

/// A queue pair, borrowed from its device.
pub struct Qp<'a> {
    /// Its context and surroundings.
    pub scope: Scope<'a>,
    /// Its sending half.
    pub requester: &'a mut Requester,
    pub(super) responder: &'a mut Responder,
    pub(super) limits: &'a QueryDeviceResp,
}

impl Qp<'_> {
    /// Changes the attributes that the mask names.
    pub fn modify(&mut self, change: &ModifyQp) -> Result<()> {
        let Scope { qp, port, .. } = &mut self.scope;
        let (transport, quirks, (from, to)) =
            (qp.transport, port.quirks, transition(qp.state, change));
        check_transition(transport, from, to, change.attr_mask)?;
        check_ranges(self.limits, change)?;
        if change.attr_mask.contains(Mask::PATH_MIG_STATE) {
            check_migration(qp.attr.path_mig_state, change.path_mig_state, to)?;
        }

        if qp.state == QpState::RESET {
            port.connections += 1;
            qp.connection = port.connections;
        }
        match to {
            QpState::RESET => self.reset(),
            QpState::ERR => self.scope.flush(),
            _ => qp.state = to,
        }
        self.store(change);
        match (from, to, quirks.own_request) {
            (QpState::RTR, QpState::RTS, Some(opcode)) if transport == QpType::RC => {
                self.requester.sq.post_own(&mut self.scope, opcode);
            }
            (QpState::SQD, QpState::RTS, _) if !quirks.resumes_at_next_post => {
                self.scope.schedule()
            }
            _ => {}
        }
        Ok(())
    }

    fn store(&mut self, change: &ModifyQp) {
        let (attr, mask) = (&mut self.scope.qp.attr, change.attr_mask);
        macro_rules! copy {
            ($($flag:ident: $($field:ident)+;)*) => {$(
                if mask.contains(Mask::$flag) {
                    $(attr.$field = change.$field;)+
                }
            )*};
        }
        copy! {
            ACCESS_FLAGS: qp_access_flags;
            ALT_PATH: alt_dest alt_pkey_index alt_port_num;
            AV: dest;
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
            self.requester.sq.set_psn(Psn::new(change.sq_psn));
        }
        if mask.contains(Mask::RQ_PSN) {
            self.responder.expected = Psn::new(change.rq_psn);
            attr.rq_psn = self.responder.expected.get();
        }
    }

    /// Every attribute, whatever the caller's mask.
    pub fn query(&self) -> QueryQpResp {
        let (qp, sq) = (&self.scope.qp, &self.requester.sq);
        QueryQpResp {
            qp_state: qp.state.0 as u8,
            cur_qp_state: qp.state.0 as u8,
            sq_psn: sq.psn(sq.posted).get(),
            sq_draining: (qp.state == QpState::SQD && sq.acked < sq.sent).into(),
            ..qp.attr
        }
    }

    /// Discards the sends with no completions. Most attributes survive, and the receive queue is
    /// left to the model.
    pub(super) fn reset(&mut self) {
        self.scope.stop_timer();
        let Scope { qp, port, .. } = &mut self.scope;
        port.engine.forget(qp.number);
        (*self.requester, *self.responder) = Default::default();
        (qp.state, qp.held) = (QpState::RESET, None);
        qp.attr = QueryQpResp {
            dest_qp_num: 0,
            qkey: 0,
            qp_access_flags: Access::empty(),
            rq_psn: 0,
            path_mig_state: MIGRATED,
            ..qp.attr
        };
    }
}

fn check_migration(present: u8, wanted: u8, to: QpState) -> Result<()> {
    let allowed = wanted == REARM && to == QpState::RTS || wanted == MIGRATED && present != REARM;
    require!(allowed, EINVAL, "path_mig_state cannot go from {present} to {wanted} in {to}");
    Ok(())
}

fn check_ranges(limits: &QueryDeviceResp, change: &ModifyQp) -> Result<()> {
    let (last_pkey, most_reads) = (u32::from(limits.max_pkeys) - 1, limits.max_qp_rd_atom);
    let reads = change.max_dest_rd_atomic;
    let ranges = [
        (Mask::PKEY_INDEX, "pkey_index", change.pkey_index.into(), 0..=last_pkey),
        (Mask::ALT_PATH, "alt_pkey_index", change.alt_pkey_index.into(), 0..=last_pkey),
        (Mask::MIN_RNR_TIMER, "min_rnr_timer", change.min_rnr_timer.into(), 0..=31),
        (Mask::DEST_QPN, "dest_qp_num", change.dest_qp_num, 0..=MAX_QPN),
        (Mask::RETRY_CNT, "retry_cnt", change.retry_cnt.into(), 0..=7),
        (Mask::RNR_RETRY, "rnr_retry", change.rnr_retry.into(), 0..=7),
        (Mask::PATH_MTU, "path_mtu", change.path_mtu.into(), MTU_256.into()..=MTU_4096.into()),
        (Mask::MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", reads.into(), 0..=most_reads),
    ];
    let mut named = ranges.into_iter().filter(|(flag, ..)| change.attr_mask.contains(*flag));
    named.try_for_each(|(_, name, value, range)| check_range(name, value, range))
}
