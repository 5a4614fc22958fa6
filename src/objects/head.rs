//! The fields of public structs that change, or that C changes, after an object is made.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::sync::atomic::{AtomicU32, Ordering};

use ferrule_abi::verbs::driver::{VerbsQp, VerbsSrq};
use ferrule_abi::verbs::{CqEx, PthreadCond, PthreadMutex, QpState, QpType, SendFlags, WcStatus};

use super::Object;
use crate::Result;

impl<T> Object<VerbsQp, T> {
    /// The QP's number.
    #[inline(always)]
    pub fn number(&self) -> u32 {
        // SAFETY: fixed at creation.
        unsafe { (*self.head()).ex.qp_base.qp_num }
    }

    /// The QP's transport.
    #[inline(always)]
    pub fn qp_type(&self) -> QpType {
        // SAFETY: fixed at creation.
        unsafe { (*self.head()).ex.qp_base.qp_type }
    }

    #[inline(always)]
    fn state_word(&self) -> &AtomicU32 {
        // SAFETY: an aligned word of the head, which libibverbs only ever stores whole.
        unsafe { AtomicU32::from_ptr((&raw mut (*self.head()).ex.qp_base.state).cast()) }
    }

    /// The state that the QP was last moved to or seen in.
    #[inline(always)]
    pub fn qp_state(&self) -> QpState {
        QpState(self.state_word().load(Ordering::Relaxed))
    }

    pub(super) fn set_qp_state(&self, state: QpState) {
        self.state_word().store(state.0, Ordering::Relaxed);
    }

    /// The id that the application set for the `ibv_wr_*` request that it is adding.
    #[inline(always)]
    pub fn wr_id(&self) -> u64 {
        // SAFETY: only the thread that is building the batch writes this.
        unsafe { (*self.head()).ex.wr_id }
    }

    /// The flags that the application set for the `ibv_wr_*` request that it is adding.
    #[inline(always)]
    pub fn wr_flags(&self) -> SendFlags {
        // SAFETY: as above.
        unsafe { (*self.head()).ex.wr_flags }
    }

    pub(crate) fn destroy(&self) -> Result<()> {
        if let Some([events, _]) = self.kernel_object.destroy()? {
            // SAFETY: these are the QP's own mutex, condition and count.
            unsafe {
                let qp = &raw mut (*self.head()).ex.qp_base;
                let acknowledged = move || (*qp).events_completed == events;
                wait(&raw mut (*qp).mutex, &raw mut (*qp).cond, acknowledged);
            }
        }
        Ok(())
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
    #[inline(always)]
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

    pub(crate) fn destroy(&self) -> Result<()> {
        if let Some(events) = self.kernel_object.destroy()? {
            // SAFETY: these are the CQ's own mutex, condition and counts.
            unsafe {
                let cq = &raw mut (*self.head()).cq;
                let acknowledged =
                    move || [(*cq).comp_events_completed, (*cq).async_events_completed] == events;
                wait(&raw mut (*cq).mutex, &raw mut (*cq).cond, acknowledged);
            }
        }
        Ok(())
    }
}

impl<T> Object<VerbsSrq, T> {
    pub(crate) fn destroy(&self) -> Result<()> {
        if let Some([events, _]) = self.kernel_object.destroy()? {
            // SAFETY: these are the SRQ's own mutex, condition and count.
            unsafe {
                let srq = &raw mut (*self.head()).srq;
                let acknowledged = move || (*srq).events_completed == events;
                wait(&raw mut (*srq).mutex, &raw mut (*srq).cond, acknowledged);
            }
        }
        Ok(())
    }
}

/// Waits until the application has acknowledged every event that it read, since each points to
/// the object that is about to be freed.
///
/// # Safety
/// `mutex` and `cond` are initialised, and `mutex` guards what `acknowledged` reads.
unsafe fn wait(mutex: *mut PthreadMutex, cond: *mut PthreadCond, acknowledged: impl Fn() -> bool) {
    const { assert!(size_of::<PthreadMutex>() == size_of::<libc::pthread_mutex_t>()) };
    const { assert!(size_of::<PthreadCond>() == size_of::<libc::pthread_cond_t>()) };
    // SAFETY: by the caller's promise.
    unsafe {
        libc::pthread_mutex_lock(mutex.cast());
        while !acknowledged() {
            libc::pthread_cond_wait(cond.cast(), mutex.cast());
        }
        libc::pthread_mutex_unlock(mutex.cast());
    }
}
