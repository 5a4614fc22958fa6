//! Which processor a thread runs on.
//!
//! On a virtual machine, waking a thread on another processor costs more than all the rest of a
//! message, and a message takes two wake-ups. Where no processor is idle, the kernel sees no reason
//! to bring together threads that only ever run in turn. So a client goes to the daemon by itself.

use rustix::io::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// How many times in a row a thread wakes the daemon from afar before it moves. A move is not
/// free either, and the kernel may undo it at once.
const FAR_WAKE_UPS: u32 = 8;
/// No more than this many, however many moves have been in vain.
const MOST_FAR_WAKE_UPS: u32 = 1024;

/// The calling thread's, or `u32::MAX` if the kernel doesn't say.
#[allow(unsafe_code)]
pub fn current() -> u32 {
    // SAFETY: no preconditions. rustix would call `dlsym`, and clear a program's `dlerror`.
    unsafe { libc::sched_getcpu() as u32 }
}

/// Moves the calling thread to `processor`, if its affinity allows, and leaves that as it was.
pub fn move_to(processor: u32) -> Result<()> {
    let (allowed, processor) = (sched_getaffinity(None)?, processor as usize);
    if processor >= CpuSet::MAX_CPU || !allowed.is_set(processor) {
        return Ok(());
    }
    let mut only = CpuSet::new();
    only.set(processor);
    sched_setaffinity(None, &only)?;
    // The move may have taken a while, and somebody may have bound the thread meanwhile.
    if sched_getaffinity(None)? == only { sched_setaffinity(None, &allowed) } else { Ok(()) }
}

/// Decides when a thread should move to the daemon's processor.
#[derive(Clone, Copy, Debug)]
pub struct Follower {
    far_wake_ups: u32,
    limit: u32,
}

impl Follower {
    /// One that has not woken the daemon yet.
    pub const NEW: Self = Self { far_wake_ups: 0, limit: FAR_WAKE_UPS };

    /// Notes that the thread is waking the daemon, and returns whether to move first.
    pub fn should_move(&mut self, is_far: bool) -> bool {
        if !is_far {
            *self = Self { far_wake_ups: 0, limit: FAR_WAKE_UPS.max(self.limit - 1) };
            return false;
        }
        self.far_wake_ups += 1;
        let is_due = self.far_wake_ups >= self.limit;
        if is_due {
            *self = Self { far_wake_ups: 0, limit: MOST_FAR_WAKE_UPS.min(2 * self.limit) };
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn far_wake_ups_until_a_move(follower: &mut Follower) -> usize {
        1 + (0..).take_while(|_| !follower.should_move(true)).count()
    }

    #[test]
    fn moves_that_do_not_last_become_rare_until_one_does() {
        let mut follower = Follower::NEW;
        let gaps = [(); 10].map(|()| far_wake_ups_until_a_move(&mut follower));
        assert_eq!(gaps, [8, 16, 32, 64, 128, 256, 512, 1024, 1024, 1024]);
        assert!((0..2000).all(|_| !follower.should_move(false)));
        assert_eq!(far_wake_ups_until_a_move(&mut follower), 8);
    }

    #[test]
    fn a_move_keeps_the_affinity_and_never_leaves_it() {
        let allowed = sched_getaffinity(None).unwrap();
        let processors = (0..CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it)).map(|it| it as u32);
        for processor in processors.clone().chain([CpuSet::MAX_CPU as u32, u32::MAX]) {
            move_to(processor).unwrap();
            assert_eq!(sched_getaffinity(None).unwrap(), allowed);
        }

        let (home, mut bound) = (current(), CpuSet::new());
        bound.set(home as usize);
        sched_setaffinity(None, &bound).unwrap();
        for processor in processors {
            move_to(processor).unwrap();
            assert_eq!((current(), sched_getaffinity(None).unwrap()), (home, bound));
        }
    }
}
