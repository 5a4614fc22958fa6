//! A client process: what the kernel knows of `current`, learnt through `/proc`.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::rc::Rc;

use rustix::process::Pid;
use rustix::thread::CapabilitySet;

use super::maps::Maps;
use super::remote::RemoteMemory;
use crate::base::memory::{Memory, MemoryFault};
use crate::base::refusal::{Refusal, Result};
use crate::base::shared::page_size;
use crate::kernel::Process;
use crate::{refusal, require};

#[derive(Debug)]
pub struct Client {
    pid: u32,
    memory: Rc<RemoteMemory>,
    pinned_pages: Rc<Cell<u64>>,
    enforces_memlock: bool,
}

impl Client {
    pub fn new(pid: u32, memory: RemoteMemory, enforces_memlock: bool) -> Self {
        Self { pid, memory: Rc::new(memory), pinned_pages: Rc::default(), enforces_memlock }
    }

    fn proc(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.pid).into()
    }

    fn is_capable(&self, capability: CapabilitySet) -> bool {
        rustix::thread::capabilities(Pid::from_raw(self.pid as i32))
            .is_ok_and(|sets| sets.effective.contains(capability))
    }

    /// The locked-memory limit in bytes, if one applies.
    fn memlock_limit(&self) -> Option<u64> {
        if !self.enforces_memlock || self.is_capable(CapabilitySet::IPC_LOCK) {
            return None;
        }
        let limits = fs::read_to_string(self.proc("limits")).ok()?;
        limits
            .lines()
            .find_map(|line| line.strip_prefix("Max locked memory"))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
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
        let (mut maps, mut next) = (Maps::open(&self.proc("maps"))?, address);
        while next < address.saturating_add(len) {
            let area = maps
                .area_at(next)?
                .ok_or_else(|| refusal!(EFAULT, "nothing is mapped at {next:#x}"))?;
            let (is_allowed, name) = if writable {
                (area.is_writable, "writable")
            } else {
                (area.is_readable, "readable")
            };
            require!(is_allowed, EFAULT, "the memory at {next:#x} is not {name}");
            next = area.end;
        }
        Ok(())
    }

    fn pin(&self, pages: u64) -> Result<Rc<dyn Memory>> {
        require!(pages <= u32::MAX.into(), EINVAL, "{pages} pages are too many for one region");
        let total = self.pinned_pages.get() + pages;
        if let Some(limit) = self.memlock_limit() {
            let needed = total * page_size() as u64;
            require!(limit > 0, EPERM, "the locked-memory limit is 0; raise it with ulimit -l");
            require!(
                needed <= limit,
                ENOMEM,
                "{needed} bytes pinned would pass the locked-memory limit of {limit}; raise ulimit -l, or --set memlock=off"
            );
        }
        self.pinned_pages.set(total);
        Ok(Rc::new(Pinned {
            memory: Rc::clone(&self.memory),
            pages,
            total: Rc::clone(&self.pinned_pages),
        }))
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
        Ok((Rc::new(Dmabuf(file)), size))
    }

    fn may_use_controlled_qkeys(&self) -> bool {
        self.is_capable(CapabilitySet::NET_RAW)
    }
}

/// A client's memory, with some pages counted as pinned.
#[derive(Debug)]
struct Pinned {
    memory: Rc<RemoteMemory>,
    pages: u64,
    total: Rc<Cell<u64>>,
}

impl Memory for Pinned {
    fn read(&self, address: u64, bytes: &mut [u8]) -> std::result::Result<(), MemoryFault> {
        self.memory.read(address, bytes)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> std::result::Result<(), MemoryFault> {
        self.memory.write(address, bytes)
    }

    fn is_gone(&self) -> bool {
        self.memory.is_gone()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.total.set(self.total.get() - self.pages);
    }
}

/// A memfd. It is not mapped, because its owner could shrink it and fault the daemon.
#[derive(Debug)]
struct Dmabuf(File);

impl Memory for Dmabuf {
    fn read(&self, address: u64, bytes: &mut [u8]) -> std::result::Result<(), MemoryFault> {
        self.0.read_exact_at(bytes, address).map_err(|_| MemoryFault { address })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> std::result::Result<(), MemoryFault> {
        let (body, last) = bytes.split_at(bytes.len().saturating_sub(1));
        let written = self
            .0
            .write_all_at(body, address)
            .and_then(|()| self.0.write_all_at(last, address + body.len() as u64));
        written.map_err(|_| MemoryFault { address })
    }
}
