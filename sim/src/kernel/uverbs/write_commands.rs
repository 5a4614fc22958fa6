//! Each `write()` command: from its wire form to a verb, and from the result to its reply.

use std::mem::offset_of;

use ferrule_abi::uverbs::ioctl::Object;
use ferrule_abi::uverbs::{self as wire, Cmd};
use ferrule_abi::verbs::{QpAttrMask, SrqAttr};
use zerocopy::{Immutable, IntoBytes};

use super::command::Command;
use super::events::{Audience, Kind};
use super::qp::NewQp;
use super::regions::Buffer;
use super::write::Frame;
use crate::base::refusal::Result;
use crate::kernel::driver::{CqInit, Posted, read_padded};
use crate::{refusal, require};

fn channel(user_handle: u64, fd: i32) -> Audience {
    Audience { user_handle, channel: (fd >= 0).then_some(fd), event_fd: None }
}

impl Command<'_> {
    /// Stores a reply, cut or padded with zeros to the room that it has.
    fn reply<T: IntoBytes + Immutable>(&mut self, frame: &Frame, reply: T) -> Result<()> {
        let mut bytes = reply.as_bytes().to_vec();
        bytes.resize(frame.reply_room, 0);
        self.store(frame.reply_at, &bytes)
    }

    fn reply_to_post(&mut self, frame: &Frame, posted: Posted) -> Result<()> {
        let bad_wr = posted.as_ref().err().map_or(0, |bad| bad.index as u32 + 1);
        require!(frame.reply_at != 0, EFAULT, "{} has nowhere for its reply", frame.cmd);
        self.store_unchecked(frame.reply_at, bad_wr.as_bytes());
        posted.map_err(|bad| bad.refusal)
    }

    fn create_qp_by_write(&mut self, body: &wire::ExCreateQp) -> Result<wire::CreateQpResp> {
        let (handle, number, cap) = self.create_qp(&NewQp {
            pd: body.pd_handle,
            send_cq: body.send_cq_handle,
            recv_cq: body.recv_cq_handle,
            srq: (body.is_srq != 0).then_some(body.srq_handle),
            qp_type: body.qp_type.into(),
            // The command and its reply each spell out a `QpCap`'s fields.
            cap: read_padded(&body.as_bytes()[offset_of!(wire::ExCreateQp, max_send_wr)..]),
            sq_sig_all: body.sq_sig_all != 0,
            create_flags: body.create_flags,
            audience: channel(body.user_handle, -1),
        })?;
        Ok(read_padded(&[[handle, number.0].as_bytes(), cap.as_bytes()].concat()))
    }

    /// Runs a command whose parts are at least as long as its shape says.
    pub fn run(&mut self, frame: &Frame) -> Result<()> {
        if frame.cmd == Cmd::GET_CONTEXT {
            frame.read::<wire::GetContext>()?;
            let num_comp_vectors = self.device.identity.num_comp_vectors;
            self.reply(frame, wire::GetContextResp { async_fd: 0, num_comp_vectors })?;
            self.alloc_context()?;
            return self.open_event_file(Kind::Async, frame.reply_at);
        }
        self.require_context()?;
        match frame.cmd {
            Cmd::POST_SEND => {
                self.post_send(frame.body).and_then(|it| self.reply_to_post(frame, it))
            }
            Cmd::POST_RECV => {
                self.post_recv(frame.body).and_then(|it| self.reply_to_post(frame, it))
            }
            Cmd::POST_SRQ_RECV => {
                self.post_srq_recv(frame.body).and_then(|it| self.reply_to_post(frame, it))
            }
            Cmd::QUERY_DEVICE => {
                frame.read::<wire::QueryDevice>()?;
                self.reply(frame, self.query_device())
            }
            Cmd::EX_QUERY_DEVICE => {
                let body: wire::ExQueryDevice = frame.read()?;
                require!(
                    body.comp_mask | body.reserved == 0,
                    EINVAL,
                    "the query has reserved bits"
                );
                self.query_device_ex(frame.reply_room).and_then(|reply| self.reply(frame, reply))
            }
            Cmd::QUERY_PORT => {
                self.check_port(frame.read::<wire::QueryPort>()?.port_num.into())?;
                self.reply(frame, self.driver.port_attr(self.node()))
            }
            Cmd::ALLOC_PD => {
                frame.read::<wire::AllocPd>()?;
                let pd_handle = self.alloc_pd()?;
                self.reply(frame, wire::AllocPdResp { pd_handle })
            }
            Cmd::REG_MR => {
                let body: wire::RegMr = frame.read()?;
                let buffer = Buffer { dmabuf: None, start: body.start, len: body.length };
                let reply = self.reg_mr(body.pd_handle, buffer, body.hca_va, body.access_flags)?;
                self.reply(frame, reply)
            }
            Cmd::ALLOC_MW => {
                let body: wire::AllocMw = frame.read()?;
                self.alloc_mw(body.pd_handle, body.mw_type).and_then(|it| self.reply(frame, it))
            }
            Cmd::CREATE_AH => {
                let body: wire::CreateAh = frame.read()?;
                let ah_handle = self.create_ah(body.pd_handle, body.attr)?;
                self.reply(frame, wire::CreateAhResp { ah_handle })
            }
            Cmd::DEALLOC_PD => self.destroy(Object::PD, frame.read()?).map(drop),
            Cmd::DEREG_MR => self.destroy(Object::MR, frame.read()?).map(drop),
            Cmd::DEALLOC_MW => self.destroy(Object::MW, frame.read()?).map(drop),
            Cmd::DESTROY_AH => self.destroy(Object::AH, frame.read()?).map(drop),
            Cmd::DESTROY_CQ => {
                let read = self.destroy(Object::CQ, frame.read::<wire::DestroyCq>()?.cq_handle)?;
                self.reply(frame, read)
            }
            Cmd::DESTROY_QP => {
                let read = self.destroy(Object::QP, frame.read::<wire::DestroyQp>()?.qp_handle)?;
                self.reply(frame, read.async_events_reported)
            }
            Cmd::DESTROY_SRQ => {
                let read =
                    self.destroy(Object::SRQ, frame.read::<wire::DestroySrq>()?.srq_handle)?;
                self.reply(frame, read.async_events_reported)
            }
            _ => self.run_on_queue(frame),
        }
    }

    fn run_on_queue(&mut self, frame: &Frame) -> Result<()> {
        match frame.cmd {
            Cmd::CREATE_COMP_CHANNEL => {
                frame.read::<wire::CreateCompChannel>()?;
                self.reply(frame, wire::CreateCompChannelResp::default())?;
                self.open_event_file(Kind::Completion, frame.reply_at)
            }
            Cmd::CREATE_CQ => {
                let body @ wire::CreateCq { cqe, comp_vector, .. } = frame.read()?;
                let init = CqInit { cqe, comp_vector, flags: 0, buffer: None };
                let reply = self.create_cq(&init, channel(body.user_handle, body.comp_channel))?;
                self.reply(frame, reply)
            }
            Cmd::EX_CREATE_CQ => {
                let body @ wire::ExCreateCq { cqe, comp_vector, flags, .. } = frame.read()?;
                require!(body.comp_mask | body.reserved == 0, EINVAL, "the CQ has reserved bits");
                let init = CqInit { cqe, comp_vector, flags, buffer: None };
                let base = self.create_cq(&init, channel(body.user_handle, body.comp_channel))?;
                let response_length = frame.response_length::<wire::ExCreateCqResp>();
                self.reply(frame, wire::ExCreateCqResp { base, comp_mask: 0, response_length })
            }
            Cmd::RESIZE_CQ => {
                let body: wire::ResizeCq = frame.read()?;
                let cq = self.file.handles.cq(body.cq_handle)?;
                let cqe = self.drive(|driver, call| driver.resize_cq(call, cq, body.cqe))?;
                self.file.handles.resize_cq(body.cq_handle, cqe);
                self.reply(frame, wire::ResizeCqResp { cqe, reserved: 0 })
            }
            Cmd::REQ_NOTIFY_CQ => {
                let body: wire::ReqNotifyCq = frame.read()?;
                let cq = self.file.handles.cq(body.cq_handle)?;
                self.drive(|driver, call| driver.req_notify_cq(call, cq, body.solicited_only != 0))
            }
            Cmd::POLL_CQ => {
                self.file.handles.cq(frame.read::<wire::PollCq>()?.cq_handle)?;
                Err(refusal!(EINVAL, "a mapped CQ is polled in user space"))
            }
            Cmd::CREATE_QP => {
                // After its reply address, the old command is the start of the extended one.
                let body: wire::CreateQp = frame.read()?;
                let body = read_padded(&body.as_bytes()[size_of::<u64>()..]);
                self.create_qp_by_write(&body).and_then(|reply| self.reply(frame, reply))
            }
            Cmd::EX_CREATE_QP => {
                let body: wire::ExCreateQp = frame.read()?;
                let is_plain = body.comp_mask == 0 && body.reserved == 0;
                require!(is_plain, EINVAL, "the QP has reserved bits, or an indirection table");
                let base = self.create_qp_by_write(&body)?;
                let response_length = frame.response_length::<wire::ExCreateQpResp>();
                self.reply(frame, wire::ExCreateQpResp { base, comp_mask: 0, response_length })
            }
            Cmd::MODIFY_QP => {
                self.modify_qp(&frame.read()?, QpAttrMask::all() - QpAttrMask::RATE_LIMIT)
            }
            Cmd::EX_MODIFY_QP => {
                self.modify_qp(&frame.read::<wire::ExModifyQp>()?.base, QpAttrMask::all())?;
                let response_length = frame.response_length::<wire::ExModifyQpResp>();
                self.reply(frame, wire::ExModifyQpResp { comp_mask: 0, response_length })
            }
            Cmd::QUERY_QP => self.query_qp(&frame.read()?).and_then(|it| self.reply(frame, it)),
            Cmd::ATTACH_MCAST => self.attach_mcast(frame.read()?),
            Cmd::DETACH_MCAST => self.detach_mcast(frame.read()?),
            Cmd::CREATE_SRQ => {
                let body @ wire::CreateSrq { max_wr, max_sge, srq_limit, .. } = frame.read()?;
                let attr = SrqAttr { max_wr, max_sge, srq_limit };
                let reply =
                    self.create_srq(body.pd_handle, &attr, channel(body.user_handle, -1))?;
                self.reply(frame, reply)
            }
            Cmd::MODIFY_SRQ => {
                let wire::ModifySrq { srq_handle, attr_mask, max_wr, srq_limit } = frame.read()?;
                let (srq, attr) =
                    (self.file.handles.srq(srq_handle)?, SrqAttr { max_wr, max_sge: 0, srq_limit });
                self.drive(|driver, call| driver.modify_srq(call, srq, &attr, attr_mask))
            }
            Cmd::QUERY_SRQ => {
                let srq = self.file.handles.srq(frame.read::<wire::QuerySrq>()?.srq_handle)?;
                let SrqAttr { max_wr, max_sge, srq_limit } =
                    self.drive(|driver, call| driver.query_srq(call, srq))?;
                self.reply(frame, wire::QuerySrqResp { max_wr, max_sge, srq_limit, reserved: 0 })
            }
            cmd => Err(refusal!(EOPNOTSUPP, "this device has no command {cmd}")),
        }
    }
}
