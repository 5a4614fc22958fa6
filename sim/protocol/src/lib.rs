//! What the shim and the `ferrule` command say to the fabric daemon.
//!
//! A fabric is a folder that holds a socket, a sysfs tree and stand-ins for device nodes. Every
//! connection starts with a [`Hello`] and a [`Welcome`]. For an open device the socket then serves
//! as its descriptor and carries only descriptors and wake-ups; commands go through a [`mailbox`].

pub mod mailbox;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{PTracer, geteuid, set_ptracer};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Changes whenever anything in this crate does. Both sides come from one installation.
pub const VERSION: u32 = 1;

/// The variable that gives the shim its fabric's folder.
pub const FOLDER_VARIABLE: &str = "FERRULE_FABRIC_DIR";
/// The daemon's socket, within the folder.
pub const SOCKET: &str = "socket";
/// The stand-in for `/sys`, within the folder.
pub const SYSFS: &str = "sys";

/// The major number of the kernel's uverbs nodes.
pub const DEVICE_MAJOR: u32 = 231;
/// The minor number of `uverbs0`.
pub const FIRST_MINOR: u32 = 192;

/// What a connection is for.
pub mod role {
    /// Opens the device whose index is the subject.
    pub const OPEN: u32 = 1;
    /// Gives a forked child a mailbox of its own for the context that is the subject.
    pub const INHERIT: u32 = 2;
    /// Makes control requests.
    pub const VISIT: u32 = 3;
    /// Makes control requests, and keeps the fabric alive while it or its process lasts.
    pub const HOLD: u32 = 4;
}

/// What the shim is to do besides carrying commands.
pub mod duty {
    /// Give up the processor when a poll finds nothing.
    pub const YIELD: u32 = 1;
    /// Report each `req_notify_cq`.
    pub const REPORT_ARMING: u32 = 1 << 1;
    /// Report pages that the process drops.
    pub const REPORT_UNMAPPING: u32 = 1 << 2;
}

/// A client's first message.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Hello {
    /// The client's [`VERSION`].
    pub version: u32,
    /// One of [`role`].
    pub role: u32,
    /// What the role acts on.
    pub subject: u64,
    /// The address of a byte that the daemon may overwrite, at a place where no other program has
    /// one. Every access to the client touches it first, and so stops at `exec` and at pid reuse.
    pub sentinel: u64,
}

/// The daemon's first message. For a device it brings the mailbox's descriptor.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Welcome {
    /// Why the connection is refused, or 0.
    pub errno: i32,
    /// Bits of [`duty`].
    pub duties: u32,
    /// The context that was opened.
    pub context: u64,
}

/// Connects to the daemon of the fabric in `folder` and lets it reach this process's memory.
pub fn connect(folder: &Path, hello: &Hello) -> io::Result<(OwnedFd, Welcome, Option<OwnedFd>)> {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let address = SocketAddrUnix::new(folder.join(SOCKET))?;
    retry_on_intr(|| net::connect(&socket, &address))?;
    let daemon = net::sockopt::socket_peercred(&socket)?;
    if daemon.uid != geteuid() {
        return Err(rustix::io::Errno::ACCESS.into());
    }
    if hello.role != role::VISIT {
        // Fails only where there is no Yama to satisfy.
        let _ = set_ptracer(PTracer::ProcessID(daemon.pid));
    }
    send(socket.as_fd(), hello.as_bytes(), None)?;
    let mut welcome = Welcome::new_zeroed();
    let file = receive(socket.as_fd(), welcome.as_mut_bytes())?;
    if welcome.errno != 0 {
        return Err(io::Error::from_raw_os_error(welcome.errno));
    }
    Ok((socket, welcome, file))
}

/// Sends a short message, and perhaps a descriptor, without waiting for room.
pub fn send(socket: BorrowedFd, message: &[u8], file: Option<BorrowedFd>) -> io::Result<()> {
    let mut space = [MaybeUninit::zeroed(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    net::sendmsg(
        socket,
        &[IoSlice::new(message)],
        &mut control,
        SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
    )?;
    Ok(())
}

/// Receives a whole short message, and the descriptor that came with it.
pub fn receive(socket: BorrowedFd, message: &mut [u8]) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::zeroed(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
    let received = retry_on_intr(|| {
        net::recvmsg(socket, &mut [IoSliceMut::new(message)], &mut control, flags)
    })?;
    if received.bytes != message.len() {
        return Err(rustix::io::Errno::CONNRESET.into());
    }
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok(file)
}
