//! The iterator of an extended CQ. Each step is a poll of one completion.

use core::mem::MaybeUninit;

use ferrule_abi::verbs::{Wc, WcFlags, WcOpcode, WcStatus};
use ferrule_core::Result;
use ferrule_core::boundary::{CqIterator, Quick};
use ferrule_core::lock::{Guard, Lock};

use crate::completion_queue::{self, Cq};
use crate::device::{Adapter, Rdmavt};

macro_rules! readers {
    ($($field:ident -> $type:ty),*) => {$(
        fn $field(current: &Wc) -> $type {
            current.$field.into()
        }
    )*};
}

impl<A: Adapter> CqIterator for Rdmavt<A> {
    type Provider = Self;
    type Cursor = Wc;

    fn lock(cq: &Cq) -> &Lock<Wc> {
        &cq.current
    }

    fn try_start(cq: &Cq) -> Quick<(Guard<'_, Wc>, u64)> {
        if cq.ring.waiting() == Some(0) { Quick::Empty } else { Quick::Declined }
    }

    fn try_next(cq: &Cq, current: &mut Wc) -> Quick<u64> {
        if cq.ring.waiting() == Some(0) {
            return Quick::Empty;
        }
        let taken = completion_queue::take_plain(cq, |wc| *current = *wc);
        if taken { Quick::Found(current.wr_id) } else { Quick::Declined }
    }

    fn next(cq: &Cq, current: &mut Wc) -> Result<Option<(u64, WcStatus)>> {
        Ok(completion_queue::poll(cq, &mut [MaybeUninit::uninit()])?.first().map(|wc| {
            *current = *wc;
            (wc.wr_id, wc.status)
        }))
    }

    readers! {
        opcode -> WcOpcode, vendor_err -> u32, wc_flags -> WcFlags, byte_len -> u32,
        imm_data -> u32, qp_num -> u32, src_qp -> u32, slid -> u32, sl -> u8, dlid_path_bits -> u8
    }
}
