//! What the daemon is told only so that `ferrule explain recent` can name a cause.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ferrule_abi::verbs::{Context, Cq};
use ferrule_interpose::observe;
use ferrule_protocol::{duty, waiter};

use crate::descriptors::channel_of;
use crate::device::Device;

/// In milliseconds: how long a CQ stays empty before that is reported, and how often a full queue is.
const INTERVAL: u32 = 100;
/// CQs with higher handles are not watched.
const WATCHED_CQS: usize = 256;

fn milliseconds() -> u32 {
    waiter::now().as_millis() as u32
}

/// # Safety
/// `context` is open.
unsafe fn listener(context: *mut Context) -> Option<impl Fn(c_int, &str)> {
    static LAST_FULL_QUEUE: AtomicU32 = AtomicU32::new(0);
    // SAFETY: as the caller says.
    let fd = unsafe { (*context).cmd_fd };
    channel_of(fd)?.has_duty(duty::REPORT_REFUSALS).then_some(move |errno, text: &str| {
        // Programs post to a full queue in a loop, until there is room.
        let is_repeat = errno == libc::ENOMEM
            && (text.starts_with("ibv_post") || text.starts_with("ibv_wr"))
            && {
                let now = milliseconds();
                now.wrapping_sub(LAST_FULL_QUEUE.swap(now, Relaxed)) < INTERVAL
            };
        if let Some(device) = Device::find(fd).filter(|_| !is_repeat) {
            let _ = device.report_observation(errno, text);
        }
    })
}

observe!(listener);

#[derive(Default)]
struct Tally {
    taken: AtomicU32,
    /// When polls began to find nothing, or one of the two values below.
    empty_since: AtomicU32,
}

const NOT_EMPTY: u32 = 0;
const REPORTED: u32 = u32::MAX;

/// How many completions each of a context's CQs has given. A device that overwrites a full CQ
/// never learns of it, but one that stays empty with many completions untaken has overflowed.
pub struct Tallies(Box<[Tally]>);

impl Tallies {
    pub fn new() -> Self {
        Self((0..WATCHED_CQS).map(|_| Tally::default()).collect())
    }

    /// Counts a poll that has taken this many.
    ///
    /// # Safety
    /// `cq` is alive, and of this context.
    pub unsafe fn count(&self, cq: *const Cq, taken: u32) {
        // SAFETY: as the caller says.
        let (handle, fd) = unsafe { ((*cq).handle, (*(*cq).context).cmd_fd) };
        let Some(tally) = self.0.get(handle as usize) else { return };
        match tally.empty_since.load(Relaxed) {
            _ if taken > 0 => {
                tally.taken.fetch_add(taken, Relaxed);
                tally.empty_since.store(NOT_EMPTY, Relaxed);
            }
            NOT_EMPTY => tally.empty_since.store(milliseconds().clamp(1, REPORTED - 1), Relaxed),
            since if since != REPORTED && milliseconds().wrapping_sub(since) > INTERVAL => {
                tally.empty_since.store(REPORTED, Relaxed);
                Device::find(fd)
                    .map(|device| device.report_drained(handle, tally.taken.swap(0, Relaxed)));
            }
            _ => {}
        }
    }
}
