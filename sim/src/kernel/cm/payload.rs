//! What a message carries of the parameters that a program gave, and how an event shows it.

use ferrule_abi::rdma_cm::{CmEvent, ConnParam, Ece, EventResp, RejectReason, UdParam};
use ferrule_abi::uverbs::AhAttr;
use zerocopy::IntoBytes;

use super::id::{Id, Message, Terms};
use crate::base::refusal::Result;
use crate::kernel::driver::read_padded;
use crate::require;

/// How much private data each message has, whatever was put in it.
pub struct Room {
    pub request: usize,
    pub reply: usize,
    pub reject: usize,
}

pub fn room(id: &Id) -> Room {
    if id.is_datagram() {
        Room { request: 216, reply: 136, reject: 136 }
    } else {
        Room { request: 92, reply: 196, reject: 148 }
    }
}

/// `param` as a message carries it, with `header` before its private data and zeros after.
pub fn pack(param: &ConnParam, header: &[u8], room: usize) -> Result<ConnParam> {
    let (len, most) = (usize::from(param.private_data_len), room - header.len());
    require!(len <= most, EINVAL, "there are {len} bytes of private data, and room for {most}");
    Ok(ConnParam {
        qp_num: param.qp_num & 0xff_ffff,
        qkey: 0,
        private_data: read_padded(&[header, &param.private_data.0[..len]].concat()),
        private_data_len: room as u8,
        srq: (param.srq != 0).into(),
        // Each end hears what the other offers as what it may use itself.
        responder_resources: param.initiator_depth,
        initiator_depth: param.responder_resources,
        flow_control: param.flow_control & 1,
        retry_count: param.retry_count.min(7),
        rnr_retry_count: param.rnr_retry_count.min(7),
        valid: 0,
    })
}

/// A rejection with nothing in its private data.
pub fn rejection(id: &Id, reason: RejectReason) -> Message {
    let private_data_len = room(id).reject as u8;
    Message::Reject(reason, ConnParam { private_data_len, ..Default::default() })
}

/// The event in which `id` shows what a message carried.
pub fn event_with(id: &Id, event: CmEvent, param: &ConnParam, ece: Ece) -> EventResp {
    let &ConnParam { qp_num, qkey, private_data, private_data_len, .. } = param;
    if !id.is_datagram() {
        let ece = Ece { vendor_id: ece.vendor_id & 0xff_ffff, ..ece };
        return EventResp {
            event,
            param: read_padded(param.as_bytes()),
            ece,
            ..Default::default()
        };
    }
    let (qp_num, ah_attr) = match id.path {
        Some(path) if event == CmEvent::ESTABLISHED => (qp_num, path.ah_attr(id.gid_index)),
        _ => (0, AhAttr::default()),
    };
    let param = UdParam { qp_num, qkey, ah_attr, private_data, private_data_len, reserved: [0; 7] };
    EventResp { event, param: read_padded(param.as_bytes()), ..Default::default() }
}

pub fn terms(param: &ConnParam, send_psn: u32) -> Terms {
    let &ConnParam { responder_resources, initiator_depth, retry_count, rnr_retry_count, .. } =
        param;
    let remote_qpn = param.qp_num;
    Terms {
        remote_qpn,
        send_psn,
        responder_resources,
        initiator_depth,
        retry_count,
        rnr_retry_count,
    }
}
