//! Wrappers around libfabric's reads of an EFA's CQs and counters.
//!
//! Its direct data path calls no verb, so an empty read gives way here. Its other path takes a failed
//! poll for an empty one, so on both the daemon's death is reported here.
//!
//! A libfabric object has a table of functions, and some of them open other objects. So the wrappers
//! lead from `fi_fabric` through a domain to the rest. They leave alone any provider but EFA's.

mod table;

use std::arch::global_asm;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ferrule_abi::verbs::Cq;
use ferrule_interpose::Symbol;
use rustix::io::Result;

use self::table::{Class, Object, Wrapper};
use crate::descriptors::{borrow, channel_of};
use crate::mailbox::poll_succeeded;

/// How `struct fi_fabric_attr` starts.
#[repr(C)]
struct FabricAttr {
    fabric: *mut Object,
    name: *const c_char,
    prov_name: *const c_char,
}

const CLASS_CQ: usize = 14;

// Places in the tables. `fi_cq_read` goes through `readfrom`, and `fi_cntr_wait` through `read`.
const BIND: usize = 2;
const CONTROL: usize = 3;
const FABRIC_DOMAIN: usize = 1;
const DOMAIN_CQ_OPEN: usize = 2;
const DOMAIN_ENDPOINT: usize = 3;
const DOMAIN_CNTR_OPEN: usize = 5;
const CQ_READFROM: usize = 2;
const CNTR_READ: usize = 1;
const CNTR_ADDERR: usize = 6;

type Open = unsafe extern "C" fn(*mut Object, *mut c_void, *mut *mut Object, *mut c_void) -> c_int;

/// How libfabric polls a simulated device.
#[derive(Clone, Copy)]
struct DataPath {
    cmd_fd: c_int,
    is_direct: bool,
}

impl DataPath {
    /// Follows a read of `object` that found nothing. Fails if the daemon has died.
    fn found_nothing(self, object: *mut Object) -> Result<()> {
        match channel_of(self.cmd_fd) {
            Some(channel) if self.is_direct => channel.give_way(borrow(self.cmd_fd), object.addr()),
            channel => channel.map_or(Ok(()), |channel| channel.check_alive()),
        }
    }
}

/// That of a domain's first CQ.
type DomainsPath = Arc<OnceLock<DataPath>>;

struct Counter {
    path: DomainsPath,
    last_read: AtomicU64,
    has_failed: AtomicBool,
}

static FABRICS: Class<()> = Class::new(|it| &it.own, &[Wrapper(FABRIC_DOMAIN, open_domain as _)]);
static DOMAINS: Class<DomainsPath> = Class::new(
    |it| &it.own,
    &[
        Wrapper(DOMAIN_CQ_OPEN, open_cq as _),
        Wrapper(DOMAIN_ENDPOINT, open_endpoint as _),
        Wrapper(DOMAIN_CNTR_OPEN, open_counter as _),
    ],
);
/// With the addresses of their wrapped CQs.
static ENDPOINTS: Class<Mutex<Vec<usize>>> =
    Class::new(|it| &it.common, &[Wrapper(BIND, bind as _), Wrapper(CONTROL, control as _)]);
static CQS: Class<DataPath> = Class::new(|it| &it.own, &[Wrapper(CQ_READFROM, read_cq as _)]);
static COUNTERS: Class<Counter> =
    Class::new(|it| &it.own, &[Wrapper(CNTR_READ, read_counter as _)]);

thread_local! {
    /// That of the verbs CQ which this thread has last created.
    static CREATED: Cell<Option<DataPath>> = const { Cell::new(None) };
}

/// Notes that this thread has created a verbs CQ whose polls give way.
pub fn note_cq(cmd_fd: c_int) {
    CREATED.set(Some(DataPath { cmd_fd, is_direct: false }));
}

// libfabric asks for the ring of a new CQ only in order to read it directly.
hooks!(verbs efadv_query_cq: fn(cq: *mut Cq, attr: *mut c_void, len: u32) -> c_int = |next| {
    let status = next(cq, attr, len);
    CREATED.set(CREATED.get().map(|path| DataPath { is_direct: status == 0, ..path }));
    status
});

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
            FABRICS.wrap(*fabric, ());
        }
        status
    }
}

