//! Queue pairs: reading and changing their attributes.

use ferrule_abi::uverbs::{ModifyQp, QpDest, QueryQp, QueryQpResp};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{AhAttr, Gid, QpAttr, QpAttrMask, QpState};

use super::{Object, diagnosis};
use crate::kernel::DriverData;
use crate::log::diagnose;
use crate::{Errno, Result, copy_fields, explain, refuse};

/// The attributes that an `ibv_modify_qp` sets, in the kernel's form.
pub struct QpChange(pub ModifyQp);

impl QpChange {
    /// A move to `state` that sets nothing else.
    pub fn to(state: QpState) -> Self {
        Self(ModifyQp {
            attr_mask: QpAttrMask::STATE,
            qp_state: state.0 as u8,
            ..Default::default()
        })
    }

    /// The attributes in the application's form. Those that the mask doesn't name are zero.
    pub fn attributes(&self) -> QpAttr {
        let change = &self.0;
        let (qp_state, ah_attr) = (QpState(change.qp_state.into()), address(&change.dest));
        let mut attr = QpAttr { qp_state, ah_attr, ..Default::default() };
        copy_fields!(attr, change: path_mtu qkey rq_psn sq_psn dest_qp_num qp_access_flags
            pkey_index en_sqd_async_notify max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num
            timeout retry_cnt rnr_retry);
        attr
    }

    /// The state to move to, if that is among the attributes.
    pub fn state(&self) -> Option<QpState> {
        self.0.attr_mask.contains(QpAttrMask::STATE).then_some(QpState(self.0.qp_state.into()))
    }
}

/// The plain commands carry no attribute from `RATE_LIMIT` up.
fn check_mask(mask: QpAttrMask) -> Result<()> {
    if mask.bits() < QpAttrMask::RATE_LIMIT.bits() {
        return Ok(());
    }
    Err(refuse!(EOPNOTSUPP, "attribute mask {mask} has RATE_LIMIT or an unknown bit; leave it out"))
}

impl<T> Object<VerbsQp, T> {
    /// Has the kernel make a change, and notes the new state.
    pub fn modify(&self, change: &QpChange) -> Result<()> {
        let mask = change.0.attr_mask;
        check_mask(mask)?;
        let command = ModifyQp { qp_handle: self.handle(), ..change.0 };
        let (number, qp_type, from) = (self.number(), self.qp_type(), self.qp_state());
        let to = change.state().unwrap_or(from);
        let kernel = self.kernel();
        kernel.execute(command, DriverData::none()).map_err(|errno| match errno {
            Errno::EINVAL | Errno::EOPNOTSUPP | Errno::EPERM => diagnose(errno, |out| {
                write!(out, "{qp_type} QP {number} can't go from {from} to {to}: ")?;
                diagnosis::modify_qp(out, kernel, (qp_type, from, to), &command)
            }),
            _ => errno,
        })?;
        if mask.contains(QpAttrMask::AV) {
            diagnosis::check_is_somebodys(kernel, "ibv_modify_qp", &command.dest);
        }
        if let Some(state) = change.state() {
            self.set_qp_state(state);
        }
        Ok(())
    }

    /// The QP's attributes, and whether it signals every send.
    pub fn query(&self, attr_mask: QpAttrMask) -> Result<(QpAttr, bool)> {
        check_mask(attr_mask)?;
        let command = QueryQp { response: 0, qp_handle: self.handle(), attr_mask };
        let reply =
            self.kernel().execute(command, DriverData::none()).map_err(|errno| match errno {
                Errno::EOPNOTSUPP => {
                    explain!(errno, "the device lacks one of {attr_mask}; ask for fewer")
                }
                _ => errno,
            })?;
        Ok((attributes(&reply), reply.sq_sig_all != 0))
    }
}

fn attributes(reply: &QueryQpResp) -> QpAttr {
    let mut attr = QpAttr {
        qp_state: QpState(reply.qp_state.into()),
        cur_qp_state: QpState(reply.cur_qp_state.into()),
        ah_attr: address(&reply.dest),
        alt_ah_attr: address(&reply.alt_dest),
        ..Default::default()
    };
    copy_fields!(attr.cap, reply: max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
    copy_fields!(attr, reply: path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num
        qp_access_flags pkey_index alt_pkey_index sq_draining max_rd_atomic max_dest_rd_atomic
        min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout);
    attr
}

fn address(dest: &QpDest) -> AhAttr {
    let mut attr = AhAttr::default();
    attr.grh.dgid = Gid(dest.dgid);
    copy_fields!(attr.grh, dest: flow_label sgid_index hop_limit traffic_class);
    copy_fields!(attr, dest: dlid sl src_path_bits static_rate is_global port_num);
    attr
}

/// A peer's address in the kernel's form.
pub(crate) fn destination(attr: &AhAttr) -> QpDest {
    let route = attr.grh;
    let mut dest = QpDest { dgid: route.dgid.0, ..Default::default() };
    copy_fields!(dest, route: flow_label sgid_index hop_limit traffic_class);
    copy_fields!(dest, attr: dlid sl src_path_bits static_rate is_global port_num);
    dest
}
