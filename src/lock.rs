//! The lock of the data path: a spin lock that is biased to its first user.
//!
//! Most queues are only ever used by one thread, and an atomic instruction would be the largest
//! cost of each post and poll. So the first thread to take a lock becomes its owner, and enters with
//! plain loads and stores. When another thread wants it, that thread revokes the bias, once and for
//! good, and the lock is an ordinary spin lock from then on.
//!
//! The two meet as in Dekker's algorithm: the owner stores to `owner` and then loads `state`, and
//! the revoker does the reverse. The revoker pays for both fences, with [`threads::fence_all`].

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use super::threads::atomic::AtomicUsize;
use super::threads::atomic::Ordering::{Acquire, Relaxed, Release};
use super::{barrier, rare, threads};

/// Whether an object may be used by several threads at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// It may.
    Shared,
    /// The application has promised that it won't, with a thread domain or `SINGLE_THREADED`.
    Exclusive,
}

// The values of `state`, in the order in which a lock goes through them. While it is biased, which
// comes second, the value is its owner's number.
const UNUSED: usize = 0;
/// The owner may not have seen this yet.
const REVOKING: usize = 2;
/// The owner can't enter again, but may still be inside.
const REVOKED: usize = 3;
const FREE: usize = 4;
const HELD: usize = 5;
/// No thread's number is less.
const BIASED: usize = 6;

// Values of `owner` that are no thread's. `REVOKING` and `REVOKED` may be left there too.
const NOBODY: usize = 0;
const INSIDE: usize = 1;

/// A value that one thread at a time may use.
pub struct Lock<T> {
    /// The thread that may enter without an atomic instruction, or [`INSIDE`] while it has.
    owner: AtomicUsize,
    state: AtomicUsize,
    sharing: Sharing,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is the only way to the value, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// An unlocked `value`.
    pub fn new(value: T) -> Self {
        // SAFETY: a shared lock asks for no promise.
        unsafe { Self::with_sharing(Sharing::Shared, value) }
    }

    /// An unlocked `value`. If it is exclusive, the bias follows it from thread to thread.
    ///
    /// # Safety
    /// An exclusive lock is used only in calls that the application has promised not to overlap.
    pub unsafe fn with_sharing(sharing: Sharing, value: T) -> Self {
        let state = match sharing {
            Sharing::Exclusive => BIASED,
            Sharing::Shared if threads::can_fence_all() => UNUSED,
            Sharing::Shared => FREE,
        };
        let (owner, state) = (AtomicUsize::new(NOBODY), AtomicUsize::new(state));
        Self { owner, state, sharing, value: UnsafeCell::new(value) }
    }

    /// What the lock was made for.
    pub fn sharing(&self) -> Sharing {
        self.sharing
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        if !self.enter_as_owner() && !self.acquire() {
            self.wait();
        }
        self.guard()
    }

    /// Takes the lock if nobody holds it, and nobody else is revoking its bias.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.settle();
        self.lock_at_once()
    }

    /// Takes the lock if that needs no call, which is what a short cut wants.
    #[inline(always)]
    pub fn lock_at_once(&self) -> Option<Guard<'_, T>> {
        (self.enter_as_owner() || self.acquire()).then(|| self.guard())
    }

    /// [`Self::lock`], ahead of [`barrier::write_combined_after_lock`].
    #[inline(always)]
    pub fn lock_fenced(&self) -> Guard<'_, T> {
        self.lock_fenced_at_once().unwrap_or_else(|| {
            self.wait();
            barrier::in_place_of_atomic();
            self.guard()
        })
    }

    /// [`Self::lock_at_once`], ahead of [`barrier::write_combined_after_lock`].
    #[inline(always)]
    pub fn lock_fenced_at_once(&self) -> Option<Guard<'_, T>> {
        if self.enter_as_owner() {
            barrier::in_place_of_atomic();
            return Some(self.guard());
        }
        self.acquire().then(|| self.guard())
    }

    /// Takes up a guard that an earlier C call left held.
    ///
    /// # Safety
    /// The caller forgot a guard of this lock, and no other guard of it is live.
    #[inline]
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        self.guard()
    }

    fn guard(&self) -> Guard<'_, T> {
        Guard { lock: self, value: PhantomData }
    }

    #[inline]
    fn enter_as_owner(&self) -> bool {
        let me = threads::current();
        // Pairs with the store in `drop`, which is another thread's if it has ended our walk.
        if self.owner.load(Acquire) != me {
            rare();
            return false;
        }
        self.owner.store(INSIDE, Relaxed);
        threads::fence_if_asked();
        if self.state.load(Relaxed) != me {
            rare();
            // Pairs with the load in `settle`, as the store in `drop` does.
            self.owner.store(NOBODY, Release);
            return false;
        }
        true
    }

    #[inline]
    fn acquire(&self) -> bool {
        self.state.load(Relaxed) == FREE && self.advance(FREE, HELD)
    }

    #[inline]
    fn advance(&self, from: usize, to: usize) -> bool {
        self.state.compare_exchange(from, to, Acquire, Relaxed).is_ok()
    }

    /// Claims, moves or revokes the bias, as far as that can be done without waiting.
    fn settle(&self) {
        let (me, owner) = (threads::current(), self.owner.load(Relaxed));
        match self.state.load(Relaxed) {
            UNUSED if self.advance(UNUSED, HELD) => {
                self.owner.store(me, Relaxed);
                // A revoker must not find `owner` as it was before.
                self.state.store(me, Release);
            }
            biased @ BIASED.. if biased == me || owner == INSIDE => {}
            BIASED.. if self.sharing == Sharing::Exclusive => {
                self.owner.store(me, Relaxed);
                self.state.store(me, Relaxed);
            }
            biased @ BIASED.. if self.advance(biased, REVOKING) => {
                threads::fence_all();
                self.state.store(REVOKED, Release);
            }
            _ => {}
        }
        if self.state.load(Acquire) == REVOKED && self.owner.load(Acquire) != INSIDE {
            let _ = self.state.compare_exchange(REVOKED, FREE, Release, Relaxed);
        }
    }

    #[cold]
    #[inline(never)]
    fn wait(&self) {
        let mut attempts = 0;
        while self.try_lock().map(core::mem::forget).is_none() {
            threads::relax(&mut attempts);
        }
    }
}

/// Access to a locked value. Dropping it unlocks.
///
/// It can be shared between threads only if the value can:
///
/// ```compile_fail,E0277
/// fn share(_: impl Sync) {}
/// share(ferrule_core::lock::Lock::new(std::cell::Cell::new(0)).lock());
/// ```
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    value: PhantomData<&'a mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        match self.lock.state.load(Relaxed) {
            HELD => {
                rare();
                self.lock.state.store(FREE, Release);
            }
            owner => self.lock.owner.store(owner, Release),
        }
    }
}
