//! Where the `ibv_wr_*` calls assemble WQEs until `ibv_wr_complete` sends them all or none.
//!
//! A staged request has reserved an id, but has no place in the ring yet. There is always a current
//! WQE. Before the first request it is a scratch one, so that setters need no check.

use ferrule_core::mmio::Block;
use ferrule_core::{Result, heap};

use super::cursor::Stack;
use super::wqe::Wqe;

/// A request that is waiting to be sent, on a cache line of its own.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Staged(pub Wqe);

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
    pub fn push(&mut self, wqe: Wqe) -> Option<()> {
        self.wqes.push()?.0 = wqe;
        Some(())
    }

    /// The requests, in order.
    pub fn requests(&self) -> &[Staged] {
        self.wqes.pushed()
    }

    /// The request, if there is just one.
    #[inline]
    pub fn only(&self) -> Option<&Wqe> {
        self.wqes.only().map(|staged| &staged.0)
    }

    /// Their overflows, if WQEs are 128 bytes.
    pub fn overflows(&self) -> Option<impl Iterator<Item = &Block>> {
        let pairs = self.requests().iter().zip(self.overflows.get(1..)?);
        Some(pairs.map(|(Staged(wqe), overflow)| if wqe.is_inline() { overflow } else { &[0; 8] }))
    }

    /// Forgets every request.
    pub fn clear(&mut self) {
        self.wqes.clear();
    }
}
