//! Allocation that fails with `ENOMEM` where the standard library's would abort.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::mem::MaybeUninit;
use std::collections::TryReserveError;

use zerocopy::FromZeros;

use crate::{Errno, Result, refuse};

fn exhausted(bytes: usize) -> Errno {
    refuse!(ENOMEM, "the process could not allocate {bytes} bytes")
}

/// The refusal for a collection that could not grow.
pub fn out_of_memory(error: TryReserveError) -> Errno {
    refuse!(ENOMEM, "{error}; ask for fewer or shallower queues, or free some memory")
}

/// Room for a `T`.
pub fn uninit<T>() -> Result<Box<MaybeUninit<T>>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout's size is not zero.
    let memory = unsafe { std::alloc::alloc(Layout::new::<T>()) };
    if memory.is_null() {
        return Err(exhausted(size_of::<T>()));
    }
    // SAFETY: the global allocator gave this for a `T`, and `MaybeUninit` needs no value.
    Ok(unsafe { Box::from_raw(memory.cast()) })
}

/// `value` on the heap.
pub fn boxed<T>(value: T) -> Result<Box<T>> {
    let mut memory = uninit()?;
    memory.write(value);
    // SAFETY: just written.
    Ok(unsafe { memory.assume_init() })
}

/// `len` elements, each made from its index.
pub fn slice<T>(len: usize, element: impl FnMut(usize) -> T) -> Result<Box<[T]>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len).map_err(|_| exhausted(len.saturating_mul(size_of::<T>())))?;
    elements.extend((0..len).map(element));
    Ok(elements.into_boxed_slice())
}

/// `len` elements of all zero bytes. Pages that are never touched cost no memory.
pub fn zeroed<T: FromZeros>(len: usize) -> Result<Box<[T]>> {
    <[T]>::new_box_zeroed_with_elems(len).map_err(|_| exhausted(len.saturating_mul(size_of::<T>())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_size_is_enomem() {
        assert_eq!(slice(usize::MAX / 4, |_| 0u64).err(), Some(Errno::ENOMEM));
        assert_eq!(zeroed::<u64>(usize::MAX / 32).err(), Some(Errno::ENOMEM));
    }
}
