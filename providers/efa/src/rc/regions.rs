//! The program's regions, with the rights that it asked for, and the way into each.

use ferrule_abi::verbs::{Access, Sge};
use ferrule_core::Result;
use ferrule_core::objects::Pd;

use super::copier::Copier;
use super::native::Native;
use super::os::Memory;
use super::table::Table;

pub const REMOTE: Access =
    Access::REMOTE_READ.union(Access::REMOTE_WRITE).union(Access::REMOTE_ATOMIC);

#[derive(Clone, Copy)]
pub struct Region {
    pub pd: u32,
    pub lkey: u32,
    pub rkey: u32,
    pub iova: u64,
    pub length: u64,
    /// Unless only the device can reach it.
    pub memory: Option<Memory>,
    pub access: Access,
}

/// Where a range is.
enum Place {
    Memory(Memory),
    /// By its lkey.
    Device(Sge),
}

#[derive(Default)]
pub struct Regions {
    /// Each region is here twice.
    by_key: Table<Region>,
    /// By PD, each with the number of regions that need it.
    copiers: Table<(Copier, u32)>,
}

fn key(key: u32, is_remote: bool) -> u64 {
    u64::from(is_remote) << 32 | u64::from(key)
}

impl Regions {
    pub fn insert(&mut self, native: Native, pd: &Pd, region: Region) -> Result<()> {
        self.by_key.reserve(2)?;
        if region.memory.is_none() {
            self.copiers.reserve(1)?;
            let (copier, users) = match self.copiers.remove(&region.pd.into()) {
                Some(known) => known,
                None => (Copier::new(native, &*pd.alias()?)?, 0),
            };
            self.copiers.insert(region.pd.into(), (copier, users + 1));
        }
        self.by_key.insert(key(region.lkey, false), region);
        self.by_key.insert(key(region.rkey, true), region);
        Ok(())
    }

    pub fn remove(&mut self, lkey: u32) -> Option<Region> {
        let region = self.by_key.remove(&key(lkey, false))?;
        self.by_key.remove(&key(region.rkey, true));
        if region.memory.is_none() {
            self.copiers.get_mut(&region.pd.into()).into_iter().for_each(|(_, users)| *users -= 1);
            self.copiers.retain(|_, (_, users)| *users > 0);
        }
        Some(region)
    }

    #[inline(always)]
    fn find(&self, pd: u32, range: Sge, access: Access) -> Option<Place> {
        let region = self.by_key.get(&key(range.lkey, access.intersects(REMOTE)));
        let region = region.filter(|region| region.pd == pd && region.access.contains(access))?;
        let offset = range.addr.checked_sub(region.iova)?;
        match region.memory {
            Some(memory) => memory.part(offset as usize, range.length as usize).map(Place::Memory),
            None => (u64::from(range.length) <= region.length.checked_sub(offset)?)
                .then_some(Place::Device(Sge { lkey: region.lkey, ..range })),
        }
    }

    #[cold]
    fn copier(&mut self, pd: u32) -> Option<&mut Copier> {
        self.copiers.get_mut(&pd.into()).map(|(copier, _)| copier)
    }

    pub fn locate(&self, pd: u32, range: Sge, access: Access) -> Option<u64> {
        self.find(pd, range, access).map(|place| match place {
            Place::Memory(memory) => memory.address(),
            Place::Device(range) => range.addr,
        })
    }

    #[inline(always)]
    pub fn read(&mut self, pd: u32, range: Sge, access: Access, bytes: &mut [u8]) -> Option<()> {
        match self.find(pd, range, access)? {
            Place::Memory(memory) => memory.read(bytes),
            Place::Device(range) => self.copier(pd)?.read(range, bytes)?,
        }
        Some(())
    }

    #[inline(always)]
    pub fn write(&mut self, pd: u32, range: Sge, access: Access, bytes: &[u8]) -> Option<()> {
        match self.find(pd, range, access)? {
            Place::Memory(memory) => memory.write(bytes),
            Place::Device(range) => self.copier(pd)?.write(range, bytes)?,
        }
        Some(())
    }

    pub fn update(&mut self, pd: u32, range: Sge, change: impl Fn(u64) -> u64) -> Option<u64> {
        match self.find(pd, range, Access::REMOTE_ATOMIC)? {
            Place::Memory(memory) => memory.update(change),
            Place::Device(range) => self.copier(pd)?.update(range, change),
        }
    }
}
