//! On-demand paging, which the simulator offers as an extension.
//!
//! An on-demand region pins nothing and remembers which pages the device has found. Touching any
//! other is a fault; a prefetch finds pages ahead of time; the owner dropping one invalidates it.

use std::rc::Rc;

use ferrule_abi::verbs::{Access, Advice, AdviseFlags, Sge};

use super::command::Command;
use super::handles::Handle;
use crate::base::memory::{Memory, MemoryFault};
use crate::base::page_table::PageTable;
use crate::base::refusal::{Refusal, Result};
use crate::base::region::{Key, KeyError};
use crate::base::settings::ODP;
use crate::{refusal, require};

#[derive(Debug)]
pub(super) struct PagedMemory {
    memory: Rc<dyn Memory>,
    pages: PageTable,
}

impl PagedMemory {
    pub fn new(memory: Rc<dyn Memory>) -> Self {
        Self { memory, pages: PageTable::default() }
    }
}

impl Memory for PagedMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> std::result::Result<(), MemoryFault> {
        self.memory.read(address, bytes).map(|()| self.pages.touch(address, bytes.len() as u64))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> std::result::Result<(), MemoryFault> {
        self.memory.write(address, bytes).map(|()| self.pages.touch(address, bytes.len() as u64))
    }

    fn page_table(&self) -> Option<&PageTable> {
        Some(&self.pages)
    }
}

fn refuse_advice(error: KeyError) -> Refusal {
    let errno = match error {
        KeyError::Unknown { .. } => libc::ENOENT,
        KeyError::WrongPd { .. } | KeyError::MissingRight { .. } => libc::EPERM,
        KeyError::OutOfBounds { .. } => libc::EFAULT,
    };
    Refusal { errno, reason: error.to_string() }
}

impl Command<'_> {
    pub fn advise_mr(
        &mut self,
        pd_handle: Handle,
        advice: Advice,
        flags: AdviseFlags,
        ranges: &[Sge],
    ) -> Result<()> {
        let pd = self.file.handles.pd(pd_handle)?;
        require!(
            self.settings.is_on(&ODP),
            EOPNOTSUPP,
            "this device takes no advice; the simulator does with --set odp=on"
        );
        require!(AdviseFlags::all().contains(flags), EINVAL, "advice flags {flags} are unknown");
        require!(advice.name().is_some(), EOPNOTSUPP, "advice {advice} is unknown");
        let writes = advice == Advice::PREFETCH_WRITE;
        let needed = if writes { Access::LOCAL_WRITE } else { Access::empty() };
        let resolve = |range: &Sge| {
            let span = self
                .host
                .regions
                .resolve(self.node(), pd, Key(range.lkey), range.addr, range.length.into(), needed)
                .map_err(refuse_advice)?;
            span.memory.page_table().ok_or_else(|| {
                refusal!(
                    EINVAL,
                    "region {} was registered without IBV_ACCESS_ON_DEMAND",
                    Key(range.lkey)
                )
            })?;
            Ok(span)
        };
        for span in ranges.iter().map(resolve).collect::<Result<Vec<_>>>()? {
            match (
                self.process.check_mapped(span.address, span.len, writes),
                span.memory.page_table(),
            ) {
                (Ok(()), Some(pages)) => pages.prefetch(span.address, span.len),
                // Without the flag, advice is best effort.
                (Err(refusal), _) if flags.contains(AdviseFlags::FLUSH) => return Err(refusal),
                _ => {}
            }
        }
        Ok(())
    }

    /// Invalidates a range in every on-demand region of the calling process.
    pub fn invalidate(&self, address: u64, len: u64) {
        if !self.settings.is_on(&ODP) {
            return;
        }
        let own = self.host.regions.iter().filter(|(_, region)| region.pid == self.process.pid());
        own.filter_map(|(_, region)| region.memory.page_table())
            .for_each(|pages| pages.invalidate(address, len));
    }
}
