//! Long copies between two processes, shared with a second thread.
//!
//! Each byte is copied twice, into the daemon and out again. TCP does the same, but on two
//! processors at once.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::remote::Endpoint;
use crate::memory::COPY_CHUNK;

/// Below this, waking the other thread costs more than it saves.
const SHORTEST: u64 = 128 << 10;
/// The halves meet, and the end begins, on a multiple of this in the destination, so that no block
/// which a device promises to write in order is split.
const ALIGNMENT: u64 = 128;

/// A copy from an address in one process to an address in another.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub from: (Endpoint, u64),
    pub to: (Endpoint, u64),
    pub len: u64,
}

impl Transfer {
    fn part(self, start: u64, end: u64) -> Self {
        let (from, to) = (self.from.1.wrapping_add(start), self.to.1.wrapping_add(start));
        Self { from: (self.from.0, from), to: (self.to.0, to), len: end - start }
    }

    fn run(self, bounce: &mut [u8]) -> bool {
        (0..self.len).step_by(COPY_CHUNK).all(|done| {
            let Self { from, to, len } = self.part(done, self.len.min(done + COPY_CHUNK as u64));
            let chunk = &mut bounce[..len as usize];
            from.0.get(from.1, chunk).ok() == Some(chunk.len())
                && to.0.put(to.1, chunk).ok() == Some(chunk.len())
        })
    }

    /// Copies all but the end, which must land last, and says how much that was. Returns 0 if the
    /// copy is short or fails, so that the caller's own attempt finds the fault.
    pub fn run_on_two_threads(self, bounce: &mut [u8]) -> u64 {
        thread_local!(static HELPER: Option<Helper> = Helper::start());
        if self.len < SHORTEST {
            return 0;
        }
        let aligned = |offset: u64| offset - self.to.1.wrapping_add(offset) % ALIGNMENT;
        let (middle, end) = (aligned(self.len / 2), aligned(self.len - 1));
        let is_done = HELPER.with(|helper| {
            helper.as_ref().is_some_and(|helper| {
                let is_sent = helper.work.send(self.part(0, middle)).is_ok();
                let own_half = self.part(middle, end).run(bounce);
                is_sent && helper.results.recv() == Ok(true) && own_half
            })
        });
        if is_done { end } else { 0 }
    }
}

struct Helper {
    work: SyncSender<Transfer>,
    results: Receiver<bool>,
}

impl Helper {
    fn start() -> Option<Self> {
        let ((work, transfers), (report, results)) = (sync_channel::<Transfer>(1), sync_channel(1));
        let serve = move || {
            let mut bounce = vec![0; COPY_CHUNK];
            transfers.iter().try_for_each(|transfer| report.send(transfer.run(&mut bounce)))
        };
        std::thread::Builder::new().spawn(serve).ok().map(|_| Self { work, results })
    }
}
