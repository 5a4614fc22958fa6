//! Memory regions and their keys. Every access that a device makes is checked here.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use ferrule_abi::verbs::Access;

use crate::base::ids::{NodeId, Pdn};
use crate::base::memory::{Memory, Span};
use crate::base::page_table::{PageTable, Paging};

/// A region's local and remote key. It is never 0 and fits 24 bits, as EFA needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub u32);

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

/// A registered range of memory.
#[derive(Clone, Debug)]
pub struct Region {
    /// The device that it is registered with.
    pub node: NodeId,
    /// The process that registered it.
    pub pid: u32,
    /// Its protection domain.
    pub pd: Pdn,
    /// The address by which requests name its first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Its rights.
    pub access: Access,
    /// The address space that holds it.
    pub memory: Rc<dyn Memory>,
    /// The address of its first byte in `memory`.
    pub address: u64,
}

impl Region {
    /// The paging counters, if it is an on-demand region.
    pub fn paging(&self) -> Option<Paging> {
        self.memory.page_table().map(PageTable::counters)
    }
}

/// Where `len` bytes at `address` begin among the `size` bytes at `start`, if they lie within them.
pub fn offset_within(address: u64, len: u64, start: u64, size: u64) -> Option<u64> {
    address.checked_sub(start).filter(|&offset| offset <= size && len <= size - offset)
}

/// Why a key does not grant an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe each case and its fields")]
pub enum KeyError {
    #[error("key {key} names no region on this device")]
    Unknown { key: Key },
    #[error("key {key} belongs to PD {}, but the QP is in PD {}", .owner.0, .used.0)]
    WrongPd { key: Key, owner: Pdn, used: Pdn },
    #[error(
        "{len} bytes at {address:#x} are outside region {key}, which has {region_len} bytes at {iova:#x}"
    )]
    OutOfBounds { key: Key, address: u64, len: u64, iova: u64, region_len: u64 },
    #[error("region {key} was registered without the right {missing:?}")]
    MissingRight { key: Key, missing: Access },
}

/// Every region of a fabric.
#[derive(Debug, Default)]
pub struct Regions {
    by_key: HashMap<Key, Region>,
    last_key: u32,
}

impl Regions {
    const KEY_MASK: u32 = (1 << 24) - 1;
    /// Odd, so that all keys are used before one returns, and large, so that a key which is off by
    /// a little names nothing.
    const KEY_STRIDE: u32 = 0x9e_3779;

    /// Adds a region. The caller has enforced the device's limit, which is far below 2^24.
    pub fn insert(&mut self, region: Region) -> Key {
        loop {
            self.last_key = (self.last_key + Self::KEY_STRIDE) & Self::KEY_MASK;
            let key = Key(self.last_key);
            if key.0 != 0 && !self.by_key.contains_key(&key) {
                self.by_key.insert(key, region);
                return key;
            }
        }
    }

    /// Removes a region. Its key fails from this moment.
    pub fn remove(&mut self, key: Key) -> Option<Region> {
        self.by_key.remove(&key)
    }

    /// The region with this key.
    pub fn get(&self, key: Key) -> Option<&Region> {
        self.by_key.get(&key)
    }

    /// Every region, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &Region)> {
        self.by_key.iter().map(|(&key, region)| (key, region))
    }

    /// Checks an access of `len` bytes at `address` by a QP in `pd`, and says where they are.
    pub fn resolve(
        &self,
        node: NodeId,
        pd: Pdn,
        key: Key,
        address: u64,
        len: u64,
        needed: Access,
    ) -> Result<Span, KeyError> {
        let region =
            self.get(key).filter(|region| region.node == node).ok_or(KeyError::Unknown { key })?;
        if region.pd != pd {
            return Err(KeyError::WrongPd { key, owner: region.pd, used: pd });
        }
        let offset =
            offset_within(address, len, region.iova, region.len).ok_or(KeyError::OutOfBounds {
                key,
                address,
                len,
                iova: region.iova,
                region_len: region.len,
            })?;
        if !region.access.contains(needed) {
            return Err(KeyError::MissingRight { key, missing: needed - region.access });
        }
        Ok(Span {
            memory: Rc::clone(&region.memory),
            address: region.address.wrapping_add(offset),
            len,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::shared::SharedMemory;

    fn region(iova: u64, len: u64) -> Region {
        let memory = Rc::new(SharedMemory::new(1).unwrap());
        Region {
            node: NodeId(0),
            pid: 1,
            pd: Pdn(0),
            iova,
            len,
            access: Access::REMOTE_READ,
            memory,
            address: 64,
        }
    }

    #[test]
    fn an_access_is_granted_exactly_when_it_lies_inside_even_where_sums_overflow() {
        let edges =
            [0, 1, 99, 100, 101, 200, 1 << 32, 1 << 63, u64::MAX - 100, u64::MAX - 1, u64::MAX];
        let pairs = || edges.into_iter().flat_map(|start| edges.map(|len| (start, len)));
        for (iova, region_len) in pairs() {
            let mut regions = Regions::default();
            let key = regions.insert(region(iova, region_len));
            for (address, len) in pairs() {
                let end = |start: u64, len: u64| u128::from(start) + u128::from(len);
                let is_inside = address >= iova && end(address, len) <= end(iova, region_len);
                let granted =
                    regions.resolve(NodeId(0), Pdn(0), key, address, len, Access::REMOTE_READ);
                assert_eq!(
                    granted.is_ok(),
                    is_inside,
                    "{len} at {address} in {region_len} at {iova}"
                );
            }
        }
    }

    #[test]
    fn a_key_works_only_on_its_device_in_its_pd_with_its_rights_while_it_is_registered() {
        let mut regions = Regions::default();
        let key = regions.insert(region(0, 8));
        let refusal = |regions: &Regions, node, pd, needed| {
            regions.resolve(NodeId(node), Pdn(pd), key, 0, 8, needed).err()
        };
        assert_eq!(refusal(&regions, 0, 0, Access::REMOTE_READ), None);
        assert_eq!(refusal(&regions, 1, 0, Access::empty()), Some(KeyError::Unknown { key }));
        assert!(matches!(refusal(&regions, 0, 1, Access::empty()), Some(KeyError::WrongPd { .. })));
        assert!(matches!(
            refusal(&regions, 0, 0, Access::REMOTE_WRITE),
            Some(KeyError::MissingRight { .. })
        ));
        let removed = regions.remove(key).unwrap();
        assert_ne!(regions.insert(removed), key);
        assert_eq!(refusal(&regions, 0, 0, Access::empty()), Some(KeyError::Unknown { key }));
    }
}
