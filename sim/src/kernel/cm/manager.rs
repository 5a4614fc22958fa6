//! The fabric's ids, and the event channels that own them.
//!
//! Every id is in its channel's set, and every unread event is in its id's list, so that nothing
//! here takes longer as others' ids and events grow in number.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use ferrule_abi::rdma_cm::{CmEvent, EventResp};
use ferrule_trace::Text;

use super::address::{Address, ServiceId};
use super::groups::Groups;
use super::id::{Handle, Id};
use super::subnet::Subnet;
use crate::base::fault::Hooks;
use crate::base::host::Time;
use crate::base::ids::{FileId, NodeId};
use crate::base::refusal::Result;
use crate::base::slots::Slots;
use crate::{refusal, require};

/// librdmacm cannot look up a higher number.
const MAX_IDS: u32 = 1 << 16;
const MAX_IDS_OF_CHANNEL: usize = 1 << 14;
/// From here on nothing new starts. What is under way still reports its end.
const MAX_UNREAD_EVENTS: usize = 1 << 15;

/// An event that waits to be read.
pub struct Event {
    /// The id whose event it counts as: for a request the listener, and for a join the member.
    pub owner: Handle,
    pub response: EventResp,
}

impl Event {
    /// The id that a request has made.
    pub fn new_id(&self) -> Option<Handle> {
        (self.response.event == CmEvent::CONNECT_REQUEST).then_some(self.response.id)
    }

    pub fn membership(&self) -> Option<u32> {
        matches!(self.response.event, CmEvent::MULTICAST_JOIN | CmEvent::MULTICAST_ERROR)
            .then_some(self.response.id)
    }
}

/// An open `rdma_cm`.
#[derive(Default)]
pub struct Channel {
    pub pid: u32,
    pub ids: BTreeSet<Handle>,
    pub events: BTreeMap<u64, Event>,
}

pub struct Manager {
    pub subnet: Subnet,
    /// The time, set before each call.
    pub now: Time,
    pub channels: HashMap<FileId, Channel>,
    pub ids: Slots<Id>,
    /// Who holds each port.
    pub services: HashMap<ServiceId, BTreeSet<Handle>>,
    pub last_port: u16,
    /// Whose [`Id::remote_qp`] each QP is.
    pub remote_qps: HashMap<(NodeId, u32), Handle>,
    pub groups: Groups,
    pub timers: BTreeSet<(Time, Handle)>,
    /// The channels that have had an event since the daemon last asked.
    pub woken: BTreeSet<FileId>,
    /// Orders the events, and makes each id's PSN differ from the last one's.
    serial: u64,
}

impl Manager {
    pub fn new(subnet: Subnet) -> Self {
        Self {
            subnet,
            now: Time::ZERO,
            channels: HashMap::new(),
            ids: Slots::new("connection id", MAX_IDS),
            services: HashMap::new(),
            last_port: 0,
            remote_qps: HashMap::new(),
            groups: Groups::default(),
            timers: BTreeSet::new(),
            woken: BTreeSet::new(),
            serial: 0,
        }
    }

    pub fn channel(&mut self, file: FileId) -> &mut Channel {
        self.channels.get_mut(&file).expect("the channel is open")
    }

    /// Checks a number that came in a command on `file`.
    pub fn find(&self, file: FileId, handle: Handle) -> Result<Handle> {
        let id = self.ids.get(handle).filter(|id| !id.is_unannounced);
        let id = id.ok_or_else(|| refusal!(ENOENT, "there is no id {handle}"))?;
        require!(id.file == file, EINVAL, "id {handle} belongs to another event channel");
        Ok(handle)
    }

    pub fn hooks(&self, handle: Handle) -> &Hooks {
        &self.subnet[self.ids[handle].node.unwrap_or_default()].hooks
    }

    fn require_room_for_ids(&self, file: FileId, count: usize) -> Result<()> {
        require!(
            self.channels[&file].ids.len() + count <= MAX_IDS_OF_CHANNEL,
            ENOMEM,
            "an event channel has at most {MAX_IDS_OF_CHANNEL} ids; destroy some, or use another"
        );
        Ok(())
    }

    pub fn require_room_for_events(&self, file: FileId) -> Result<()> {
        require!(
            self.channels[&file].events.len() < MAX_UNREAD_EVENTS,
            ENOMEM,
            "the event channel has its limit of {MAX_UNREAD_EVENTS} unread events; read them"
        );
        Ok(())
    }

