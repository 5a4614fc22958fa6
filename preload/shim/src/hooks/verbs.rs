//! Wrappers around a provider's polling and arming, which make no system call.
//!
//! An adapter runs beside the program; the daemon needs a processor. So an empty poll gives way,
//! and fails if the daemon has died. And a doorbell in plain memory keeps only its last value, so
//! the daemon is told to look as soon as a CQ has been armed. Both apply to any provider.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use ferrule_abi::verbs::{self, Context, ContextOps, Cq, CqEx, CqExOps, PollCqAttr, Wc};
use ferrule_interpose::{Wrapper, interpose};
use ferrule_protocol::duty;
use libc::{ENOENT, EOPNOTSUPP};
use rustix::io::{Errno, Result};

use super::libfabric;
use super::reports::Tallies;
use crate::descriptors::{borrow, channel_of};
use crate::device::Device;
use crate::mailbox::poll_succeeded;

interpose!(static WRAPPED: Interposer<Duties>);

struct Duties {
    cmd_fd: c_int,
    yields: bool,
    reports_arming: bool,
    tallies: OnceLock<Tallies>,
}

impl Wrapper for Duties {
    unsafe fn of(context: *mut Context) -> Option<Self> {
        // SAFETY: the context is open.
        let cmd_fd = unsafe { (*context).cmd_fd };
        let channel = channel_of(cmd_fd)?;
        let [yields, reports_arming] =
            [duty::YIELD, duty::REPORT_ARMING].map(|duty| channel.has_duty(duty));
        Some(Self { cmd_fd, yields, reports_arming, tallies: OnceLock::new() })
    }

    fn wrap_context(&self, ops: &mut ContextOps) {
        // The devices that are armed by a doorbell are those that can't see a full CQ.
        if self.yields && self.reports_arming {
            self.tallies.get_or_init(Tallies::new);
        }
        if self.yields {
            ops.poll_cq = ops.poll_cq.and(Some(poll_cq));
        }
        if self.reports_arming {
            ops.req_notify_cq = ops.req_notify_cq.and(Some(req_notify_cq));
        }
    }

    fn wrap_cq(&self, ops: &mut CqExOps) {
        if self.yields {
            ops.start_poll = ops.start_poll.and(Some(start_poll));
            libfabric::note_cq(self.cmd_fd);
        }
        if self.yields && self.reports_arming {
            ops.next_poll = ops.next_poll.and(Some(next_poll));
        }
    }
}

/// # Safety
/// `cq` has just been polled, and its context is wrapped.
unsafe fn count(cq: *mut Cq, taken: c_int) {
    // SAFETY: as the caller says.
    unsafe {
        if let Some((tallies, taken)) =
            WRAPPED.context((*cq).context).0.tallies.get().zip(taken.try_into().ok())
        {
            tallies.count(cq, taken);
        }
    }
}

/// # Safety
/// `cq` has just been polled, and found empty.
unsafe fn give_way(cq: *mut Cq) -> Result<()> {
    // SAFETY: the CQ has just been polled, so it and its context are alive.
    let cmd_fd = unsafe { (*(*cq).context).cmd_fd };
    channel_of(cmd_fd).map_or(Ok(()), |channel| channel.give_way(borrow(cmd_fd), cq.addr()))
}

unsafe extern "C" fn poll_cq(cq: *mut Cq, room: c_int, out: *mut Wc) -> c_int {
    // SAFETY: called as the provider's entry would be, on a CQ of a wrapped context.
    unsafe {
        let (_, ops) = WRAPPED.context((*cq).context);
        let polled = ops.poll_cq.map_or(-EOPNOTSUPP, |poll| poll(cq, room, out));
        count(cq, polled);
        match polled {
            0 => give_way(cq).map_or_else(|errno| -errno.raw_os_error(), |()| 0),
            polled => {
                poll_succeeded();
                polled
            }
        }
    }
}

unsafe extern "C" fn start_poll(cq: *mut CqEx, attr: *mut PollCqAttr) -> c_int {
    // SAFETY: called as the provider's entry would be, on a wrapped CQ.
    unsafe {
        let (_, ops) = WRAPPED.cq(cq);
        let result = ops.start_poll.map_or(EOPNOTSUPP, |start| start(cq, attr));
        count(cq.cast(), (result != ENOENT).into());
        match result {
            ENOENT => give_way(cq.cast()).map_or_else(Errno::raw_os_error, |()| ENOENT),
            result => {
                poll_succeeded();
                result
            }
        }
    }
}

unsafe extern "C" fn next_poll(cq: *mut CqEx) -> c_int {
    // SAFETY: called as the provider's entry would be, on a wrapped CQ.
    unsafe {
        let result = WRAPPED.cq(cq).1.next_poll.map_or(EOPNOTSUPP, |next| next(cq));
        if result != ENOENT {
            count(cq.cast(), 1);
        }
        result
    }
}

unsafe extern "C" fn req_notify_cq(cq: *mut Cq, solicited_only: c_int) -> c_int {
    // SAFETY: called as the provider's entry would be, on a CQ of a wrapped context.
    unsafe {
        let (_, ops) = WRAPPED.context((*cq).context);
        let result = ops.req_notify_cq.map_or(EOPNOTSUPP, |arm| arm(cq, solicited_only));
        match Device::find((*(*cq).context).cmd_fd).filter(|_| result == 0) {
            Some(device) => {
                device.report_arming((*cq).handle).map_or_else(Errno::raw_os_error, |()| 0)
            }
            None => result,
        }
    }
}

// Keeping this promise is slow, so the daemon does it only for a program that has been given it.
hooks!(verbs ibv_query_qp_data_in_order: fn(qp: *mut verbs::Qp, opcode: c_int, flags: u32) -> c_int = |next| {
    let promise = next(qp, opcode, flags);
    let device = Device::find((*(*qp).context).cmd_fd).filter(|_| promise != 0);
    device.map_or(Ok(()), Device::report_polling_of_blocks).map_or(0, |()| promise)
});

// Many programs take the first device, and libibverbs lists them as the file system happens to.
hooks!(verbs ibv_get_device_list: fn(count: *mut c_int) -> *mut *mut verbs::Device = |next| {
    let list = next(count);
    if !list.is_null() {
        let len = (0..).take_while(|&index| !(*list.add(index)).is_null()).count();
        std::slice::from_raw_parts_mut(list, len).sort_unstable_by_key(|&device| {
            let node = CStr::from_ptr((&raw const (*device).dev_name).cast());
            (node.count_bytes(), node)
        });
    }
    list
});