/// Defines the wrapper of a function that opens an object. `then` follows a success.
macro_rules! opener {
    ($name:ident: $class:ident[$place:ident] => |$object:ident, $parents_state:pat_param| $then:expr) => {
        unsafe extern "C" fn $name(
            parent: *mut Object,
            attr: *mut c_void,
            opened: *mut *mut Object,
            context: *mut c_void,
        ) -> c_int {
            CREATED.set(None);
            // SAFETY: called as the original would be, on a wrapped parent.
            unsafe {
                let (open, $parents_state) = $class.original::<Open>(parent, $place);
                let status = open(parent, attr, opened, context);
                if status == 0 {
                    let $object = *opened;
                    $then
                }
                status
            }
        }
    };
}

opener!(open_domain: FABRICS[FABRIC_DOMAIN] => |domain, _| DOMAINS.wrap(domain, Arc::default()));

opener!(open_endpoint: DOMAINS[DOMAIN_ENDPOINT] => |endpoint, _| {
    ENDPOINTS.wrap(endpoint, Mutex::default())
});

opener!(open_counter: DOMAINS[DOMAIN_CNTR_OPEN] => |counter, path| {
    let path = Arc::clone(path);
    COUNTERS.wrap(counter, Counter { path, last_read: 0.into(), has_failed: false.into() })
});

opener!(open_cq: DOMAINS[DOMAIN_CQ_OPEN] => |cq, domains_path| {
    if let Some(path) = CREATED.get() {
        domains_path.get_or_init(|| path);
        CQS.wrap(cq, path);
    }
});

unsafe extern "C" fn bind(endpoint: *mut Object, other: *mut Object, flags: u64) -> c_int {
    type Bind = unsafe extern "C" fn(*mut Object, *mut Object, u64) -> c_int;
    // SAFETY: called as the original would be, on a wrapped endpoint. What it has bound is alive.
    unsafe {
        let (bind, cqs) = ENDPOINTS.original::<Bind>(endpoint, BIND);
        let status = bind(endpoint, other, flags);
        if status == 0 && (*other).class == CLASS_CQ && CQS.has_wrapped(other) {
            cqs.lock().unwrap_or_else(PoisonError::into_inner).push(other.expose_provenance());
        }
        status
    }
}

/// Enabling an `efa-direct` endpoint that has a counter gives its CQs another table.
unsafe extern "C" fn control(endpoint: *mut Object, command: c_int, value: *mut c_void) -> c_int {
    type Control = unsafe extern "C" fn(*mut Object, c_int, *mut c_void) -> c_int;
    // SAFETY: called as the original would be, on a wrapped endpoint, which keeps its CQs open.
    unsafe {
        let (control, cqs) = ENDPOINTS.original::<Control>(endpoint, CONTROL);
        let status = control(endpoint, command, value);
        for &cq in cqs.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            CQS.install(std::ptr::with_exposed_provenance_mut(cq));
        }
        status
    }
}

unsafe extern "C" fn read_cq(
    cq: *mut Object,
    entries: *mut c_void,
    room: usize,
    sources: *mut u64,
) -> isize {
    type ReadFrom = unsafe extern "C" fn(*mut Object, *mut c_void, usize, *mut u64) -> isize;
    const EMPTY: isize = -libc::EAGAIN as isize;
    // SAFETY: called as the original would be, on a wrapped CQ.
    let (read, path) = unsafe {
        let (read_from, path) = CQS.original::<ReadFrom>(cq, CQ_READFROM);
        (read_from(cq, entries, room, sources), path)
    };
    if read != EMPTY {
        poll_succeeded();
        return read;
    }
    path.found_nothing(cq).map_or_else(|errno| -errno.raw_os_error() as isize, |()| EMPTY)
}

/// A read that finds no change is an empty poll. It can't fail, so the daemon's death counts as an
/// error, which also ends a wait.
unsafe extern "C" fn read_counter(counter: *mut Object) -> u64 {
    type Read = unsafe extern "C" fn(*mut Object) -> u64;
    type Add = unsafe extern "C" fn(*mut Object, u64) -> c_int;
    // SAFETY: called as the original would be, on a wrapped counter.
    unsafe {
        let (read, state) = COUNTERS.original::<Read>(counter, CNTR_READ);
        let count = read(counter);
        let Some(path) = state.path.get() else { return count };
        if count != state.last_read.swap(count, Relaxed) {
            poll_succeeded();
        } else if path.found_nothing(counter).is_err() && !state.has_failed.swap(true, Relaxed) {
            COUNTERS.original::<Add>(counter, CNTR_ADDERR).0(counter, 1);
        }
        count
    }
}
