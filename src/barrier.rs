//! Barriers between this CPU and a device, named for what they order.
//!
//! Rust's own fences won't do: on aarch64 they order only among CPUs, and on x86-64 they ignore
//! write-combining buffers. Each of these also stops the compiler from moving memory accesses.

#![allow(unsafe_code)]

use std::arch::asm;

/// Emits this architecture's instruction.
macro_rules! barrier {
    (x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {
        // SAFETY: a barrier reads and changes neither registers nor memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!($x86_64, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!($aarch64, options(nostack, preserves_flags));
        }
    };
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("device barriers are written for x86-64 and aarch64 only");

/// Makes earlier stores to host memory visible to the device before a later doorbell.
#[inline]
pub fn to_device() {
    barrier!(x86_64: "", aarch64: "dmb oshst");
}

/// Orders the load that found an entry valid before the loads of the rest of that entry.
#[inline]
pub fn from_device() {
    barrier!(x86_64: "lfence", aarch64: "dmb oshld");
}

/// Completes earlier stores, write-combined ones included, before any later store.
///
/// It belongs on both sides of a run of write-combined stores: before, so that they don't overtake
/// the last doorbell or the data that they describe, and after, ahead of their own doorbell.
#[inline]
pub fn write_combined() {
    barrier!(x86_64: "sfence", aarch64: "dsb st");
}

/// The leading [`write_combined`], for a caller that has taken a lock with
/// [`lock_fenced`](crate::lock::Lock::lock_fenced). On x86-64 that has already done the job.
#[inline]
pub fn write_combined_after_lock() {
    barrier!(x86_64: "", aarch64: "dsb st");
}

/// Drains write-combining buffers as a lock's atomic instruction does on x86-64.
#[inline]
pub(crate) fn in_place_of_atomic() {
    barrier!(x86_64: "sfence", aarch64: "");
}
