//! The system calls on an open node of `/dev/infiniband`. What they mean there is the daemon's affair.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrule_abi::uverbs::ioctl;
use ferrule_protocol::mailbox::{PAYLOAD_LEN, Request, kind};
use ferrule_protocol::{DeviceNumber, duty};
use rustix::fs::{fcntl_getfl, fcntl_setfl};
use rustix::io::{DupFlags, Errno, FdFlags, Result, fcntl_getfd, fcntl_setfd, ioctl_fionbio};

use crate::channel::{Channel, Credentials};
use crate::descriptors::{self, Role, borrow};
use crate::process::{ProcessId, exclusively, uninterrupted};

/// Nothing is mapped this low, so a pointer here is left for the daemon to answer with `EFAULT`.
pub const LOWEST_ADDRESS: usize = 4096;

static REPORTS_UNMAPPING: AtomicBool = AtomicBool::new(false);

pub struct Device {
    fd: c_int,
    channel: Arc<Channel>,
}

impl Device {
    pub fn open(node: DeviceNumber, flags: c_int) -> Result<c_int> {
        let (socket, channel) = Channel::open(node)?;
        if flags & libc::O_CLOEXEC == 0 {
            fcntl_setfd(&socket, FdFlags::empty())?;
        }
        ioctl_fionbio(&socket, flags & libc::O_NONBLOCK != 0)?;
        REPORTS_UNMAPPING.fetch_or(channel.has_duty(duty::REPORT_UNMAPPING), Relaxed);
        let fd = socket.into_raw_fd();
        descriptors::insert(fd, Role::Device(Arc::new(channel)));
        Ok(fd)
    }

    #[inline]
    pub fn find(fd: c_int) -> Option<Self> {
        match descriptors::find(fd)? {
            Role::Device(channel) => Some(Self { fd, channel }),
            _ => None,
        }
    }

    /// Runs `action` uninterrupted if `fd` is still this open file, and makes a `close` wait for it.
    pub fn if_still_open<T>(fd: c_int, file: u64, action: impl FnOnce(Self) -> T) -> Option<T> {
        let channel = descriptors::channel_of(fd).filter(|channel| channel.file() == file)?;
        uninterrupted(|| {
            // A forked child may have inherited the lock held.
            let _open = (channel.process == ProcessId::current()).then(|| channel.hold_open());
            Self::find(fd).filter(|device| Arc::ptr_eq(&device.channel, &channel)).map(action)
        })
    }

    pub fn node(&self) -> DeviceNumber {
        self.channel.node
    }

    pub fn file(&self) -> u64 {
        self.channel.file()
    }

    /// This process's own channel. A forked child's takes the place of the one that it inherited.
    fn own_channel(self) -> Result<Arc<Channel>> {
        let is_own = |channel: &Arc<Channel>| channel.process == ProcessId::current();
        if is_own(&self.channel) {
            return Ok(self.channel);
        }
        // Another thread may have got here first.
        exclusively(|| {
            descriptors::channel_of(self.fd).filter(is_own).map_or_else(|| self.inherit(), Ok)
        })
    }

