//! Decodes the commands, and refuses a malformed one as Linux 6.12 does and in its order.

use std::mem::offset_of;
use std::time::Duration;

use ferrule_abi::rdma_cm::{
    self as wire, Cmd, CmdHeader, ConnParam, JoinFlag, PathData, PortSpace, QueryOption,
    RejectReason, option,
};
use ferrule_abi::verbs::{EventType, QpState, QpType};
use zerocopy::{FromBytes, IntoBytes};

use super::address::Address;
use super::id::{Handle, Id, State};
use super::manager::Manager;
use super::query;
use super::subnet::Path;
use crate::base::ids::FileId;
use crate::base::refusal::Result;
use crate::kernel::driver::read_padded;
use crate::kernel::request::{Outcome, Process, bad_address};
use crate::{refusal, require};

/// The most that the kernel allocates in one piece.
const MAX_OPTION_LEN: u32 = 4 << 20;

/// One `write`, and the way back to its caller.
pub struct Call<'a> {
    pub process: &'a dyn Process,
    pub outcome: &'a mut Outcome,
    pub address: u64,
    /// As much of the command as came with the request.
    pub start: &'a [u8],
}

impl Call<'_> {
    fn load(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        if len > 0 {
            self.process.memory().read(address, &mut bytes).map_err(bad_address)?;
        }
        Ok(bytes)
    }

    /// The `len` bytes of the command from `offset` on, with zeros for the rest of a `T`.
    fn part<T: FromBytes + IntoBytes>(&self, offset: usize, len: usize) -> Result<T> {
        Ok(match self.start.get(offset..offset + len) {
            Some(bytes) => read_padded(bytes),
            None => read_padded(&self.load(self.address.wrapping_add(offset as u64), len)?),
        })
    }

    fn store(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.outcome.store(&*self.process.memory(), address, bytes)
    }
}

struct Command<'a> {
    manager: &'a mut Manager,
    file: FileId,
    call: Call<'a>,
    header: CmdHeader,
}

