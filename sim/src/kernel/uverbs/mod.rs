//! The generic uverbs layer: what the kernel's RDMA core does for every driver.
//!
//! It decodes commands, keeps each open device's handles and use counts, pins regions and delivers
//! events. It trusts nothing in a command, and reaches the client only through [`Process`].

mod address;
mod command;
mod device;
mod events;
#[cfg(test)]
mod fuzz;
mod handles;
mod ioctl;
mod methods;
mod paging;
mod post;
mod qp;
mod queues;
mod region_methods;
mod regions;
mod write;
mod write_commands;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use ferrule_abi::verbs::EventType;

use self::command::Command;
use self::events::{EventFile, Listener};
use self::handles::Handles;
use crate::base::fault::{self, Faults, Hooks};
use crate::base::host::{Event, Host, Subject};
use crate::base::ids::{ContextId, NodeId};
use crate::base::memory::Memory;
use crate::base::refusal::Result;
use crate::base::settings::{self, Settings};
use crate::base::shared::SharedMemory;
use crate::kernel::driver::{Caller, Driver, Identity};
use crate::kernel::mmap::Mappings;
use crate::{refusal, require};

/// The number of each device's only port.
const PORT: u8 = 1;

/// A process that sends commands.
pub trait Process {
    /// Its id.
    fn pid(&self) -> u32;
    /// Its address space.
    fn memory(&self) -> Rc<dyn Memory>;
    /// Checks that a range is mapped, and writable if that is asked for.
    fn check_mapped(&self, address: u64, len: u64, writable: bool) -> Result<()>;
    /// Its address space, with `pages` counted against its locked-memory limit until that is dropped.
    fn pin(&self, pages: u64) -> Result<Rc<dyn Memory>>;
    /// The inode behind one of its descriptors.
    fn inode(&self, fd: i32) -> Result<u64>;
    /// The contents and size of one of its descriptors that stands in for a dmabuf.
    fn dmabuf(&self, fd: i32) -> Result<(Rc<dyn Memory>, u64)>;
    /// Whether it may use controlled Q_Keys.
    fn may_use_controlled_qkeys(&self) -> bool;
}

/// What a process asks of an open device.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are the arguments of each call")]
pub enum Request<'a> {
    /// `write`. `start` holds as many of the first bytes as the client cared to send.
    Write { address: u64, len: usize, start: &'a [u8] },
    /// The verbs `ioctl`, with `start` as for a write.
    Ioctl { address: u64, start: &'a [u8] },
    /// `mmap`.
    Mmap { key: u64, len: usize, is_shared: bool },
    /// The provider has armed a CQ by its doorbell.
    Armed { cq_handle: u32 },
    /// The process has dropped pages, which on-demand regions must find again.
    Invalidate { address: u64, len: u64 },
}

/// What a request leaves for its client to do, whether or not it succeeded.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Bytes to store in the client's memory, by address.
    pub stores: Vec<(u64, Vec<u8>)>,
    /// A descriptor to take, and the address of the 32 bits that receive its number.
    pub descriptor: Option<(OwnedFd, u64)>,
    /// Memory to map.
    pub mapping: Option<SharedMemory>,
}

struct Device {
    identity: Identity,
    hooks: Hooks,
}

/// An open device node.
struct File {
    caller: Caller,
    has_context: bool,
    handles: Handles,
    /// Completion channels and event descriptors, by inode.
    event_files: HashMap<u64, Rc<EventFile>>,
    /// Where events go for objects that name no descriptor of their own.
    default_events: Option<Rc<EventFile>>,
}

type Listeners = HashMap<(NodeId, Subject), Listener>;

/// A fabric's devices, and everything that is open on them.
pub struct Core {
    /// The model.
    pub driver: Box<dyn Driver>,
    /// Its surroundings.
    pub host: Host,
    settings: Settings,
    devices: Vec<Device>,
    files: HashMap<ContextId, File>,
    listeners: Listeners,
    last_context: u64,
}

impl Core {
    /// Builds the devices that `settings` describes. The error is a message for the user.
    pub fn new(settings: &Settings, faults: &Faults) -> std::result::Result<Self, String> {
        let driver = match settings.kind {
            settings::DeviceKind::Efa => crate::models::efa::build(settings, faults),
            settings::DeviceKind::Hfi1 | settings::DeviceKind::Qib => {
                crate::models::rdmavt::build(settings, faults)
            }
        }?;
        let describe = |index| Device {
            identity: driver.identity(NodeId(index)),
            hooks: faults.device(&settings.kind.device_name(index)),
        };
        let devices = (0..settings.devices()).map(describe).collect();
        Ok(Self {
            driver,
            host: Host::default(),
            settings: settings.clone(),
            devices,
            files: HashMap::new(),
            listeners: HashMap::new(),
            last_context: 0,
        })
    }

