//! The tables behind `efadv.h`'s inline calls, which live inside a CQ or a QP.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;

/// A table that C code has a pointer to. Tracing tools may replace its functions.
#[repr(transparent)]
pub struct Extension<T>(UnsafeCell<T>);

// SAFETY: after construction, only C code touches the table.
unsafe impl<T> Sync for Extension<T> {}

impl<T> Extension<T> {
    /// Wraps a table.
    pub fn new(table: T) -> Self {
        Self(UnsafeCell::new(table))
    }

    /// The pointer for C.
    pub fn get(&self) -> *mut T {
        self.0.get()
    }
}