/// Carries out a `write` of `len` bytes.
pub fn execute<'a>(
    manager: &'a mut Manager,
    file: FileId,
    call: Call<'a>,
    len: usize,
) -> Result<()> {
    const HEADER_LEN: usize = size_of::<CmdHeader>();
    require!(len >= HEADER_LEN, EINVAL, "a command of {len} bytes has no room for its header");
    let header @ CmdHeader { cmd, r#in: body, .. } = call.part(0, HEADER_LEN)?;
    require!(cmd.name().is_some(), EINVAL, "there is no command {cmd}");
    let is_whole = HEADER_LEN + usize::from(body) <= len;
    require!(is_whole, EINVAL, "{cmd} claims a body of {body} bytes in a write of {len}");
    Command { manager, file, call, header }.run().map_err(|mut refusal| {
        refusal.reason = format!("{cmd}: {refusal}");
        refusal
    })
}

/// Reads an address whose length the command states, or else its family implies.
fn address(bytes: &[u8], stated: Option<u16>) -> Result<Address> {
    let is_as_stated = |it: &Address| stated.is_none_or(|len| it.bytes().len() == usize::from(len));
    Address::parse(bytes).filter(is_as_stated).ok_or_else(|| {
        let family: u16 = read_padded(bytes);
        refusal!(EINVAL, "address family {family} is unknown here, or has another length")
    })
}

fn has_family(address: &[u8]) -> bool {
    read_padded::<u16>(address) != 0
}

fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

impl Command<'_> {
    /// The kernel reads a whole body, however short the header says that it is.
    fn body<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        self.call.part(size_of::<CmdHeader>(), size_of::<T>())
    }

    /// A body whose last field, from `optional` on, counts only if it is all there.
    fn growing_body<T: FromBytes + IntoBytes>(&self, optional: usize) -> Result<T> {
        let len = usize::from(self.header.r#in);
        require!(len >= optional, EINVAL, "the body has {len} bytes, and needs {optional}");
        if len < size_of::<T>() {
            self.call.part(size_of::<CmdHeader>(), optional)
        } else {
            self.body()
        }
    }

    fn require_room(&self, least: usize) -> Result<()> {
        let room = usize::from(self.header.out);
        require!(room >= least, ENOSPC, "the reply has room for {room} bytes, and needs {least}");
        Ok(())
    }

    /// Stores as much of a reply as there is room for.
    fn reply(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.call.store(address, &bytes[..bytes.len().min(self.header.out.into())])
    }

    fn id(&self, number: u32) -> Result<Handle> {
        self.manager.find(self.file, number)
    }

    fn run(&mut self) -> Result<()> {
        match self.header.cmd {
            Cmd::CREATE_ID => self.create_id(),
            Cmd::DESTROY_ID => {
                self.require_room(size_of::<u32>())?;
                let wire::DestroyId { response, id, .. } = self.body()?;
                let events_read = self.manager.destroy(self.id(id)?);
                self.reply(response, events_read.as_bytes())
            }
            Cmd::BIND_IP => {
                let wire::BindIp { addr, id, .. } = self.body()?;
                self.bind(id, address(&addr, None)?)
            }
            Cmd::BIND => {
                let wire::Bind { id, addr_size, reserved, addr } = self.body()?;
                require!(reserved == 0, EINVAL, "the reserved field is not 0");
                self.bind(id, address(&addr.0, Some(addr_size))?)
            }
            Cmd::RESOLVE_IP => {
                let wire::ResolveIp { src_addr, dst_addr, id, timeout_ms } = self.body()?;
                let source = has_family(&src_addr).then(|| address(&src_addr, None)).transpose()?;
                self.resolve(id, (source, address(&dst_addr, None)?), timeout_ms)
            }
            Cmd::RESOLVE_ADDR => self.resolve_addr(),
            Cmd::RESOLVE_ROUTE => {
                let wire::ResolveRoute { id, timeout_ms } = self.body()?;
                self.manager.resolve_route(self.id(id)?, milliseconds(timeout_ms))
            }
            Cmd::QUERY_ROUTE => {
                self.require_room(offset_of!(wire::QueryRouteResp, ibdev_index))?;
                let wire::Query { response, id, .. } = self.body()?;
                let route = query::route(&self.manager.ids[self.id(id)?], &self.manager.subnet);
                self.reply(response, route.as_bytes())
            }
            Cmd::QUERY => self.query(),
            Cmd::CONNECT => {
                let wire::Connect { conn_param, id, ece, .. } =
                    self.growing_body(offset_of!(wire::Connect, ece))?;
                require!(conn_param.valid != 0, EINVAL, "the parameters are not marked valid");
                self.manager.connect(self.id(id)?, &conn_param, ece)
            }
            Cmd::LISTEN => {
                let wire::Listen { id, backlog } = self.body()?;
                self.manager.listen(self.id(id)?, backlog, self.call.process)
            }
            Cmd::ACCEPT => self.accept(),
            Cmd::REJECT => self.reject(),
            Cmd::DISCONNECT => {
                let wire::Disconnect { id } = self.body()?;
                self.manager.disconnect(self.id(id)?)
            }
            Cmd::INIT_QP_ATTR => self.init_qp_attr(),
            Cmd::GET_EVENT => self.get_event(),
            Cmd::SET_OPTION => self.set_option(),
            Cmd::NOTIFY => {
                let wire::Notify { id, event } = self.body()?;
                self.manager.notify(self.id(id)?, EventType(event))
            }
            Cmd::JOIN_IP_MCAST => {
                let wire::JoinIpMcast { response, uid, addr, id } = self.body()?;
                let addr_size = address(&addr, None)?.bytes().len() as u16;
                let (join_flags, addr) = (JoinFlag::FULLMEMBER, read_padded(&addr));
                self.join(&wire::JoinMcast { response, uid, id, addr_size, join_flags, addr })
            }
            Cmd::JOIN_MCAST => self.join(&self.body()?),
            Cmd::LEAVE_MCAST => self.leave(),
            Cmd::MIGRATE_ID => self.migrate_id(),
            _ => Err(refusal!(ENOSYS, "the kernel does not offer this command")),
        }
    }

    fn create_id(&mut self) -> Result<()> {
        self.require_room(size_of::<Handle>())?;
        let wire::CreateId { uid, response, ps: space, qp_type, .. } = self.body()?;
        let qp_type = match space {
            PortSpace::TCP => QpType::RC,
            PortSpace::UDP | PortSpace::IPOIB => QpType::UD,
            PortSpace::IB => QpType(qp_type.into()),
            _ => return Err(refusal!(EINVAL, "there is no port space {space}")),
        };
        let id =
            self.manager.create(Id { file: self.file, uid, space, qp_type, ..Id::default() })?;
        self.reply(response, id.as_bytes()).inspect_err(|_| _ = self.manager.destroy(id))
    }

    fn bind(&mut self, id: u32, address: Address) -> Result<()> {
        self.manager.bind(self.id(id)?, address, self.call.process)
    }

    fn resolve(&mut self, id: u32, ends: (Option<Address>, Address), timeout: u32) -> Result<()> {
        self.manager.resolve_address(self.id(id)?, ends, milliseconds(timeout), self.call.process)
    }

    fn resolve_addr(&mut self) -> Result<()> {
        let it: wire::ResolveAddr = self.body()?;
        require!(it.reserved == 0, EINVAL, "the reserved field is not 0");
        let destination = address(&it.dst_addr.0, Some(it.dst_size))?;
        let source = match it.src_size {
            0 => Address::parse(&it.src_addr.0),
            len => Some(address(&it.src_addr.0, Some(len))?),
        };
        let is_needed = self.manager.ids[self.id(it.id)?].state != State::Bound;
        let is_unknown = is_needed && source.is_none() && has_family(&it.src_addr.0);
        require!(!is_unknown, EAFNOSUPPORT, "the source's address family is unknown");
        self.resolve(it.id, (source, destination), it.timeout_ms)
    }

    fn query(&mut self) -> Result<()> {
        let wire::Query { response, id, option } = self.body()?;
        let (id, subnet) = (&self.manager.ids[self.id(id)?], &self.manager.subnet);
        let addresses = match option {
            QueryOption::ADDR => query::addresses(id, subnet),
            QueryOption::GID => query::gids(id, subnet),
            QueryOption::PATH => return self.reply_with_path(response, id.path),
            _ => return Err(refusal!(ENOSYS, "there is no query {option}")),
        };
        self.require_room(offset_of!(wire::QueryAddrResp, ibdev_index))?;
        self.reply(response, addresses.as_bytes())
    }

    fn reply_with_path(&mut self, response: u64, path: Option<Path>) -> Result<()> {
        let count = wire::QueryPathResp { num_paths: path.is_some().into(), reserved: 0 };
        let mut bytes = count.as_bytes().to_vec();
        self.require_room(bytes.len())?;
        let fits = self.require_room(bytes.len() + size_of::<PathData>()).is_ok();
        if let Some(Path(path_rec)) = path.filter(|_| fits) {
            bytes.extend(PathData { flags: wire::PRIMARY_PATH, reserved: 0, path_rec }.as_bytes());
        }
        self.reply(response, &bytes)
    }

    fn accept(&mut self) -> Result<()> {
        let wire::Accept { uid, conn_param, id, ece, .. } =
            self.growing_body(offset_of!(wire::Accept, ece))?;
        let (id, param) = (self.id(id)?, Some(&conn_param).filter(|param| param.valid != 0));
        // The peer's answer may come at once, and the id needs its name to hear of it.
        let old_uid = self.manager.ids[id].uid;
        self.manager.ids[id].uid = param.map_or(old_uid, |_| uid);
        self.manager.accept(id, param, ece).inspect_err(|_| self.manager.ids[id].uid = old_uid)
    }

    fn reject(&mut self) -> Result<()> {
        let wire::Reject { id, private_data_len, reason, private_data, .. } = self.body()?;
        let reason = match reason {
            RejectReason(0) | RejectReason::CONSUMER_DEFINED => RejectReason::CONSUMER_DEFINED,
            RejectReason::VENDOR_OPTION_NOT_SUPPORTED => reason,
            _ => return Err(refusal!(EINVAL, "a program may not reject with reason {reason}")),
        };
        let data = ConnParam { private_data, private_data_len, ..Default::default() };
        self.manager.reject(self.id(id)?, reason, &data)
    }

    fn init_qp_attr(&mut self) -> Result<()> {
        self.require_room(size_of::<wire::QpAttr>())?;
        let wire::InitQpAttr { response, id, qp_state } = self.body()?;
        require!(qp_state <= QpState::ERR.0, EINVAL, "there is no QP state {qp_state}");
        let id = self.id(id)?;
        let Manager { ids, subnet, .. } = self.manager;
        let attr = query::qp_attr(&mut ids[id], subnet, QpState(qp_state))?;
        self.reply(response, attr.as_bytes())
    }

    /// Never waits. The shim does, for the descriptor to become readable.
    fn get_event(&mut self) -> Result<()> {
        self.require_room(offset_of!(wire::EventResp, reserved))?;
        let wire::GetEvent { response } = self.body()?;
        let len = size_of::<wire::EventResp>().min(self.header.out.into());
        self.manager.read_event(self.file, |it| self.call.store(response, &it.as_bytes()[..len]))
    }

    fn set_option(&mut self) -> Result<()> {
        let wire::SetOption { optval, id, level, optname, optlen } = self.body()?;
        require!(optlen <= MAX_OPTION_LEN, EINVAL, "an option has at most {MAX_OPTION_LEN} bytes");
        let (handle, value) = (self.id(id)?, self.call.load(optval, optlen as usize)?);
        let wrong_size = |len| refusal!(EINVAL, "the option has {len} bytes, not {optlen}");
        let byte = || u8::read_from_bytes(&value).map_err(|_| wrong_size(1));
        let flag = || i32::read_from_bytes(&value).map(|it| it != 0).map_err(|_| wrong_size(4));
        let id = &mut self.manager.ids[handle];
        match (level, optname) {
            option::ID_TOS => id.tos = byte()?,
            option::ID_REUSEADDR => {
                let (reuses, state) = (flag()?, id.state);
                let is_in_time = state == State::Idle || reuses && state != State::Listening;
                require!(is_in_time, EINVAL, "REUSEADDR cannot be {reuses} for a {state:?} id");
                id.reuses_address = reuses;
            }
            option::ID_AFONLY => {
                id.require(&[State::Idle, State::Bound])?;
                id.keeps_to_family = Some(flag()?);
            }
            option::ID_ACK_TIMEOUT => {
                require!(id.qp_type == QpType::RC, EINVAL, "only RC has an ACK_TIMEOUT");
                id.ack_timeout = Some(byte()?);
            }
            option::IB_PATH => {
                let paths = value.chunks_exact(size_of::<PathData>());
                require!(
                    paths.remainder().is_empty(),
                    EINVAL,
                    "{optlen} bytes are not whole paths"
                );
                let primary =
                    paths.map(read_padded).find(|it: &PathData| it.flags == wire::PRIMARY_PATH);
                let primary = primary.ok_or_else(|| refusal!(EINVAL, "no path is the primary"))?;
                self.manager.set_path(handle, Path(primary.path_rec))?;
            }
            _ => return Err(refusal!(ENOSYS, "there is no option {optname} at level {level}")),
        }
        Ok(())
    }

    fn join(&mut self, it: &wire::JoinMcast) -> Result<()> {
        address(&it.addr.0, None)?;
        self.require_room(size_of::<u32>())?;
        let (group, flags) = (address(&it.addr.0, Some(it.addr_size))?, it.join_flags);
        require!(flags.name().is_some(), EINVAL, "there is no join flag {flags}");
        let membership = self.manager.join(self.id(it.id)?, group, it.uid)?;
        self.reply(it.response, membership.as_bytes())
            .inspect_err(|_| _ = self.manager.leave(membership))
    }

    fn leave(&mut self) -> Result<()> {
        self.require_room(size_of::<u32>())?;
        let wire::DestroyId { response, id: number, .. } = self.body()?;
        let membership = self.manager.groups.memberships.get(number);
        self.id(membership
            .ok_or_else(|| refusal!(ENOENT, "there is no membership {number}"))?
            .member)?;
        let events_read = self.manager.leave(number);
        self.reply(response, events_read.as_bytes())
    }

    /// The shim has put the low half of the old channel's [`FileId`] in place of its descriptor.
    fn migrate_id(&mut self) -> Result<()> {
        let wire::MigrateId { response, id, fd } = self.body()?;
        let owner = self.manager.ids.get(id).map_or(self.file, |id| id.file);
        self.manager.find(owner, id)?;
        require!(owner.0 as u32 == fd, EINVAL, "id {id} belongs to another event channel");
        self.manager.migrate(id, self.file)?;
        self.call.store(response, self.manager.ids[id].events_read.as_bytes())
    }
}
