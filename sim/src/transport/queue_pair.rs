//! A whole QP, and the verbs that concern both of its halves. A refused modify changes nothing.

use ferrule_abi::uverbs::{ModifyQp, QueryQpResp};
use ferrule_abi::verbs::{Access, QpAttrMask as Mask, QpState, QpType};

use super::context::Scope;
use super::packet::Psn;
use super::qp_state::{check_transition, transition};
use super::requester::Requester;
use super::responder::Responder;
use crate::base::refusal::Result;

/// The `path_mig_state` of a QP that has no alternate path.
pub const MIGRATED: u8 = 0;

/// A queue pair, borrowed from its device.
pub struct Qp<'a> {
    /// Its context and surroundings.
    pub scope: Scope<'a>,
    /// Its sending half.
    pub requester: &'a mut Requester,
    pub(super) responder: &'a mut Responder,
}

impl Qp<'_> {
    /// Changes the attributes that the mask names. The model has checked that `path_mtu` is an MTU.
    pub fn modify(&mut self, change: &ModifyQp) -> Result<()> {
        let Scope { qp, port, .. } = &mut self.scope;
        let (transport, quirks, (from, to)) =
            (qp.transport, port.quirks, transition(qp.state, change));
        check_transition(transport, from, to, change.attr_mask)?;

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
            (QpState::RTS, QpState::SQD, _) if !quirks.hides_drain => {
                self.scope.qp.is_draining = true;
                self.scope.schedule();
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

    /// Discards the sends with no completions. The receive queue is left to the model.
    pub(super) fn reset(&mut self) {
        self.scope.stop_timer();
        let Scope { qp, port, .. } = &mut self.scope;
        port.engine.forget(qp.number);
        let psn = self.requester.sq.psn(self.requester.sq.posted);
        (*self.requester, *self.responder) = Default::default();
        (qp.state, qp.held) = (QpState::RESET, None);
        if !port.quirks.reset_clears_attributes {
            return self.requester.sq.set_psn(psn);
        }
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
