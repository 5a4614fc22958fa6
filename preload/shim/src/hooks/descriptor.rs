//! Calls on descriptors.

use std::ffi::{c_int, c_ulong, c_void};
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::uverbs::AsyncEvent;
use ferrule_abi::verbs::EventType;
use ferrule_protocol::DeviceNumber;
use rustix::io::Errno;

use super::{fail, finish};
use crate::cm;
use crate::descriptors::{self, Role};
use crate::device::Device;

hooks!(write: fn(fd: c_int, bytes: *const c_void, len: usize) -> isize = |next| {
    match Device::find(fd) {
        Some(device) if device.node() == DeviceNumber::CM => {
            finish(cm::write(device, fd, bytes, len).map(|()| len as isize))
        }
        Some(device) => finish(device.write(bytes, len).map(|()| len as isize)),
        None => next(fd, bytes, len),
    }
});

hooks!(ioctl: fn(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int = |next| {
    // The kernel answers these for any descriptor.
    let is_generic = [libc::FIOCLEX, libc::FIONCLEX, libc::FIONBIO].contains(&request);
    match Device::find(fd).filter(|_| !is_generic) {
        Some(device) => finish(device.ioctl(request as u32, argument).map(|()| 0)),
        None => next(fd, request, argument),
    }
});

/// Turns the end of an event pipe, which means that the daemon has died, into what the kernel gives
/// when a device is removed: one fatal event on `async_fd`, and otherwise `EIO`.
unsafe fn after_read(result: isize, fd: c_int, bytes: *mut c_void, len: usize) -> isize {
    if result != 0 || len == 0 {
        return result;
    }
    let Some(Role::Events(has_reported)) = descriptors::find(fd) else { return result };
    if len < size_of::<AsyncEvent>() || has_reported.swap(true, Relaxed) {
        return fail(Errno::IO);
    }
    let fatal = AsyncEvent { element: 0, event_type: EventType::DEVICE_FATAL, reserved: 0 };
    // SAFETY: the caller of `read` gave room for `len` bytes.
    unsafe { bytes.cast::<AsyncEvent>().write_unaligned(fatal) };
    size_of::<AsyncEvent>() as isize
}

hooks!(read: fn(fd: c_int, bytes: *mut c_void, len: usize) -> isize = |next| {
    after_read(next(fd, bytes, len), fd, bytes, len)
});

hooks!(__read_chk: fn(fd: c_int, bytes: *mut c_void, len: usize, room: usize) -> isize = |next| {
    after_read(next(fd, bytes, len, room), fd, bytes, len)
});

/// Makes an event pipe that has ended readable, which it is by way of [`after_read`].
unsafe fn after_poll(result: c_int, list: *mut libc::pollfd, len: usize) -> c_int {
    if result > 0 {
        // SAFETY: the kernel has just written the whole list.
        for polled in unsafe { std::slice::from_raw_parts_mut(list, len as u32 as usize) } {
            if polled.revents == libc::POLLHUP
                && matches!(descriptors::find(polled.fd), Some(Role::Events(_)))
            {
                polled.revents |= polled.events & (libc::POLLIN | libc::POLLRDNORM);
            }
        }
    }
    result
}

// These differ only in the arguments that follow the list, of which there are at most three.
hooks!(poll, __poll_chk, ppoll, __ppoll_chk: fn(
    list: *mut libc::pollfd, len: usize, a: usize, b: usize, c: usize
) -> c_int = |next| after_poll(next(list, len, a, b, c), list, len));

hooks!(close: fn(fd: c_int) -> c_int = |next| {
    descriptors::remove(fd);
    next(fd)
});

fn duplicated(original: c_int, copy: c_int) -> c_int {
    if copy >= 0 && copy != original {
        descriptors::duplicate(original, copy);
    }
    copy
}

hooks!(dup: fn(fd: c_int) -> c_int = |next| duplicated(fd, next(fd)));

hooks!(dup2: fn(fd: c_int, copy: c_int) -> c_int = |next| duplicated(fd, next(fd, copy)));

hooks!(dup3: fn(fd: c_int, copy: c_int, flags: c_int) -> c_int = |next| {
    duplicated(fd, next(fd, copy, flags))
});

hooks!(fcntl, fcntl64: fn(fd: c_int, command: c_int, argument: usize) -> c_int = |next| {
    match (command, next(fd, command, argument)) {
        (libc::F_DUPFD | libc::F_DUPFD_CLOEXEC, copy) => duplicated(fd, copy),
        (_, result) => result,
    }
});
