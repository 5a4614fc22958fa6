//! Each `write()` command: from its wire form to a verb, and from the result to its reply.

use ferrule_abi::uverbs::{self as wire, Cmd, QpCap};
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

fn new_qp(wire: &wire::ExCreateQp) -> NewQp {
    let &wire::ExCreateQp {
        max_send_wr,
        max_recv_wr,
        max_send_sge,
        max_recv_sge,
        max_inline_data,
        ..
    } = wire;
    NewQp {
        pd: wire.pd_handle,
        send_cq: wire.send_cq_handle,
        recv_cq: wire.recv_cq_handle,
        srq: (wire.is_srq != 0).then_some(wire.srq_handle),
        qp_type: wire.qp_type.into(),
        cap: QpCap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data },
        sq_sig_all: wire.sq_sig_all != 0,
        create_flags: wire.create_flags,
        audience: Audience { user_handle: wire.user_handle, ..Default::default() },
    }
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
                self.post_send(frame.body).and_then(|posted| self.reply_to_post(frame, posted))
            }
            Cmd::POST_RECV => {
                self.post_recv(frame.body).and_then(|posted| self.reply_to_post(frame, posted))
            }
            Cmd::POST_SRQ_RECV => {
                self.post_srq_recv(frame.body).and_then(|posted| self.reply_to_post(frame, posted))
            }
            Cmd::CREATE_COMP_CHANNEL
            | Cmd::CREATE_CQ
            | Cmd::EX_CREATE_CQ
            | Cmd::RESIZE_CQ
            | Cmd::POLL_CQ
            | Cmd::REQ_NOTIFY_CQ
            | Cmd::DESTROY_CQ => self.run_on_cq(frame),
            Cmd::CREATE_QP
            | Cmd::EX_CREATE_QP
            | Cmd::MODIFY_QP
            | Cmd::EX_MODIFY_QP
            | Cmd::QUERY_QP
            | Cmd::ATTACH_MCAST
            | Cmd::DETACH_MCAST
            | Cmd::DESTROY_QP => self.run_on_qp(frame),
            Cmd::CREATE_SRQ | Cmd::MODIFY_SRQ | Cmd::QUERY_SRQ | Cmd::DESTROY_SRQ => {
                self.run_on_srq(frame)
            }
            Cmd::QUERY_DEVICE | Cmd::EX_QUERY_DEVICE | Cmd::QUERY_PORT => self.run_query(frame),
            _ => self.run_in_domain(frame),
        }
    }

    fn run_query(&mut self, frame: &Frame) -> Result<()> {
        match frame.cmd {
            Cmd::QUERY_DEVICE => frame
                .read::<wire::QueryDevice>()
                .and_then(|_| self.reply(frame, self.query_device())),
            Cmd::EX_QUERY_DEVICE => {
                let body: wire::ExQueryDevice = frame.read()?;
                require!(
                    body.comp_mask == 0 && body.reserved == 0,
                    EINVAL,
                    "the device query has reserved fields set"
                );
                let reply = self.query_device_ex(frame.reply_room)?;
                self.reply(frame, reply)
            }
            _ => {
                self.check_port(frame.read::<wire::QueryPort>()?.port_num.into())?;
                self.reply(frame, self.driver.port_attr(self.node()))
            }
        }
    }

    /// The commands on a protection domain and on what it holds.
    fn run_in_domain(&mut self, frame: &Frame) -> Result<()> {
        match frame.cmd {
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
            Cmd::CREATE_AH => {
                let body: wire::CreateAh = frame.read()?;
                let ah_handle = self.create_ah(body.pd_handle, body.attr)?;
                self.reply(frame, wire::CreateAhResp { ah_handle })
            }
            destroy => {
                let (handle, handles) = (frame.read()?, &self.file.handles);
                match destroy {
                    Cmd::DEALLOC_PD => handles.pd(handle).map(drop),
                    Cmd::DEREG_MR => handles.mr(handle).map(drop),
                    _ => handles.ah(handle).map(drop),
                }?;
                self.destroy(handle).map(drop)
            }
        }
    }

    fn run_on_cq(&mut self, frame: &Frame) -> Result<()> {
        match frame.cmd {
            Cmd::CREATE_COMP_CHANNEL => {
                frame.read::<wire::CreateCompChannel>()?;
                self.reply(frame, wire::CreateCompChannelResp::default())?;
                self.open_event_file(Kind::Completion, frame.reply_at)
            }
            Cmd::CREATE_CQ => {
                let body: wire::CreateCq = frame.read()?;
                let init =
                    CqInit { cqe: body.cqe, comp_vector: body.comp_vector, ..Default::default() };
                let reply = self.create_cq(&init, channel(body.user_handle, body.comp_channel))?;
                self.reply(frame, reply)
            }
            Cmd::EX_CREATE_CQ => {
                let body: wire::ExCreateCq = frame.read()?;
                require!(
                    body.comp_mask == 0 && body.reserved == 0,
                    EINVAL,
                    "the CQ has reserved fields set"
                );
                let init = CqInit {
                    cqe: body.cqe,
                    comp_vector: body.comp_vector,
                    flags: body.flags,
                    buffer: None,
                };
                let base = self.create_cq(&init, channel(body.user_handle, body.comp_channel))?;
                let response_length = frame.response_length::<wire::ExCreateCqResp>();
                self.reply(frame, wire::ExCreateCqResp { base, comp_mask: 0, response_length })
            }
            Cmd::RESIZE_CQ => {
                let body: wire::ResizeCq = frame.read()?;
                let cq = self.file.handles.cq(body.cq_handle)?;
                let cqe = self.drive(|driver, call| driver.resize_cq(call, cq, body.cqe))?;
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
            _ => {
                let handle = frame.read::<wire::DestroyCq>()?.cq_handle;
                let read = self.file.handles.cq(handle).and_then(|_| self.destroy(handle))?;
                self.reply(
                    frame,
                    wire::DestroyCqResp {
                        comp_events_reported: read.completions,
                        async_events_reported: read.events,
                    },
                )
            }
        }
    }

    fn run_on_qp(&mut self, frame: &Frame) -> Result<()> {
        match frame.cmd {
            Cmd::CREATE_QP => {
                // After its reply address, the old command is the start of the extended one.
                let body: wire::CreateQp = frame.read()?;
                let reply =
                    self.create_qp(&new_qp(&read_padded(&body.as_bytes()[size_of::<u64>()..])))?;
                self.reply(frame, reply)
            }
            Cmd::EX_CREATE_QP => {
                let body: wire::ExCreateQp = frame.read()?;
                require!(
                    body.comp_mask == 0 && body.reserved == 0,
                    EINVAL,
                    "the QP has reserved fields set, or an indirection table"
                );
                let base = self.create_qp(&new_qp(&body))?;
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
            Cmd::QUERY_QP => {
                self.query_qp(&frame.read()?).and_then(|reply| self.reply(frame, reply))
            }
            Cmd::ATTACH_MCAST => frame.read().and_then(|body: wire::AttachMcast| {
                self.attach_mcast(body.qp_handle, body.gid, body.mlid)
            }),
            Cmd::DETACH_MCAST => frame.read().and_then(|body: wire::DetachMcast| {
                self.detach_mcast(body.qp_handle, body.gid, body.mlid)
            }),
            _ => {
                let handle = frame.read::<wire::DestroyQp>()?.qp_handle;
                self.file.handles.qp(handle)?;
                let events_reported = self.destroy(handle)?.events;
                self.reply(frame, wire::DestroyQpResp { events_reported })
            }
        }
    }

    fn run_on_srq(&mut self, frame: &Frame) -> Result<()> {
        match frame.cmd {
            Cmd::CREATE_SRQ => {
                let wire::CreateSrq { user_handle, pd_handle, max_wr, max_sge, srq_limit, .. } =
                    frame.read()?;
                let audience = Audience { user_handle, ..Default::default() };
                let reply =
                    self.create_srq(pd_handle, &SrqAttr { max_wr, max_sge, srq_limit }, audience)?;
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
            _ => {
                let handle = frame.read::<wire::DestroySrq>()?.srq_handle;
                let events_reported =
                    self.file.handles.srq(handle).and_then(|_| self.destroy(handle))?.events;
                self.reply(frame, wire::DestroySrqResp { events_reported })
            }
        }
    }
}
