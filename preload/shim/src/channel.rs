//! One process's connection to the daemon for one open device.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrule_protocol::mailbox::Request;
use ferrule_protocol::{DeviceNumber, Hello, VERSION, Welcome, role, waiter};
use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::net::{RecvFlags, recv};
use rustix::process::{Gid, Uid, getegid, geteuid};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::mailbox::{Mailbox, has_hung_up};
use crate::paths;
use crate::process::{ProcessId, exclusively, uninterrupted};

/// How often, in nanoseconds, a process that only polls checks that the daemon is still there.
const CHECK_INTERVAL: i64 = 100_000_000;

/// Who opened a device. The kernel takes `write` commands from nobody else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Credentials(ProcessId, Uid, Gid);

impl Credentials {
    pub fn current() -> Self {
        Self(ProcessId::current(), geteuid(), getegid())
    }
}

pub struct Channel {
    pub node: DeviceNumber,
    pub opener: Credentials,
    /// The process that the mailbox belongs to.
    pub process: ProcessId,
    welcome: Welcome,
    mailbox: Mailbox,
    turn: Mutex<()>,
    closing: Mutex<()>,
    is_dead: AtomicBool,
    last_check: AtomicI64,
}

/// A page at a random address, which neither a forked child nor the next program to run here has.
/// Threads call this in turn.
fn sentinel() -> Result<u64> {
    static ADDRESS: AtomicU64 = AtomicU64::new(0);
    static OWNER: AtomicU64 = AtomicU64::new(0);
    let ProcessId(own) = ProcessId::current();
    if OWNER.load(Relaxed) != own {
        let mut random = [0; 8];
        getrandom(&mut random, GetRandomFlags::empty())?;
        let page = rustix::param::page_size();
        // Between 16 and 32 TiB, where Linux puts nothing of its own accord. It is only a hint.
        let hint = (1 << 44 | usize::from_ne_bytes(random) >> 20) & !(page - 1);
        // SAFETY: without `MAP_FIXED` nothing that exists is replaced; the advice is for the new page.
        let address = unsafe {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let address = mm::mmap_anonymous(hint as _, page, access, MapFlags::PRIVATE)?;
            mm::madvise(address, page, Advice::LinuxDontFork)?;
            address
        };
        ADDRESS.store(address as u64, Relaxed);
        OWNER.store(own, Relaxed);
    }
    Ok(ADDRESS.load(Relaxed))
}

/// What the failure of a connection means to whoever opens a device. One has a cause that no errno tells.
fn refusal(error: std::io::Error) -> Errno {
    static HAS_EXPLAINED: AtomicBool = AtomicBool::new(false);
    const EXPLANATION: &[u8] = b"ferrule: simulated devices are closed to this process, because the simulator may not reach its memory; it must be dumpable (PR_SET_DUMPABLE), have kept its user and group, and be within the pid namespace of the fabric's first run\n";
    match Errno::from_io_error(&error) {
        Some(Errno::CONNREFUSED | Errno::CONNRESET) | None => Errno::NXIO,
        Some(errno) => {
            if errno == Errno::PERM && !HAS_EXPLAINED.swap(true, Relaxed) {
                let _ = rustix::io::write(std::io::stderr(), EXPLANATION);
            }
            errno
        }
    }
}

impl Channel {
    /// Opens a device, and returns the socket that stands for it.
    pub fn open(node: DeviceNumber) -> Result<(OwnedFd, Self)> {
        let (subject, sentinel) = (node.into(), exclusively(sentinel)?);
        let hello = Hello { version: VERSION, role: role::OPEN, subject, sentinel };
        Self::connect(&hello, node, Credentials::current())
    }

    /// Connects a forked child to the open file that it has inherited. Call it [`exclusively`].
    pub fn inherit(&self) -> Result<(OwnedFd, Self)> {
        let (subject, sentinel) = (self.welcome.context, sentinel()?);
        let hello = Hello { version: VERSION, role: role::INHERIT, subject, sentinel };
        Self::connect(&hello, self.node, self.opener).map_err(|_| Errno::IO)
    }

    fn connect(hello: &Hello, node: DeviceNumber, opener: Credentials) -> Result<(OwnedFd, Self)> {
        let folder = paths::folder().ok_or(Errno::NODEV)?;
        let (socket, welcome, file) = ferrule_protocol::connect(folder, hello).map_err(refusal)?;
        let mailbox = Mailbox::map(file.ok_or(Errno::MFILE)?.as_fd())?;
        let (process, (turn, closing, is_dead, last_check)) =
            (ProcessId::current(), Default::default());
        Ok((
            socket,
            Self { node, opener, process, welcome, mailbox, turn, closing, is_dead, last_check },
        ))
    }

    /// Makes a `close` wait, for a thread that uses a descriptor without the program's knowledge.
    pub fn hold_open(&self) -> MutexGuard<'_, ()> {
        self.closing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The daemon's number for the open file.
    pub fn file(&self) -> u64 {
        self.welcome.context
    }

    pub fn has_duty(&self, duty: u32) -> bool {
        self.welcome.duties & duty != 0
    }

    /// Makes a request. Returns the descriptor that the reply brings, if any, and its `place`.
    ///
    /// # Safety
    ///
    /// The request's pointers are as [`Mailbox::exchange`] needs them.
    pub unsafe fn call(
        &self,
        socket: BorrowedFd,
        request: Request,
    ) -> Result<Option<(OwnedFd, u64)>> {
        uninterrupted(|| {
            let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
            self.check_alive()?;
            // SAFETY: the lock gives this thread its turn, and the caller vouches for the pointers.
            let reply = unsafe { self.mailbox.exchange(socket, request) }
                .inspect_err(|_| self.is_dead.store(true, Relaxed))?;
            for _ in 0..reply.stale {
                let _ = recv(socket, &mut [0], RecvFlags::DONTWAIT);
            }
            if reply.errno != 0 {
                return Err(Errno::from_raw_os_error(reply.errno));
            }
            if reply.has_file == 0 {
                return Ok(None);
            }
            let file = ferrule_protocol::receive(socket, &mut [0]).map_err(|_| Errno::IO)?;
            Ok(Some((file.ok_or(Errno::MFILE)?, reply.place)))
        })
    }

    /// Makes a request that carries no pointer.
    pub fn notify(
        &self,
        socket: BorrowedFd,
        kind: u32,
        address: u64,
        len: u64,
    ) -> Result<Option<(OwnedFd, u64)>> {
        // SAFETY: there is no payload, and the callers' kinds make the daemon list no stores.
        unsafe { self.call(socket, Request { kind, payload_len: 0, address, len }) }
    }

    /// Lets the device work, after a poll that found nothing. Fails if the daemon has died.
    pub fn give_way(&self, socket: BorrowedFd, cq: usize) -> Result<()> {
        let now = waiter::now();
        self.mailbox.give_way(socket, cq, now);
        let now = now.as_nanos() as i64;
        if now - self.last_check.load(Relaxed) > CHECK_INTERVAL {
            self.last_check.store(now, Relaxed);
            self.is_dead.fetch_or(has_hung_up(socket), Relaxed);
        }
        self.check_alive()
    }

    /// Fails if a command or a poll has found the daemon dead.
    pub fn check_alive(&self) -> Result<()> {
        if self.is_dead.load(Relaxed) { Err(Errno::IO) } else { Ok(()) }
    }
}
