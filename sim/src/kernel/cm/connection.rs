//! Making and ending connections, by InfiniBand's exchange of messages.
//!
//! A message arrives at once unless a link is down or a rule loses it. One that needs an answer is
//! sent again until it has one. A sender is always in its new state before the message goes, since
//! the answer may come back before the call returns.

use std::time::Duration;

use ferrule_abi::rdma_cm::{CmEvent, ConnParam, Ece, EventResp, RejectReason};
use ferrule_abi::verbs::{EventType, QpType};
use zerocopy::IntoBytes;

use super::address::{Address, ip_header};
use super::id::{Handle, Id, Message, State, Terms};
use super::manager::Manager;
use super::payload::{event_with, pack, rejection, room, terms};
use super::subnet::time;
use crate::base::fault::Answer;
use crate::base::ids::NodeId;
use crate::base::refusal::Result;
use crate::{refusal, require};

/// Linux's choices: 4 s for an answer, 15 more tries, and a minute when asked to wait.
const RESPONSE_TIME: u8 = 20;
const RETRIES: u8 = 15;
const SERVICE_TIME: u8 = 24;

/// How long, and how many times, a request waits for a server to listen again.
const PAUSE: Duration = Duration::from_millis(100);
const PAUSES: u8 = 10;

/// The statuses with which a datagram request is refused.
const UNSUPPORTED: i32 = 1;
const REFUSED: i32 = 2;

impl Manager {
    pub fn connect(&mut self, handle: Handle, param: &ConnParam, ece: Ece) -> Result<()> {
        let id = &self.ids[handle];
        let (port, kind) = (&self.subnet[id.device()?], id.qp_type);
        id.require(&[State::RouteResolved])?;
        self.require_room_for_events(id.file)?;
        let is_known = matches!(kind, QpType::RC | QpType::UC | QpType::UD);
        require!(is_known, EINVAL, "an id of QP type {kind} cannot connect");
        let header = match id.local.zip(id.remote) {
            Some((Address::Ip(local), remote)) => ip_header(local, remote.host()).as_bytes().into(),
            _ => Vec::new(),
        };
        let request = pack(param, &header, room(id).request)?;
        let path = id.path.unwrap_or_default().0;
        require!(
            port.gids.contains(&path.sgid),
            EINVAL,
            "the path does not start at the id's device"
        );
        port.pkey_index(path.pkey.get())?;

        let id = &mut self.ids[handle];
        id.terms.responder_resources = param.responder_resources;
        id.terms.retry_count = request.retry_count;
        id.qpn = Some(param.qp_num.into());
        self.ask(handle, State::RequestSent, Message::Request(request, ece));
        Ok(())
    }

    /// Answers a request with `param`, or a reply with none. A failure rejects the connection.
    pub fn accept(&mut self, handle: Handle, param: Option<&ConnParam>, ece: Ece) -> Result<()> {
        self.ids[handle].device()?;
        param.inspect(|param| self.ids[handle].qpn = Some(param.qp_num.into()));
        let accepted = match param {
            _ if self.ids[handle].is_datagram() => {
                self.name_datagram_qp(handle, &param.copied().unwrap_or_default())
            }
            Some(param) => self.reply(handle, param, ece),
            None => self.confirm(handle),
        };
        accepted.inspect_err(|_| {
            drop(self.reject(handle, RejectReason::CONSUMER_DEFINED, &ConnParam::default()))
        })
    }

    fn reply(&mut self, handle: Handle, param: &ConnParam, ece: Ece) -> Result<()> {
        let id = &mut self.ids[handle];
        id.require(&[State::RequestReceived])?;
        let reply = ConnParam { retry_count: 0, ..pack(param, &[], room(id).reply)? };
        id.terms.responder_resources = param.responder_resources;
        id.terms.initiator_depth = param.initiator_depth;
        self.ask(handle, State::ReplySent, Message::Reply(reply, ece));
        Ok(())
    }

    fn confirm(&mut self, handle: Handle) -> Result<()> {
        self.ids[handle].require(&[State::ReplyReceived])?;
        self.enter(handle, State::Established);
        self.send(handle, Message::Ready);
        Ok(())
    }

    fn name_datagram_qp(&mut self, handle: Handle, param: &ConnParam) -> Result<()> {
        let id = &mut self.ids[handle];
        id.require(&[State::RequestReceived])?;
        let may_choose = matches!(id.local, Some(Address::Ib(_))) && param.qkey != 0;
        let qkey = if may_choose { param.qkey } else { id.default_qkey() };
        id.set_qkey(qkey)?;
        let reply = ConnParam { qkey, ..pack(param, &[], room(id).reply)? };
        self.part(handle, State::Ended, Message::Reply(reply, Ece::default()));
        Ok(())
    }

