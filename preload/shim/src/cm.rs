//! The two commands of `rdma_cm` that the daemon cannot carry out alone: one waits, and one names
//! a descriptor.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use ferrule_abi::rdma_cm::{Cmd, CmdHeader, MigrateId};
use ferrule_protocol::DeviceNumber;
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, Result, fcntl_getfd};

use crate::descriptors::borrow;
use crate::device::{Device, LOWEST_ADDRESS};

#[repr(C)]
struct Migration(CmdHeader, MigrateId);

/// A `write` on `fd`, which is `device`.
pub unsafe fn write(device: Device, fd: c_int, command: *const c_void, len: usize) -> Result<()> {
    let has_header = command.addr() >= LOWEST_ADDRESS && len >= size_of::<CmdHeader>();
    // SAFETY: the caller passed `len` bytes to `write`, and no more are read.
    unsafe {
        match has_header.then(|| command.cast::<Cmd>().read_unaligned()) {
            Some(Cmd::GET_EVENT) => get_event(device, fd, command, len),
            Some(Cmd::MIGRATE_ID) if len >= size_of::<Migration>() => {
                migrate(device, command.cast::<Migration>().read_unaligned())
            }
            _ => device.write(command, len),
        }
    }
}

/// Waits in libc's `recv`, which treats `O_NONBLOCK`, signals and cancellation as the kernel's
/// `write` does. Nothing is held meanwhile, so other threads go on and a cancelled one leaks nothing.
unsafe fn get_event(device: Device, fd: c_int, command: *const c_void, len: usize) -> Result<()> {
    let (file, mut failure) = (device.file(), None);
    let is_blocking = !fcntl_getfl(borrow(fd)).is_ok_and(|it| it.contains(OFlags::NONBLOCK));
    drop(device);
    loop {
        // SAFETY: the command is the caller's.
        let attempt =
            |device: Device| failure.map_or_else(|| unsafe { device.write(command, len) }, Err);
        match Device::if_still_open(fd, file, attempt) {
            None if is_blocking => return Err(wait_in_vain()),
            None => return Err(Errno::AGAIN),
            Some(Err(Errno::AGAIN)) if failure.is_none() => {}
            Some(result) => return result,
        }
        let mut byte = 0u8;
        // SAFETY: there is room for one byte.
        if unsafe { libc::recv(fd, (&raw mut byte).cast(), 1, libc::MSG_PEEK) } < 0 {
            let errno = Errno::from_io_error(&std::io::Error::last_os_error());
            failure = Some(errno.filter(|&errno| errno != Errno::CONNRESET).unwrap_or(Errno::IO));
        }
    }
}

/// Another thread has closed the channel, which does not end a wait in the kernel. Only a signal
/// or cancellation ends this one.
fn wait_in_vain() -> Errno {
    let mut never = MaybeUninit::uninit();
    // SAFETY: the semaphore is initialised before its only use.
    unsafe {
        libc::sem_init(never.as_mut_ptr(), 0, 0);
        libc::sem_wait(never.as_mut_ptr());
    }
    Errno::INTR
}

/// Names the old channel by the daemon's number for it.
unsafe fn migrate(device: Device, mut command: Migration) -> Result<()> {
    let fd = c_int::try_from(command.1.fd).map_err(|_| Errno::NOENT)?;
    fcntl_getfd(borrow(fd)).map_err(|_| Errno::NOENT)?;
    let old = Device::find(fd).filter(|old| old.node() == DeviceNumber::CM).ok_or(Errno::INVAL)?;
    command.1.fd = old.file() as u32;
    // SAFETY: it points only where the caller's command did.
    let result = unsafe { device.write((&raw const command).cast(), size_of::<Migration>()) };
    old.settle();
    result
}
