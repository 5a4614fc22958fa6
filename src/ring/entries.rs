//! Completions as a kernel driver leaves them in a ring.

use core::mem::{MaybeUninit, transmute};
use core::slice;

use ferrule_abi::rdmavt::WC_WITH_INVALIDATE;
use ferrule_abi::verbs::{Wc, WcFlags};

use crate::rare;
use crate::vector::Vector;

/// Whether it reports neither an error nor an invalidated key.
#[inline]
pub fn is_plain(wc: &Wc) -> bool {
    wc.status.0 | wc.wc_flags.0 & WC_WITH_INVALIDATE.0 == 0
}

/// Fills `out` from a ring whose slots are `stride` bytes apart: up to `to_end` from `oldest` on, and
/// the rest from `first` on. Returns them, and whether all [are plain](is_plain).
///
/// # Safety
/// Those slots hold completions, which the kernel leaves alone meanwhile.
#[inline(always)]
pub unsafe fn copy_out(
    [oldest, first]: [*const Wc; 2],
    to_end: usize,
    stride: usize,
    out: &mut [MaybeUninit<Wc>],
) -> (&mut [Wc], bool) {
    let (count, places) = (out.len(), out.as_mut_ptr().cast::<Wc>());
    let mut merged = Vectors::default();
    // SAFETY: by the caller's promise, and `out` has room for `count`. Any bits are a `Wc`.
    unsafe {
        if count <= to_end {
            copy_and_merge(oldest, stride, places, count, &mut merged);
        } else {
            rare();
            copy_and_merge(oldest, stride, places, to_end, &mut merged);
            copy_and_merge(first, stride, places.add(to_end), count - to_end, &mut merged);
        }
        (slice::from_raw_parts_mut(places, count), is_plain(&transmute::<Vectors, Wc>(merged)))
    }
}

/// A completion's bytes.
type Vectors = [Vector; size_of::<Wc>() / size_of::<Vector>()];

/// Sets each bit in `merged` that any of them has, while they pass through the registers anyway.
///
/// # Safety
/// There are `count` slots and as many places.
#[inline(always)]
unsafe fn copy_and_merge(
    slots: *const Wc,
    stride: usize,
    places: *mut Wc,
    count: usize,
    merged: &mut Vectors,
) {
    for index in 0..count {
        for (part, merged) in merged.iter_mut().enumerate() {
            // SAFETY: by the caller's promise.
            unsafe {
                let vector =
                    slots.byte_add(index * stride).cast::<Vector>().add(part).read_unaligned();
                places.add(index).cast::<Vector>().add(part).write_unaligned(vector);
                *merged = *merged | vector;
            }
        }
    }
}

/// The kernel marks an invalidated key with its own bit, which means "checksum is good" to a program.
pub fn translate_flags(wc: &mut Wc) {
    if wc.wc_flags.contains(WC_WITH_INVALIDATE) {
        wc.wc_flags = wc.wc_flags.difference(WC_WITH_INVALIDATE) | WcFlags::WITH_INV;
    }
}
