//! Keeping bounce rings from using up the locked-memory limit that the application needs.
//!
//! The limit is the process's, so every open device takes part. When a registration fails for it,
//! the idle rings are deregistered, and each is registered again when it is next used.

use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrule_core::heap::out_of_memory;
use ferrule_core::objects::Pd;
use ferrule_core::{Errno, Result};

use crate::ring::BounceRing;

/// An open device, as the owner of rings.
pub trait RingOwner: Sync {
    /// Deregisters its idle rings, waiting for none. Returns whether there were any.
    fn release_idle_rings(&self) -> bool;
}

/// Each with the process that added it: a forked child must leave its parent's regions alone.
type Owners = Vec<(u32, &'static dyn RingOwner)>;

fn owners() -> MutexGuard<'static, Owners> {
    static OWNERS: Mutex<Owners> = Mutex::new(Vec::new());
    OWNERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn add_owner(owner: &'static dyn RingOwner) -> Result<()> {
    let mut owners = owners();
    if !owners.iter().any(|(_, listed)| core::ptr::addr_eq(*listed, owner)) {
        owners.try_reserve(1).map_err(out_of_memory)?;
        owners.push((process::id(), owner));
    }
    Ok(())
}

pub fn remove_owner(owner: &dyn RingOwner) {
    owners().retain(|(_, listed)| !core::ptr::addr_eq(*listed, owner));
}

/// Returns whether that made any room.
pub fn release_idle_rings() -> bool {
    let owners = owners();
    let ours = owners.iter().filter(|(pid, _)| *pid == process::id());
    ours.fold(false, |any, (_, owner)| any | owner.release_idle_rings())
}

/// Registers `ring`, at the cost of idle ones if need be.
pub fn register(ring: &mut BounceRing, pd: &Pd) -> Result<()> {
    match ring.register(pd) {
        Err(Errno::ENOMEM) if release_idle_rings() => ring.register(pd),
        outcome => outcome,
    }
}
