//! The fields of public structs that change, or that C changes, after an object is made.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, Ordering};

use ferrule_abi::verbs::driver::{VerbsMr, VerbsQp, VerbsSrq};
use ferrule_abi::verbs::{
    self, CompCntr, CqEx, PthreadCond, PthreadMutex, QpState, QpType, SendFlags, WcStatus,
};

use super::Object;
use crate::Result;
use crate::kernel::{EventCounts, Kernel};

/// A public struct that names a kernel object.
///
/// # Safety
/// There is a `u32` at `HANDLE`.
pub unsafe trait Head {
    /// The offset of its `handle` field.
    const HANDLE: usize;
}

macro_rules! heads {
    ($($head:ty: $($field:ident).+,)*) => {$(
        // SAFETY: every `handle` is a `u32`.
        unsafe impl Head for $head {
            const HANDLE: usize = offset_of!(Self, $($field).+);
        }
    )*};
}

heads! {
    verbs::Pd: handle,
    verbs::Ah: handle,
    verbs::Mw: handle,
    VerbsMr: mr.handle,
    CqEx: cq.handle,
    VerbsQp: ex.qp_base.handle,
    VerbsSrq: srq.handle,
    CompCntr: handle,
}

impl<H: Head, T> Object<H, T> {
    /// The kernel's name for the object. Programs may change the public field, and the C providers
    /// then send what they put there, so it is read anew for every command.
    #[inline]
    pub fn handle(&self) -> u32 {
        // SAFETY: by the trait's promise.
        unsafe { self.head().byte_add(H::HANDLE).cast::<u32>().read() }
    }

    pub(crate) fn destroy_in_kernel(&self) -> Result<Option<EventCounts>> {
        self.kernel_object.destroy(self.handle())
    }
}

impl<T> Object<VerbsMr, T> {
    /// The key by which requests name the region.
    pub fn lkey(&self) -> u32 {
        // SAFETY: fixed at creation.
        unsafe { (*self.head()).mr.lkey }
    }
}

impl<T> Object<VerbsQp, T> {
    /// The QP's number.
    #[inline]
    pub fn number(&self) -> u32 {
        // SAFETY: fixed at creation.
        unsafe { (*self.head()).ex.qp_base.qp_num }
    }

    /// The QP's transport.
    #[inline]
    pub fn qp_type(&self) -> QpType {
        // SAFETY: fixed at creation.
        unsafe { (*self.head()).ex.qp_base.qp_type }
    }

    #[inline]
    fn state_word(&self) -> &AtomicU32 {
        // SAFETY: an aligned word of the head, which libibverbs only ever stores whole.
        unsafe { AtomicU32::from_ptr((&raw mut (*self.head()).ex.qp_base.state).cast()) }
    }

    /// The state that the QP was last moved to or seen in.
    #[inline]
    pub fn qp_state(&self) -> QpState {
        QpState(self.state_word().load(Ordering::Relaxed))
    }

    pub(super) fn set_qp_state(&self, state: QpState) {
        self.state_word().store(state.0, Ordering::Relaxed);
    }

    /// The id that the application set for the `ibv_wr_*` request that it is adding.
    #[inline]
    pub fn wr_id(&self) -> u64 {
        // SAFETY: only the thread that is building the batch writes this.
        unsafe { (*self.head()).ex.wr_id }
    }

    /// The flags that the application set for the `ibv_wr_*` request that it is adding.
    #[inline]
    pub fn wr_flags(&self) -> SendFlags {
        // SAFETY: as above.
        unsafe { (*self.head()).ex.wr_flags }
    }
}

impl<T> Object<CqEx, T> {
    /// How many completions the CQ holds.
    pub fn depth(&self) -> u32 {
        // SAFETY: changed only by a resize, which the application does not run twice at once.
        unsafe { (*self.head()).cq.cqe as u32 }
    }

    /// Tells the application how many completions the CQ holds.
    pub fn set_depth(&self, depth: u32) {
        // SAFETY: as above.
        unsafe { (*self.head()).cq.cqe = depth as i32 };
    }

    /// Shows the iterator's caller the completion that it is on.
    #[inline]
    pub(crate) fn set_current(&self, wr_id: u64, status: WcStatus) {
        // SAFETY: only the thread that is polling uses these.
        unsafe { ((*self.head()).wr_id, (*self.head()).status) = (wr_id, status) };
    }

