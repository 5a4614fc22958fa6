//! RDMA netlink, answered as Linux 6.12 answers a user without `CAP_NET_ADMIN`.
//!
//! So nothing here changes anything, and a socket has no state: a datagram is answered whole.

mod devices;
mod query;
mod resources;

use ferrule_abi::netlink::{self, Attributes, Body, Cmd, DONE, ERROR, Flags, Header, MIN_TYPE};
use rustix::io::{Errno, Result};
use zerocopy::IntoBytes;

use self::query::Query;
use super::driver::Devices;
use super::resource::Resource;
use crate::base::ids::NodeId;

/// What the kernel's datagrams hold where a page is 4 KiB. Programs offer room for no more.
const DATAGRAM_LEN: usize = 3776;

/// The datagrams that answer one from the socket with this port id.
pub(super) fn answer<'a>(
    mut devices: Devices<'a>,
    resources: &dyn Fn(NodeId) -> Vec<Resource<'a>>,
    port: u32,
    datagram: &[u8],
) -> Vec<Vec<u8>> {
    let (mut replies, mut is_dumping) = (Vec::new(), false);
    for (request, body) in netlink::messages(datagram) {
        let reply = |nlmsg_type, nlmsg_flags, body: &[u8]| {
            netlink::message(Header { nlmsg_type, nlmsg_flags, nlmsg_pid: port, ..request }, body)
        };
        let mut query = Query { devices: &mut devices, resources, arguments: Attributes(body) };
        let Header { nlmsg_type, nlmsg_flags: flags, .. } = request;
        let result = match Cmd::of(nlmsg_type) {
            _ if !flags.contains(Flags::REQUEST) || nlmsg_type < MIN_TYPE => Ok(()),
            None => Err(Errno::INVAL),
            Some(command) if needs_privilege(command) => Err(Errno::PERM),
            Some(command) if !flags.intersects(Flags::DUMP) => {
                (query.get(command).and_then(fitting))
                    .map(|body| replies.push(reply(nlmsg_type, Flags::empty(), &body.0)))
            }
            Some(_) if is_dumping => Err(Errno::BUSY),
            Some(command) => match query.dump(command) {
                None => Err(Errno::INVAL),
                Some(bodies) => {
                    let bodies: Result<Vec<_>> =
                        bodies.and_then(|bodies| bodies.into_iter().map(fitting).collect());
                    let parts = bodies.iter().flatten();
                    let parts = parts.map(|body| reply(nlmsg_type, Flags::MULTI, &body.0));
                    let end = reply(DONE, Flags::MULTI, status(&bodies).as_bytes());
                    replies.extend(pack(parts.chain([end])));
                    is_dumping = true;
                    continue;
                }
            },
        };
        if result.is_err() || flags.contains(Flags::ACK) {
            let body = [status(&result).as_bytes(), request.as_bytes()].concat();
            replies.push(reply(ERROR, Flags::CAPPED, &body));
        }
    }
    replies
}

fn needs_privilege(command: Cmd) -> bool {
    use Cmd as C;
    let changes = [C::SET, C::NEWLINK, C::DELLINK, C::SYS_SET, C::STAT_SET, C::STAT_DEL];
    let shows_secrets = [C::RES_QP_GET_RAW, C::RES_CQ_GET_RAW, C::RES_MR_GET_RAW];
    changes.contains(&command) || shows_secrets.contains(&command)
}

fn status<T>(result: &Result<T>) -> i32 {
    result.as_ref().map_or_else(|errno| -errno.raw_os_error(), |_| 0)
}

fn fitting(body: Body) -> Result<Body> {
    let fits = size_of::<Header>() + body.0.len() <= DATAGRAM_LEN;
    fits.then_some(body).ok_or(Errno::MSGSIZE)
}

fn pack(messages: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let mut datagrams = Vec::<Vec<u8>>::new();
    for message in messages {
        match datagrams.last_mut() {
            Some(last) if last.len() + message.len() <= DATAGRAM_LEN => last.extend(message),
            _ => datagrams.push(message),
        }
    }
    datagrams
}

impl Query<'_, '_> {
    /// Answers a request about one thing.
    fn get(&mut self, command: Cmd) -> Result<Body> {
        match command {
            Cmd::SYS_GET => Ok(devices::system()),
            Cmd::GET => Ok(self.describe_device(self.node()?)),
            Cmd::PORT_GET => Ok(self.describe_port(self.node_with_port()?)),
            Cmd::GET_CHARDEV => self.character_device(),
            Cmd::RES_GET => Ok(self.summary(self.node()?)),
            Cmd::STAT_GET_STATUS => self.counter_names(),
            Cmd::STAT_GET => self.statistics(),
            _ => self.resource(resources::Kind::of(command).ok_or(Errno::INVAL)?),
        }
    }

    /// Answers a request for a list, if the command has one.
    fn dump(&mut self, command: Cmd) -> Option<Result<Vec<Body>>> {
        Some(match command {
            Cmd::GET => Ok(self.nodes().map(|node| self.describe_device(node)).collect()),
            Cmd::PORT_GET => self.node().map(|node| vec![self.describe_port(node)]),
            Cmd::RES_GET => Ok(self.nodes().map(|node| self.summary(node)).collect()),
            Cmd::STAT_GET => self.all_statistics(),
            _ => self.resources(resources::Kind::of(command)?),
        })
    }
}
