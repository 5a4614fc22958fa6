//! RDMA netlink sockets. A Unix socket carries their datagrams and ignores the address that is sent
//! to, so what is left to do here is to show netlink's addresses.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, IntoRawFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ferrule_protocol::netlink;
use libc::{sockaddr_nl, socklen_t};
use rustix::io::{Errno, FdFlags, Result, fcntl_setfd, ioctl_fionbio};

use super::{fail, finish};
use crate::descriptors::{self, Role, borrow};
use crate::paths;

const KERNEL_PORT: u32 = 0;

/// The port id of a descriptor that is such a socket.
#[inline]
fn port_of(fd: c_int) -> Option<Arc<AtomicU32>> {
    match descriptors::find(fd)? {
        Role::Netlink(port) => Some(port),
        _ => None,
    }
}

fn open(folder: &Path, kind: c_int) -> Result<c_int> {
    let plain = kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
    if plain != libc::SOCK_RAW && plain != libc::SOCK_DGRAM {
        return Err(Errno::SOCKTNOSUPPORT);
    }
    // A fabric that has gone is like a kernel with no RDMA core.
    let socket = netlink::open(folder).map_err(|error| match Errno::from_io_error(&error) {
        Some(errno @ (Errno::MFILE | Errno::NFILE)) => errno,
        _ => Errno::PROTONOSUPPORT,
    })?;
    let port = std::process::id();
    netlink::set_port(socket.as_fd(), port).map_err(|_| Errno::PROTONOSUPPORT)?;
    if kind & libc::SOCK_CLOEXEC == 0 {
        fcntl_setfd(&socket, FdFlags::empty())?;
    }
    ioctl_fionbio(&socket, kind & libc::SOCK_NONBLOCK != 0)?;
    let fd = socket.into_raw_fd();
    descriptors::insert(fd, Role::Netlink(Arc::new(port.into())));
    Ok(fd)
}

/// The port id in an address that a caller has passed to a hook.
unsafe fn read_address(address: *const sockaddr_nl, len: socklen_t) -> Result<u32> {
    let is_whole = !address.is_null() && len as usize >= size_of::<sockaddr_nl>();
    // SAFETY: the caller gave `len` bytes there.
    let address = is_whole.then(|| unsafe { address.read_unaligned() });
    let address = address.filter(|it| c_int::from(it.nl_family) == libc::AF_NETLINK);
    Ok(address.ok_or(Errno::INVAL)?.nl_pid)
}

/// Stores as much of an address as there is `room` for, and returns its whole length.
unsafe fn write_address(port: u32, out: *mut c_void, room: socklen_t) -> socklen_t {
    const LEN: usize = size_of::<sockaddr_nl>();
    // SAFETY: zeros are a valid address, and the caller gave `room` bytes at `out`.
    unsafe {
        let mut address: sockaddr_nl = std::mem::zeroed();
        (address.nl_family, address.nl_pid) = (libc::AF_NETLINK as _, port);
        out.copy_from((&raw const address).cast(), LEN.min(room as usize));
    }
    LEN as socklen_t
}

/// Makes a call that may store a sender's address, and names the kernel if `fd` is such a socket.
unsafe fn receiving(
    fd: c_int,
    (sender, len): (*mut c_void, *mut socklen_t),
    call: impl FnOnce() -> isize,
) -> isize {
    if sender.is_null() || len.is_null() || port_of(fd).is_none() {
        return call();
    }
    // SAFETY: the caller passed these to libc as the place for an address.
    unsafe {
        let (room, result) = (*len, call());
        if result >= 0 {
            *len = write_address(KERNEL_PORT, sender, room);
        }
        result
    }
}

hooks!(socket: fn(domain: c_int, kind: c_int, protocol: c_int) -> c_int = |next| {
    let is_rdma = domain == libc::AF_NETLINK && protocol == libc::NETLINK_RDMA;
    match is_rdma.then(paths::folder).flatten() {
        Some(folder) => finish(open(folder, kind)),
        None => next(domain, kind, protocol),
    }
});

hooks!(bind: fn(fd: c_int, address: *const sockaddr_nl, len: socklen_t) -> c_int = |next| {
    let Some(port) = port_of(fd) else { return next(fd, address, len) };
    finish(read_address(address, len).and_then(|wanted| {
        if wanted != 0 {
            netlink::set_port(borrow(fd), wanted).map_err(|_| Errno::IO)?;
            port.store(wanted, Relaxed);
        }
        Ok(0)
    }))
});

hooks!(connect: fn(fd: c_int, address: *const sockaddr_nl, len: socklen_t) -> c_int = |next| {
    match port_of(fd).map(|_| read_address(address, len)) {
        Some(Ok(KERNEL_PORT)) => 0,
        Some(other) => fail(other.err().unwrap_or(Errno::PERM)),
        None => next(fd, address, len),
    }
});

hooks!(getsockname: fn(fd: c_int, out: *mut c_void, len: *mut socklen_t) -> c_int = |next| {
    match port_of(fd).filter(|_| !out.is_null() && !len.is_null()) {
        Some(port) => {
            *len = write_address(port.load(Relaxed), out, *len);
            0
        }
        None => next(fd, out, len),
    }
});

// Netlink's options ask for fuller errors, or for news of devices, which here never change.
hooks!(setsockopt: fn(fd: c_int, level: c_int, name: c_int, value: usize, len: socklen_t) -> c_int = |next| {
    if level == libc::SOL_NETLINK && port_of(fd).is_some() { 0 } else { next(fd, level, name, value, len) }
});

hooks!(recvmsg: fn(fd: c_int, message: *mut libc::msghdr, flags: c_int) -> isize = |next| {
    if message.is_null() || port_of(fd).is_none() {
        return next(fd, message, flags);
    }
    let sender = ((*message).msg_name, &raw mut (*message).msg_namelen);
    match receiving(fd, sender, || next(fd, message, flags)) {
        // The daemon has died. libnl would take this for an answer.
        0 if (*message).msg_flags & libc::MSG_TRUNC == 0 => fail(Errno::IO),
        result => result,
    }
});

hooks!(recvfrom: fn(
    fd: c_int, bytes: usize, len: usize, flags: c_int, sender: *mut c_void, sender_len: *mut socklen_t
) -> isize = |next| {
    receiving(fd, (sender, sender_len), || next(fd, bytes, len, flags, sender, sender_len))
});

hooks!(__recvfrom_chk: fn(
    fd: c_int, bytes: usize, len: usize, room: usize, flags: c_int, sender: *mut c_void, sender_len: *mut socklen_t
) -> isize = |next| {
    receiving(fd, (sender, sender_len), || next(fd, bytes, len, room, flags, sender, sender_len))
});
