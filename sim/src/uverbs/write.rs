//! The commands of the `write()` interface, which the `INVOKE_WRITE` ioctl carries too.

use ferrule_abi::uverbs::{self as wire, Cmd, CmdHeader, ExCmdHeader, QpCap};
use ferrule_abi::verbs::QpAttrMask;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::command::Command;
use super::events::{Audience, Kind};
use super::qp::NewQp;
use super::regions::Buffer;
use crate::driver::{CqInit, Posted, SrqAttr, Udata, read_padded};
use crate::refusal::Result;
use crate::settings::{COMMANDS, IOCTL_ONLY_CQ};
use crate::{refusal, require};

/// The longest command that a header can describe.
const MAX_LEN: usize = 24 + 2 * 8 * u16::MAX as usize;

/// The sizes of a command's core parts, and whether a driver's bytes may follow them.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The shortest body.
    pub body: usize,
    /// The least room for the reply.
    pub reply: usize,
    has_udata: bool,
}

/// A command's core parts.
pub(super) struct Frame<'a> {
    pub cmd: Cmd,
    pub body: &'a [u8],
    pub reply_at: u64,
    pub reply_room: usize,
}

impl Frame<'_> {
    fn read<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        let is_known = self.body.iter().skip(size_of::<T>()).all(|&byte| byte == 0);
        require!(
            is_known,
            EOPNOTSUPP,
            "{} has unknown bytes after its first {}",
            self.cmd,
            size_of::<T>()
        );
        Ok(read_padded(self.body))
    }

    fn response_length<T>(&self) -> u32 {
        self.reply_room.min(size_of::<T>()) as u32
    }
}

