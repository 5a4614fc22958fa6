//! Verbs on protection domains, regions and windows, and the pinning of a caller's memory.

use std::rc::Rc;

use ferrule_abi::uverbs::{AllocMwResp, RegMrResp};
use ferrule_abi::verbs::{Access, MwType};

use super::command::Command;
use super::handles::{Handle, Object};
use super::paging::PagedMemory;
use crate::base::fault;
use crate::base::memory::{Memory, Span};
use crate::base::refusal::Result;
use crate::base::region::Region;
use crate::base::settings::ODP;
use crate::base::shared::page_size;
use crate::{refusal, require};

/// Memory as a command names it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Buffer {
    /// The dmabuf in which `start` is an offset. Without one, `start` is an address.
    pub dmabuf: Option<i32>,
    pub start: u64,
    pub len: u64,
}

impl Buffer {
    fn pages(&self) -> Result<u64> {
        let page = page_size() as u64;
        let end =
            self.start.checked_add(self.len).and_then(|end| end.checked_next_multiple_of(page));
        let end = end.ok_or_else(|| {
            refusal!(EINVAL, "{} bytes at {:#x} wrap around", self.len, self.start)
        })?;
        // An empty range still has a page if it starts inside one.
        let pages = end / page - self.start / page;
        require!(pages > 0, EINVAL, "no bytes can be pinned at {:#x}", self.start);
        Ok(pages)
    }
}

fn needs_writing(access: Access) -> bool {
    access.intersects(
        Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC | Access::MW_BIND,
    )
}

impl Command<'_> {
    pub fn alloc_pd(&mut self) -> Result<Handle> {
        self.admit(fault::Call::Pd)?;
        let pd = self.drive(|driver, call| driver.alloc_pd(call))?;
        Ok(self.file.handles.insert(Object::Pd(pd), &[]))
    }

    pub fn alloc_mw(&mut self, pd_handle: Handle, kind: MwType) -> Result<AllocMwResp> {
        let pd = self.file.handles.pd(pd_handle)?;
        require!(kind.name().is_some(), EINVAL, "a memory window is of type 1 or 2, not {kind}");
        let key = self.drive(|driver, call| driver.alloc_mw(call, pd, kind))?;
        let mw_handle = self.file.handles.insert(Object::Mw(key), &[pd_handle]);
        Ok(AllocMwResp { mw_handle, rkey: key.0 })
    }

    /// Checks a buffer and holds it for the device.
    pub fn pin(&self, buffer: Buffer, writable: bool) -> Result<Span> {
        let pages = buffer.pages()?;
        let memory = if let Some(fd) = buffer.dmabuf {
            let (memory, size) = self.process.dmabuf(fd)?;
            require!(
                buffer.start + buffer.len <= size,
                EINVAL,
                "{} bytes at offset {} are past the dmabuf's {size}",
                buffer.len,
                buffer.start
            );
            memory
        } else {
            let memory = self.process.pin(pages)?;
            self.process.check_mapped(buffer.start, buffer.len, writable)?;
            memory
        };
        Ok(Span { memory, address: buffer.start, len: buffer.len })
    }

    fn check_access(&self, access: Access, buffer: Buffer) -> Result<()> {
        require!(Access::all().contains(access), EINVAL, "access flags {access} are unknown");
        let changes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        require!(
            !changes || access.contains(Access::LOCAL_WRITE),
            EINVAL,
            "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too"
        );
        require!(
            self.device.identity.can_flush()
                || !access.intersects(Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT),
            EOPNOTSUPP,
            "this device cannot flush regions"
        );
        let can_page = self.settings.is_on(&ODP) && buffer.dmabuf.is_none();
        require!(
            can_page || !access.contains(Access::ON_DEMAND),
            EOPNOTSUPP,
            "this device has no on-demand paging; the simulator offers it with --set odp=on"
        );
        require!(
            buffer.dmabuf.is_none() || self.driver.supports_dmabuf(),
            EOPNOTSUPP,
            "this device cannot register dmabufs"
        );
        Ok(())
    }

    pub fn reg_mr(
        &mut self,
        pd_handle: Handle,
        buffer: Buffer,
        iova: u64,
        access: Access,
    ) -> Result<RegMrResp> {
        let page = page_size() as u64;
        require!(
            buffer.start % page == iova % page,
            EINVAL,
            "iova {iova:#x} and the memory at {:#x} differ in their offset within a page",
            buffer.start
        );
        self.check_access(access, buffer)?;
        let mut region = Region {
            node: self.node(),
            pid: self.process.pid(),
            pd: self.file.handles.pd(pd_handle)?,
            iova,
            len: buffer.len,
            access: access - Access::ON_DEMAND - Access::OPTIONAL,
            memory: self.process.memory(),
            address: buffer.start,
        };
        self.admit(fault::Call::Mr)?;
        self.drive(|driver, call| driver.reg_mr(call, &region))?;
        region.memory = self.back(buffer, access).inspect_err(|_| {
            self.drive(|driver, call| driver.abandon_mr(call, &region));
            self.driver.create_refused(region.node, fault::Call::Mr);
        })?;
        let key = self.host.regions.insert(region);
        Ok(RegMrResp {
            mr_handle: self.file.handles.insert(Object::Mr(key), &[pd_handle]),
            lkey: key.0,
            rkey: key.0,
        })
    }

    fn back(&self, buffer: Buffer, access: Access) -> Result<Rc<dyn Memory>> {
        if access.contains(Access::ON_DEMAND) {
            buffer.pages()?;
            return Ok(Rc::new(PagedMemory::new(self.process.memory())));
        }
        Ok(self.pin(buffer, needs_writing(access))?.memory)
    }
}
