//! The framing of `write()` commands, whose parts the `INVOKE_WRITE` ioctl carries too.

use ferrule_abi::uverbs::{self as wire, Cmd, CmdHeader, ExCmdHeader};
use zerocopy::{FromBytes, IntoBytes};

use super::command::Command;
use crate::base::refusal::Result;
use crate::base::settings::{COMMANDS, IOCTL_ONLY_CQ};
use crate::kernel::driver::{Udata, read_padded};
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
    pub fn read<T: FromBytes + IntoBytes>(&self) -> Result<T> {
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

    pub fn response_length<T>(&self) -> u32 {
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
        Cmd::ALLOC_MW => of::<wire::AllocMw>(true),
        Cmd::DEALLOC_MW => of::<wire::DeallocMw>(false),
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
}
