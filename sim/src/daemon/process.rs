//! A client process: what the kernel knows of `current`, learnt through `/proc`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use rustix::process::Pid;
use rustix::thread::CapabilitySet;

use super::maps::Maps;
use super::pinned::Pins;
use super::remote::{FileMemory, RemoteMemory};
use crate::base::memory::Memory;
use crate::base::refusal::{Refusal, Result};
use crate::base::shared::page_size;
use crate::kernel::Process;
use crate::{refusal, require};

#[derive(Debug)]
pub struct Client {
    pid: u32,
    memory: Rc<RemoteMemory>,
    pub pins: Rc<Pins>,
    enforces_memlock: bool,
}

impl Client {
    pub fn new(pid: u32, memory: RemoteMemory, enforces_memlock: bool) -> Self {
        Self { pid, memory: Rc::new(memory), pins: Rc::default(), enforces_memlock }
    }

    /// Notes that it is about to drop a range, or all of the mapping at `address` if `len` is 0.
    /// Returns the length.
    pub fn unmaps(&self, address: u64, len: u64) -> Result<u64> {
        let whole = || {
            Ok::<_, Refusal>(self.maps()?.area_at(address)?.map_or(0, |area| area.end - address))
        };
        let len = if len == 0 { whole()? } else { len };
        self.pins.note_drop(address..address.saturating_add(len));
        Ok(len)
    }

    /// Notes that it is about to empty a range. Shared pages come back, and the rest are replaced.
    pub fn discards(&self, address: u64, len: u64) -> Result<()> {
        if self.pins.pages() == 0 {
            return Ok(());
        }
        let (mut maps, mut next, end) = (self.maps()?, address, address.saturating_add(len));
        while let Some(area) = if next < end { maps.area_at(next)? } else { None } {
            if !area.is_shared {
                self.pins.note_drop(next..area.end.min(end));
            }
            next = area.end;
        }
        Ok(())
    }

    fn maps(&self) -> Result<Maps> {
        Ok(Maps::open(&self.proc("maps"))?)
    }

    pub fn proc(&self, file: &str) -> PathBuf {
        self.memory.thread().1.join(file)
    }

    fn is_capable(&self, capability: CapabilitySet) -> bool {
        rustix::thread::capabilities(Pid::from_raw(self.memory.thread().0))
            .is_ok_and(|sets| sets.effective.contains(capability))
    }

    /// The locked-memory limit in bytes, if one applies.
    fn memlock_limit(&self) -> Option<u64> {
        if !self.enforces_memlock || self.is_capable(CapabilitySet::IPC_LOCK) {
            return None;
        }
        let limits = fs::read_to_string(self.proc("limits")).ok()?;
        let row = limits.lines().find_map(|line| line.strip_prefix("Max locked memory"))?;
        row.split_whitespace().next()?.parse().ok()
    }
}

fn not_open(fd: i32) -> Refusal {
    refusal!(EBADF, "descriptor {fd} is not open")
}

impl Process for Client {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn memory(&self) -> Rc<dyn Memory> {
        self.memory.clone()
    }

    fn check_mapped(&self, address: u64, len: u64, writable: bool) -> Result<()> {
        let (mut maps, mut next) = (self.maps()?, address);
        while next < address.saturating_add(len) {
            let area = maps.area_at(next)?;
            let area = area.ok_or_else(|| refusal!(EFAULT, "nothing is mapped at {next:#x}"))?;
            let is_allowed = if writable { area.is_writable } else { area.is_readable };
            let name = if writable { "writable" } else { "readable" };
            require!(is_allowed, EFAULT, "the memory at {next:#x} is not {name}");
            next = area.end;
        }
        Ok(())
    }

    fn pin(&self, pages: u64) -> Result<Rc<dyn Memory>> {
        require!(pages <= u32::MAX.into(), EINVAL, "{pages} pages are too many for one region");
        let total = self.pins.pages() + pages;
        if let Some(limit) = self.memlock_limit() {
            let needed = total * page_size() as u64;
            require!(limit > 0, EPERM, "the locked-memory limit is 0; raise it with ulimit -l");
            require!(
                needed <= limit,
                ENOMEM,
                "{needed} bytes pinned would pass the locked-memory limit of {limit}; raise ulimit -l, or --set memlock=off"
            );
        }
        Ok(Rc::new(self.pins.pin(Rc::clone(&self.memory), pages)))
    }

    fn inode(&self, fd: i32) -> Result<u64> {
        Ok(fs::metadata(self.proc(&format!("fd/{fd}"))).map_err(|_| not_open(fd))?.ino())
    }

    fn dmabuf(&self, fd: i32) -> Result<(Rc<dyn Memory>, u64)> {
        let path = self.proc(&format!("fd/{fd}"));
        let target = fs::read_link(&path).map_err(|_| not_open(fd))?;
        let is_memfd = target.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        require!(
            is_memfd,
            EINVAL,
            "descriptor {fd} is not a memfd, which is the simulator's dmabuf"
        );
        let file = File::options().read(true).write(true).open(path)?;
        let size = file.metadata()?.len();
        Ok((Rc::new(FileMemory(file)), size))
    }

    fn may_use_controlled_qkeys(&self) -> bool {
        self.is_capable(CapabilitySet::NET_RAW)
    }

    fn may_bind_privileged_ports(&self) -> bool {
        self.is_capable(CapabilitySet::NET_BIND_SERVICE)
    }
}
