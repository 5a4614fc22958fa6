//! A mutex on a futex. Unlike the standard library's, a fork handler can hold it from one call to
//! the next, and a program's thread sanitizer hears of it, so that it reports no race with our
//! thread. libc's has both merits, but would be a tenth of a message's cost.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may be asleep on it.
const WANTED: u32 = 2;

/// The sanitizer's functions, if the program has one.
static ACQUIRED: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static RELEASING: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

pub fn find_thread_sanitizer() {
    for (hook, name) in [(&ACQUIRED, c"__tsan_acquire"), (&RELEASING, c"__tsan_release")] {
        // SAFETY: the name is a C string.
        hook.store(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }, Relaxed);
    }
    // SAFETY: no preconditions. The program must not find our failure there.
    unsafe { libc::dlerror() };
}

#[inline(always)]
fn tell(hook: &AtomicPtr<c_void>, word: &AtomicU32) {
    type Hook = Option<extern "C" fn(*mut u32)>;
    // SAFETY: it is null, or a function that takes any address.
    if let Some(hook) = unsafe { std::mem::transmute::<*mut c_void, Hook>(hook.load(Relaxed)) } {
        ferrule_core::rare();
        hook(word.as_ptr());
    }
}

#[cold]
fn futex(word: &AtomicU32, operation: c_int, value: u32) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word is live, and there is no timeout.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, null::<()>()) };
}

#[cold]
fn wait_for(word: &AtomicU32) {
    while word.swap(WANTED, Acquire) != FREE {
        futex(word, libc::FUTEX_WAIT, WANTED);
    }
}

pub struct Mutex<T>(AtomicU32, UnsafeCell<T>);

// SAFETY: a guard is the only way to the value, and there is one guard at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}

/// It stays with the thread that took it.
pub struct Guard<'a, T>(&'a Mutex<T>, PhantomData<*mut T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(AtomicU32::new(FREE), UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            wait_for(&self.0);
        }
        self.guard()
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok().then(|| self.guard())
    }

    /// # Safety
    /// The calling thread holds the mutex, and has no guard of it.
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        self.guard()
    }

    #[inline(always)]
    fn guard(&self) -> Guard<'_, T> {
        tell(&ACQUIRED, &self.0);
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
    #[inline(always)]
    fn drop(&mut self) {
        tell(&RELEASING, &self.0.0);
        if self.0.0.swap(FREE, Release) == WANTED {
            futex(&self.0.0, libc::FUTEX_WAKE, 1);
        }
    }
}
