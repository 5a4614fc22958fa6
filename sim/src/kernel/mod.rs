//! Stands in for the kernel's RDMA core. It knows devices only as a [`Driver`].
//!
//! [`Core`] numbers the open files and routes each request by its file's kind. Each kind has a
//! folder that keeps its own files and whatever they share.

mod cm;
pub mod completion_queue;
pub mod driver;
pub mod mmap;
mod netlink;
mod request;
mod resource;
pub mod ring;
pub mod roce;
pub mod sysfs;
mod uverbs;

use std::collections::HashMap;

use self::cm::Cm;
use self::driver::{Device, Devices, Driver};
pub use self::request::{Outcome, Process, Request};
use self::uverbs::Uverbs;
use crate::base::fault::Faults;
use crate::base::host::Host;
use crate::base::ids::{FileId, NodeId};
use crate::base::refusal::Result;
use crate::base::settings::Settings;
use crate::{refusal, require};

/// What a process can open.
#[derive(Clone, Copy, Debug)]
pub enum FileKind {
    /// A device's node in `/dev/infiniband`.
    Uverbs(NodeId),
    /// The connection manager's node.
    Cm,
}

/// A fabric's devices, and everything that is open on them.
pub struct Core {
    /// The model.
    pub driver: Box<dyn Driver>,
    /// Its surroundings.
    pub host: Host,
    settings: Settings,
    devices: Vec<Device>,
    files: HashMap<FileId, FileKind>,
    last_file: FileId,
    uverbs: Uverbs,
    cm: Cm,
}

impl Core {
    /// Takes charge of the devices that `settings` describes.
    pub fn new(driver: Box<dyn Driver>, settings: &Settings, faults: &Faults) -> Self {
        let devices = (0..).map(NodeId).zip(settings.device_names()).map(|(node, name)| Device {
            identity: driver.identity(node),
            hooks: faults.device(&name),
            name,
        });
        let devices: Vec<_> = devices.collect();
        Self {
            cm: Cm::new(&*driver, &devices),
            devices,
            driver,
            host: Host::default(),
            settings: settings.clone(),
            files: HashMap::new(),
            last_file: FileId(0),
            uverbs: Uverbs::default(),
        }
    }

    fn parts(&mut self) -> (Devices<'_>, &mut Uverbs) {
        let Self { driver, host, settings, devices, uverbs, .. } = self;
        (Devices { driver: &mut **driver, host, settings, list: devices }, uverbs)
    }

    /// Opens a file.
    pub fn open(&mut self, kind: FileKind, process: &dyn Process) -> Result<FileId> {
        self.last_file.0 += 1;
        match kind {
            FileKind::Uverbs(node @ NodeId(index)) => {
                require!(index < self.settings.devices(), ENXIO, "there is no device {index}");
                self.uverbs.open(self.last_file, node, process)?;
            }
            FileKind::Cm => {
                let is_offered = self.devices[0].identity.has_connection_manager();
                require!(is_offered, ENXIO, "these devices have no connection manager");
                self.cm.open(self.last_file, process.pid());
            }
        }
        self.files.insert(self.last_file, kind);
        Ok(self.last_file)
    }

    /// Carries out a request.
    pub fn execute(
        &mut self,
        file: FileId,
        process: &dyn Process,
        request: Request,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let (kind, (devices, uverbs)) = (self.files.get(&file).copied(), self.parts());
        let result = match kind.ok_or_else(|| refusal!(EIO, "the file has been closed"))? {
            FileKind::Uverbs(_) => uverbs.execute(devices, file, process, request, outcome),
            FileKind::Cm => self.cm.execute(self.host.now, file, process, request, outcome),
        };
        self.deliver_events();
        result
    }

    /// Closes a file, destroying whatever was made through it.
    pub fn close(&mut self, file: FileId, process: &dyn Process) {
        let (kind, (devices, uverbs)) = (self.files.remove(&file), self.parts());
        match kind {
            Some(FileKind::Uverbs(_)) => uverbs.close(devices, file, process),
            Some(FileKind::Cm) => self.cm.close(self.host.now, file),
            None => {}
        }
        self.deliver_events();
    }

    /// The datagrams that answer one from the netlink socket with this port id.
    pub fn answer_netlink(&mut self, port: u32, datagram: &[u8]) -> Vec<Vec<u8>> {
        let Self { driver, host, settings, devices, uverbs, cm, .. } = self;
        let devices = Devices { driver: &mut **driver, host, settings, list: devices };
        let (uverbs, cm) = (&*uverbs, &*cm);
        let resources = |node| uverbs.resources(node).chain(cm.resources(node)).collect();
        netlink::answer(devices, &resources, port, datagram)
    }

    /// Sends the events that the model has raised to those who wait for them.
    pub fn deliver_events(&mut self) {
        self.host.events.drain(..).for_each(|event| self.uverbs.deliver(event));
    }

    /// Passes on events that were waiting for room or for a time, and forgets descriptors that
    /// have been closed.
    pub fn tend_event_files(&mut self) {
        self.uverbs.tend_event_files();
        self.cm.expire(self.host.now);
    }

    /// Whether `poll` must find the file itself readable.
    pub fn is_readable(&self, file: FileId) -> bool {
        self.cm.has_events(file)
    }

    /// A file that has had something new to read since this last returned it.
    pub fn next_woken(&mut self) -> Option<FileId> {
        self.cm.next_woken()
    }

    #[cfg(test)]
    pub(crate) fn has_listeners(&self) -> bool {
        self.uverbs.has_listeners() || !self.cm.is_empty()
    }
}
