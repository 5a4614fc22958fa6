//! The spin lock of the data path.
//!
//! Taking it is one atomic instruction and leaving it is a plain store. On x86-64 the atomic also
//! drains write-combining buffers, which providers rely on where the C ones rely on
//! `pthread_spin_lock`.

#![allow(unsafe_code)]

use core::arch::asm;
use core::cell::UnsafeCell;
use core::hint::spin_loop;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicU32, Ordering};

use crate::rare;

/// Whether an object may be used by several threads at once.
///
/// Only the boundary can say that it won't, on the application's promise: a thread domain, or a
/// CQ's `SINGLE_THREADED` flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharing {
    shared: bool,
}

impl Sharing {
    /// No promise was made, so locks are taken.
    pub const SHARED: Self = Self { shared: true };
    pub(crate) const EXCLUSIVE: Self = Self { shared: false };

    /// Whether locks must be taken.
    #[inline(always)]
    pub const fn is_shared(self) -> bool {
        self.shared
    }
}

/// A lock's state when nobody holds it. Any other value means held.
const FREE: u32 = 1;

/// A value that one thread at a time may use.
pub struct Lock<T> {
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is the only way to the value, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// An unlocked `value`.
    pub fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    /// On x86-64 a decrement needs neither a register nor a comparison. It can't wrap around to
    /// [`FREE`]: a thread that fails goes on to wait, and waiting only loads.
    #[inline(always)]
    fn acquire(&self) -> bool {
        self.state.fetch_sub(1, Ordering::Acquire) == FREE
    }

    /// Waits for the lock. Waiting makes no call, so callers need save no register for it.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        while !self.acquire() {
            rare();
            wait_until_free(&self.state);
        }
        Guard { lock: self }
    }

    /// Takes the lock if it is free.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if !self.acquire() {
            rare();
            return None;
        }
        Some(Guard { lock: self })
    }

    /// Waits for the lock, unless the application keeps other threads away by itself.
    #[inline(always)]
    pub fn enter(&self, sharing: Sharing) -> Guard<'_, T> {
        if sharing.shared { self.lock() } else { Guard { lock: self } }
    }

    /// As [`enter`](Self::enter), but does not wait.
    #[inline(always)]
    pub fn try_enter(&self, sharing: Sharing) -> Option<Guard<'_, T>> {
        if sharing.shared { self.try_lock() } else { Some(Guard { lock: self }) }
    }

    /// Takes up a guard that an earlier C call left held.
    ///
    /// # Safety
    /// The calling thread forgot a guard of this lock, and no other guard of it is live.
    #[inline(always)]
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard { lock: self }
    }
}

/// Spins, but now and then gives up the processor, since the holder may be waiting for it.
#[inline(always)]
fn wait_until_free(state: &AtomicU32) {
    let mut spins = 0u8;
    while state.load(Ordering::Relaxed) != FREE {
        spin_loop();
        spins = spins.wrapping_add(1);
        if spins == 0 {
            yield_in_line();
        }
    }
}

/// `sched_yield`, without the call that would make every locker save its registers.
#[inline(always)]
fn yield_in_line() {
    const NUMBER: libc::c_long = libc::SYS_sched_yield;
    // SAFETY: the system call touches no memory, and changes only these registers.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("syscall", inout("rax") NUMBER => _, out("rcx") _, out("r11") _, options(nostack));
    }
    // SAFETY: the system call touches no memory, and changes only its result's register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("svc 0", in("x8") NUMBER, lateout("x0") _, options(nostack));
    }
}

/// Access to a locked value. Dropping it unlocks.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with `acquire`. Cheaper than asking whether the lock was taken.
        self.lock.state.store(FREE, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_lose_no_update() {
        let counter = Lock::new(0u32);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20_000).for_each(|_| *counter.lock() += 1));
            }
        });
        assert_eq!(*counter.lock(), 80_000);
    }
}
