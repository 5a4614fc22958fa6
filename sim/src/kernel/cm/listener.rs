//! Which listener a request reaches, and the id that it makes there.

use ferrule_abi::rdma_cm::{CmEvent, ConnParam, Ece, EventResp, IpHeader, RejectReason};
use ferrule_abi::verbs::QpType;

use super::address::{Address, ServiceId, read_ip_header};
use super::id::{Handle, Id, State};
use super::manager::Manager;
use super::payload::{event_with, terms};
use crate::base::ids::NodeId;
use crate::base::refusal::Result;
use crate::kernel::driver::read_padded;
use crate::require;

/// Whether a listener takes a request with this start to its private data.
fn takes(listener: &Id, header: &IpHeader) -> bool {
    let local = listener.local.expect("a listener has an address");
    match (local, read_ip_header(header)) {
        // The kernel looks for its header even in a request between two GIDs.
        _ if header.version != 0 => false,
        (Address::Ib(_), _) => true,
        (Address::Ip(_), None) => false,
        (Address::Ip(own), Some((_, wanted))) if local.is_wildcard() => {
            own.is_ipv4() == wanted.is_ipv4() || !listener.has_one_family()
        }
        (Address::Ip(own), Some((_, wanted))) if wanted.is_unspecified() => {
            own.is_ipv4() == wanted.is_ipv4() && own.ip().is_loopback()
        }
        (Address::Ip(own), Some((_, wanted))) => own.ip() == wanted,
    }
}

impl Manager {
    /// The listener that takes a request, or else the reason for rejecting it.
    pub fn find_listener(
        &self,
        (node, service): (NodeId, ServiceId),
        qp_type: QpType,
        param: &ConnParam,
    ) -> std::result::Result<Handle, RejectReason> {
        let header = &read_padded(&param.private_data.0);
        let holders = self.services.get(&service).into_iter().flatten().copied();
        let listeners = holders.filter(|&holder| {
            let id = &self.ids[holder];
            id.state == State::Listening && id.node.is_none_or(|own| own == node)
        });
        let mut listeners = listeners.peekable();
        listeners.peek().ok_or(RejectReason::INVALID_SERVICE_ID)?;
        let found = listeners.find(|&listener| takes(&self.ids[listener], header));
        // A listener of no type takes every type.
        let suits = |&listener: &Handle| [qp_type, QpType(0)].contains(&self.ids[listener].qp_type);
        found.filter(suits).ok_or(RejectReason::CONSUMER_DEFINED)
    }

    /// Makes an id on `node` for the request of `sender`, and tells the listener `owner`.
    pub fn admit(
        &mut self,
        owner: Handle,
        sender: Handle,
        node: NodeId,
        param: &ConnParam,
        ece: Ece,
    ) -> Result<Handle> {
        let (listener, from) = (&self.ids[owner], &self.ids[sender]);
        let Id { backlog, ref unread, file, .. } = *listener;
        require!(unread.len() < backlog, ENOMEM, "the listener's backlog of {backlog} is full");
        self.require_room_for_events(file)?;

        let (own, service) = listener.local.zip(listener.service).expect("a listener is bound");
        let (path, is_datagram) =
            (from.path.unwrap_or_default().reversed(service), from.is_datagram());
        let (pkey, header) = (path.0.pkey.get(), read_padded(&param.private_data.0));
        let by_gid = |gid| Address::Ib(Address::ib(gid, pkey, 0));
        let (local, remote, skipped) = match (own, read_ip_header(&header)) {
            (Address::Ip(_), Some((source, destination))) => {
                (Address::Ip((destination, 0).into()), Address::Ip(source), size_of::<IpHeader>())
            }
            _ if is_datagram => (own, own.wildcard(), 0),
            _ => (by_gid(path.0.sgid), by_gid(path.0.dgid), 0),
        };
        let new = Id {
            file,
            space: listener.space,
            qp_type: from.qp_type,
            state: State::RequestReceived,
            is_unannounced: true,
            local: Some(local.with_service(service)),
            remote: Some(remote),
            node: Some(node),
            pkey,
            gid_index: self.subnet[node].gid_index(by_gid(path.0.sgid)),
            remote_gid: if is_datagram { [0; 16] } else { path.0.dgid },
            path: Some(path).filter(|_| !is_datagram),
            terms: terms(param, from.receive_psn),
            peer: Some(sender),
            ..Id::default()
        };
        let shown = ConnParam {
            private_data: read_padded(&param.private_data.0[skipped..]),
            private_data_len: param.private_data_len - skipped as u8,
            ..*param
        };
        let response = event_with(&new, CmEvent::CONNECT_REQUEST, &shown, ece);
        let response = EventResp { uid: listener.uid, ..response };
        let id = self.create(new)?;
        self.announce(owner, id, EventResp { id, ..response });
        Ok(id)
    }
}