    pub fn reject(&mut self, handle: Handle, reason: RejectReason, data: &ConnParam) -> Result<()> {
        use State::{ReplyReceived, ReplySent, RequestReceived, RequestSent};
        let id = &self.ids[handle];
        let states = [RequestReceived, RequestSent, ReplySent, ReplyReceived];
        id.require(if id.is_datagram() { &states[..1] } else { &states })?;
        let message = Message::Reject(reason, pack(data, &[], room(id).reject)?);
        self.part(handle, State::Ended, message);
        Ok(())
    }

    pub fn disconnect(&mut self, handle: Handle) -> Result<()> {
        let id = &self.ids[handle];
        id.device()?;
        match id.state {
            State::Established => self.ask(handle, State::DisconnectSent, Message::Disconnect),
            State::DisconnectReceived => self.part(handle, State::TimeWait, Message::Disconnected),
            state => require!(state >= State::Listening, EINVAL, "the id has never connected"),
        }
        Ok(())
    }

    pub fn notify(&mut self, handle: Handle, event: EventType) -> Result<()> {
        match (event, self.ids[handle].state) {
            (EventType::COMM_EST, State::ReplySent) => self.establish(handle),
            (EventType::COMM_EST, State::Established) => {
                return Err(refusal!(EISCONN, "the connection is established already"));
            }
            (EventType::PATH_MIG, State::Established) => {}
            (_, state) => return Err(refusal!(EINVAL, "{event} means nothing to a {state:?} id")),
        }
        Ok(())
    }

    /// Frees an id and tells its peer. Returns how many of its events were read.
    pub fn destroy(&mut self, handle: Handle) -> u32 {
        let id = &self.ids[handle];
        let last_word = match id.state {
            State::RequestSent if id.is_datagram() => None,
            State::RequestSent => Some(rejection(id, RejectReason::TIMEOUT)),
            State::RequestReceived | State::ReplySent | State::ReplyReceived => {
                Some(rejection(id, RejectReason::CONSUMER_DEFINED))
            }
            State::Established => Some(Message::Disconnect),
            State::DisconnectReceived => Some(Message::Disconnected),
            _ => None,
        };
        match last_word {
            Some(message) => self.part(handle, State::Ended, message),
            None => self.enter(handle, State::Ended),
        }
        for event in self.take_events(handle, |_| true) {
            event.new_id().map(|unannounced| self.destroy(unannounced));
        }
        self.release_port(handle);
        let id = self.ids.remove(handle, |_| 0).expect("the id exists");
        id.memberships.iter().for_each(|&membership| _ = self.groups.leave(membership));
        self.channel(id.file).ids.remove(&handle);
        id.events_read
    }

    /// Acts on every deadline that has passed.
    pub fn expire(&mut self) {
        const TIMED_OUT: i32 = -libc::ETIMEDOUT;
        while let Some(&(_, handle)) = self.timers.first().filter(|timer| timer.0 <= self.now) {
            let id = &self.ids[handle];
            let (state, event, status) = match (id.state, id.unanswered) {
                (_, Some((message, retries @ 1..))) => {
                    self.try_again(handle, message, retries - 1);
                    continue;
                }
                (State::ResolvingAddress, _) => (State::Bound, CmEvent::ADDR_ERROR, TIMED_OUT),
                (State::ResolvingRoute, _) => {
                    (State::AddressResolved, CmEvent::ROUTE_ERROR, TIMED_OUT)
                }
                (State::DisconnectSent, _) => (State::TimeWait, CmEvent::DISCONNECTED, TIMED_OUT),
                (State::TimeWait, _) => (State::Ended, CmEvent::TIMEWAIT_EXIT, 0),
                _ => (State::Ended, CmEvent::UNREACHABLE, TIMED_OUT),
            };
            self.enter(handle, state);
            self.raise(handle, event, status);
        }
    }

    /// Changes state, and stops waiting for whatever the old state waited for.
    fn enter(&mut self, handle: Handle, state: State) {
        let id = &mut self.ids[handle];
        (id.state, id.unanswered) = (state, None);
        let delay = id.path.filter(|_| state == State::TimeWait).map(|it| time(it.round_trip()));
        if let Some(qp) = id.remote_qp.take_if(|_| state >= State::TimeWait) {
            self.remote_qps.remove(&qp);
        }
        if let Some(peer) = id.peer.take_if(|_| state >= State::TimeWait) {
            self.ids[peer].peer = None;
        }
        self.set_timer(handle, delay);
    }

