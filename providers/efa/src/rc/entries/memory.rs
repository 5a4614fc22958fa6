//! The registration of regions, which the layer records.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use ferrule_abi::verbs::{self, Access};
use ferrule_core::boundary::refused;
use ferrule_core::objects::{Hold, Mr, Pd};
use ferrule_core::refuse;

use super::layer;
use crate::rc::os::Memory;
use crate::rc::regions::{REMOTE, Region};

/// Has `native` make a region with the rights that the device has, and records all of `access`.
/// A dmabuf has no `start`.
///
/// # Safety
/// `pd` is live, and the other arguments describe what `native` registers.
pub unsafe fn register(
    pd: *mut verbs::Pd,
    start: Option<*mut c_void>,
    (length, iova): (usize, u64),
    access: Access,
    native: impl FnOnce(Access) -> *mut verbs::Mr,
) -> *mut verbs::Mr {
    // SAFETY: by the caller's promise.
    let (layer, pd) = unsafe { (layer((*pd).context), Pd::from_raw(pd)) };
    let refusal = |errno| {
        refused(
            pd.kernel(),
            if start.is_some() { "ibv_reg_mr" } else { "ibv_reg_dmabuf_mr" },
            errno,
        );
        null_mut()
    };
    if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
        && !access.contains(Access::LOCAL_WRITE)
    {
        return refusal(refuse!(
            EINVAL,
            "access is {access}; remote write and atomic access need LOCAL_WRITE too"
        ));
    }
    let mr = native(access - (REMOTE - layer.native.transfers()));
    if mr.is_null() {
        return mr;
    }
    // SAFETY: the region is new. A program keeps its memory until it deregisters it.
    let (lkey, rkey, memory) =
        unsafe { ((*mr).lkey, (*mr).rkey, start.and_then(|start| Memory::new(start, length))) };
    let region =
        Region { pd: pd.handle(), lkey, rkey, iova, length: length as u64, memory, access };
    let recorded = layer.lock().shared.regions.insert(layer.native, pd, region);
    recorded.map_or_else(
        |errno| {
            // SAFETY: nobody else has seen the region.
            drop(unsafe { Hold::<Mr>::from_raw(mr) });
            refusal(errno)
        },
        |()| mr,
    )
}

/// # Safety
/// `mr` is live, and `native` deregisters it.
pub unsafe fn deregister(mr: *mut verbs::Mr, native: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: by the caller's promise.
    let (layer, lkey, pd) = unsafe { (layer((*mr).context), (*mr).lkey, (*mr).pd) };
    // First, since the device may give the keys to another region as soon as it has them back.
    let region = layer.lock().shared.regions.remove(lkey);
    let status = native();
    if let Some(region) = region.filter(|_| status != 0) {
        // SAFETY: the region keeps its domain.
        let pd = unsafe { Pd::from_raw(pd) };
        // If this fails too, RC requests that name the region do.
        let _ = layer.lock().shared.regions.insert(layer.native, pd, region);
    }
    status
}
