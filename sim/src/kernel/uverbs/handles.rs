//! An open device's objects, by handle, and which of them uses which.
//!
//! As in the kernel, all kinds share one range of handles and the lowest free one is used first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ferrule_abi::verbs::{CountedOps, QpType};

use crate::base::ids::{Ahn, CounterNumber, Cqn, Pdn, Qpn, Srqn};
use crate::base::refusal::{Refusal, Result};
use crate::base::region::Key;
use crate::{refusal, require};

pub(super) type Handle = u32;

pub(super) struct Qp {
    pub number: Qpn,
    pub kind: QpType,
    /// The multicast groups that it is in, by GID and LID.
    pub groups: Vec<([u8; 16], u16)>,
    /// The operations that have a completion counter.
    pub counted: CountedOps,
}

pub(super) enum Object {
    Qp(Qp),
    Counter(CounterNumber),
    Ah(Pdn, Ahn),
    Mr(Key),
    Srq(Srqn),
    Cq(Cqn),
    Pd(Pdn),
}

impl Object {
    /// Its name, after a rank that puts each kind before those that it may use.
    fn kind(&self) -> (u8, &'static str) {
        match self {
            Self::Qp(_) => (0, "QP"),
            Self::Counter(_) => (1, "completion counter"),
            Self::Ah(..) => (2, "address handle"),
            Self::Mr(_) => (3, "region"),
            Self::Srq(_) => (4, "SRQ"),
            Self::Cq(_) => (5, "CQ"),
            Self::Pd(_) => (6, "PD"),
        }
    }
}

struct Entry {
    object: Object,
    uses: Vec<Handle>,
    users: u32,
}

#[derive(Default)]
pub(super) struct Handles {
    entries: Vec<Option<Entry>>,
    free: BinaryHeap<Reverse<Handle>>,
}

fn unknown(handle: Handle) -> Refusal {
    refusal!(ENOENT, "handle {handle} names no object of this context")
}

fn wrong_kind(handle: Handle, object: &Object, wanted: &str) -> Refusal {
    refusal!(EINVAL, "handle {handle} is of kind {}, not {wanted}", object.kind().1)
}

macro_rules! lookups {
    ($($name:ident: $pattern:pat => $number:ident: $type:ty, $wanted:literal;)*) => {$(
        pub fn $name(&self, handle: Handle) -> Result<$type> {
            match &self.entry(handle)?.object {
                $pattern => Ok(*$number),
                other => Err(wrong_kind(handle, other, $wanted)),
            }
        }
    )*};
}

impl Handles {
    /// Adds an object, which keeps those that it `uses` from being destroyed.
    pub fn insert(&mut self, object: Object, uses: &[Handle]) -> Handle {
        let handle = self.free.pop().map_or(self.entries.len() as Handle, |Reverse(handle)| handle);
        self.entries.resize_with(self.entries.len().max(handle as usize + 1), || None);
        self.entries[handle as usize] = Some(Entry { object, uses: Vec::new(), users: 0 });
        uses.iter().for_each(|&used| self.link(handle, used));
        handle
    }

    /// Notes that one object now uses another.
    pub fn link(&mut self, user: Handle, used: Handle) {
        if let Ok(entry) = self.entry_mut(used) {
            entry.users += 1;
        }
        if let Ok(entry) = self.entry_mut(user) {
            entry.uses.push(used);
        }
    }

    pub fn remove(&mut self, handle: Handle) -> Result<Object> {
        let entry = self.entry(handle)?;
        require!(
            entry.users == 0,
            EBUSY,
            "the {} is still used by {} other objects",
            entry.object.kind().1,
            entry.users
        );
        let in_group = matches!(&entry.object, Object::Qp(qp) if !qp.groups.is_empty());
        require!(!in_group, EBUSY, "the QP is still in a multicast group");
        let entry = self.entries[handle as usize].take().ok_or_else(|| unknown(handle))?;
        self.free.push(Reverse(handle));
        for used in entry.uses {
            self.entry_mut(used)?.users -= 1;
        }
        Ok(entry.object)
    }

    /// Takes every object, each before those that it uses.
    pub fn drain(&mut self) -> Vec<Object> {
        let mut objects: Vec<_> =
            std::mem::take(self).entries.into_iter().flatten().map(|entry| entry.object).collect();
        objects.sort_by_key(Object::kind);
        objects
    }

    fn entry(&self, handle: Handle) -> Result<&Entry> {
        self.entries.get(handle as usize).and_then(Option::as_ref).ok_or_else(|| unknown(handle))
    }

    fn entry_mut(&mut self, handle: Handle) -> Result<&mut Entry> {
        self.entries
            .get_mut(handle as usize)
            .and_then(Option::as_mut)
            .ok_or_else(|| unknown(handle))
    }

    lookups! {
        pd: Object::Pd(pd) => pd: Pdn, "PD";
        cq: Object::Cq(cq) => cq: Cqn, "CQ";
        srq: Object::Srq(srq) => srq: Srqn, "SRQ";
        ah: Object::Ah(_, ah) => ah: Ahn, "address handle";
        mr: Object::Mr(key) => key: Key, "region";
        counter: Object::Counter(counter) => counter: CounterNumber, "completion counter";
    }

    pub fn qp(&mut self, handle: Handle) -> Result<&mut Qp> {
        match &mut self.entry_mut(handle)?.object {
            Object::Qp(qp) => Ok(qp),
            other => Err(wrong_kind(handle, other, "QP")),
        }
    }
}
