//! Where the `ibv_wr_*` calls assemble WQEs until `ibv_wr_complete` sends them all or none.
//!
//! A staged request has no id and no place in the ring yet, so abandoning it undoes nothing. There
//! is always a current WQE. Before the first request it is a scratch one, so that setters need no
//! check.

use ferrule_core::mmio::Block;
use ferrule_core::{Result, heap};
use zerocopy::transmute;

use super::cursor::Cursor;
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
}

/// See the module's description.
pub struct Staging {
    /// The scratch WQE, and then the requests.
    wqes: Cursor<Staged, true>,
    /// Each one's overflow, if WQEs are 128 bytes.
    overflows: Box<[Block]>,
}

impl Staging {
    /// Room for `capacity` WQEs of one size.
    pub fn new(capacity: u32, wide: bool) -> Result<Self> {
        let count = capacity as usize + 1;
        let wqes = Cursor::sole(heap::slice(count, |_| Staged::default())?)?;
        Ok(Self { wqes, overflows: heap::zeroed(if wide { count } else { 0 })? })
    }

    /// The request that setters apply to.
    pub fn current(&mut self) -> &mut Wqe {
        &mut self.wqes.current_mut().0
    }

    /// The same, with its overflow if it has one.
    pub fn current_whole(&mut self) -> (&mut Wqe, Option<&mut Block>) {
        let overflow = self.overflows.get_mut(self.wqes.index());
        (&mut self.wqes.current_mut().0, overflow)
    }

    /// Makes `wqe` the current request, if there is room for it.
    #[inline]
    pub fn push(&mut self, wr_id: u64, wqe: Wqe) -> Option<()> {
        let mut words: Block = transmute!(wqe);
        words[ID_WORD] = wr_id;
        self.wqes.advance()?.0 = transmute!(words);
        Some(())
    }

    /// How many requests there are.
    pub fn count(&self) -> usize {
        self.wqes.index()
    }

    /// The request, if there is just one.
    pub fn only(&self) -> Option<&Staged> {
        self.wqes.is_at(1).then(|| self.wqes.current())
    }

    /// The requests, in order.
    pub fn requests(&self) -> &[Staged] {
        self.wqes.elements().get(1..=self.count()).unwrap_or_default()
    }

    /// The overflow of one of the [`Self::requests`], if it has inline data.
    pub fn overflow(&self, staged: &Staged) -> Option<&Block> {
        let offset = std::ptr::from_ref(staged).addr() - self.wqes.elements().as_ptr().addr();
        self.overflows.get(offset / size_of::<Staged>()).filter(|_| staged.0.is_inline())
    }

    /// Forgets every request.
    pub fn clear(&mut self) {
        self.wqes.rewind();
    }
}
