//! Completion counters: two numbers that the device keeps up to date in host or GPU memory.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::efa::command::{DeviceCaps, create_comp_cntr};
use ferrule_abi::uverbs::ioctl::{BufferDesc, BufferType, CounterEntry};
use ferrule_abi::verbs::{CompCntrInitAttr, CompCntrType};
use ferrule_core::objects::{Context, Counter, Hold, New};
use ferrule_core::{CompletionCounters, Errno, Result, bail, barrier, explain, heap, refuse};

use crate::device::Efa;

/// Where the device is to keep a count, and where this process can read it.
#[derive(Clone, Copy)]
pub struct Location {
    buffer: BufferDesc,
    word: Option<NonNull<AtomicU64>>,
}

// SAFETY: the word is only ever loaded, atomically.
unsafe impl Sync for Location {}

impl Location {
    /// The word at `address`, which the device reaches through `dmabuf` if that is given.
    ///
    /// # Safety
    /// `address` is null, or readable for as long as the counter lives.
    pub unsafe fn new(address: *mut u8, dmabuf: Option<(i32, u64)>) -> Self {
        let (r#type, fd, addr) = match dmabuf {
            Some((fd, offset)) => (BufferType::DMABUF, fd, offset),
            None => (BufferType::VA, 0, address.expose_provenance() as u64),
        };
        let length = size_of::<u64>() as u64;
        let word = NonNull::new(address.cast()).filter(|word| word.is_aligned());
        Self { buffer: BufferDesc { r#type, fd, addr, length, ..Default::default() }, word }
    }
}

/// What we keep for a counter.
pub struct CounterState {
    /// Successes, then errors.
    locations: [Location; 2],
    _own: Box<[AtomicU64; 2]>,
}

/// Creates a counter. A count with no `external` location is kept in memory of our own.
pub fn create(
    context: &'static Context<Efa>,
    attr: &CompCntrInitAttr,
    external: [Option<Location>; 2],
) -> Result<Hold<Counter<Efa>>> {
    let CompCntrInitAttr { comp_mask, r#type, flags } = *attr;
    if comp_mask != 0 || flags != 0 || r#type != CompCntrType::WRS {
        bail!(
            EOPNOTSUPP,
            "the type is {}, comp_mask {comp_mask:#x} and flags {flags:#x}; EFA takes only WRS, 0 and 0",
            r#type
        );
    }
    context.device.require(DeviceCaps::COMP_CNTR, "completion counters")?;
    let own = heap::boxed([AtomicU64::new(0), AtomicU64::new(0)])?;
    let locations = [0, 1].map(|index| {
        // SAFETY: `own` is kept with the counter, and freed after the kernel has let go of it.
        external[index]
            .unwrap_or(unsafe { Location::new(ptr::from_ref(&own[index]).cast_mut().cast(), None) })
    });
    let buffers = [
        (create_comp_cntr::COMP_BUFFER, locations[0].buffer),
        (create_comp_cntr::ERR_BUFFER, locations[1].buffer),
    ];
    let counter = New::create_counter(context.kernel(), &buffers).map_err(|errno| match errno {
        Errno::ENOMEM => {
            explain!(errno, "the device is out of counters (max_counters); destroy some")
        }
        _ => explain!(
            errno,
            "each count needs 8 writable bytes, aligned to 8, in this process or a dmabuf"
        ),
    })?;
    Ok(counter.finish(CounterState { locations, _own: own }))
}

impl CompletionCounters for Efa {
    type Counter = CounterState;

    fn create_counter(
        context: &'static Context<Self>,
        attr: &CompCntrInitAttr,
    ) -> Result<Hold<Counter<Self>>> {
        create(context, attr, [None, None])
    }

    fn read_counter(counter: &Counter<Self>, entry: CounterEntry) -> Result<u64> {
        let word = counter.locations[usize::from(entry == CounterEntry::ERRORS)].word.ok_or_else(
            || {
                refuse!(
                    EOPNOTSUPP,
                    "the count has no aligned address in this process; give its location a ptr"
                )
            },
        )?;
        // SAFETY: by the promise made to `Location::new`.
        let count = unsafe { word.as_ref() }.load(Relaxed);
        // The caller goes on to read the data that the count says has arrived.
        barrier::from_device();
        Ok(count)
    }
}