    fn inherit(&self) -> Result<Arc<Channel>> {
        let (socket, channel) = self.channel.inherit()?;
        let flags = if fcntl_getfd(borrow(self.fd))?.contains(FdFlags::CLOEXEC) {
            DupFlags::CLOEXEC
        } else {
            DupFlags::empty()
        };
        fcntl_setfl(&socket, fcntl_getfl(borrow(self.fd))?)?;
        // SAFETY: the descriptor is open, and is replaced but never closed.
        let mut inherited = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.fd) });
        rustix::io::dup3(socket, &mut inherited, flags)?;
        let channel = Arc::new(channel);
        descriptors::insert(self.fd, Role::Device(Arc::clone(&channel)));
        Ok(channel)
    }

    pub unsafe fn write(self, command: *const c_void, len: usize) -> Result<()> {
        if self.channel.opener != Credentials::current() {
            return Err(Errno::ACCESS);
        }
        // SAFETY: the caller passed these to `write`.
        unsafe { self.command(kind::WRITE, command, len) }
    }

    pub unsafe fn ioctl(self, request: u32, header: *const c_void) -> Result<()> {
        if request != ioctl::REQUEST {
            return Err(Errno::NOTTY);
        }
        // SAFETY: the caller passed a header to `ioctl`, and a header starts with the whole length.
        unsafe {
            let len = if header.addr() < LOWEST_ADDRESS {
                0
            } else {
                header.cast::<u16>().read_unaligned()
            };
            self.command(kind::IOCTL, header, len.into())
        }
    }

    unsafe fn command(self, kind: u32, command: *const c_void, len: usize) -> Result<()> {
        let is_sent_along = command.addr() >= LOWEST_ADDRESS && len <= PAYLOAD_LEN;
        let payload_len = if is_sent_along { len as u32 } else { 0 };
        let request = Request { kind, payload_len, address: command as u64, len: len as u64 };
        let socket = borrow(self.fd);
        // SAFETY: the command is the caller's, to be treated as the kernel would treat it.
        if let Some((events, place)) = unsafe { self.own_channel()?.call(socket, request) }? {
            let fd = events.into_raw_fd();
            descriptors::insert(fd, Role::Events(Arc::default()));
            // SAFETY: the command named this place for the descriptor, and the daemon has written it.
            unsafe { (place as *mut c_int).write_unaligned(fd) };
        }
        Ok(())
    }

    /// The file and offset that a mapping with this key stands for.
    pub fn resolve_mapping(self, key: u64, len: usize, flags: c_int) -> Result<(OwnedFd, u64)> {
        if len == 0 || key % rustix::param::page_size() as u64 != 0 {
            return Err(Errno::INVAL);
        }
        let kind =
            if flags & libc::MAP_SHARED != 0 { kind::MMAP_SHARED } else { kind::MMAP_PRIVATE };
        self.report(kind, key, len as u64)?.ok_or(Errno::IO)
    }

    pub fn report_arming(self, cq_handle: u32) -> Result<()> {
        self.report(kind::ARMED, cq_handle.into(), 0).map(drop)
    }

    pub fn report_drained(self, cq_handle: u32, taken: u32) -> Result<()> {
        self.report(kind::DRAINED, cq_handle.into(), taken.into()).map(drop)
    }

    pub fn report_observation(self, errno: c_int, text: &str) -> Result<()> {
        let (address, payload_len) = (text.as_ptr() as u64, text.len().min(PAYLOAD_LEN) as u32);
        let request = Request { kind: kind::OBSERVED, payload_len, address, len: errno as u64 };
        let socket = borrow(self.fd);
        // SAFETY: the payload is the text, and the daemon lists no stores for this kind.
        unsafe { self.own_channel()?.call(socket, request) }.map(drop)
    }

    pub fn report_polling_of_blocks(self) -> Result<()> {
        self.report(kind::POLLS_BLOCKS, 0, 0).map(drop)
    }

    /// Lets the descriptor cease to be readable, if another file has taken its events.
    pub fn settle(self) {
        let _ = self.report(kind::SETTLE, 0, 0);
    }

    fn report(self, kind: u32, address: u64, len: u64) -> Result<Option<(OwnedFd, u64)>> {
        let socket = borrow(self.fd);
        self.own_channel()?.notify(socket, kind, address, len)
    }
}

pub fn reports_unmapping() -> bool {
    REPORTS_UNMAPPING.load(Relaxed)
}

/// Tells the daemon that pages are about to be dropped. This may run inside `malloc`.
pub fn report_unmapping(kind: u32, address: usize, len: usize) {
    let report = |fd| {
        let notify = |it: Device| it.channel.notify(borrow(fd), kind, address as u64, len as u64);
        Device::if_still_open(fd, descriptors::channel_of(fd)?.file(), notify)?.ok()
    };
    if reports_unmapping() {
        let next = |&fd: &c_int| descriptors::next_device(fd + 1);
        // One report covers all of the process's regions.
        uninterrupted(|| std::iter::successors(descriptors::next_device(0), next).find_map(report));
    }
}
