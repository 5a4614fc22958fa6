//! This process's end of the trace ring.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::verbs::Context;
use ferrule_interpose::keeping_errno;
use ferrule_trace::{DeviceName, Event, RING_VARIABLE, Record, SharedRing};

/// Asking the kernel for each record would cost more than the rest of it.
static PID: AtomicU32 = AtomicU32::new(0);

extern "C" fn note_pid() {
    PID.store(std::process::id(), Relaxed);
}

fn ring() -> Option<&'static SharedRing> {
    static RING: OnceLock<Option<SharedRing>> = OnceLock::new();
    let open = || {
        let ring = SharedRing::open(std::env::var_os(RING_VARIABLE)?.as_ref())
            .inspect_err(|error| eprintln!("ferrule: this process is not traced: {error}"))
            .ok()?;
        note_pid();
        // SAFETY: the handler only makes a system call and stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(note_pid)) };
        Some(ring)
    };
    RING.get_or_init(|| keeping_errno(open)).as_ref()
}

/// Writes the records of one device.
#[derive(Clone, Copy)]
pub struct Recorder {
    ring: &'static SharedRing,
    device: DeviceName,
}

impl Recorder {
    /// The recorder for an open device, unless this process is not traced.
    ///
    /// # Safety
    /// `context` is an open context.
    pub unsafe fn of(context: *const Context) -> Option<Self> {
        // SAFETY: an open context holds its device, whose name is a C string.
        let name = unsafe { CStr::from_ptr((&raw const (*(*context).device).name).cast()) };
        Self::named(&name.to_string_lossy())
    }

    /// The recorder for a name, unless this process is not traced.
    pub fn named(device: &str) -> Option<Self> {
        Some(Self { ring: ring()?, device: DeviceName::new(device) })
    }

    /// Records an event that happened at `time`.
    #[inline]
    pub fn record(&self, time: u64, event: Event) {
        self.ring.ring().push(&Record { time, pid: PID.load(Relaxed), device: self.device, event });
    }
}
