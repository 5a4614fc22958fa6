//! Entries for memory windows.

use core::ffi::c_int;
use core::ptr::NonNull;

use ferrule_abi::verbs::{self, Access, BindMw, MwBind, MwBindInfo, WrOpcode};

use super::{SendWr, destroy, pointer, required, status};
use crate::objects::{Mw, Pd, Qp};
use crate::{Provider, Result, bail};

/// What a request binds a window to.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// The window's key now.
    pub rkey: u32,
    /// Its key once bound.
    pub new_rkey: u32,
    /// The region's local key. Zero if there is none, which unbinds a window of type 1.
    pub lkey: u32,
    /// Where the window starts.
    pub addr: u64,
    /// Its size in bytes.
    pub length: u64,
    /// The rights that it gives.
    pub access: Access,
}

impl Binding {
    /// # Safety
    /// The window and the region are null or live.
    pub(super) unsafe fn read(BindMw { mw, rkey: new_rkey, bind_info }: BindMw) -> Result<Self> {
        let MwBindInfo { mr, addr, length, mw_access_flags: access } = bind_info;
        // SAFETY: by the caller's promise.
        let (rkey, lkey) = unsafe {
            ((*required("mw", mw)?.as_ptr()).rkey, if mr.is_null() { 0 } else { (*mr).lkey })
        };
        if mr.is_null() && length != 0 {
            bail!(EINVAL, "bind_info.mr is NULL but its length is {length}");
        }
        Ok(Self { rkey, new_rkey, lkey, addr, length, access })
    }
}

pub(super) extern "C" fn alloc(pd: &Pd, window_type: u32) -> *mut verbs::Mw {
    pointer(pd.kernel(), "ibv_alloc_mw", pd.alloc_window(window_type))
}

pub(super) unsafe extern "C" fn dealloc(mw: *mut verbs::Mw) -> c_int {
    // SAFETY: by the verbs contract.
    unsafe { destroy("ibv_dealloc_mw", mw, |mw: &Mw| mw.destroy_in_kernel().map(drop)) }
}

/// Posts a `BIND_MW` with the window's next key. `verbs.h` has checked that it is of type 1.
pub(super) unsafe extern "C" fn bind<P: Provider>(
    qp: &Qp<P>,
    mw: *mut verbs::Mw,
    bind: *mut MwBind,
) -> c_int {
    // SAFETY: by the verbs contract. Zeros are a valid request, with no SGE and none after it.
    let outcome = required("mw", mw).and(required("mw_bind", bind)).and_then(|bind| unsafe {
        let MwBind { wr_id, send_flags, bind_info } = bind.read();
        if bind_info.mw_access_flags.contains(Access::ZERO_BASED) {
            bail!(EINVAL, "a window of type 1 can't be ZERO_BASED; use type 2");
        }
        // Only a key's low byte is the program's to change.
        let rkey = (*mw).rkey & !0xff | (*mw).rkey.wrapping_add(1) & 0xff;
        let (opcode, bind_mw) = (WrOpcode::BIND_MW, BindMw { mw, rkey, bind_info });
        let request = verbs::SendWr { wr_id, opcode, send_flags, bind_mw, ..core::mem::zeroed() };
        P::post_send(qp, SendWr::from_raw(NonNull::from(&request))).map_err(|it| it.errno)?;
        (*mw).rkey = rkey;
        Ok(())
    });
    status(qp.kernel(), "ibv_bind_mw", outcome)
}
