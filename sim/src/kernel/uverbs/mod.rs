//! The generic uverbs layer: what the kernel's RDMA core does for every driver.
//!
//! It decodes commands, keeps each open device's handles and use counts, pins regions and delivers
//! events. It trusts nothing in a command, and reaches the client only through [`Process`].

mod address;
mod command;
mod device;
mod events;
mod handles;
mod ioctl;
mod methods;
mod paging;
mod post;
mod qp;
mod queues;
mod region_methods;
mod regions;
mod resources;
mod write;
mod write_commands;

use std::collections::HashMap;

use self::command::{Command, File, Listeners};
use super::driver::{Caller, Devices};
use super::mmap::Mappings;
use super::request::{Outcome, Process, Request};
use super::resource::Resource;
use crate::base::fault;
use crate::base::host::{Event, Subject};
use crate::base::ids::{FileId, NodeId};
use crate::base::refusal::Result;
use crate::refusal;

/// Every open uverbs node. Only files that are open are named.
#[derive(Default)]
pub(super) struct Uverbs {
    files: HashMap<FileId, File>,
    listeners: Listeners,
}

impl Uverbs {
    pub fn open(&mut self, context: FileId, node: NodeId, process: &dyn Process) -> Result<()> {
        let (pid, memory, mappings) = (process.pid(), process.memory(), Mappings::new()?);
        self.files.insert(context, File::new(Caller { node, context, pid, memory, mappings }));
        Ok(())
    }

    /// Destroys whatever was made through a file.
    pub fn close(&mut self, devices: Devices, file: FileId, process: &dyn Process) {
        self.command(devices, file, process, &mut Outcome::default()).release_all();
        self.files.remove(&file);
    }

    pub fn execute(
        &mut self,
        devices: Devices,
        file: FileId,
        process: &dyn Process,
        request: Request,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut command = self.command(devices, file, process, outcome);
        let result = match request {
            Request::Write { address, len, start } => command.write(address, len, start),
            Request::Ioctl { address, start } => command.ioctl(address, start, methods::find),
            Request::Mmap { key, len, is_shared } => command.mmap(key, len, is_shared),
            Request::Armed { cq_handle } => command.cq_doorbell_rung(cq_handle),
            Request::Drained { cq_handle, taken } => command.cq_drained(cq_handle, taken),
            Request::Observed { errno, text } => {
                command.device.hooks.observed(errno, &String::from_utf8_lossy(text));
                Ok(())
            }
            Request::Invalidate { address, len } => {
                command.invalidate(address, len);
                Ok(())
            }
        };
        result.inspect_err(|refusal| {
            // libibverbs provokes these three on purpose, to learn what the kernel offers.
            if ![libc::ENOSPC, libc::ENOTTY, libc::EPROTONOSUPPORT].contains(&refusal.errno) {
                command.device.hooks.refused(refusal.errno, format_args!("{refusal}"));
            }
        })
    }

    fn command<'a>(
        &'a mut self,
        Devices { driver, host, settings, list }: Devices<'a>,
        file: FileId,
        process: &'a dyn Process,
        outcome: &'a mut Outcome,
    ) -> Command<'a> {
        let file = self.files.get_mut(&file).expect("the file is open");
        // After a fork, one open device serves several processes.
        (file.caller.pid, file.caller.memory) = (process.pid(), process.memory());
        let (device, listeners) = (&list[usize::from(file.caller.node.0)], &mut self.listeners);
        let udata = Default::default();
        Command {
            driver,
            host,
            settings,
            device,
            fabric: list,
            listeners,
            file,
            process,
            outcome,
            udata,
        }
    }

    /// Sends an event to those who wait for it.
    pub fn deliver(&mut self, event: Event) {
        match event {
            Event::Completion(node, cq) => {
                self.listeners.entry((node, Subject::Cq(cq))).and_modify(|it| it.completion());
            }
            Event::Async(node, Subject::Port, kind) => {
                let on_device = self.files.values().filter(|file| file.caller.node == node);
                on_device.for_each(|file| file.events.raise_for_port(kind));
            }
            Event::Async(node, subject, kind) => {
                self.listeners.entry((node, subject)).and_modify(|it| it.raise(kind));
            }
        }
    }

    pub fn resources(&self, node: NodeId) -> impl Iterator<Item = Resource<'_>> {
        self.files.values().filter(move |file| file.caller.node == node).flat_map(File::resources)
    }

    pub fn tend_event_files(&mut self) {
        self.files.values_mut().for_each(|file| file.events.tend());
    }

    #[cfg(test)]
    pub fn has_listeners(&self) -> bool {
        !self.listeners.is_empty()
    }
}

impl Command<'_> {
    fn mmap(&mut self, key: u64, len: usize, is_shared: bool) -> Result<()> {
        self.require_context()?;
        self.admit(fault::Call::Mmap)?;
        let mapped = if is_shared {
            self.file.caller.mappings.map(key, len)
        } else {
            Err(refusal!(EINVAL, "queues must be mapped with MAP_SHARED"))
        };
        let node = self.node();
        self.outcome.mapping =
            Some(mapped.inspect_err(|_| self.driver.create_refused(node, fault::Call::Mmap))?);
        Ok(())
    }
}
