//! Memory windows: keys that open part of a region to peers, with rights of their own.
//!
//! Type 1 serves every QP of its domain, and is bound again at will. Type 2 (the specification's 2B)
//! serves the QP that bound it, and must be invalidated before it is bound again.

use std::collections::HashMap;
use std::ops::Range;

use ferrule_abi::verbs::{Access, MwType, Sge};

use super::table::Table;
use crate::base::ids::{Pdn, Qpn};
use crate::base::refusal::Result;
use crate::base::region::{Key, Region, offset_within};

/// A window's key is its number, then a byte that each bind chooses.
const TAG_BITS: u32 = 8;
/// No region's key has such a number.
const NUMBERS: Range<u32> = 1 << 19..1 << 20;

/// What a request to bind a window asks for.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// The window's present key.
    pub window: Key,
    /// The last byte of its new key.
    pub tag: u8,
    /// The region.
    pub region: Key,
    /// Where the window starts, by the region's addresses.
    pub address: u64,
    /// Its length. 0 unbinds a window of type 1.
    pub len: u64,
    /// Its rights.
    pub access: Access,
}

#[derive(Debug)]
struct Window {
    kind: MwType,
    pd: Pdn,
    key: Key,
    /// What it is bound to, and by which QP.
    bound: Option<(Binding, Qpn)>,
}

/// A QP that uses a window, and its domain.
pub(super) type User = (Qpn, Pdn);

/// Returns the reason from the enclosing function unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err(format!($($reason)+));
        }
    };
}

type Checked<T> = std::result::Result<T, String>;

/// The windows of one device.
#[derive(Debug)]
pub struct Windows {
    table: Table<u32, Window>,
    /// How many are bound to each region that has any.
    bound_to: HashMap<Key, u32>,
}

impl Windows {
    /// Room for `limit` windows.
    pub(super) fn new(limit: u32) -> Self {
        let table = Table::new(limit, "memory windows").numbered(NUMBERS);
        Self { table, bound_to: HashMap::new() }
    }

    /// Adds an unbound window, and returns its key.
    pub fn allocate(&mut self, pd: Pdn, kind: MwType) -> Result<Key> {
        let key = |number| Key(number << TAG_BITS);
        self.table.insert(|number| Ok(Window { kind, pd, key: key(number), bound: None })).map(key)
    }

    /// Removes a window, by any key that it has had.
    pub fn remove(&mut self, key: Key) {
        self.unbind(key);
        self.table.remove(key.0 >> TAG_BITS);
    }

    /// How many windows are bound to a region.
    pub fn bound_to(&self, region: Key) -> u32 {
        self.bound_to.get(&region).copied().unwrap_or(0)
    }

    /// Whether this is a window's key, perhaps an old one.
    pub(super) fn knows(&self, key: Key) -> bool {
        self.table.find(key.0 >> TAG_BITS).is_some()
    }

    fn unbind(&mut self, key: Key) {
        let Some((old, _)) = self.table.get(key.0 >> TAG_BITS).bound.take() else { return };
        match self.bound_to(old.region) {
            1 => self.bound_to.remove(&old.region),
            count => self.bound_to.insert(old.region, count - 1),
        };
    }

    fn find(&self, (qp, pd): User, key: Key) -> Checked<&Window> {
        let window = self.table.find(key.0 >> TAG_BITS);
        let window = window.ok_or_else(|| format!("key {key} names no memory window"))?;
        ensure!(window.key == key, "the window's key is {}, not {key}", window.key);
        ensure!(
            window.pd == pd,
            "window {key} is in PD {}, but the QP is in {}",
            window.pd.0,
            pd.0
        );
        if let (MwType::TYPE_2, Some((_, owner))) = (window.kind, window.bound) {
            ensure!(owner == qp, "window {key} is of type 2, and bound through QP {}", owner.0);
        }
        Ok(window)
    }

    /// Binds a window to `region`, which is the one that `new` names if that is on this device.
    pub(super) fn bind(
        &mut self,
        user: User,
        new: Binding,
        region: Option<&Region>,
    ) -> Checked<()> {
        let Binding { window: key, tag, len, access, .. } = new;
        let window = self.find(user, key)?;
        if window.kind == MwType::TYPE_1 {
            ensure!(!access.contains(Access::ZERO_BASED), "only type 2 windows are zero-based");
        } else {
            ensure!(window.bound.is_none(), "window {key} is bound; invalidate it first");
            ensure!(len > 0, "a window of type 2 cannot be bound to no bytes");
        }
        if len > 0 {
            check_region(user.1, &new, region)?;
            *self.bound_to.entry(new.region).or_default() += 1;
        }
        self.unbind(key);
        let window = self.table.get(key.0 >> TAG_BITS);
        window.key = Key(key.0 >> TAG_BITS << TAG_BITS | u32::from(tag));
        window.bound = (len > 0).then_some((new, user.0));
        Ok(())
    }

    /// Unbinds a window of type 2.
    pub(super) fn invalidate(&mut self, user: User, key: Key) -> Checked<()> {
        let is_type_2 = self.find(user, key)?.kind == MwType::TYPE_2;
        ensure!(is_type_2, "window {key} is of type 1, which is unbound by binding it to no bytes");
        self.unbind(key);
        Ok(())
    }

    /// Checks a peer's access. Returns the region, and where in it the range starts. The
    /// address of an empty range does not matter.
    pub(super) fn resolve(&self, user: User, range: Sge, needed: Access) -> Checked<(Key, u64)> {
        let (key, len) = (Key(range.lkey), u64::from(range.length));
        let bound = self.find(user, key)?.bound;
        let (window, _) = bound.ok_or_else(|| format!("window {key} is not bound"))?;
        let missing = needed - window.access;
        ensure!(missing.is_empty(), "window {key} was bound without the right {missing}");
        let start = if window.access.contains(Access::ZERO_BASED) { 0 } else { window.address };
        let offset =
            if len == 0 { Some(0) } else { offset_within(range.addr, len, start, window.len) };
        let offset = offset.ok_or_else(|| {
            let (address, size) = (range.addr, window.len);
            format!("{len} bytes at {address:#x} are outside window {key}, which has {size} bytes at {start:#x}")
        })?;
        Ok((window.region, window.address.wrapping_add(offset)))
    }
}

fn check_region(pd: Pdn, binding: &Binding, region: Option<&Region>) -> Checked<()> {
    let &Binding { region: key, address, len, access, .. } = binding;
    let region = region.ok_or_else(|| format!("key {key} names no region on this device"))?;
    ensure!(region.pd == pd, "region {key} is in PD {}, but the QP is in {}", region.pd.0, pd.0);
    let writes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    let needed = if writes { Access::MW_BIND | Access::LOCAL_WRITE } else { Access::MW_BIND };
    let missing = needed - region.access;
    ensure!(missing.is_empty(), "region {key} was registered without the right {missing}");
    let (start, size) = (region.iova, region.len);
    ensure!(
        offset_within(address, len, start, size).is_some(),
        "{len} bytes at {address:#x} are outside region {key}, which has {size} bytes at {start:#x}"
    );
    Ok(())
}
