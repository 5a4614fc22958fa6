//! An id, which is to a connection what a socket is, and the messages that pass between two.

use std::collections::{BTreeSet, VecDeque};

use ferrule_abi::netlink::CmState;
use ferrule_abi::rdma_cm::{ConnParam, Ece, PortSpace, RejectReason, UDP_QKEY};
use ferrule_abi::verbs::QpType;

use super::address::{Address, ServiceId};
use super::subnet::Path;
use crate::base::host::Time;
use crate::base::ids::{FileId, NodeId, Qpn};
use crate::base::refusal::Result;
use crate::kernel::resource::CmId;
use crate::{refusal, require};

/// An id's number, which is unique in the fabric while the id lives.
pub type Handle = u32;

/// The Q_Key that OpenSM gives to IPoIB's groups.
const IPOIB_QKEY: u32 = 0x0b1b;

/// Where an id stands. It never goes back from [`State::RequestSent`] or a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    #[default]
    Idle,
    Bound,
    /// Waiting in vain for another host.
    ResolvingAddress,
    AddressResolved,
    /// Waiting in vain for the subnet administrator.
    ResolvingRoute,
    RouteResolved,
    Listening,
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    /// Disconnected, while packets of the connection may still be about.
    TimeWait,
    Ended,
}

/// What one id sends to another, named in the comments as InfiniBand names it.
#[derive(Clone, Copy, Debug)]
pub enum Message {
    /// REQ, or SIDR_REQ for datagrams.
    Request(ConnParam, Ece),
    /// REP, or SIDR_REP.
    Reply(ConnParam, Ece),
    /// MRA: the message has arrived, and the program has yet to answer it.
    Wait,
    /// RTU.
    Ready,
    /// REJ, or a SIDR_REP that refuses. Only the private data counts.
    Reject(RejectReason, ConnParam),
    /// DREQ.
    Disconnect,
    /// DREP.
    Disconnected,
}

/// What the two ends have agreed for this one's QP.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub remote_qpn: u32,
    pub send_psn: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
}

#[derive(Debug, Default)]
pub struct Id {
    pub file: FileId,
    /// The program's name for it. Until it has one, its events are dropped.
    pub uid: u64,
    pub space: PortSpace,
    pub qp_type: QpType,
    pub state: State,
    /// It was made by a request whose event has not been read, so the program doesn't know it.
    pub is_unannounced: bool,

    pub local: Option<Address>,
    pub remote: Option<Address>,
    /// The port that it holds. An id that a request made holds none.
    pub service: Option<ServiceId>,
    pub node: Option<NodeId>,
    pub pkey: u16,
    /// Which of its device's GIDs it has.
    pub gid_index: u8,
    pub remote_gid: [u8; 16],
    pub path: Option<Path>,

    pub reuses_address: bool,
    pub keeps_to_family: Option<bool>,
    pub tos: u8,
    pub ack_timeout: Option<u8>,
    pub backlog: usize,

    pub qkey: Option<u32>,
    /// Its own QP, once it has connected or accepted.
    pub qpn: Option<Qpn>,
    pub receive_psn: u32,
    pub terms: Terms,
    /// The other end's device and QP number, until the connection is over.
    pub remote_qp: Option<(NodeId, u32)>,
    /// The other end, whose own `peer` is this one.
    pub peer: Option<Handle>,
    /// What to send again at the deadline, and how many more times.
    pub unanswered: Option<(Message, u8)>,
    pub deadline: Option<Time>,

    /// The places of its events in its channel, oldest first.
    pub unread: VecDeque<u64>,
    pub events_read: u32,
    pub memberships: BTreeSet<u32>,
}

impl Id {
    pub fn is_datagram(&self) -> bool {
        self.qp_type == QpType::UD
    }

    pub fn require(&self, states: &[State]) -> Result<()> {
        let state = self.state;
        require!(states.contains(&state), EINVAL, "the id is {state:?}, and must be in {states:?}");
        Ok(())
    }

    pub fn device(&self) -> Result<NodeId> {
        self.node.ok_or_else(|| {
            refusal!(EINVAL, "the id has no device; bind it to an address, or resolve one")
        })
    }

    /// Whether its wildcard leaves the other family's port alone.
    pub fn has_one_family(&self) -> bool {
        let is_ipv4 = self.local.is_some_and(|it| it.family() == Address::ANY.family());
        self.keeps_to_family.unwrap_or(is_ipv4)
    }

    /// How netlink shows it on a device, if it is there. A wildcard listener is on each.
    pub fn as_resource_of(&self, node: NodeId) -> Option<CmId> {
        let state = match self.state {
            State::Idle => CmState::IDLE,
            State::Bound => CmState::ADDR_BOUND,
            State::ResolvingAddress => CmState::ADDR_QUERY,
            State::AddressResolved => CmState::ADDR_RESOLVED,
            State::ResolvingRoute => CmState::ROUTE_QUERY,
            State::RouteResolved => CmState::ROUTE_RESOLVED,
            State::Listening => CmState::LISTEN,
            state if state <= State::DisconnectSent || self.is_datagram() => CmState::CONNECT,
            _ => CmState::DISCONNECT,
        };
        self.node.map_or(state == CmState::LISTEN, |own| own == node).then(|| CmId {
            has_port: self.node.is_some(),
            qp: self.qpn.map(|qpn| (qpn, self.qp_type)),
            space: self.space,
            state,
            source: self.local.map(Address::bytes),
            destination: self.node.and(self.remote).map(Address::bytes),
        })
    }

    pub fn default_qkey(&self) -> u32 {
        if self.space == PortSpace::IPOIB { IPOIB_QKEY } else { UDP_QKEY }
    }

    pub fn set_qkey(&mut self, qkey: u32) -> Result<()> {
        let own = *self.qkey.get_or_insert(qkey);
        require!(own == qkey, EINVAL, "the id has Q_Key {own:#x}, and cannot take {qkey:#x}");
        Ok(())
    }
}