    /// Does what libibverbs does for a CQ made through it, for one made by a provider's own call.
    ///
    /// # Safety
    /// The application does not have the CQ yet, and its channel is still open.
    pub unsafe fn adopt(&self, cq_context: *mut c_void) {
        // SAFETY: by the caller's promise. The context's mutex guards a channel's count.
        unsafe {
            let cq = &raw mut (*self.head()).cq;
            (*cq).cq_context = cq_context;
            if !(*cq).channel.is_null() {
                let mutex = (&raw mut (*(*cq).context).mutex).cast();
                libc::pthread_mutex_lock(mutex);
                (*(*cq).channel).refcnt += 1;
                libc::pthread_mutex_unlock(mutex);
            }
        }
    }
}

impl<T> Object<VerbsSrq, T> {
    /// Does what libibverbs does for `ibv_create_srq`, and not for `ibv_create_srq_ex`.
    ///
    /// # Safety
    /// The application does not have the SRQ yet.
    pub(crate) unsafe fn adopt(&self, pd: *mut verbs::Pd, srq_context: *mut c_void) {
        // SAFETY: by the caller's promise.
        unsafe { ((*self.head()).srq.pd, (*self.head()).srq.srq_context) = (pd, srq_context) };
    }
}

/// Declares what concerns an object's events, from the way to its head's mutex and tallies.
macro_rules! events {
    ($($head:ty, $call:literal: $($base:ident).+ [$($count:ident => $tally:ident),+];)*) => {$(
        impl<T> Object<$head, T> {
            pub(crate) fn destroy(&self) -> Result<()> {
                let Some([$($count,)+ ..]) = self.destroy_in_kernel()? else { return Ok(()) };
                // SAFETY: these are the object's own mutex, condition and tallies.
                unsafe {
                    let base = &raw mut (*self.head()).$($base).+;
                    let (mutex, cond) = (&raw mut (*base).mutex, &raw mut (*base).cond);
                    let acknowledged = || [$((*base).$tally),+] == [$($count),+];
                    wait(self.kernel(), $call, mutex, cond, acknowledged);
                }
                Ok(())
            }

            /// Makes the destroy wait, too, for the acknowledgement of so many events that the
            /// provider has raised by itself, and that the application has read.
            pub fn await_own_events(&self, $($count: u32),+) {
                // SAFETY: the object's own mutex guards its tallies.
                unsafe {
                    let base = &raw mut (*self.head()).$($base).+;
                    libc::pthread_mutex_lock((&raw mut (*base).mutex).cast());
                    $((*base).$tally = (*base).$tally.wrapping_sub($count);)+
                    libc::pthread_mutex_unlock((&raw mut (*base).mutex).cast());
                }
            }
        }
    )*};
}

events! {
    VerbsQp, "ibv_destroy_qp": ex.qp_base [count => events_completed];
    VerbsSrq, "ibv_destroy_srq": srq [count => events_completed];
    CqEx, "ibv_destroy_cq":
        cq [completions => comp_events_completed, errors => async_events_completed];
}

/// Waits until the application has acknowledged every event that it read, since each points to
/// the object that is about to be freed.
///
/// # Safety
/// `mutex` and `cond` are initialised, and `mutex` guards what `acknowledged` reads.
unsafe fn wait(
    kernel: &Kernel,
    call: &str,
    mutex: *mut PthreadMutex,
    cond: *mut PthreadCond,
    acknowledged: impl Fn() -> bool,
) {
    const { assert!(size_of::<PthreadMutex>() == size_of::<libc::pthread_mutex_t>()) };
    const { assert!(size_of::<PthreadCond>() == size_of::<libc::pthread_cond_t>()) };
    // SAFETY: by the caller's promise.
    unsafe {
        libc::pthread_mutex_lock(mutex.cast());
        if !acknowledged() {
            kernel.warn(format_args!(
                "{call} waits for events that were read and not acknowledged; call \
                 ibv_ack_cq_events for each ibv_get_cq_event, and ibv_ack_async_event for each \
                 ibv_get_async_event"
            ));
        }
        while !acknowledged() {
            libc::pthread_cond_wait(cond.cast(), mutex.cast());
        }
        libc::pthread_mutex_unlock(mutex.cast());
    }
}
