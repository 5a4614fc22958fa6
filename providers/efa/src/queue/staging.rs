//! Where the `ibv_wr_*` calls assemble WQEs until `ibv_wr_complete` sends them all or none.
//!
//! A staged request has no id and no place in the ring yet, so abandoning it undoes nothing. There
//! is always a current WQE. Before the first request it is a scratch one, so that setters need no
//! check.

use ferrule_core::mmio::{self, Block};
use ferrule_core::{Result, heap};
use zerocopy::{transmute, transmute_ref};

use super::cursor::Stack;
use super::send::ID_WORD;
use super::wqe::Wqe;

/// A request that is waiting to be sent. Its `wr_id` waits where the send queue puts a 64-bit id.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Staged(pub Wqe);

impl Staged {
    /// The caller's name for it.
    pub fn wr_id(&self) -> u64 {
        let words: Block = transmute!(self.0);
        words[ID_WORD]
    }

    /// The WQE, loaded as it was stored. A load that spans the stores of two setters has to wait
    /// until they have reached the cache, and a lone request has nothing to do meanwhile.
    #[inline]
    pub fn just_written(&self) -> Wqe {
        fn load<T: Copy + Into<u64>>(field: &T) -> u64 {
            mmio::load(field).into()
        }
        let Wqe { meta, payload } = &self.0;
        let words: &[u64; 4] = transmute_ref!(payload);
        let [a, b, c, d] = words.each_ref().map(load);
        transmute!([
            load(&meta.ctrl1) << 16 | load(&meta.dest_qp_num) << 32 | load(&meta.length) << 48,
            load(&meta.immediate) | load(&meta.ah) << 32 | load(&meta.ctrl3) << 48,
            load(&meta.qkey),
            0,
            a,
            b,
            c,
            d
        ])
    }
}

/// See the module's description.
pub struct Staging {
    /// The scratch WQE, and then the requests.
    wqes: Stack<Staged>,
    /// Each one's overflow, if WQEs are 128 bytes.
    overflows: Box<[Block]>,
}

impl Staging {
    /// Room for `capacity` WQEs of one size.
    pub fn new(capacity: u32, wide: bool) -> Result<Self> {
        let count = capacity as usize + 1;
        let wqes = Stack::new(heap::slice(count, |_| Staged::default())?)?;
        Ok(Self { wqes, overflows: heap::zeroed(if wide { count } else { 0 })? })
    }

    /// The request that setters apply to.
    pub fn current(&mut self) -> &mut Wqe {
        &mut self.wqes.top().0
    }

    /// The same, with its overflow if it has one.
    pub fn current_whole(&mut self) -> (&mut Wqe, Option<&mut Block>) {
        let overflow = self.overflows.get_mut(self.wqes.pushed().len());
        (&mut self.wqes.top().0, overflow)
    }

    /// Makes `wqe` the current request, if there is room for it.
    #[inline]
    pub fn push(&mut self, wr_id: u64, wqe: Wqe) -> Option<()> {
        let mut words: Block = transmute!(wqe);
        words[ID_WORD] = wr_id;
        self.wqes.push()?.0 = transmute!(words);
        Some(())
    }

    /// The requests, in order.
    pub fn requests(&self) -> &[Staged] {
        self.wqes.pushed()
    }

    /// The requests with their overflows, if WQEs are 128 bytes.
    pub fn wide_requests(&self) -> impl Iterator<Item = (&Staged, &Block)> {
        let pairs = self.requests().iter().zip(self.overflows.iter().skip(1));
        pairs.map(|(staged, overflow)| {
            (staged, if staged.0.is_inline() { overflow } else { &[0; 8] })
        })
    }

    /// Forgets every request.
    pub fn clear(&mut self) {
        self.wqes.clear();
    }
}
