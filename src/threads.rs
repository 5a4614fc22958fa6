//! What [`crate::lock`] needs of the processor and the kernel. Its models put loom in their place.

#![allow(unsafe_code)]

use core::arch::asm;
pub use core::sync::atomic;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, compiler_fence};
use std::time::Duration;

/// A number that no other live thread has: the address of this one's control block.
#[inline]
pub fn current() -> usize {
    let pointer;
    // SAFETY: both ABIs keep the thread pointer there. Thread-local storage would cost a call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) pointer, options(pure, readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

fn membarrier(command: libc::c_int) -> bool {
    let errno = std::io::Error::last_os_error().raw_os_error();
    // SAFETY: the call takes no pointer, and `errno` is this thread's own.
    unsafe {
        let succeeded = libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0;
        *libc::__errno_location() = errno.unwrap_or(0);
        succeeded
    }
}

/// Whether the kernel offers [`fence_all`]. A child of `fork` inherits the registration.
pub fn can_fence_all() -> bool {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(Relaxed) && membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) {
        REGISTERED.store(true, Relaxed);
    }
    REGISTERED.load(Relaxed)
}

/// A full fence on this thread, and on every other wherever it has got to. Pairs with
/// [`fence_if_asked`].
pub fn fence_all() {
    if !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        // The program has since put itself in a sandbox. No processor holds a store back this long.
        atomic::fence(SeqCst);
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Costs nothing, and yet is a full fence to a thread that calls [`fence_all`].
#[inline]
pub fn fence_if_asked() {
    compiler_fence(SeqCst);
}

/// Spins, but now and then gives up the processor, since the awaited thread may need it.
pub fn relax(attempts: &mut u8) {
    *attempts = attempts.wrapping_add(1);
    if *attempts == 0 { std::thread::yield_now() } else { core::hint::spin_loop() }
}

#[cfg(test)]
mod tests {
    use std::thread::scope;

    use crate::lock::{Lock, Sharing};

    #[test]
    fn no_update_is_lost_while_a_bias_is_revoked() {
        let counters: Vec<_> = (0..500).map(|_| Lock::new(0u32)).collect();
        let add = |counter: &Lock<u32>| (0..200).for_each(|_| *counter.lock() += 1);
        scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| counters.iter().for_each(add)))));
        assert!(counters.iter().all(|counter| *counter.lock() == 800));
    }

    #[test]
    fn an_exclusive_lock_follows_its_user_from_thread_to_thread() {
        // SAFETY: each thread is joined before the next begins.
        let counter = unsafe { Lock::with_sharing(Sharing::Exclusive, 0) };
        (0..3).for_each(|_| scope(|scope| drop(scope.spawn(|| *counter.lock() += 1))));
        assert_eq!(*counter.lock(), 3);
    }

    #[test]
    fn the_owner_cannot_enter_twice() {
        let lock = Lock::new(());
        let _inside = lock.lock();
        assert!(lock.try_lock().is_none());
    }

    #[test]
    fn a_child_of_fork_can_still_revoke_a_bias() {
        assert!(super::can_fence_all());
        let mut status = -1;
        // SAFETY: the child makes two system calls and nothing else.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::_exit((!super::membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)).into())
                }
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
    }
}