    /// Opens a device node.
    pub fn open(&mut self, node: NodeId, process: &dyn Process) -> Result<ContextId> {
        require!(
            usize::from(node.0) < self.devices.len(),
            ENXIO,
            "the fabric has no device {}",
            node.0
        );
        self.last_context += 1;
        let context = ContextId(self.last_context);
        let caller = Caller {
            node,
            context,
            pid: process.pid(),
            memory: process.memory(),
            mappings: Mappings::new()?,
        };
        let file = File {
            caller,
            has_context: false,
            handles: Handles::default(),
            event_files: HashMap::new(),
            default_events: None,
        };
        self.files.insert(context, file);
        Ok(context)
    }

    /// Closes a device node, destroying whatever was made through it.
    pub fn close(&mut self, context: ContextId, process: &dyn Process) {
        if let Ok(mut command) = self.command(context, process, &mut Outcome::default()) {
            command.release_all();
        }
        self.files.remove(&context);
        self.deliver_events();
    }

    /// Carries out a request.
    pub fn execute(
        &mut self,
        context: ContextId,
        process: &dyn Process,
        request: Request,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut command = self.command(context, process, outcome)?;
        let result = match request {
            Request::Write { address, len, start } => command.write(address, len, start),
            Request::Ioctl { address, start } => command.ioctl(address, start),
            Request::Mmap { key, len, is_shared } => command.mmap(key, len, is_shared),
            Request::Armed { cq_handle } => command.cq_doorbell_rung(cq_handle),
            Request::Invalidate { address, len } => {
                command.invalidate(address, len);
                Ok(())
            }
        };
        // libibverbs provokes these three on purpose, to learn what the kernel offers.
        if let Some(refusal) = result.as_ref().err().filter(|refusal| {
            ![libc::ENOSPC, libc::ENOTTY, libc::EPROTONOSUPPORT].contains(&refusal.errno)
        }) {
            command.device.hooks.refused(refusal.errno, format_args!("{refusal}"));
        }
        self.deliver_events();
        result
    }

    fn command<'a>(
        &'a mut self,
        context: ContextId,
        process: &'a dyn Process,
        outcome: &'a mut Outcome,
    ) -> Result<Command<'a>> {
        let file = self
            .files
            .get_mut(&context)
            .ok_or_else(|| refusal!(EIO, "the device has been closed"))?;
        // After a fork, one open device serves several processes.
        (file.caller.pid, file.caller.memory) = (process.pid(), process.memory());
        Ok(Command {
            driver: &mut *self.driver,
            host: &mut self.host,
            settings: &self.settings,
            device: &self.devices[usize::from(file.caller.node.0)],
            listeners: &mut self.listeners,
            file,
            process,
            outcome,
            udata: Default::default(),
        })
    }

    /// Sends the events that the model has raised to those who wait for them.
    pub fn deliver_events(&mut self) {
        for event in self.host.events.drain(..) {
            match event {
                Event::Completion(node, cq) => {
                    if let Some(listener) = self.listeners.get_mut(&(node, Subject::Cq(cq))) {
                        listener.completion();
                    }
                }
                Event::Async(node, Subject::Port, kind) => tell_all(&self.files, node, kind),
                Event::Async(node, subject, kind) => {
                    if let Some(listener) = self.listeners.get_mut(&(node, subject)) {
                        listener.raise(kind);
                    }
                }
            }
        }
    }

    /// Passes on events that were waiting for room, and forgets descriptors that have been closed.
    pub fn tend_event_files(&mut self) {
        self.files.values_mut().for_each(|file| events::tend(&mut file.event_files));
    }
}

fn tell_all(files: &HashMap<ContextId, File>, node: NodeId, kind: EventType) {
    let on_device = files.values().filter(|file| file.caller.node == node);
    on_device
        .flat_map(|file| file.event_files.values())
        .for_each(|events| events.raise_for_port(kind));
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
        self.outcome.mapping =
            Some(mapped.inspect_err(|_| self.driver.mmap_refused(self.file.caller.node))?);
        Ok(())
    }
}
