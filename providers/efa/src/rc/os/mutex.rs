//! libc's mutex. Unlike the standard library's, a fork handler can hold it from one call to the
//! next, and a program's thread sanitizer sees it, so that it reports no race with our thread.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

pub struct Mutex<T>(UnsafeCell<libc::pthread_mutex_t>, UnsafeCell<T>);

// SAFETY: a guard is the only way to the value, and there is one guard at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}

/// It stays with the thread that took it.
pub struct Guard<'a, T>(&'a Mutex<T>, PhantomData<*mut T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER), UnsafeCell::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        // SAFETY: it is initialised, and the guard keeps it in place.
        unsafe {
            libc::pthread_mutex_lock(self.0.get());
            self.resume()
        }
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        // SAFETY: as above.
        unsafe { (libc::pthread_mutex_trylock(self.0.get()) == 0).then(|| self.resume()) }
    }

    /// # Safety
    /// The calling thread holds the mutex, and has no guard of it.
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard(self, PhantomData)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.1.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.1.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: this thread holds it.
        unsafe { libc::pthread_mutex_unlock(self.0.0.get()) };
    }
}
