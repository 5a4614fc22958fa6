//! An open device's objects, by handle, and which of them uses which.
//!
//! As in the kernel, all kinds share one range of handles and the lowest free one is used first.

use ferrule_abi::uverbs::ioctl::Object as Kind;
use ferrule_abi::verbs::{CountedOps, QpType};

use crate::base::ids::{Ahn, CounterNumber, Cqn, Pdn, Qpn, Srqn};
use crate::base::refusal::Result;
use crate::base::region::Key;
use crate::base::slots::Slots;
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
    /// With the key that it had at first.
    Mw(Key),
    Mr(Key),
    Srq(Srqn),
    /// With the `cqe` granted.
    Cq(Cqn, u32),
    Pd(Pdn),
}

impl Object {
    /// Its kind, after a rank that puts each kind before those that it may use.
    fn kind(&self) -> (u8, Kind) {
        match self {
            Self::Qp(_) => (0, Kind::QP),
            Self::Counter(_) => (1, Kind::COMP_CNTR),
            Self::Ah(..) => (2, Kind::AH),
            Self::Mw(_) => (2, Kind::MW),
            Self::Mr(_) => (3, Kind::MR),
            Self::Srq(_) => (4, Kind::SRQ),
            Self::Cq(..) => (5, Kind::CQ),
            Self::Pd(_) => (6, Kind::PD),
        }
    }
}

pub(super) struct Entry {
    pub object: Object,
    pub uses: Vec<Handle>,
    pub users: u32,
}

pub(super) struct Handles(Slots<Entry>);

impl Default for Handles {
    fn default() -> Self {
        Self(Slots::new("handle", u32::MAX))
    }
}

macro_rules! lookups {
    ($($name:ident: $kind:ident, $pattern:pat => $number:ident: $type:ty;)*) => {$(
        pub fn $name(&self, handle: Handle) -> Result<$type> {
            let $pattern = self.get(Kind::$kind, handle)? else { unreachable!() };
            Ok(*$number)
        }
    )*};
}

impl Handles {
    /// Adds an object, which keeps those that it `uses` from being destroyed.
    pub fn insert(&mut self, object: Object, uses: &[Handle]) -> Handle {
        let entry = Entry { object, uses: Vec::new(), users: 0 };
        let handle = self.0.insert(entry).expect("the devices' limits come first");
        uses.iter().for_each(|&used| self.link(handle, used));
        handle
    }

    /// Notes that one object now uses another.
    pub fn link(&mut self, user: Handle, used: Handle) {
        self.0[used].users += 1;
        self.0[user].uses.push(used);
    }

    pub fn remove(&mut self, kind: Kind, handle: Handle) -> Result<Object> {
        let in_group = matches!(self.get(kind, handle)?, Object::Qp(qp) if !qp.groups.is_empty());
        let users = self.0[handle].users;
        require!(users == 0, EBUSY, "the {kind} is still used by {users} other objects");
        require!(!in_group, EBUSY, "the QP is still in a multicast group");
        let entry = self.0.remove(handle, |_| 0)?;
        entry.uses.into_iter().for_each(|used| self.0[used].users -= 1);
        Ok(entry.object)
    }

    /// Takes every object, each before those that it uses.
    pub fn drain(&mut self) -> Vec<Object> {
        let mut objects: Vec<_> = self.0.drain().map(|entry| entry.object).collect();
        objects.sort_by_key(Object::kind);
        objects
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().map(|(_, entry)| entry)
    }

    /// Notes the new size of a CQ that exists.
    pub fn resize_cq(&mut self, handle: Handle, granted: u32) {
        if let Object::Cq(_, cqe) = &mut self.0[handle].object {
            *cqe = granted;
        }
    }

    pub fn get(&self, wanted: Kind, handle: Handle) -> Result<&Object> {
        let unknown = || refusal!(ENOENT, "handle {handle} names no object of this context");
        let object = &self.0.get(handle).ok_or_else(unknown)?.object;
        let (_, kind) = object.kind();
        require!(kind == wanted, EINVAL, "handle {handle} is of kind {kind}, not {wanted}");
        Ok(object)
    }

    lookups! {
        pd: PD, Object::Pd(pd) => pd: Pdn;
        cq: CQ, Object::Cq(cq, _) => cq: Cqn;
        srq: SRQ, Object::Srq(srq) => srq: Srqn;
        ah: AH, Object::Ah(_, ah) => ah: Ahn;
        mr: MR, Object::Mr(key) => key: Key;
        counter: COMP_CNTR, Object::Counter(counter) => counter: CounterNumber;
    }

    pub fn qp(&mut self, handle: Handle) -> Result<&mut Qp> {
        self.get(Kind::QP, handle)?;
        let Object::Qp(qp) = &mut self.0[handle].object else { unreachable!() };
        Ok(qp)
    }
}
