//! One command in flight, and what every verb needs: the driver, the caller's memory, the handles.

use std::collections::HashMap;
use std::mem;

use ferrule_abi::uverbs::{DestroyCqResp, ioctl};
use ferrule_abi::verbs::LinkLayer;

use super::events::{Audience, EventFiles, Kind, Listener};
use super::handles::{Handle, Handles, Object};
use crate::base::fault;
use crate::base::host::{Host, Subject};
use crate::base::ids::NodeId;
use crate::base::refusal::{Refusal, Result};
use crate::base::settings::Settings;
use crate::kernel::driver::{Call, Caller, Device, Driver, PORT, Udata};
use crate::kernel::request::{Outcome, Process, bad_address};
use crate::require;

/// An open uverbs node.
pub(super) struct File {
    pub caller: Caller,
    /// The process that opened it, which after a fork need not be the caller.
    pub opener: u32,
    pub has_context: bool,
    pub handles: Handles,
    pub events: EventFiles,
}

impl File {
    pub fn new(caller: Caller) -> Self {
        Self {
            opener: caller.pid,
            caller,
            has_context: false,
            handles: Handles::default(),
            events: EventFiles::default(),
        }
    }
}

pub(super) type Listeners = HashMap<(NodeId, Subject), Listener>;

pub(super) struct Command<'a> {
    pub driver: &'a mut dyn Driver,
    pub host: &'a mut Host,
    pub settings: &'a Settings,
    pub device: &'a Device,
    /// Every device of the fabric.
    pub fabric: &'a [Device],
    pub listeners: &'a mut Listeners,
    pub file: &'a mut File,
    pub process: &'a dyn Process,
    pub outcome: &'a mut Outcome,
    pub udata: Udata,
}

impl Command<'_> {
    pub fn node(&self) -> NodeId {
        self.file.caller.node
    }

    /// Calls the driver with this command's driver-specific bytes.
    pub fn drive<T>(&mut self, verb: impl FnOnce(&mut dyn Driver, &mut Call) -> T) -> T {
        let mut call =
            Call { host: self.host, caller: &self.file.caller, udata: mem::take(&mut self.udata) };
        let result = verb(self.driver, &mut call);
        self.udata = call.udata;
        result
    }

    /// `len` bytes of the caller's memory, of which it may have sent the `start` along.
    pub fn fetch(&self, address: u64, len: usize, start: &[u8]) -> Result<Vec<u8>> {
        if let Some(bytes) = start.get(..len) {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; len];
        self.file.caller.memory.read(address, &mut bytes).map_err(bad_address)?;
        Ok(bytes)
    }

    /// Writes to the caller's memory, or fails as the kernel would at a bad address.
    pub fn store(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.outcome.store(&*self.file.caller.memory, address, bytes)
    }

    /// Leaves a store to the client alone, which saves a system call.
    pub fn store_unchecked(&mut self, address: u64, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.outcome.stores.push((address, bytes.to_vec()));
        }
    }

    pub fn require_context(&self) -> Result<()> {
        require!(self.file.has_context, EINVAL, "the descriptor has no verbs context yet");
        Ok(())
    }

    pub fn check_port(&self, port: u64) -> Result<()> {
        require!(
            port == u64::from(PORT),
            EINVAL,
            "there is no port {port}; the device's only port is {PORT}"
        );
        Ok(())
    }

    /// Fails if a fault rule says that this call should.
    pub fn admit(&mut self, call: fault::Call) -> Result<()> {
        let Some(errno) = self.device.hooks.refuse(call) else { return Ok(()) };
        self.driver.create_refused(self.node(), call);
        Err(Refusal { errno, reason: format!("a fault rule failed this {call:?} call") })
    }

    /// The link layer of the port.
    pub fn link_layer(&self) -> LinkLayer {
        LinkLayer(self.driver.port_attr(self.node()).link_layer)
    }

    /// Gives the caller a new descriptor, whose number it stores at `number_at`.
    pub fn open_event_file(&mut self, kind: Kind, number_at: u64) -> Result<()> {
        self.outcome.descriptor = Some((self.file.events.open(kind)?, number_at));
        Ok(())
    }

    /// Has the driver create an object whose events go to `audience`.
    pub fn create<N: Copy, T>(
        &mut self,
        (what, subject): (fault::Call, fn(N) -> Subject),
        audience: Audience,
        create: impl FnOnce(&mut dyn Driver, &mut Call) -> Result<(N, T)>,
    ) -> Result<(N, T)> {
        let listener = self.file.events.listener(self.process, audience)?;
        self.admit(what)?;
        let (number, granted) = self.drive(create)?;
        self.listeners.insert((self.node(), subject(number)), listener);
        Ok((number, granted))
    }

    /// Destroys an object that nothing uses, and says how many of its events have been read.
    pub fn destroy(&mut self, kind: ioctl::Object, handle: Handle) -> Result<DestroyCqResp> {
        if let &Object::Mr(key) = self.file.handles.get(kind, handle)? {
            self.drive(|driver, call| driver.check_dereg_mr(call, key))?;
        }
        let object = self.file.handles.remove(kind, handle)?;
        Ok(self.release(object))
    }

    /// Destroys every object and the context, as when the last descriptor is closed.
    pub fn release_all(&mut self) {
        for object in self.file.handles.drain() {
            self.release(object);
        }
        if self.file.has_context {
            self.drive(|driver, call| driver.dealloc_context(call));
        }
    }

    fn release(&mut self, object: Object) -> DestroyCqResp {
        let subject = match object {
            Object::Cq(cq, _) => Some(Subject::Cq(cq)),
            Object::Srq(srq) => Some(Subject::Srq(srq)),
            Object::Qp(ref qp) => Some(Subject::Qp(qp.number)),
            _ => None,
        };
        self.drive(|driver, call| match object {
            Object::Pd(pd) => driver.dealloc_pd(call, pd),
            Object::Cq(cq, _) => driver.destroy_cq(call, cq),
            Object::Srq(srq) => driver.destroy_srq(call, srq),
            Object::Ah(pd, ah) => driver.destroy_ah(call, pd, ah),
            Object::Mw(key) => driver.dealloc_mw(call, key),
            Object::Counter(counter) => {
                drop(driver.completion_counters(call.node()).map(|mut it| it.destroy(counter)))
            }
            Object::Mr(key) => {
                if let Some(region) = call.host.regions.remove(key) {
                    driver.dereg_mr(call, &region);
                }
            }
            Object::Qp(qp) => {
                qp.groups.iter().for_each(|&(gid, _)| driver.detach_mcast(call, qp.number, gid));
                driver.destroy_qp(call, qp.number);
            }
        });
        let listener =
            subject.and_then(|subject| self.listeners.remove(&(self.file.caller.node, subject)));
        listener.map(|listener| listener.retire()).unwrap_or_default()
    }
}
