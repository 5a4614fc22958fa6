//! The stand-in for an RDMA netlink socket: one of a `SOCK_SEQPACKET` pair, with the daemon at the
//! other end. It carries netlink's own datagrams, and one more kind that tells the socket's port id.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::io::{DupFlags, Errno, dup3};

use crate::{Hello, VERSION, connect, role, send};

/// Opens one, with `FD_CLOEXEC` set. Fails with `EPROTONOSUPPORT` if the fabric has no netlink.
pub fn open(folder: &Path) -> io::Result<OwnedFd> {
    let hello = Hello { version: VERSION, role: role::NETLINK, subject: 0, sentinel: 0 };
    let (mut lowest, _, socket) = connect(folder, &hello)?;
    dup3(socket.ok_or(Errno::MFILE)?, &mut lowest, DupFlags::CLOEXEC)?;
    Ok(lowest)
}

/// Sets the port id that replies carry, by a datagram too short to be netlink's.
pub fn set_port(socket: BorrowedFd, port: u32) -> io::Result<()> {
    send(socket, &port.to_ne_bytes(), None)
}

/// The port id in a datagram that [`set_port`] has sent.
pub fn read_port(datagram: &[u8]) -> Option<u32> {
    datagram.try_into().ok().map(u32::from_ne_bytes)
}
