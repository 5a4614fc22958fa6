//! What a library remembers about each verbs object, found by the object's address.
//!
//! Looking up takes no lock, since it happens on every poll. Entries are never removed: an object
//! that is created at a dead one's address takes over its entry, so memory is bounded by the number
//! of addresses that the allocator hands out, and no destroy call has to be seen.

use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

const BUCKET_BITS: u32 = 12;

struct Entry<T> {
    address: usize,
    next: *mut Entry<T>,
    value: UnsafeCell<T>,
}

/// A map from objects to a `T` each.
pub struct Registry<T> {
    buckets: [AtomicPtr<Entry<T>>; 1 << BUCKET_BITS],
}

impl<T: Send + Sync> Registry<T> {
    /// An empty map.
    #[allow(clippy::new_without_default, reason = "each is a static")]
    pub const fn new() -> Self {
        Self { buckets: [const { AtomicPtr::new(ptr::null_mut()) }; 1 << BUCKET_BITS] }
    }

    fn bucket(&self, address: usize) -> &AtomicPtr<Entry<T>> {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        &self.buckets[((address as u64).wrapping_mul(GOLDEN_RATIO) >> (64 - BUCKET_BITS)) as usize]
    }

    #[inline]
    fn find(&self, address: usize) -> Option<&Entry<T>> {
        // SAFETY: entries are never freed, and their links never change once they are published.
        let follow = |entry: *mut Entry<T>| unsafe { entry.as_ref() };
        let first = follow(self.bucket(address).load(Acquire));
        std::iter::successors(first, |entry| follow(entry.next)).find(|it| it.address == address)
    }

    /// Remembers `value` for `object`.
    ///
    /// # Safety
    /// No other thread uses `object` meanwhile.
    pub unsafe fn insert<O>(&self, object: *const O, value: T) {
        let address = object.addr();
        if let Some(entry) = self.find(address) {
            // SAFETY: only calls on the object read its value, and there are none now.
            unsafe { *entry.value.get() = value };
            return;
        }
        let entry = Entry { address, next: ptr::null_mut(), value: UnsafeCell::new(value) };
        let entry = Box::into_raw(Box::new(entry));
        let _ = self.bucket(address).fetch_update(Release, Acquire, |first| {
            // SAFETY: the entry is this thread's until the update succeeds.
            unsafe { (*entry).next = first };
            Some(entry)
        });
    }

    /// The value for `object`.
    ///
    /// # Safety
    /// `object` has been inserted, and outlives the reference.
    #[inline]
    pub unsafe fn get<O>(&self, object: *const O) -> &T {
        let entry = self.find(object.addr()).expect("an object is registered before it is wrapped");
        // SAFETY: the value changes only after the object has been destroyed.
        unsafe { &*entry.value.get() }
    }
}
