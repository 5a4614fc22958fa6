//! The private layouts that differ between releases of libibverbs.

/// More slots than any table has. A table that we pass is always this long.
pub(crate) const MAX_SLOTS: usize = 160;

include!(concat!(env!("OUT_DIR"), "/op_slots.rs"));

/// The op table of a range of releases.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Table {
    /// The first release that has it.
    pub since: u32,
    pub slots: &'static [Slot],
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub op: Op,
    /// Where the library copies the slot, in pointers from the start of `ibv_context`.
    pub visible: Option<isize>,
}

impl Table {
    /// The index of `op`, if these releases have it.
    pub fn index(&self, op: Op) -> Option<usize> {
        self.slots.iter().position(|slot| slot.op == op)
    }
}

/// What [`super::probe`] measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub table: &'static Table,
    /// The offset of `ibv_context` in `verbs_context`, which grows at its front.
    pub context_offset: usize,
    /// Which word of `VerbsQp::tail` is `comp_mask`.
    pub qp_mask_word: usize,
    /// The size of `ibv_port_attr`.
    pub port_attr_size: usize,
}
