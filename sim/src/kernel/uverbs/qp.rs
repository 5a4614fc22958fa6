//! Verbs on queue pairs.

use ferrule_abi::uverbs::{CreateQpResp, ModifyQp, QpCap, QueryQp, QueryQpResp};
use ferrule_abi::verbs::{self, CountedOps, LinkLayer, QpAttrMask};

use super::command::Command;
use super::events::Audience;
use super::handles::{Handle, Object, Qp};
use crate::base::fault;
use crate::base::host::Subject;
use crate::base::refusal::Result;
use crate::kernel::driver::{QpAttr, QpInit};
use crate::transport::qp_state::{QpState, QpType};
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
    match verbs::QpType(number) {
        verbs::QpType::RC => Ok(QpType::Rc),
        verbs::QpType::UC => Ok(QpType::Uc),
        verbs::QpType::UD => Ok(QpType::Ud),
        verbs::QpType::DRIVER => Ok(QpType::Driver),
        kind if kind.name().is_some() => Err(refusal!(EOPNOTSUPP, "this device has no {kind} QPs")),
        kind => Err(refusal!(EINVAL, "there is no QP type {kind}")),
    }
}

/// A state from a modify, which is checked only if the mask names it.
fn state(number: u8, is_named: bool) -> Result<QpState> {
    let state = if is_named { QpState::from_wire(number) } else { Some(QpState::Reset) };
    state.ok_or_else(|| refusal!(EINVAL, "there is no QP state {number}"))
}

impl Command<'_> {
    pub fn create_qp(&mut self, new: &NewQp) -> Result<CreateQpResp> {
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
        let qp_handle = self.file.handles.insert(Object::Qp(qp), &uses);
        let QpCap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } = cap;
        Ok(CreateQpResp {
            qp_handle,
            qpn: number.0,
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            max_inline_data,
            reserved: 0,
        })
    }

    pub fn modify_qp(&mut self, wire: &ModifyQp, known: QpAttrMask) -> Result<()> {
        let mut mask = wire.attr_mask;
        require!(
            known.contains(mask),
            EOPNOTSUPP,
            "QP attributes {} are unknown to this command",
            QpAttrMask(mask.0 & !known.0)
        );
        let qp = self.file.handles.qp(wire.qp_handle)?.number;
        let psn_mask =
            if self.link_layer() == LinkLayer::UNSPECIFIED { u32::MAX } else { PSN_MASK };
        let mut attr = QpAttr {
            qp_state: state(wire.qp_state, mask.contains(QpAttrMask::STATE))?,
            cur_qp_state: state(wire.cur_qp_state, mask.contains(QpAttrMask::CUR_STATE))?,
            path_mtu: wire.path_mtu,
            path_mig_state: wire.path_mig_state,
            qkey: wire.qkey,
            rq_psn: wire.rq_psn & psn_mask,
            sq_psn: wire.sq_psn & psn_mask,
            dest_qp_num: wire.dest_qp_num,
            qp_access_flags: wire.qp_access_flags,
            ah_attr: wire.dest.into(),
            alt_ah_attr: wire.alt_dest.into(),
            pkey_index: wire.pkey_index,
            alt_pkey_index: wire.alt_pkey_index,
            en_sqd_async_notify: wire.en_sqd_async_notify != 0,
            max_rd_atomic: wire.max_rd_atomic,
            max_dest_rd_atomic: wire.max_dest_rd_atomic,
            min_rnr_timer: wire.min_rnr_timer,
            port_num: wire.port_num,
            timeout: wire.timeout,
            retry_cnt: wire.retry_cnt,
            rnr_retry: wire.rnr_retry,
            alt_port_num: wire.alt_port_num,
            alt_timeout: wire.alt_timeout,
            ..Default::default()
        };
        self.check_modify(&attr, mask)?;
        // A new path names its port, except on the way to RTR, where the port is already set.
        if mask.contains(QpAttrMask::AV) && attr.qp_state != QpState::Rtr {
            mask |= QpAttrMask::PORT;
            attr.port_num = attr.ah_attr.port_num;
        }
        self.drive(|driver, call| driver.modify_qp(call, qp, &attr, mask))
    }

    fn check_modify(&self, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        if mask.contains(QpAttrMask::PORT) {
            self.check_port(attr.port_num.into())?;
        }
        if mask.contains(QpAttrMask::AV) {
            self.check_address(&attr.ah_attr)?;
        }
        if mask.contains(QpAttrMask::ALT_PATH) {
            self.check_port(attr.alt_port_num.into())?;
            self.check_address(&attr.alt_ah_attr)?;
            require!(
                self.link_layer() == LinkLayer::INFINIBAND,
                EINVAL,
                "only InfiniBand ports have alternate paths"
            );
        }
        if mask.contains(QpAttrMask::QKEY) && attr.qkey & CONTROLLED_QKEY != 0 {
            require!(
                self.process.may_use_controlled_qkeys(),
                EPERM,
                "Q_Key {:#x} has its top bit set, which needs CAP_NET_RAW",
                attr.qkey
            );
        }
        Ok(())
    }

    pub fn query_qp(&mut self, query: &QueryQp) -> Result<QueryQpResp> {
        let qp = self.file.handles.qp(query.qp_handle)?.number;
        let attr = self.drive(|driver, call| driver.query_qp(call, qp, query.attr_mask))?;
        Ok(QueryQpResp {
            dest: attr.ah_attr.into(),
            alt_dest: attr.alt_ah_attr.into(),
            max_send_wr: attr.cap.max_send_wr,
            max_recv_wr: attr.cap.max_recv_wr,
            max_send_sge: attr.cap.max_send_sge,
            max_recv_sge: attr.cap.max_recv_sge,
            max_inline_data: attr.cap.max_inline_data,
            qkey: attr.qkey,
            rq_psn: attr.rq_psn,
            sq_psn: attr.sq_psn,
            dest_qp_num: attr.dest_qp_num,
            qp_access_flags: attr.qp_access_flags,
            pkey_index: attr.pkey_index,
            alt_pkey_index: attr.alt_pkey_index,
            qp_state: attr.qp_state as u8,
            cur_qp_state: attr.cur_qp_state as u8,
            path_mtu: attr.path_mtu,
            path_mig_state: attr.path_mig_state,
            sq_draining: attr.sq_draining.into(),
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            min_rnr_timer: attr.min_rnr_timer,
            port_num: attr.port_num,
            timeout: attr.timeout,
            retry_cnt: attr.retry_cnt,
            rnr_retry: attr.rnr_retry,
            alt_port_num: attr.alt_port_num,
            alt_timeout: attr.alt_timeout,
            sq_sig_all: attr.sq_sig_all.into(),
            reserved: [0; 5],
        })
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
        self.drive(|driver, call| driver.attach_counter(call, number, counter, operations))?;
        self.file.handles.qp(qp_handle)?.counted |= operations;
        self.file.handles.link(qp_handle, counter_handle);
        Ok(())
    }
}
