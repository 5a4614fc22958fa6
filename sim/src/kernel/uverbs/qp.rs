//! Verbs on queue pairs.

use ferrule_abi::uverbs::{ModifyQp, QpCap, QueryQp, QueryQpResp};
use ferrule_abi::verbs::{CountedOps, LinkLayer, QpAttrMask, QpState, QpType};

use super::address::normalise;
use super::command::Command;
use super::events::Audience;
use super::handles::{Handle, Object, Qp};
use crate::base::fault;
use crate::base::host::Subject;
use crate::base::ids::Qpn;
use crate::base::refusal::Result;
use crate::transport::qp_state::{QpInit, transition};
use crate::{refusal, require};

/// Set in the Q_Keys that only privileged processes may use.
const CONTROLLED_QKEY: u32 = 1 << 31;
const PSN_MASK: u32 = (1 << 24) - 1;

/// A request for a QP, in any of its three wire forms.
pub(super) struct NewQp {
    pub pd: Handle,
    pub send_cq: Handle,
    pub recv_cq: Handle,
    pub srq: Option<Handle>,
    pub qp_type: u32,
    pub cap: QpCap,
    pub sq_sig_all: bool,
    pub create_flags: u32,
    pub audience: Audience,
}

fn transport(number: u32) -> Result<QpType> {
    match QpType(number) {
        kind @ (QpType::RC | QpType::UC | QpType::UD | QpType::DRIVER) => Ok(kind),
        kind if kind.name().is_some() => Err(refusal!(EOPNOTSUPP, "this device has no {kind} QPs")),
        kind => Err(refusal!(EINVAL, "there is no QP type {kind}")),
    }
}

impl Command<'_> {
    pub fn create_qp(&mut self, new: &NewQp) -> Result<(Handle, Qpn, QpCap)> {
        let handles = &self.file.handles;
        let init = QpInit {
            qp_type: transport(new.qp_type)?,
            srq: new.srq.map(|srq| handles.srq(srq)).transpose()?,
            recv_cq: handles.cq(new.recv_cq)?,
            send_cq: handles.cq(new.send_cq)?,
            pd: handles.pd(new.pd)?,
            cap: new.cap,
            sq_sig_all: new.sq_sig_all,
            create_flags: new.create_flags,
        };
        let what = (fault::Call::Qp, Subject::Qp as _);
        let (number, cap) =
            self.create(what, new.audience, |driver, call| driver.create_qp(call, &init))?;
        let uses: Vec<_> = [new.pd, new.send_cq, new.recv_cq].into_iter().chain(new.srq).collect();
        let qp =
            Qp { number, kind: init.qp_type, groups: Vec::new(), counted: CountedOps::empty() };
        Ok((self.file.handles.insert(Object::Qp(qp), &uses), number, cap))
    }

    pub fn modify_qp(&mut self, wire: &ModifyQp, known: QpAttrMask) -> Result<()> {
        let mask = wire.attr_mask;
        require!(
            known.contains(mask),
            EOPNOTSUPP,
            "QP attributes {} are unknown to this command",
            QpAttrMask(mask.0 & !known.0)
        );
        let qp = self.file.handles.qp(wire.qp_handle)?.number;
        let psn_mask =
            if self.link_layer() == LinkLayer::UNSPECIFIED { u32::MAX } else { PSN_MASK };
        let mut change = ModifyQp {
            rq_psn: wire.rq_psn & psn_mask,
            sq_psn: wire.sq_psn & psn_mask,
            dest: normalise(wire.dest),
            alt_dest: normalise(wire.alt_dest),
            ..*wire
        };
        self.check_modify(&mut change)?;
        // A new path names its port, except on the way to RTR, where the port is already set.
        let enters_rtr = mask.contains(QpAttrMask::STATE) && wire.qp_state == QpState::RTR.0 as u8;
        if mask.contains(QpAttrMask::AV) && !enters_rtr {
            change.attr_mask |= QpAttrMask::PORT;
            change.port_num = change.dest.port_num;
        }
        self.drive(|driver, call| driver.modify_qp(call, qp, &change))
    }

    fn check_modify(&self, change: &mut ModifyQp) -> Result<()> {
        let (mask, qkey, (from, to)) =
            (change.attr_mask, change.qkey, transition(QpState::RESET, change));
        require!(from.max(to) <= QpState::ERR, EINVAL, "there is no QP state {}", from.max(to).0);
        if mask.contains(QpAttrMask::PORT) {
            self.check_port(change.port_num.into())?;
        }
        if mask.contains(QpAttrMask::AV) {
            change.dest = self.resolve_address(change.dest)?;
        }
        if mask.contains(QpAttrMask::ALT_PATH) {
            self.check_port(change.alt_port_num.into())?;
            self.resolve_address(change.alt_dest)?;
            let is_infiniband = self.link_layer() == LinkLayer::INFINIBAND;
            require!(is_infiniband, EINVAL, "only InfiniBand ports have alternate paths");
        }
        if mask.contains(QpAttrMask::QKEY) && qkey & CONTROLLED_QKEY != 0 {
            let may = self.process.may_use_controlled_qkeys();
            require!(may, EPERM, "Q_Key {qkey:#x} has its top bit set, which needs CAP_NET_RAW");
        }
        Ok(())
    }

    pub fn query_qp(&mut self, query: &QueryQp) -> Result<QueryQpResp> {
        let qp = self.file.handles.qp(query.qp_handle)?.number;
        self.drive(|driver, call| driver.query_qp(call, qp, query.attr_mask))
    }

    pub fn attach_counter(
        &mut self,
        qp_handle: Handle,
        counter_handle: Handle,
        operations: CountedOps,
    ) -> Result<()> {
        let counter = self.file.handles.counter(counter_handle)?;
        let &mut Qp { number, counted, .. } = self.file.handles.qp(qp_handle)?;
        require!(
            !operations.is_empty() && CountedOps::all().contains(operations),
            EINVAL,
            "a counter cannot count operations {operations}"
        );
        require!(
            !counted.intersects(operations),
            EBUSY,
            "operations {} of the QP already have a counter",
            counted & operations
        );
        self.driver.completion_counters(self.node())?.attach(counter, number, operations)?;
        self.file.handles.qp(qp_handle)?.counted |= operations;
        self.file.handles.link(qp_handle, counter_handle);
        Ok(())
    }
}