    pub fn create(&mut self, id: Id) -> Result<Handle> {
        let file = id.file;
        self.require_room_for_ids(file, 1)?;
        self.serial += 1;
        let receive_psn = (self.serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32;
        let handle = self.ids.insert(Id { receive_psn, ..id }).map_err(|_| {
            refusal!(ENOMEM, "the fabric has its limit of {MAX_IDS} ids; destroy some")
        })?;
        self.channel(file).ids.insert(handle);
        Ok(handle)
    }

    /// Sets or cancels an id's only timer.
    pub fn set_timer(&mut self, handle: Handle, delay: Option<Duration>) {
        let deadline = delay.map(|delay| self.now + delay);
        if let Some(old) = std::mem::replace(&mut self.ids[handle].deadline, deadline) {
            self.timers.remove(&(old, handle));
        }
        self.timers.extend(deadline.map(|deadline| (deadline, handle)));
    }

    fn enqueue(&mut self, event: Event) {
        self.serial += 1;
        let (place, id) = (self.serial, &mut self.ids[event.owner]);
        id.unread.push_back(place);
        let file = id.file;
        self.channel(file).events.insert(place, event);
        self.woken.insert(file);
    }

    /// Queues an event for `owner`, and traces it as one of `subject`.
    pub fn announce(&mut self, owner: Handle, subject: Handle, response: EventResp) {
        let id = &self.ids[subject];
        let text = |address: Option<Address>| address.map(Text::new).unwrap_or_default();
        self.hooks(subject).trace(|| ferrule_trace::Event::Connection {
            id: subject,
            kind: Text::new(response.event),
            status: response.status,
            local: text(id.local),
            remote: text(id.remote),
            remote_qpn: id.terms.remote_qpn,
        });
        self.enqueue(Event { owner, response });
    }

    /// Tells an id's program of something that has happened to it.
    pub fn raise_with(&mut self, handle: Handle, response: EventResp) {
        let uid = self.ids[handle].uid;
        if uid != 0 {
            self.announce(handle, handle, EventResp { uid, id: handle, ..response });
        }
    }

    pub fn raise(&mut self, handle: Handle, event: CmEvent, status: i32) {
        self.raise_with(handle, EventResp { event, status, ..Default::default() });
    }

    /// Gives the oldest event to `deliver`, and forgets it unless that fails.
    pub fn read_event(
        &mut self,
        file: FileId,
        deliver: impl FnOnce(&EventResp) -> Result<()>,
    ) -> Result<()> {
        let oldest = self.channel(file).events.first_entry();
        let oldest = oldest.ok_or_else(|| refusal!(EAGAIN, "there is no event"))?;
        deliver(&oldest.get().response)?;
        let event = oldest.remove();
        let owner = &mut self.ids[event.owner];
        owner.unread.pop_front();
        owner.events_read = owner.events_read.wrapping_add(1);
        if let Some(new) = event.new_id() {
            self.ids[new].is_unannounced = false;
        }
        if let Some(membership) = event.membership() {
            self.groups.memberships[membership].events_read += 1;
        }
        Ok(())
    }

    /// Takes those of an id's unread events that `is_wanted` picks.
    pub fn take_events(
        &mut self,
        handle: Handle,
        is_wanted: impl Fn(&Event) -> bool,
    ) -> Vec<Event> {
        let (id, mut taken) = (&mut self.ids[handle], Vec::new());
        let events = &mut self.channels.get_mut(&id.file).expect("the channel is open").events;
        id.unread.retain(|place| {
            let goes = is_wanted(&events[place]);
            taken.extend(goes.then(|| events.remove(place)).flatten());
            !goes
        });
        taken
    }

    /// Moves an id to another channel, with its unread events and the ids that those have made.
    pub fn migrate(&mut self, handle: Handle, to: FileId) -> Result<()> {
        let Id { file: from, ref unread, .. } = self.ids[handle];
        let events = &self.channels[&from].events;
        let new_ids = unread.iter().filter_map(|place| events[place].new_id());
        let moving: Vec<_> = new_ids.chain([handle]).collect();
        if from != to {
            self.require_room_for_ids(to, moving.len())?;
            self.require_room_for_events(to)?;
        }
        let events = self.take_events(handle, |_| true);
        for each in moving {
            self.channel(from).ids.remove(&each);
            self.channel(to).ids.insert(each);
            self.ids[each].file = to;
        }
        events.into_iter().for_each(|event| self.enqueue(event));
        Ok(())
    }
}
