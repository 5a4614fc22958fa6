//! The iterator of an extended CQ. Each step copies one completion out and frees its slot.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use ferrule_abi::verbs::{Wc, WcFlags, WcOpcode, WcStatus};
use ferrule_core::Result;
use ferrule_core::boundary::CqIterator;
use ferrule_core::lock::Lock;

use crate::completion_queue::{Cq, observe};
use crate::ring::Rings;
use crate::{Adapter, Rdmavt};

pub struct Walk<A>(PhantomData<A>);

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

    #[inline(always)]
    fn next(cq: &Cq, rings: &mut Rings<Wc>) -> Result<Option<(u64, WcStatus)>> {
        let (ring, current) = cq.watch.open(rings, cq.kernel())?;
        let mut place = [MaybeUninit::uninit()];
        let (&mut [wc], unusual) = ring.take(&mut place)? else { return Ok(None) };
        *current = wc;
        observe(cq, core::slice::from_mut(current), unusual);
        Ok(Some((wc.wr_id, wc.status)))
    }

    #[inline(always)]
    fn end(_: &Cq, _: &mut Rings<Wc>) {}

    readers! {
        opcode -> WcOpcode, vendor_err -> u32, wc_flags -> WcFlags, byte_len -> u32,
        imm_data -> u32, qp_num -> u32, src_qp -> u32, slid -> u32, sl -> u8, dlid_path_bits -> u8
    }
}