fn shape(cmd: Cmd) -> Option<Shape> {
    fn of<T: wire::Command>(has_udata: bool) -> Shape {
        Shape { body: size_of::<T>(), reply: size_of::<T::Reply>(), has_udata }
    }
    let extended = |body, reply| Shape { body, reply, has_udata: true };
    Some(match cmd {
        Cmd::GET_CONTEXT => of::<wire::GetContext>(true),
        Cmd::QUERY_DEVICE => of::<wire::QueryDevice>(false),
        Cmd::QUERY_PORT => of::<wire::QueryPort>(false),
        Cmd::ALLOC_PD => of::<wire::AllocPd>(true),
        Cmd::DEALLOC_PD => of::<wire::DeallocPd>(false),
        Cmd::CREATE_AH => of::<wire::CreateAh>(true),
        Cmd::DESTROY_AH => of::<wire::DestroyAh>(false),
        Cmd::REG_MR => of::<wire::RegMr>(true),
        Cmd::DEREG_MR => of::<wire::DeregMr>(false),
        Cmd::CREATE_COMP_CHANNEL => of::<wire::CreateCompChannel>(false),
        Cmd::CREATE_CQ => of::<wire::CreateCq>(true),
        Cmd::RESIZE_CQ => of::<wire::ResizeCq>(true),
        Cmd::DESTROY_CQ => of::<wire::DestroyCq>(false),
        Cmd::POLL_CQ => of::<wire::PollCq>(false),
        Cmd::REQ_NOTIFY_CQ => of::<wire::ReqNotifyCq>(false),
        Cmd::CREATE_QP => of::<wire::CreateQp>(true),
        Cmd::QUERY_QP => of::<wire::QueryQp>(false),
        Cmd::MODIFY_QP => of::<wire::ModifyQp>(true),
        Cmd::DESTROY_QP => of::<wire::DestroyQp>(false),
        Cmd::POST_SEND | Cmd::POST_RECV | Cmd::POST_SRQ_RECV => of::<wire::PostSend>(false),
        Cmd::ATTACH_MCAST | Cmd::DETACH_MCAST => of::<wire::AttachMcast>(false),
        Cmd::CREATE_SRQ => of::<wire::CreateSrq>(true),
        Cmd::MODIFY_SRQ => of::<wire::ModifySrq>(true),
        Cmd::QUERY_SRQ => of::<wire::QuerySrq>(false),
        Cmd::DESTROY_SRQ => of::<wire::DestroySrq>(false),
        // Extended commands have grown, and still take what their first versions sent.
        Cmd::EX_QUERY_DEVICE => {
            extended(size_of::<wire::ExQueryDevice>(), size_of::<wire::QueryDeviceResp>() + 8)
        }
        Cmd::EX_CREATE_CQ => {
            extended(size_of::<wire::ExCreateCq>(), size_of::<wire::ExCreateCqResp>())
        }
        Cmd::EX_CREATE_QP => extended(
            std::mem::offset_of!(wire::ExCreateQp, create_flags),
            size_of::<wire::ExCreateQpResp>(),
        ),
        Cmd::EX_MODIFY_QP => {
            extended(size_of::<wire::ModifyQp>(), size_of::<wire::ExModifyQpResp>())
        }
        _ => return None,
    })
}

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
    /// The shape of a command that this kernel has.
    pub fn shape(&self, cmd: Cmd) -> Result<Shape> {
        let is_withdrawn = matches!(cmd, Cmd::CREATE_CQ | Cmd::EX_CREATE_CQ)
            && self.settings.is_on(&IOCTL_ONLY_CQ);
        shape(cmd)
            .filter(|_| !is_withdrawn)
            .ok_or_else(|| refusal!(EOPNOTSUPP, "this device has no command {cmd}"))
    }

    /// Splits what was written into its parts, and runs it.
    pub fn write(&mut self, address: u64, len: usize, start: &[u8]) -> Result<()> {
        require!(
            self.settings.text(&COMMANDS) != Some("ioctl"),
            EACCES,
            "this kernel takes commands only by ioctl"
        );
        let malformed = || refusal!(EINVAL, "a write of {len} bytes does not match its header");
        if len > MAX_LEN {
            return Err(malformed());
        }
        let bytes = self.fetch(address, len, start)?;
        let (header, rest) = CmdHeader::read_from_prefix(&bytes).map_err(|_| malformed())?;
        let (cmd, in_words, out_words) =
            (header.command, usize::from(header.in_words), usize::from(header.out_words));
        require!(cmd.0 & !0x8000_00ff == 0, EINVAL, "command {:#x} has unknown flags", cmd.0);
        let shape = self.shape(cmd)?;

        let (frame, input, output_len) = if cmd.is_extended() {
            let (more, rest) = ExCmdHeader::read_from_prefix(rest).map_err(|_| malformed())?;
            let has_room = out_words != 0 || more.provider_out_words != 0;
            let adds_up = (in_words + usize::from(more.provider_in_words)) * 8 == rest.len();
            if !adds_up || more.cmd_hdr_reserved != 0 || has_room != (more.response != 0) {
                return Err(malformed());
            }
            let (body, input) = rest.split_at(in_words * 8);
            let frame = Frame { cmd, body, reply_at: more.response, reply_room: out_words * 8 };
            require!(
                body.len() >= shape.body && (!has_room || frame.reply_room >= shape.reply),
                ENOSPC,
                "{cmd} or its reply is too short"
            );
            (frame, input, usize::from(more.provider_out_words) * 8)
        } else {
            if in_words * 4 != len {
                return Err(malformed());
            }
            require!(
                rest.len() >= shape.body && out_words * 4 >= shape.reply,
                ENOSPC,
                "{cmd} or its reply is too short"
            );
            let (body, input) =
                rest.split_at(if shape.has_udata { shape.body } else { rest.len() });
            let room = if shape.reply == 0 { 0 } else { out_words * 4 };
            let reply_room = if shape.has_udata { shape.reply } else { room };
            (Frame { cmd, body, reply_at: read_padded(body), reply_room }, input, room - reply_room)
        };
        self.udata = Udata { input: input.to_vec(), output_len, output: Vec::new() };
        self.run(&frame)?;
        let output = std::mem::take(&mut self.udata.output);
        self.store(frame.reply_at.wrapping_add(frame.reply_room as u64), &output)
    }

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
                let ah_handle = self.create_ah(body.pd_handle, &body.attr.into())?;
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