    /// Sends a message that needs an answer.
    fn ask(&mut self, handle: Handle, state: State, message: Message) {
        self.enter(handle, state);
        self.try_again(handle, message, RETRIES);
    }

    fn try_again(&mut self, handle: Handle, message: Message, retries: u8) {
        let id = &mut self.ids[handle];
        id.unanswered = Some((message, retries));
        let on_the_way = id.path.map_or(Duration::ZERO, |path| time(path.packet_lifetime()));
        self.set_timer(handle, Some(time(RESPONSE_TIME) + 2 * on_the_way));
        self.send(handle, message);
    }

    /// Sends an id's last message.
    fn part(&mut self, handle: Handle, state: State, message: Message) {
        let peer = self.ids[handle].peer.filter(|_| self.reached_device(handle).is_some());
        self.enter(handle, state);
        peer.inspect(|&peer| self.receive(peer, message));
    }

    /// The device at the other end, if a message would get there.
    fn reached_device(&self, handle: Handle) -> Option<NodeId> {
        let id = &self.ids[handle];
        let far = match id.peer {
            Some(peer) => self.ids[peer].node?,
            None => id.path.and_then(|path| self.subnet.find(|it| it.ends(path)))?,
        };
        [id.node?, far].iter().all(|&node| self.subnet[node].hooks.link_is_up()).then_some(far)
    }

    fn send(&mut self, handle: Handle, message: Message) {
        let Some(node) = self.reached_device(handle) else { return };
        match (self.ids[handle].peer, message) {
            (Some(peer), _) => self.receive(peer, message),
            (None, Message::Request(param, ece)) => {
                if let Some(reason) = self.offer(handle, node, &param, ece) {
                    self.receive(handle, rejection(&self.ids[handle], reason));
                }
            }
            // A device agrees to end a connection that it doesn't know.
            (None, Message::Disconnect) => self.receive(handle, Message::Disconnected),
            (None, _) => {}
        }
    }

    fn establish(&mut self, handle: Handle) {
        self.enter(handle, State::Established);
        self.raise(handle, CmEvent::ESTABLISHED, 0);
    }

    /// A message that doesn't suit the state is a late or repeated one, and is dropped.
    fn receive(&mut self, handle: Handle, message: Message) {
        use State::{DisconnectSent, Established, ReplyReceived, ReplySent, RequestReceived};
        let id = &self.ids[handle];
        match (message, id.state) {
            (Message::Request(..), RequestReceived) | (Message::Reply(..), ReplyReceived)
                if !id.is_datagram() =>
            {
                self.send(handle, Message::Wait);
            }
            (Message::Wait, State::RequestSent | ReplySent) => {
                self.set_timer(handle, Some(time(SERVICE_TIME)));
            }
            (Message::Reply(param, ece), State::RequestSent) => {
                self.take_reply(handle, &param, ece)
            }
            (Message::Reply(..), Established) => self.send(handle, Message::Ready),
            (Message::Ready, ReplySent) => self.establish(handle),
            (Message::Reject(reason, data), state) if state <= DisconnectSent => {
                let (event, status) = match reason {
                    _ if !id.is_datagram() => (CmEvent::REJECTED, reason.0.into()),
                    RejectReason::INVALID_SERVICE_ID => (CmEvent::UNREACHABLE, UNSUPPORTED),
                    _ => (CmEvent::UNREACHABLE, REFUSED),
                };
                let response = EventResp { status, ..event_with(id, event, &data, Ece::default()) };
                self.enter(handle, State::Ended);
                self.raise_with(handle, response);
            }
            (Message::Disconnect, ReplySent | Established | DisconnectSent) => {
                self.enter(handle, State::DisconnectReceived);
                self.raise(handle, CmEvent::DISCONNECTED, 0);
            }
            (Message::Disconnected, DisconnectSent) => {
                self.enter(handle, State::TimeWait);
                self.raise(handle, CmEvent::DISCONNECTED, 0);
            }
            _ => {}
        }
    }

