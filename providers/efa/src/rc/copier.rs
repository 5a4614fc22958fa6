//! Copies into and out of memory that the processor can't reach: a dmabuf, or a GPU's.
//!
//! The device makes each copy, by a send from a QP to itself, and we wait for it.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use ferrule_abi::verbs::{Sge, WcStatus};
use ferrule_core::Result;
use ferrule_core::objects::{Hold, Pd};
use ferrule_efa_rc::SLOT_SIZE;

use super::native::{self, Native, Shape, Srd, Work};
use super::os::{LAST_BYTES, Mutex};
use crate::cq::Cq;

/// The longest wait for the device to make a copy.
const PATIENCE: Duration = Duration::from_secs(10);

/// It serves one PD.
pub struct Copier {
    srd: Srd,
    cq: Hold<Cq>,
}

impl Copier {
    pub fn new(native: Native, pd: &Pd) -> Result<Self> {
        let cq = native.own_cq(16, None)?;
        let shape =
            Shape { pd, send_cq: &cq, recv_cq: &cq, sends: 1, receives: 1, bytes: SLOT_SIZE };
        Ok(Self { srd: Srd::looped(native, &shape)?, cq })
    }

    fn copy(&mut self, from: Sge, to: Sge) -> Option<()> {
        let copied = self.try_copy(from, to);
        if copied.is_none() {
            // Nothing of it may land later. If the QP does not come back, later copies fail too.
            self.srd.stop();
            let _ = self.srd.start_loop();
        }
        copied
    }

    fn try_copy(&self, from: Sge, to: Sge) -> Option<()> {
        self.srd.receive([(0, to)].into_iter()).ok()?;
        self.srd.post(&[(0, Work::SendFrom(from), self.srd.loop_qkey())]).ok()?;
        let (start, mut awaited) = (Instant::now(), 2);
        while awaited > 0 {
            match native::poll(&self.cq, &mut [MaybeUninit::uninit()]).ok()? {
                [] if start.elapsed() < PATIENCE => std::thread::yield_now(),
                [wc] if wc.status == WcStatus::SUCCESS => awaited -= 1,
                _ => return None,
            }
        }
        Some(())
    }

    #[inline(never)]
    pub fn read(&mut self, range: Sge, bytes: &mut [u8]) -> Option<()> {
        self.copy(range, self.srd.piece(0, range.length))?;
        bytes.copy_from_slice(self.srd.pages.bytes(0, bytes.len()));
        Some(())
    }

    /// The last bytes land after the rest.
    #[inline(never)]
    pub fn write(&mut self, range: Sge, bytes: &[u8]) -> Option<()> {
        self.srd.pages.bytes_mut(0, bytes.len()).copy_from_slice(bytes);
        let body = range.length.saturating_sub(LAST_BYTES as u32);
        [(0, body), (body, range.length - body)]
            .into_iter()
            .filter(|&(_, length)| length > 0)
            .try_for_each(|(offset, length)| {
                let to = Sge { addr: range.addr + u64::from(offset), length, lkey: range.lkey };
                self.copy(self.srd.piece(offset as usize, length), to)
            })
    }

    /// Changes a word, and returns what it held.
    pub fn update(&mut self, range: Sge, change: impl Fn(u64) -> u64) -> Option<u64> {
        /// Other contexts may have the same memory. It is taken only under one's own lock.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (_turn, mut word) = (ONE_AT_A_TIME.lock(), [0; 8]);
        self.read(range, &mut word)?;
        let (found, left) = (u64::from_ne_bytes(word), change(u64::from_ne_bytes(word)));
        if left != found {
            self.write(range, &left.to_ne_bytes())?;
        }
        Some(found)
    }
}
