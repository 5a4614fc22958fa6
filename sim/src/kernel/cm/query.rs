//! What an id tells its program: its addresses, its path, and the attributes for its QP.

use ferrule_abi::rdma_cm::{QpAttr, QueryAddrResp, QueryRouteResp, UserPathRec};
use ferrule_abi::verbs::{Access, QpAttrMask as Mask, QpState, QpType};

use super::address::Address;
use super::id::{Id, State};
use super::subnet::Subnet;
use crate::base::refusal::Result;
use crate::kernel::driver::{PORT, read_padded};
use crate::{refusal, require};

fn bytes(address: Option<Address>) -> Vec<u8> {
    address.map(Address::bytes).unwrap_or_default()
}

fn own_gid(id: &Id, subnet: &Subnet) -> [u8; 16] {
    id.node.map_or([0; 16], |node| subnet[node].gids[usize::from(id.gid_index)])
}

fn with_addresses(id: &Id, subnet: &Subnet, [local, remote]: [Vec<u8>; 2]) -> QueryAddrResp {
    QueryAddrResp {
        node_guid: id.node.map_or(0, |node| subnet[node].node_guid),
        port_num: id.node.map_or(0, |_| PORT),
        pkey: id.pkey.into(),
        src_size: local.len() as u16,
        dst_size: remote.len() as u16,
        src_addr: read_padded(&local),
        dst_addr: read_padded(&remote),
        ibdev_index: id.node.unwrap_or_default().0.into(),
        ..Default::default()
    }
}

pub fn addresses(id: &Id, subnet: &Subnet) -> QueryAddrResp {
    with_addresses(id, subnet, [id.local, id.remote].map(bytes))
}

/// The same, with each IP address turned into a GID and a service id.
pub fn gids(id: &Id, subnet: &Subnet) -> QueryAddrResp {
    let ends = [(id.local, own_gid(id, subnet)), (id.remote, id.remote_gid)];
    let as_gid = |(address, gid): (Option<Address>, _)| match address.unwrap_or(Address::ANY) {
        Address::Ib(_) => bytes(address),
        other => Address::Ib(Address::ib(gid, id.pkey, other.service(id.space))).bytes(),
    };
    with_addresses(id, subnet, ends.map(as_gid))
}

/// The older reply, which has addresses and path in one.
pub fn route(id: &Id, subnet: &Subnet) -> QueryRouteResp {
    let QueryAddrResp { node_guid, port_num, pkey, src_addr, dst_addr, ibdev_index, .. } =
        addresses(id, subnet);
    let (sgid, dgid) = (own_gid(id, subnet), id.remote_gid);
    let ends_only = UserPathRec { sgid, dgid, pkey, ..Default::default() };
    QueryRouteResp {
        node_guid,
        ib_route: [id.path.map_or(ends_only, |path| path.user_record()), UserPathRec::default()],
        src_addr: read_padded(&src_addr.0),
        dst_addr: read_padded(&dst_addr.0),
        num_paths: id.path.is_some().into(),
        port_num,
        ibdev_index,
        ..Default::default()
    }
}

/// The attributes that take the id's QP to `state`.
pub fn qp_attr(id: &mut Id, subnet: &Subnet, state: QpState) -> Result<QpAttr> {
    const FOR_INIT: Mask = Mask::STATE.union(Mask::PKEY_INDEX).union(Mask::PORT);
    let port = &subnet[id.device()?];
    let pkey_index = port.pkey_index(id.pkey)?;
    let rq_psn = if state == QpState::RTR { id.receive_psn } else { 0 };
    let bare = QpAttr { qp_state: state.0, rq_psn, ..Default::default() };
    let init =
        QpAttr { qp_attr_mask: FOR_INIT | Mask::ACCESS_FLAGS, pkey_index, port_num: PORT, ..bare };
    // Without a connection, every state gets the answer for the first.
    if id.is_datagram() {
        let qkey = *id.qkey.insert(id.default_qkey());
        return Ok(QpAttr { qp_attr_mask: FOR_INIT | Mask::QKEY, qkey, ..init });
    } else if id.state < State::Listening {
        return Ok(init);
    }

    let first = if state == QpState::INIT { State::RequestSent } else { State::RequestReceived };
    let is_known = (first..=State::Established).contains(&id.state);
    require!(is_known, EINVAL, "a {:?} id has no attributes for {state}", id.state);
    let (terms, path) = (id.terms, id.path.unwrap_or_default());
    let mut attr = match state {
        QpState::INIT if terms.responder_resources == 0 => {
            QpAttr { qp_access_flags: Access::REMOTE_WRITE, ..init }
        }
        QpState::INIT => {
            let mut all = Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
            all.set(Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT, port.can_flush);
            QpAttr { qp_access_flags: all, ..init }
        }
        QpState::RTR => QpAttr {
            qp_attr_mask: Mask::STATE | Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN,
            ah_attr: path.ah_attr(id.gid_index),
            path_mtu: path.mtu().into(),
            dest_qp_num: terms.remote_qpn,
            ..bare
        },
        QpState::RTS => {
            QpAttr { qp_attr_mask: Mask::STATE | Mask::SQ_PSN, sq_psn: terms.send_psn, ..bare }
        }
        _ => return Err(refusal!(EINVAL, "a connection has no attributes for {state}")),
    };
    if (id.qp_type, state) == (QpType::RC, QpState::RTR) {
        attr.qp_attr_mask |= Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
        attr.max_dest_rd_atomic = terms.responder_resources;
    } else if (id.qp_type, state) == (QpType::RC, QpState::RTS) {
        attr.qp_attr_mask |=
            Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC | Mask::TIMEOUT;
        (attr.retry_cnt, attr.rnr_retry) = (terms.retry_count, terms.rnr_retry_count);
        attr.max_rd_atomic = terms.initiator_depth;
        attr.timeout = id.ack_timeout.unwrap_or(path.round_trip());
    }
    Ok(attr)
}