    fn take_reply(&mut self, handle: Handle, param: &ConnParam, ece: Ece) {
        let peer = self.ids[handle].peer;
        let send_psn = peer.map_or(0, |peer| self.ids[peer].receive_psn);
        // A datagram's reply is its sender's last message, so there is no peer any more.
        if let Some(peer) = peer {
            if self.end_stale_connection(peer, param.qp_num) {
                return self.receive(peer, rejection(&self.ids[peer], RejectReason::STALE_CONN));
            }
            self.note_remote_qp(handle, peer, param.qp_num);
        }
        let id = &mut self.ids[handle];
        id.terms = Terms { retry_count: id.terms.retry_count, ..terms(param, send_psn) };
        let (state, event, status) = if !id.is_datagram() {
            (State::ReplyReceived, CmEvent::CONNECT_RESPONSE, 0)
        } else if id.set_qkey(param.qkey).is_ok() {
            (State::Ended, CmEvent::ESTABLISHED, 0)
        } else {
            (State::Ended, CmEvent::ADDR_ERROR, -libc::EINVAL)
        };
        let response = EventResp { status, ..event_with(id, event, param, ece) };
        self.enter(handle, state);
        self.raise_with(handle, response);
    }

    fn note_remote_qp(&mut self, handle: Handle, sender: Handle, qpn: u32) {
        let qp = (self.ids[sender].node.unwrap_or_default(), qpn);
        self.ids[handle].remote_qp = Some(qp);
        self.remote_qps.insert(qp, handle);
    }

    /// Says whether a connection already has the QP that `sender` offers, and if so ends that one.
    fn end_stale_connection(&mut self, sender: Handle, qpn: u32) -> bool {
        let node = self.ids[sender].node.unwrap_or_default();
        let Some(&old) = self.remote_qps.get(&(node, qpn)) else { return false };
        self.subnet[node].hooks.undelivered(
            qpn,
            0,
            format_args!("a connection was rejected, since another still has QP {qpn}"),
        );
        if self.ids[old].state == State::Established {
            self.ask(old, State::DisconnectSent, Message::Disconnect);
        }
        true
    }

    /// Whether a request is young, and for a port on which a server still has a connection.
    ///
    /// perftest's server tells its client to call, and only then listens again. On adapters it wins
    /// that race by the time of a path query, while here it may first have to wait for a processor.
    fn may_find_listener_later(&self, sender: Handle) -> bool {
        let Id { remote, unanswered, .. } = self.ids[sender];
        let is_served = |id: &Id| {
            let was_accepted = id.state == State::Established && id.service.is_none();
            was_accepted && id.local.map(Address::port) == remote.map(Address::port)
        };
        unanswered.is_some_and(|(_, retries)| retries > RETRIES - PAUSES)
            && self.ids.iter().any(|(_, id)| is_served(id))
    }

    /// Brings a request to `node`, and returns the reason if that rejects it at once.
    fn offer(
        &mut self,
        sender: Handle,
        node: NodeId,
        param: &ConnParam,
        ece: Ece,
    ) -> Option<RejectReason> {
        let (from, hooks) = (&self.ids[sender], self.subnet[node].hooks.clone());
        let wanted = from.remote?;
        let (qpn, service) = (param.qp_num, wanted.service(from.space));
        let explain = |why: &dyn std::fmt::Display| {
            hooks.undelivered(qpn, 0, format_args!("a request to connect to {wanted} {why}"))
        };
        match hooks.connection_answer() {
            Some(Answer::Reject(reason)) => return Some(RejectReason(reason)),
            Some(Answer::Lose) => {
                explain(&"was lost by a fault rule");
                return None;
            }
            None => {}
        }
        let is_datagram = from.is_datagram();
        if !is_datagram && self.end_stale_connection(sender, qpn) {
            return Some(RejectReason::STALE_CONN);
        }
        let from = &self.ids[sender];
        let owner = match self.find_listener((node, service), from.qp_type, param) {
            Ok(owner) => owner,
            Err(RejectReason::INVALID_SERVICE_ID) if self.may_find_listener_later(sender) => {
                self.set_timer(sender, Some(PAUSE));
                return None;
            }
            Err(reason) => {
                explain(&"found no listener with that address, port space and QP type");
                return Some(reason);
            }
        };

        match self.admit(owner, sender, node, param, ece) {
            Ok(new) => {
                self.ids[sender].peer = Some(new);
                if !is_datagram {
                    self.note_remote_qp(new, sender, qpn);
                }
                None
            }
            // A connected sender tries again later.
            Err(refusal) => {
                explain(&format_args!("was dropped: {refusal}"));
                is_datagram.then_some(RejectReason::CONSUMER_DEFINED)
            }
        }
    }
}
