//! What the shim and the `ferrule` command say to the fabric daemon.
//!
//! A fabric is a folder that holds a socket, a sysfs tree and stand-ins for device nodes. Every
//! connection starts with a [`Hello`] and a [`Welcome`]. For an open device the socket then serves
//! as its descriptor and carries only descriptors and wake-ups; commands go through a [`mailbox`].

#[cfg(feature = "control")]
pub mod client;
#[cfg(feature = "control")]
pub mod control;
pub mod folder;
pub mod mailbox;
pub mod netlink;
pub mod processor;
#[cfg(feature = "control")]
pub mod settings;
pub mod waiter;

use std::fmt;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{PTracer, Pid, geteuid, set_ptracer};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Changes whenever anything in this crate does. Both sides come from one installation.
pub const VERSION: u32 = 5;

/// The variable that gives the shim its fabric's folder.
pub const FOLDER_VARIABLE: &str = "FERRULE_FABRIC_DIR";
/// The daemon's socket, within the folder.
pub const SOCKET: &str = "socket";
/// The stand-in for `/sys`, within the folder.
pub const SYSFS: &str = "sys";

/// Names a node of `/dev/infiniband`. The node's stand-in in the folder holds it, as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceNumber {
    /// The kind of node.
    pub major: u32,
    /// Which of that kind.
    pub minor: u32,
}

impl DeviceNumber {
    /// The number of `rdma_cm`, which the kernel counts among its miscellaneous devices.
    pub const CM: Self = Self { major: 10, minor: 121 };

    /// The number that the kernel gives to `uverbsN`.
    pub fn uverbs(index: u16) -> Self {
        Self { major: 231, minor: 192 + u32::from(index) }
    }

    /// Reads `MAJOR:MINOR`, as sysfs shows it.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.trim_end().split_once(':')?;
        Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
    }
}

impl From<DeviceNumber> for u64 {
    fn from(number: DeviceNumber) -> Self {
        libc::makedev(number.major, number.minor)
    }
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.major, self.minor)
    }
}

/// What a connection is for.
pub mod role {
    /// Opens the node whose `dev_t` is the subject.
    pub const OPEN: u32 = 1;
    /// Gives a forked child a mailbox of its own for the context that is the subject.
    pub const INHERIT: u32 = 2;
    /// Makes control requests.
    pub const VISIT: u32 = 3;
    /// Makes control requests, and keeps the fabric alive while it or its process lasts.
    pub const HOLD: u32 = 4;
    /// Fetches a [netlink](crate::netlink) socket, and ends.
    pub const NETLINK: u32 = 5;
}

/// What the shim is to do besides carrying commands.
pub mod duty {
    /// Give up the processor when a poll finds nothing.
    pub const YIELD: u32 = 1;
    /// Report each `req_notify_cq`.
    pub const REPORT_ARMING: u32 = 1 << 1;
    /// Report pages that the process drops.
    pub const REPORT_UNMAPPING: u32 = 1 << 2;
    /// Report what the provider refuses, or warns of.
    pub const REPORT_REFUSALS: u32 = 1 << 3;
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

/// The daemon's first message. It brings a device's mailbox, or a netlink socket.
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

/// The process at the other end, unless it is outside this pid namespace. Fails if it is another user's.
#[allow(unsafe_code, reason = "rustix's own call cannot return a pid of 0")]
pub fn peer(socket: BorrowedFd) -> io::Result<Option<Pid>> {
    let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: there is room for `len` bytes. A failure leaves the uid that nobody has.
    unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    if peer.uid != geteuid().as_raw() {
        return Err(rustix::io::Errno::ACCESS.into());
    }
    Ok(Pid::from_raw(peer.pid))
}

/// Connects to the daemon of the fabric in `folder` and lets it reach this process's memory.
pub fn connect(folder: &Path, hello: &Hello) -> io::Result<(OwnedFd, Welcome, Option<OwnedFd>)> {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let address = SocketAddrUnix::new(folder.join(SOCKET))?;
    retry_on_intr(|| net::connect(&socket, &address))?;
    let shares_memory = ![role::VISIT, role::NETLINK].contains(&hello.role);
    if let Some(daemon) = peer(socket.as_fd())?.filter(|_| shares_memory) {
        // Fails only where there is no Yama to satisfy.
        let _ = set_ptracer(PTracer::ProcessID(daemon));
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
