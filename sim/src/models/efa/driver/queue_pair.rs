//! The QP verbs: the driver's checks in the driver's order, the rings' memory and mmap entries.

use std::mem::offset_of;

use ferrule_abi::efa::command::{CreateQp, CreateQpResponse, DeviceCaps};
use ferrule_abi::efa::io::MAX_SEND_BUFFERS;
use ferrule_abi::uverbs::{ModifyQp, QpCap, QueryQpResp};
use ferrule_abi::verbs::{QpAttrMask as Mask, QpState, QpType};

use super::doorbells::publish;
use super::node::{Node, QpRecord};
use crate::base::ids::Qpn;
use crate::base::refusal::Result;
use crate::base::shared::{SharedMemory, page_size};
use crate::kernel::driver::Call;
use crate::kernel::mmap::Mappings;
use crate::models::efa::device::{QpChange, QpSpec, Transport};
use crate::models::efa::profile::{MAX_RECV_SGE, Profile};
use crate::transport::qp_state::{QpInit, check_transition, transition};
use crate::{refusal, require};

/// A ring, and the whole pages that a client maps to reach it.
struct Ring {
    pages: SharedMemory,
    offset: usize,
    bytes: SharedMemory,
}

/// The send ring and the receive ring, which share one allocation.
fn allocate_rings(mappings: &Mappings, command: &CreateQp) -> Result<[Ring; 2]> {
    let [send, receive] = [command.sq_ring_size, command.rq_ring_size].map(|bytes| bytes as usize);
    let [send_pages, receive_pages] =
        [send, receive].map(|bytes| bytes.next_multiple_of(page_size()));
    let memory = mappings.allocate(send_pages + receive_pages)?;
    let slice = |start, len| memory.slice(start, len).expect("the allocation covers both rings");
    let ring = |start, pages, offset, len| Ring {
        pages: slice(start, pages),
        offset,
        bytes: slice(start + offset, len),
    };
    // A short send ring ends its page, so that a provider which ignores the offset fails here too.
    Ok([ring(0, send_pages, send_pages - send, send), ring(send_pages, receive_pages, 0, receive)])
}

fn check_limits(profile: &Profile, cap: &QpCap) -> Result<()> {
    let limits = [
        ("max_send_wr", cap.max_send_wr, profile.max_sq_depth),
        ("max_recv_wr", cap.max_recv_wr, profile.max_rq_depth),
        ("max_send_sge", cap.max_send_sge, MAX_SEND_BUFFERS as u32),
        ("max_recv_sge", cap.max_recv_sge, MAX_RECV_SGE.into()),
        ("max_inline_data", cap.max_inline_data, profile.max_inline().into()),
    ];
    for (name, asked, limit) in limits {
        require!(asked <= limit, EINVAL, "{name} is {asked}, above this device's {limit}");
    }
    Ok(())
}

fn check_kind(init: &QpInit) -> Result<()> {
    let kind = init.qp_type;
    let is_datagram = matches!(kind, QpType::UD | QpType::DRIVER);
    require!(is_datagram, EOPNOTSUPP, "EFA offers UD and SRD QPs, not {kind:?}");
    require!(init.srq.is_none(), EOPNOTSUPP, "EFA has no SRQs");
    require!(init.create_flags == 0, EOPNOTSUPP, "EFA takes no QP creation flags");
    Ok(())
}

fn check_input(profile: &Profile, call: &Call) -> Result<CreateQp> {
    let command: CreateQp = profile.input(&call.udata, offset_of!(CreateQp, flags))?;
    profile.refuse_unknown(command.comp_mask != 0, "a comp_mask")?;
    require!(command.reserved == [0; 5], EINVAL, "the command's reserved bytes are not zero");
    require!(profile.is_modern() || command.sl == 0, EINVAL, "Linux 6.12 takes no service level");
    let flags = [
        (CreateQp::WITH_UNSOLICITED_WRITE_RECV, DeviceCaps::UNSOLICITED_WRITE_RECV),
        (CreateQp::WITH_SQ_64_BIT_REQ_ID, DeviceCaps::SQ_64_BIT_REQ_ID),
    ];
    let supported = flags.iter().filter(|(_, feature)| profile.visible_caps().contains(*feature));
    let surplus = supported.fold(command.flags, |rest, (flag, _)| rest & !flag);
    require!(surplus == 0, EOPNOTSUPP, "this device and driver lack the QP flags {surplus:#x}");
    Ok(command)
}

/// The order decides the errno of a command that is wrong in two ways.
fn check_creation(profile: &Profile, call: &Call, init: &QpInit) -> Result<(CreateQp, Transport)> {
    let early = profile.is_modern().then(|| check_input(profile, call)).transpose()?;
    check_limits(profile, &init.cap)?;
    if let Some(CreateQp { sq_ring_size: bytes, .. }) = early {
        let limit = profile.max_llq_size();
        require!(bytes <= limit, EINVAL, "a send ring has at most {limit} bytes, not {bytes}");
    }
    check_kind(init)?;
    let command = early.map_or_else(|| check_input(profile, call), Ok)?;
    match (init.qp_type, command.driver_qp_type) {
        (QpType::UD, _) => Ok((command, Transport::Ud)),
        (_, CreateQp::DRIVER_TYPE_SRD) => Ok((command, Transport::Srd)),
        (_, other) => Err(refusal!(EOPNOTSUPP, "the only driver QP type is SRD (0), not {other}")),
    }
}

