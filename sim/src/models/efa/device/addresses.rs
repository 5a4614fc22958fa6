//! Address handles. The device keeps one for each pair of PD and GID, and counts its users.

use std::collections::HashMap;

use ferrule_abi::verbs::Gid;

use crate::base::ids::{Ahn, Pdn};
use crate::base::slots::Slots;

pub(super) struct Address {
    pub pd: Pdn,
    pub gid: Gid,
    /// Whether the peer has ever answered, which decides between two timeout statuses.
    pub has_answered: bool,
    pub users: u32,
}

pub(super) struct Addresses {
    pub table: Slots<Address>,
    pub by_peer: HashMap<(Pdn, Gid), Ahn>,
}

impl Addresses {
    pub const NOUN: &str = "address handle";

    pub fn new(limit: u32) -> Self {
        Self { table: Slots::new(Self::NOUN, limit), by_peer: HashMap::new() }
    }

    pub fn get_mut(&mut self, pd: Pdn, ah: Ahn) -> Option<&mut Address> {
        self.table.get_mut(ah.0).filter(|address| address.pd == pd)
    }

    /// The handle that `pd` holds for a sender.
    pub fn find(&self, pd: Pdn, gid: Gid) -> Option<Ahn> {
        self.by_peer.get(&(pd, gid)).copied()
    }
}
