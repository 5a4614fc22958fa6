//! The connection manager, `/dev/infiniband/rdma_cm`, with the subnet's services that it relies on.
//!
//! It only agrees on a connection's terms. librdmacm then takes each QP through its states with
//! ordinary verbs, so nothing here touches a model.

mod address;
mod binding;
mod command;
mod connection;
mod groups;
mod id;
mod listener;
mod manager;
mod payload;
mod query;
mod subnet;
#[cfg(test)]
mod tests;

use self::command::Call;
use self::manager::{Channel, Manager};
use self::subnet::{Port, Subnet};
use super::driver::{Device, Driver};
use super::request::{Outcome, Process, Request};
use super::resource::{Details, Resource};
use crate::base::host::Time;
use crate::base::ids::{FileId, NodeId};
use crate::base::refusal::Result;
use crate::refusal;

/// Every open `rdma_cm` of a fabric.
pub(super) struct Cm(Manager);

impl Cm {
    pub fn new(driver: &dyn Driver, devices: &[Device]) -> Self {
        let port = |(node, device): (_, &Device)| Port {
            node_guid: driver.device_attr(node).node_guid,
            gids: device.identity.gids.clone(),
            is_ethernet: device.identity.netdev.is_some(),
            can_flush: device.identity.can_flush(),
            lid: driver.port_attr(node).lid,
            mtu: driver.port_attr(node).active_mtu,
            pkeys: device.identity.pkeys.clone(),
            hooks: device.hooks.clone(),
        };
        Self(Manager::new(Subnet((0..).map(NodeId).zip(devices).map(port).collect())))
    }

    pub fn open(&mut self, file: FileId, pid: u32) {
        self.0.channels.insert(file, Channel { pid, ..Channel::default() });
    }

    pub fn execute(
        &mut self,
        now: Time,
        file: FileId,
        process: &dyn Process,
        request: Request,
        outcome: &mut Outcome,
    ) -> Result<()> {
        self.0.now = now;
        let result = match request {
            Request::Write { address, len, start } => {
                command::execute(&mut self.0, file, Call { process, outcome, address, start }, len)
            }
            Request::Mmap { .. } => Err(refusal!(ENODEV, "rdma_cm has nothing to map")),
            _ => Err(refusal!(ENOTTY, "rdma_cm takes commands only by write")),
        };
        result.inspect_err(|refusal| {
            if refusal.errno != libc::EAGAIN {
                self.0.subnet[NodeId(0)].hooks.refused(refusal.errno, format_args!("{refusal}"));
            }
        })
    }

    pub fn close(&mut self, now: Time, file: FileId) {
        self.0.now = now;
        for handle in self.0.channel(file).ids.clone() {
            // An id that has not been announced goes with its listener.
            if self.0.find(file, handle).is_ok() {
                self.0.destroy(handle);
            }
        }
        self.0.channels.remove(&file);
    }

    /// Sends again what has had no answer, and reports what has waited long enough.
    pub fn expire(&mut self, now: Time) {
        self.0.now = now;
        self.0.expire();
    }

    pub fn has_events(&self, file: FileId) -> bool {
        self.0.channels.get(&file).is_some_and(|channel| !channel.events.is_empty())
    }

    pub fn resources<'a>(&self, node: NodeId) -> impl Iterator<Item = Resource<'a>> {
        self.0.ids.iter().filter_map(move |(number, id)| {
            let details = Details::CmId(id.as_resource_of(node)?);
            Some(Resource { number, pid: self.0.channels[&id.file].pid, details })
        })
    }

    /// A file that has had an event since it was last returned.
    pub fn next_woken(&mut self) -> Option<FileId> {
        self.0.woken.pop_first()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let Manager { ids, services, groups, timers, channels, remote_qps, .. } = &self.0;
        ids.iter().next().is_none()
            && groups.memberships.iter().next().is_none()
            && services.is_empty()
            && groups.is_empty()
            && timers.is_empty()
            && remote_qps.is_empty()
            && channels.is_empty()
    }
}