impl Node<'_> {
    pub fn create_qp(&mut self, call: &mut Call, init: &QpInit) -> Result<(Qpn, QpCap)> {
        let (command, transport) = check_creation(self.profile, call, init)?;
        let mappings = &call.caller.mappings;
        let [send, receive] = allocate_rings(mappings, &command)?;
        let doorbells @ [_, _] = self.doorbells(call).take(mappings)?;
        let spec = QpSpec {
            pd: init.pd,
            transport,
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            send_depth: init.cap.max_send_wr,
            send_ring: send.bytes,
            send_doorbell: doorbells[0].register(),
            recv_depth: init.cap.max_recv_wr,
            recv_ring: receive.bytes,
            recv_doorbell: doorbells[1].register(),
            service_level: command.sl,
            unsolicited_write_recv: command.flags & CreateQp::WITH_UNSOLICITED_WRITE_RECV != 0,
            long_ids: command.flags & CreateQp::WITH_SQ_64_BIT_REQ_ID != 0,
        };
        let created = match self.admin(|adapter| adapter.create_qp(spec)) {
            Ok(created) => created,
            Err(refusal) => {
                self.doorbells(call).give_back(doorbells);
                return Err(refusal);
            }
        };

        let mut reply = CreateQpResponse {
            llq_desc_offset: send.offset as u32,
            send_sub_cq_idx: created.send_sub_cq,
            recv_sub_cq_idx: created.recv_sub_cq,
            ..Default::default()
        };
        let mut entries = Vec::new();
        (reply.sq_db_mmap_key, reply.sq_db_offset) = doorbells[0].publish(mappings, &mut entries);
        reply.llq_desc_mmap_key = publish(mappings, &mut entries, &send.pages);
        if !receive.pages.is_empty() {
            (reply.rq_db_mmap_key, reply.rq_db_offset) =
                doorbells[1].publish(mappings, &mut entries);
            reply.rq_mmap_key = publish(mappings, &mut entries, &receive.pages);
            reply.rq_mmap_size = receive.pages.len() as u64;
        }
        let (state, attributes) = (QpState::RESET, init.attributes());
        let record =
            QpRecord { transport, state, created: attributes, doorbells, _entries: entries };
        self.state.qps.insert(created.qpn, record);
        call.udata.reply(&reply);
        Ok((created.qpn, init.cap))
    }

    fn qp(&mut self, qpn: Qpn) -> &mut QpRecord {
        self.state.qps.get_mut(&qpn).expect("the core names only QPs that exist")
    }

    pub fn modify_qp(&mut self, call: &Call, qpn: Qpn, attr: &ModifyQp) -> Result<()> {
        let mask = attr.attr_mask;
        self.profile.expect_no_input(&call.udata)?;
        let of_state = Mask::STATE | Mask::CUR_STATE | Mask::EN_SQD_ASYNC_NOTIFY;
        let settable = Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY | Mask::SQ_PSN | Mask::RNR_RETRY;
        let surplus = mask - of_state - settable;
        require!(surplus.is_empty(), EOPNOTSUPP, "EFA's QPs have no {surplus}");

        let record = self.qp(qpn);
        let (from, to) = transition(record.state, attr);
        // SRD's table is UD's with one more optional attribute.
        let starts_srd =
            record.transport == Transport::Srd && (from, to) == (QpState::RTR, QpState::RTS);
        let as_for_ud = if starts_srd { mask - Mask::RNR_RETRY } else { mask };
        check_transition(QpType::UD, from, to, as_for_ud)?;
        let index = if mask.contains(Mask::PKEY_INDEX) { attr.pkey_index } else { 0 };
        require!(index == 0, EOPNOTSUPP, "EFA has only P_Key index 0, not {index}");

        let change = QpChange {
            state: mask.contains(Mask::STATE).then_some(to),
            qkey: mask.contains(Mask::QKEY).then_some(attr.qkey),
            sq_psn: mask.contains(Mask::SQ_PSN).then_some(attr.sq_psn),
            rnr_retry: mask.contains(Mask::RNR_RETRY).then_some(attr.rnr_retry),
        };
        self.admin(|adapter| adapter.modify_qp(qpn, change))?;
        self.qp(qpn).state = to;
        Ok(())
    }

    pub fn query_qp(&mut self, qpn: Qpn, mask: Mask) -> Result<QueryQpResp> {
        let readable = Mask::STATE | Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY | Mask::SQ_PSN;
        let surplus = mask - readable - Mask::CAP - Mask::RNR_RETRY;
        require!(surplus.is_empty(), EOPNOTSUPP, "EFA's QPs can't be asked for {surplus}");
        let attributes = self.admin(|adapter| adapter.query_qp(qpn))?;
        Ok(QueryQpResp {
            qp_state: attributes.state.0 as u8,
            qkey: attributes.qkey,
            sq_psn: attributes.sq_psn,
            sq_draining: attributes.sq_draining.into(),
            rnr_retry: attributes.rnr_retry,
            port_num: 1,
            // The driver leaves `sq_sig_type` zero, which means "all".
            sq_sig_all: 1,
            ..self.qp(qpn).created
        })
    }

    pub fn destroy_qp(&mut self, call: &Call, qpn: Qpn) {
        self.free(|adapter| adapter.destroy_qp(qpn));
        let record = self.state.qps.remove(&qpn);
        self.doorbells(call).give_back(record.into_iter().flat_map(|record| record.doorbells));
    }
}
