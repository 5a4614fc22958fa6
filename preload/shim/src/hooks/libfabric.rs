//! Giving way in libfabric's direct data path, which reads an EFA's CQs without calling verbs.
//!
//! A libfabric object has a table of functions, and one of them opens the next kind of object. So
//! the wrappers lead from `fi_fabric` through a domain to a CQ. They leave alone any provider but
//! EFA's, and any CQ whose ring libfabric has not asked for.

use std::arch::global_asm;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::ptr::null_mut;

use ferrule_abi::verbs::Cq;
use ferrule_interpose::{Registry, Symbol};
use ferrule_protocol::duty;

use super::verbs::give_way;
use crate::descriptors::channel_of;
use crate::mailbox::poll_succeeded;

/// How `struct fi_fabric_attr` starts.
#[repr(C)]
struct FabricAttr {
    fabric: *mut Object,
    name: *const c_char,
    prov_name: *const c_char,
}

/// How `struct fid_fabric`, `fid_domain` and `fid_cq` start.
#[repr(C)]
struct Object {
    fid: [usize; 3],
    /// The table's size in bytes, and then its functions.
    ops: *const usize,
}

// Places in the tables. `fi_cq_read` goes through `readfrom` too.
const FABRIC_DOMAIN: usize = 1;
const DOMAIN_CQ_OPEN: usize = 2;
const CQ_READFROM: usize = 2;

type Open = unsafe extern "C" fn(*mut Object, *mut c_void, *mut *mut Object, *mut c_void) -> c_int;
type ReadFrom = unsafe extern "C" fn(*mut Object, *mut c_void, usize, *mut u64) -> isize;

/// An object's own copy of its table, and the function that has been replaced there.
struct Wrapped {
    ops: Box<[usize]>,
    original: usize,
    /// For a CQ, the address of the verbs CQ beneath it.
    verbs_cq: usize,
}

static WRAPPED: Registry<Wrapped> = Registry::new();

thread_local! {
    /// The CQ whose ring this thread has last asked for.
    static EXPORTED: Cell<*mut Cq> = const { Cell::new(null_mut()) };
}

/// # Safety
/// No other thread has `object` yet, and `wrapper` has the type of the function at `place`.
unsafe fn wrap(object: *mut Object, place: usize, wrapper: *const (), verbs_cq: *mut Cq) {
    // SAFETY: as the caller says. The copy lasts until another object has this address.
    unsafe {
        let table = (*object).ops;
        let table = std::slice::from_raw_parts(table, *table / size_of::<usize>());
        let wrapper = wrapper.expose_provenance();
        // An object that is handed out twice has been wrapped already.
        let Some(&original) = table.get(place).filter(|&&it| it != wrapper) else { return };
        let mut ops = Box::<[usize]>::from(table);
        ops[place] = wrapper;
        WRAPPED.insert(object, Wrapped { ops, original, verbs_cq: verbs_cq.expose_provenance() });
        (*object).ops = WRAPPED.get(object).ops.as_ptr();
    }
}

/// # Safety
/// `object` is alive and wrapped, and `F` is the type of its replaced function.
unsafe fn original<F>(object: *mut Object) -> F {
    // SAFETY: as the caller says.
    unsafe { transmute_copy(&WRAPPED.get(object).original) }
}

// A process may hold two builds of libfabric, so the hook is told where it is called from.
macro_rules! fi_fabric {
    ($($instruction:literal),*) => {
        global_asm!(
            ".globl fi_fabric", ".type fi_fabric, %function", ".p2align 4", "fi_fabric:",
            $($instruction,)*
            sym open_fabric
        );
    };
}
#[cfg(target_arch = "x86_64")]
fi_fabric!("mov rcx, [rsp]", "jmp {}");
#[cfg(target_arch = "aarch64")]
fi_fabric!("mov x3, x30", "b {}");

unsafe extern "C" fn open_fabric(
    attr: *mut FabricAttr,
    fabric: *mut *mut Object,
    context: *mut c_void,
    caller: *const c_void,
) -> c_int {
    type Next = unsafe extern "C" fn(*mut FabricAttr, *mut *mut Object, *mut c_void) -> c_int;
    static NEXT: Symbol = Symbol::new("fi_fabric\0");
    // SAFETY: called as `fi_fabric` would be, which succeeds only if the provider has a name.
    unsafe {
        let Some(next) = NEXT.for_caller::<Next>(caller) else { return -libc::ENOSYS };
        let status = next(attr, fabric, context);
        if status == 0 && CStr::from_ptr((*attr).prov_name) == c"efa" {
            wrap(*fabric, FABRIC_DOMAIN, open_domain as _, null_mut());
        }
        status
    }
}

unsafe extern "C" fn open_domain(
    fabric: *mut Object,
    info: *mut c_void,
    domain: *mut *mut Object,
    context: *mut c_void,
) -> c_int {
    // SAFETY: called as the original would be, on a wrapped fabric.
    unsafe {
        let status = original::<Open>(fabric)(fabric, info, domain, context);
        if status == 0 {
            wrap(*domain, DOMAIN_CQ_OPEN, open_cq as _, null_mut());
        }
        status
    }
}

unsafe extern "C" fn open_cq(
    domain: *mut Object,
    attr: *mut c_void,
    cq: *mut *mut Object,
    context: *mut c_void,
) -> c_int {
    EXPORTED.set(null_mut());
    // SAFETY: called as the original would be, on a wrapped domain.
    unsafe {
        let status = original::<Open>(domain)(domain, attr, cq, context);
        if status == 0 && !EXPORTED.get().is_null() {
            wrap(*cq, CQ_READFROM, read_from as _, EXPORTED.get());
        }
        status
    }
}

hooks!(verbs efadv_query_cq: fn(cq: *mut Cq, attr: *mut c_void, len: u32) -> c_int = |next| {
    let status = next(cq, attr, len);
    if status == 0 && channel_of((*(*cq).context).cmd_fd).is_some_and(|it| it.has_duty(duty::YIELD)) {
        EXPORTED.set(cq);
    }
    status
});

unsafe extern "C" fn read_from(
    cq: *mut Object,
    entries: *mut c_void,
    room: usize,
    sources: *mut u64,
) -> isize {
    const EMPTY: isize = -libc::EAGAIN as isize;
    // SAFETY: called as the original would be, on a wrapped CQ, which keeps its verbs CQ alive.
    unsafe {
        let read = original::<ReadFrom>(cq)(cq, entries, room, sources);
        if read != EMPTY {
            poll_succeeded();
            return read;
        }
        let verbs_cq = std::ptr::with_exposed_provenance_mut(WRAPPED.get(cq).verbs_cq);
        give_way(verbs_cq).map_or_else(|errno| -errno.raw_os_error() as isize, |()| EMPTY)
    }
}
