//! Address handles. The device keeps one for each pair of PD and GID, and counts its users.

use std::collections::HashMap;
use std::fmt;
use std::net::Ipv6Addr;

use super::adapter::Adapter;
use super::slots::{Slots, unknown};
use crate::base::ids::{Ahn, Pdn};
use crate::base::refusal::Result;

/// An adapter's address, in network byte order.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Gid(pub [u8; 16]);

impl fmt::Display for Gid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(formatter)
    }
}

pub(super) struct Address {
    pd: Pdn,
    pub gid: Gid,
    /// Whether the peer has ever answered, which decides between two timeout statuses.
    pub has_answered: bool,
    users: u32,
}

pub(super) struct Addresses {
    table: Slots<Address>,
    by_peer: HashMap<(Pdn, Gid), Ahn>,
}

impl Addresses {
    const NOUN: &str = "address handle";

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

impl Adapter {
    /// Creates an address handle, or adds a user to the one that `pd` has for `gid`.
    pub fn create_ah(&mut self, pd: Pdn, gid: Gid) -> Result<Ahn> {
        let domain = self.pds.named(pd.0)?;
        if let Some(ah) = self.addresses.find(pd, gid) {
            self.addresses.table[ah.0].users += 1;
            return Ok(ah);
        }
        let ah =
            Ahn(self.addresses.table.insert(Address { pd, gid, has_answered: false, users: 1 })?);
        self.addresses.by_peer.insert((pd, gid), ah);
        domain.users += 1;
        Ok(ah)
    }

    /// Undoes one [`Self::create_ah`].
    pub fn destroy_ah(&mut self, pd: Pdn, ah: Ahn) -> Result<()> {
        let address =
            self.addresses.get_mut(pd, ah).ok_or_else(|| unknown(Addresses::NOUN, ah.0))?;
        address.users -= 1;
        if address.users == 0 {
            let gid = self.addresses.table.remove(ah.0, |_| 0)?.gid;
            self.addresses.by_peer.remove(&(pd, gid));
            self.pds[pd.0].users -= 1;
        }
        Ok(())
    }

    /// How many times an address handle has been created and not yet destroyed.
    pub fn ah_users(&self, ah: Ahn) -> u32 {
        self.addresses.table.get(ah.0).map_or(0, |address| address.users)
    }
}
