//! The iterator of an extended CQ. Each step copies one completion out and frees its slot.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use ferrule_abi::verbs::{Wc, WcFlags, WcOpcode, WcStatus};
use ferrule_core::Result;
use ferrule_core::boundary::{CqIterator, Quick};
use ferrule_core::lock::Lock;

use crate::completion_queue::{Cq, take, try_take};
use crate::ring::Rings;
use crate::{Adapter, Rdmavt};

pub struct Walk<A>(PhantomData<A>);

#[inline(always)]
fn stop_on(rings: &mut Rings<Wc>, wc: &Wc) -> (u64, WcStatus) {
    rings.extra = *wc;
    (wc.wr_id, wc.status)
}

#[inline(always)]
fn try_step(rings: &mut Rings<Wc>) -> Option<u64> {
    try_take(rings, &mut [MaybeUninit::uninit()])?.first().map(|wc| stop_on(rings, wc).0)
}

macro_rules! readers {
    ($($field:ident -> $type:ty),*) => {$(
        #[inline(always)]
        fn $field(rings: &Rings<Wc>) -> $type {
            rings.extra.$field.into()
        }
    )*};
}

impl<A: Adapter> CqIterator for Walk<A> {
    type Provider = Rdmavt<A>;
    type Cursor = Rings<Wc>;

    #[inline(always)]
    fn lock(cq: &Cq) -> &Lock<Rings<Wc>> {
        &cq.watch.lock
    }

    fn is_empty(cq: &Cq) -> bool {
        cq.is_empty()
    }

    fn try_next(_: &Cq, rings: &mut Rings<Wc>) -> Quick<u64> {
        try_step(rings).map_or(Quick::Declined, Quick::Found)
    }

    fn next(cq: &Cq, rings: &mut Rings<Wc>) -> Result<Option<(u64, WcStatus)>> {
        let mut place = [MaybeUninit::uninit()];
        Ok(take(cq, rings, &mut place)?.first().map(|wc| stop_on(rings, wc)))
    }

    #[inline(always)]
    fn end(_: &Cq, _: &mut Rings<Wc>) {}

    readers! {
        opcode -> WcOpcode, vendor_err -> u32, wc_flags -> WcFlags, byte_len -> u32,
        imm_data -> u32, qp_num -> u32, src_qp -> u32, slid -> u32, sl -> u8, dlid_path_bits -> u8
    }
}
