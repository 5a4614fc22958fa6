//! The extended CQ's iterator, which holds the CQ's lock from `ibv_start_poll` to `ibv_end_poll`.
//!
//! Each CQE is copied as it is reached, and its id freed at once.

use std::ffi::c_int;
use std::mem::{ManuallyDrop, offset_of};

use ferrule_abi::efa::efadv::efadv_cq;
use ferrule_abi::verbs::{Gid, WcFlags, WcOpcode, WcStatus};
use ferrule_core::boundary::{CqIterator, Quick};
use ferrule_core::lock::{Guard, Lock};
use ferrule_core::mmio::{access, mark};
use ferrule_core::{Result, rare};

use super::poll::{lock_at, take};
use super::{CompletionQueue, Cq};
use crate::device::Efa;
use crate::probes;
use crate::queue::completion::Poller;
use crate::queue::current::Current;
use crate::queue::entry::Entry;
use crate::queue::sub_cq::Backlog;

/// The iterator's calls.
pub struct Walk;

/// Moves to the ready `entry`, if it is a success, and returns its `wr_id`.
#[inline(always)]
fn move_to_success(cq: &Cq, poller: &mut Poller, entry: &Entry) -> Option<u64> {
    let Poller { reader, current, .. } = poller;
    cq.completions.take_success(
        reader,
        entry,
        #[inline(always)]
        |cqe, queue, _| current.set_success(cqe, queue),
    )
}

macro_rules! readers {
    ($cqe:ident, $summary:ident; $($name:ident -> $type:ty = $value:expr;)*) => {$(
        #[allow(unused_variables, reason = "each uses one at most")]
        fn $name(Poller { current: Current { $cqe, $summary }, .. }: &Poller) -> $type {
            $value
        }
    )*};
}

impl CqIterator for Walk {
    type Provider = Efa;
    type Cursor = Poller;

    fn lock(cq: &Cq) -> &Lock<Poller> {
        &cq.completions.poller
    }

    #[inline(always)]
    fn next(cq: &Cq, poller: &mut Poller) -> Result<Option<(u64, WcStatus)>> {
        let first = cq.completions.sub_cqs.ready_run().first();
        poller.short_cut_end = 0;
        if let Some(entry) = first.filter(|_| !probes::COMPLETION.is_raised()) {
            poller.short_cut_end = cq.completions.sub_cqs.only.ready_end();
            if let Some(wr_id) = move_to_success(cq, poller, entry) {
                return Ok(Some((wr_id, WcStatus::SUCCESS)));
            }
        }
        let taken = take(cq, &mut poller.reader)?;
        poller.current = taken.map(|(cqe, _)| Current::of(cqe)).unwrap_or_default();
        Ok(taken.map(|(cqe, wr_id)| (wr_id, cqe.status())))
    }

    fn try_start(cq: &Cq) -> Quick<(Guard<'_, Poller>, u64)> {
        let sub_cq = &cq.completions.sub_cqs.only;
        let head = sub_cq.head();
        let entry = sub_cq.entry(head);
        match sub_cq.peek(head) {
            Backlog::Empty => Quick::Empty,
            Backlog::One | Backlog::Ready => {
                let Some(mut poller) = lock_at(cq, head) else { return Quick::Declined };
                let wr_id = move_to_success(cq, &mut poller, entry);
                wr_id.map_or(Quick::Declined, |wr_id| Quick::Found((poller, wr_id)))
            }
            Backlog::Unknown => Quick::Declined,
        }
    }

    fn is_empty(cq: &Cq) -> bool {
        cq.completions.sub_cqs.are_several_and_empty()
    }

    fn try_next(cq: &Cq, poller: &mut Poller) -> Quick<u64> {
        let sub_cq = &cq.completions.sub_cqs.only;
        let head = sub_cq.head();
        if head < poller.short_cut_end {
            mark::<{ access::READY_USE }>();
            return move_to_success(cq, poller, sub_cq.entry(head))
                .map_or(Quick::Declined, Quick::Found);
        }
        rare();
        if sub_cq.is_written(head) {
            return Quick::Declined;
        }
        poller.current.summary.exists = false;
        Quick::Empty
    }

    fn end(cq: &Cq, poller: Guard<'_, Poller>) {
        #[cold]
        #[inline(never)]
        fn finish(cq: &Cq, mut poller: Guard<'_, Poller>) {
            // Like rdma-core's provider, leave the doorbell alone after a walk that ran off the end.
            if poller.current.summary.exists {
                cq.report_progress(|| cq.completions.sub_cqs.consumed());
            }
            if cq.completions.is_untidy() {
                poller.reader.free_retired();
            }
        }
        if cq.doorbell.is_some() || cq.completions.is_untidy() {
            finish(cq, poller);
        }
    }

    readers! {
        cqe, summary;
        opcode -> WcOpcode = WcOpcode(summary.opcode.into());
        vendor_err -> u32 = cqe.vendor_err().into();
        wc_flags -> WcFlags = WcFlags(summary.wc_flags.into());
        byte_len -> u32 = summary.byte_len;
        imm_data -> u32 = cqe.imm_data();
        qp_num -> u32 = cqe.qp_num().into();
        src_qp -> u32 = cqe.src_qp();
        slid -> u32 = cqe.ah().into();
        sl -> u8 = 0;
        dlid_path_bits -> u8 = 0;
    }
}

/// EFA's own readers, as far as they were asked for.
#[allow(unsafe_code, reason = "C calls them, with a pointer into the CQ")]
pub(super) fn extension(source_gid: bool, unsolicited: bool) -> efadv_cq {
    /// # Safety
    /// `table` came from `efadv_cq_from_ibv_cq_ex`, and the caller is in a walk of that CQ.
    unsafe fn poller<'a>(table: *mut efadv_cq) -> ManuallyDrop<Guard<'a, Poller>> {
        let offset = Cq::STATE_OFFSET + offset_of!(CompletionQueue, extension);
        // SAFETY: by the caller's promise, the table is at this offset in a CQ whose lock is held.
        ManuallyDrop::new(unsafe { Walk::lock(Cq::from_raw(table.byte_sub(offset))).resume() })
    }

    unsafe extern "C" fn read_sgid(table: *mut efadv_cq, sgid: *mut Gid) -> c_int {
        // SAFETY: the header allows this call only during a walk, and with room for a GID.
        unsafe {
            let Some(gid) = poller(table).current.cqe.source_gid() else { return -libc::ENOENT };
            sgid.write_unaligned(gid);
        }
        0
    }

    unsafe extern "C" fn is_unsolicited(table: *mut efadv_cq) -> bool {
        // SAFETY: the header allows this call only during a walk.
        unsafe { poller(table) }.current.summary.is_unsolicited
    }

    efadv_cq {
        comp_mask: 0,
        wc_read_sgid: source_gid.then_some(read_sgid),
        wc_is_unsolicited: unsolicited.then_some(is_unsolicited),
    }
}
