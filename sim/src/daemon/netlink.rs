//! The daemon's end of a netlink socket. It takes no request while replies wait for room, so a
//! client that stops reading delays nobody and costs one answer's memory.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use ferrule_protocol::netlink::read_port;
use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, ioctl_fionread};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::kernel::Core;

pub struct Netlink {
    pub socket: OwnedFd,
    port: u32,
    replies: VecDeque<Vec<u8>>,
}

impl Netlink {
    /// Returns the client's end too.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (socket, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self { socket, port: 0, replies: VecDeque::new() }, theirs))
    }

    /// Does what can be done without waiting, and says what to wait for. Fails once the client has gone.
    pub fn attend(&mut self, core: &mut Core) -> io::Result<EventFlags> {
        match self.exchange(core) {
            Err(errno) if errno != Errno::AGAIN => Err(errno.into()),
            _ if self.replies.is_empty() => Ok(EventFlags::IN),
            _ => Ok(EventFlags::OUT),
        }
    }

    fn exchange(&mut self, core: &mut Core) -> rustix::io::Result<()> {
        if self.replies.is_empty() {
            let mut datagram = vec![0; ioctl_fionread(&self.socket)? as usize];
            let (len, _) = net::recv(&self.socket, &mut datagram[..], RecvFlags::DONTWAIT)?;
            match read_port(&datagram[..len]) {
                Some(port) => self.port = port,
                None if len == 0 => return Err(Errno::CONNRESET),
                None => self.replies = core.answer_netlink(self.port, &datagram[..len]).into(),
            }
        }
        while let Some(reply) = self.replies.front() {
            net::send(&self.socket, reply, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)?;
            self.replies.pop_front();
        }
        Ok(())
    }
}
