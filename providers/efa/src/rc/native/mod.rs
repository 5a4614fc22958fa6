//! The native provider, and the objects of it that the layer makes for itself.
//!
//! The data path goes through the native C entries, so that those are compiled as if there were no
//! layer. No call but [`arm`] passes through the context's table, so a tracer sees only the program's.

#![allow(unsafe_code)]

mod srd;

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::{NonNull, null_mut};
use std::slice;
use std::sync::OnceLock;

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::verbs::{
    self, Access, CompChannel, CqFlags, Gid, PollCqFn, PostRecvFn, PostSendFn, Wc,
};
use ferrule_core::kernel::Kernel;
use ferrule_core::objects::{Context, CqRequest, Hold};
use ferrule_core::{Errno, Result};
pub use srd::{Shape, Srd, Work};

use crate::cq::{self, Cq, CqOptions};
use crate::device::Efa;

#[link(name = "ibverbs")]
unsafe extern "C" {
    fn ibv_query_gid(context: *mut verbs::Context, port: u8, index: c_int, gid: *mut Gid) -> c_int;
    fn ibv_create_comp_channel(context: *mut verbs::Context) -> *mut CompChannel;
    fn ibv_destroy_comp_channel(channel: *mut CompChannel) -> c_int;
    fn ibv_get_cq_event(
        channel: *mut CompChannel,
        cq: *mut *mut verbs::Cq,
        tag: *mut *mut c_void,
    ) -> c_int;
    fn ibv_ack_cq_events(cq: *mut verbs::Cq, count: u32);
}

/// The native provider's entries, which are the same for every context.
pub struct Entries {
    pub poll_cq: PollCqFn,
    pub post_send: PostSendFn,
    pub post_recv: PostRecvFn,
}

pub static ENTRIES: OnceLock<Entries> = OnceLock::new();

/// The `solicited_only` with which the layer arms a native CQ for itself.
pub const OWN_ARMING: c_int = c_int::MIN;

/// Fills the start of `room`.
pub fn poll<'a>(cq: &Cq, room: &'a mut [MaybeUninit<Wc>]) -> Result<&'a [Wc]> {
    let (poll_cq, first) = (ENTRIES.get().ok_or(Errno::EINVAL)?.poll_cq, room.as_mut_ptr().cast());
    // SAFETY: the CQ is live, and the entry fills as many as it says.
    unsafe {
        match poll_cq(cq.head().cast(), room.len() as c_int, first) {
            count @ 0.. => Ok(slice::from_raw_parts(first, count as usize)),
            error => Err(Errno::new(-error)),
        }
    }
}

/// Has `poll` overwrite `wc`, and says whether it did.
pub fn fill_one(
    wc: &mut Wc,
    poll: impl FnOnce(&mut [MaybeUninit<Wc>]) -> Result<usize>,
) -> Result<bool> {
    // SAFETY: a poll writes only whole completions.
    poll(unsafe { slice::from_raw_parts_mut(std::ptr::from_mut(wc).cast(), 1) })
        .map(|count| count > 0)
}

/// Asks for an event. This takes the program's way in, since whoever stands between a program and
/// its provider may have to see that a CQ is armed.
pub fn arm(cq: &Cq) {
    // SAFETY: the context is open, and the CQ live.
    unsafe {
        (*cq.kernel().context()).ops.req_notify_cq.map(|arm| arm(cq.head().cast(), OWN_ARMING));
    }
}

/// An open native device.
#[derive(Clone, Copy)]
pub struct Native {
    pub kernel: &'static Kernel,
    caps: DeviceCaps,
}

impl Native {
    /// # Safety
    /// `kernel` is EFA's, and no QP or CQ is made until its context has opened.
    pub unsafe fn new(kernel: &'static Kernel, caps: DeviceCaps) -> Self {
        Self { kernel, caps }
    }

    fn context(self) -> &'static Context<Efa> {
        // SAFETY: by the promise made to `new`.
        unsafe { Context::from_raw(self.kernel.context()) }
    }

    pub fn has_events(self) -> bool {
        self.caps.contains(DeviceCaps::CQ_NOTIFICATIONS)
    }

    /// The remote rights that the device can serve.
    pub fn transfers(self) -> Access {
        let mut rights = Access::empty();
        rights.set(Access::REMOTE_READ, self.caps.contains(DeviceCaps::RDMA_READ));
        rights.set(Access::REMOTE_WRITE, self.caps.contains(DeviceCaps::RDMA_WRITE));
        rights
    }

    pub fn gid(self) -> Result<Gid> {
        let mut gid = Gid::default();
        // SAFETY: the context is open.
        let failed = unsafe { ibv_query_gid(self.kernel.context(), 1, 0, &mut gid) } != 0;
        if failed { Err(Errno::last()) } else { Ok(gid) }
    }

    /// The device's folder.
    pub fn sysfs(&self) -> &CStr {
        // SAFETY: a context holds its device, whose paths never change.
        CStr::from_bytes_until_nul(unsafe { &(*(*self.kernel.context()).device).ibdev_path })
            .unwrap_or_default()
    }

    pub fn create_channel(self) -> Result<Channel> {
        // SAFETY: the context is open.
        let channel = unsafe { ibv_create_comp_channel(self.kernel.context()) };
        NonNull::new(channel).map(Channel).ok_or_else(Errno::last)
    }

    pub fn create_cq(self, request: &CqRequest<'_>, options: CqOptions) -> Result<Hold<Cq>> {
        cq::create(self.context(), request, options)
    }

    /// A CQ that the program never sees.
    pub fn own_cq(self, depth: u32, channel: Option<&Channel>) -> Result<Hold<Cq>> {
        let channel = channel.map(|channel| (channel.0.as_ptr(), channel.fd()));
        let flags = CqFlags::empty();
        let request =
            CqRequest { depth, comp_vector: 0, fields: None, flags, domain: None, channel };
        self.create_cq(&request, CqOptions::default())
    }
}

/// A completion channel for the layer's own CQs, which outlive every use of it.
pub struct Channel(NonNull<CompChannel>);

// SAFETY: any thread may use a verbs object.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn fd(&self) -> RawFd {
        // SAFETY: the channel is live.
        unsafe { (*self.0.as_ptr()).fd }
    }

    /// Reads and acknowledges an event, and returns its CQ.
    pub fn take_event(&self) -> Option<*mut verbs::Cq> {
        let (mut cq, mut tag) = (null_mut(), null_mut());
        // SAFETY: the channel is live, and so is any CQ on it.
        unsafe {
            (ibv_get_cq_event(self.0.as_ptr(), &mut cq, &mut tag) == 0).then(|| {
                ibv_ack_cq_events(cq, 1);
                cq
            })
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: it is ours, and no CQ has been counted on it.
        unsafe { ibv_destroy_comp_channel(self.0.as_ptr()) };
    }
}
