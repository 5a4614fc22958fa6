//! Everything before a connection: an id gets its port, its device, its path and its groups.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ferrule_abi::rdma_cm::{CmEvent, EventResp, PortSpace, UdParam};
use ferrule_abi::uverbs::{AhAttr, GlobalRoute};
use zerocopy::IntoBytes;

use super::address::{Address, ServiceId, check_route, is_own, service_id};
use super::groups::Membership;
use super::id::{Handle, State};
use super::manager::Manager;
use super::subnet::{Path, RATE};
use crate::base::ids::NodeId;
use crate::base::refusal::Result;
use crate::kernel::driver::{PORT, read_padded};
use crate::kernel::request::Process;
use crate::kernel::roce;
use crate::{refusal, require};

/// Linux's defaults.
const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
const PRIVILEGED_PORTS: RangeInclusive<u16> = 1..=1023;
const MAX_BACKLOG: u32 = 1024;

const MULTICAST_QPN: u32 = 0xff_ffff;

/// The space in which an id of `space` gets its port. A service id may name another.
fn port_space(space: PortSpace, address: Address) -> Result<PortSpace> {
    let Address::Ib(it) = address else { return Ok(space) };
    let mask = it.sib_sid_mask.get() & !0xffff;
    let suits = |candidate: &PortSpace| {
        (space == PortSpace::IB || space == *candidate)
            && (service_id(*candidate, 0) ^ it.sib_sid.get()) & mask == 0
    };
    [PortSpace::IB, PortSpace::TCP, PortSpace::UDP].into_iter().find(suits).ok_or_else(|| {
        refusal!(EPROTONOSUPPORT, "the service id of {address} is not in port space {space}")
    })
}

impl Manager {
    /// The device that has this address, unless it is a wildcard.
    fn device_with(&self, address: Address) -> Result<Option<NodeId>> {
        match address {
            _ if address.is_wildcard() => Ok(None),
            Address::Ip(SocketAddr::V6(it))
                if it.ip().is_unicast_link_local() && it.scope_id() == 0 =>
            {
                Err(refusal!(EINVAL, "the link-local address {address} needs a scope"))
            }
            Address::Ip(it) => {
                require!(is_own(it), EADDRNOTAVAIL, "{} is not an address of this host", it.ip());
                Ok(Some(self.subnet.owner(it.ip())))
            }
            Address::Ib(it) => match self.subnet.find(|port| port.gids.contains(&it.sib_addr)) {
                None => Err(refusal!(ENODEV, "no device has the GID {}", address.host())),
                found => Ok(found),
            },
        }
    }

    fn free_service(&mut self, space: PortSpace) -> Result<ServiceId> {
        let next = (self.last_port + 1).max(*EPHEMERAL_PORTS.start());
        let mut ports = (next..=*EPHEMERAL_PORTS.end()).chain(*EPHEMERAL_PORTS.start()..next);
        let free = ports.find(|&port| !self.services.contains_key(&service_id(space, port)));
        self.last_port = free.ok_or_else(|| {
            refusal!(EADDRNOTAVAIL, "every port in {EPHEMERAL_PORTS:?} of {space} is in use")
        })?;
        Ok(service_id(space, self.last_port))
    }

    /// Checks that an id may have a port beside the others that hold it.
    fn check_sharing(&self, handle: Handle, service: ServiceId, reuses: bool) -> Result<()> {
        let id = &self.ids[handle];
        let holders = self.services.get(&service).into_iter().flatten().rev();
        for other in holders.filter(|&&other| other != handle).map(|&other| &self.ids[other]) {
            let Some((own, theirs)) = id.local.zip(other.local) else { continue };
            let is_same_family = own.family() == theirs.family();
            let is_apart = !is_same_family && id.has_one_family() && other.has_one_family();
            if is_apart || reuses && other.reuses_address {
                continue;
            }
            let overlaps = own.is_wildcard() || theirs.is_wildcard();
            require!(!overlaps, EADDRNOTAVAIL, "{own} overlaps {theirs}, which another id has");
            let is_same = is_same_family && own.host() == theirs.host();
            require!(!is_same, EADDRINUSE, "another id has {own}");
        }
        Ok(())
    }

    fn attach(&mut self, handle: Handle, node: NodeId) {
        let id = &mut self.ids[handle];
        id.node = Some(node);
        id.gid_index = id.local.map_or(0, |local| self.subnet[node].gid_index(local));
        id.pkey = match id.local {
            Some(local @ Address::Ib(it)) if !local.is_wildcard() => it.sib_pkey.get(),
            _ => self.subnet[node].pkeys[0],
        };
    }

    pub fn bind(&mut self, handle: Handle, address: Address, caller: &dyn Process) -> Result<()> {
        self.ids[handle].require(&[State::Idle])?;
        let node = self.device_with(address)?;
        let (space, port) = (port_space(self.ids[handle].space, address)?, address.port());
        require!(
            !PRIVILEGED_PORTS.contains(&port) || caller.may_bind_privileged_ports(),
            EACCES,
            "port {port} is below 1024, which needs CAP_NET_BIND_SERVICE"
        );
        let service = if port == 0 { self.free_service(space)? } else { service_id(space, port) };
        self.ids[handle].local = Some(address.with_service(service));
        let shared = self.check_sharing(handle, service, self.ids[handle].reuses_address);
        let id = &mut self.ids[handle];
        shared.inspect_err(|_| id.local = None)?;
        (id.state, id.service, id.remote) = (State::Bound, Some(service), Some(address.wildcard()));
        self.services.entry(service).or_default().insert(handle);
        node.inspect(|&node| self.attach(handle, node));
        Ok(())
    }

    pub fn release_port(&mut self, handle: Handle) {
        let Some(service) = self.ids[handle].service else { return };
        let holders = self.services.entry(service).or_default();
        holders.remove(&handle);
        if holders.is_empty() {
            self.services.remove(&service);
        }
    }

    pub fn listen(&mut self, handle: Handle, backlog: u32, caller: &dyn Process) -> Result<()> {
        let is_usual = (1..=MAX_BACKLOG).contains(&backlog);
        self.ids[handle].backlog = if is_usual { backlog } else { MAX_BACKLOG } as usize;
        if self.ids[handle].state != State::Bound {
            self.bind(handle, Address::ANY, caller)?;
        }
        // Ids may share a port only until one of them listens.
        if let Some(service) = self.ids[handle].service.filter(|_| self.ids[handle].reuses_address)
        {
            self.check_sharing(handle, service, false)?;
        }
        let id = &mut self.ids[handle];
        (id.state, id.reuses_address) = (State::Listening, false);
        Ok(())
    }

    pub fn resolve_address(
        &mut self,
        handle: Handle,
        (source, destination): (Option<Address>, Address),
        timeout: Duration,
        caller: &dyn Process,
    ) -> Result<()> {
        self.require_room_for_events(self.ids[handle].file)?;
        if self.ids[handle].state != State::Bound {
            self.bind(handle, source.unwrap_or(destination.wildcard()), caller)?;
        }
        let id = &mut self.ids[handle];
        let local = id.local.expect("a bound id has an address");
        let is_same_family = local.family() == destination.family();
        require!(is_same_family, EINVAL, "{local} and {destination} are of different families");
        id.remote = Some(destination);
        let (own_node, space) = (id.node, id.space);

        // What an id that has no device gets, and the GID that it is to reach.
        let (node, source, remote_gid) = match destination {
            _ if destination.is_wildcard() => {
                let node = own_node.unwrap_or_default();
                (node, local.loopback(), self.subnet[node].gid_for(destination))
            }
            Address::Ip(it) if it.ip().is_multicast() => {
                let port = &self.subnet[own_node.unwrap_or_default()];
                let group = if port.is_ethernet {
                    roce::gid(it.ip())
                } else {
                    self.groups.mgid(destination, PortSpace::IPOIB, port.pkeys[0])
                };
                (NodeId(0), local.loopback(), group)
            }
            Address::Ip(it) if is_own(it) => {
                let node = self.subnet.owner(it.ip());
                (
                    node,
                    destination.with_service(local.service(space)),
                    self.subnet[node].gid_for(destination),
                )
            }
            Address::Ip(it) => return self.await_other_host(handle, it, timeout),
            Address::Ib(it) => {
                let (gid, pkey) = (it.sib_addr, it.sib_pkey.get());
                let is_near = |own: &[u8; 16]| own[..8] == gid[..8];
                let near = self
                    .subnet
                    .find(|at| at.gids.iter().any(is_near) && at.pkey_index(pkey).is_ok());
                let node = own_node.or(near).ok_or_else(|| {
                    refusal!(ENODEV, "no device has the subnet and P_Key of {destination}")
                })?;
                let source =
                    Address::Ib(Address::ib(self.subnet[node].gid_for(destination), pkey, 0));
                (node, source.with_service(local.service(space)), gid)
            }
        };
        let id = &mut self.ids[handle];
        (id.state, id.remote_gid) = (State::AddressResolved, remote_gid);
        if own_node.is_none() {
            id.local = Some(source);
            self.attach(handle, node);
        }
        self.raise(handle, CmEvent::ADDR_RESOLVED, 0);
        Ok(())
    }

    /// No other host is on the fabric, so one that has a route is one that never answers.
    fn await_other_host(&mut self, handle: Handle, at: SocketAddr, time: Duration) -> Result<()> {
        check_route(at)?;
        let host = at.ip();
        self.hooks(handle).refused(
            libc::ETIMEDOUT,
            format_args!("{host} is not this host's, and the fabric reaches no other"),
        );
        self.ids[handle].state = State::ResolvingAddress;
        self.set_timer(handle, Some(time));
        Ok(())
    }

    pub fn resolve_route(&mut self, handle: Handle, timeout: Duration) -> Result<()> {
        let id = &self.ids[handle];
        let node = id.device()?;
        require!(!timeout.is_zero(), EINVAL, "a route's timeout cannot be 0");
        id.require(&[State::AddressResolved])?;
        self.require_room_for_events(id.file)?;
        let service = id.remote.map_or(0, |remote| remote.service(id.space));
        let to =
            self.subnet.find(|port| port.gids.contains(&id.remote_gid) && port.hooks.link_is_up());
        if !self.subnet[node].hooks.link_is_up() {
            self.ids[handle].state = State::ResolvingRoute;
            self.set_timer(handle, Some(timeout));
        } else if let Some(to) = to {
            let sgid = self.subnet[node].gids[usize::from(id.gid_index)];
            let path =
                self.subnet.path([(node, sgid), (to, id.remote_gid)], id.pkey, service, id.tos);
            self.set_path(handle, path)?;
        } else {
            self.raise(handle, CmEvent::ROUTE_ERROR, -libc::EINVAL);
        }
        Ok(())
    }

    pub fn set_path(&mut self, handle: Handle, path: Path) -> Result<()> {
        self.ids[handle].require(&[State::AddressResolved])?;
        self.require_room_for_events(self.ids[handle].file)?;
        let id = &mut self.ids[handle];
        (id.state, id.path) = (State::RouteResolved, Some(path));
        self.raise(handle, CmEvent::ROUTE_RESOLVED, 0);
        Ok(())
    }

    /// Returns the number of the membership, which exists even if its event reports a failure.
    pub fn join(&mut self, member: Handle, address: Address, uid: u64) -> Result<u32> {
        self.require_room_for_events(self.ids[member].file)?;
        let id = &mut self.ids[member];
        let is_ethernet = self.subnet[id.device()?].is_ethernet;
        id.require(&[State::Bound, State::AddressResolved])?;
        let is_named = !is_ethernet || !address.host().is_unspecified();
        require!(is_named, EINVAL, "Ethernet has nobody to choose a group for a wildcard");
        require!(id.is_datagram(), EINVAL, "only a datagram id can join a group");
        let number =
            self.groups.memberships.insert(Membership { member, group: None, events_read: 0 })?;
        id.memberships.insert(number);
        let qkey = *id.qkey.insert(id.qkey.unwrap_or(id.default_qkey()));
        let ah_attr = if is_ethernet {
            let (dgid, sgid_index) = (roce::gid(address.host()), id.gid_index);
            let grh =
                GlobalRoute { dgid, sgid_index, hop_limit: roce::HOP_LIMIT, ..Default::default() };
            Some(AhAttr { grh, ..Default::default() })
        } else {
            let dgid = self.groups.mgid(address, id.space, id.pkey);
            let grh = GlobalRoute { dgid, ..Default::default() };
            let dlid = self.groups.join(number, dgid, qkey);
            dlid.map(|dlid| AhAttr { grh, dlid, static_rate: RATE, ..Default::default() })
        };
        let mut response = EventResp { uid, id: number, ..Default::default() };
        if let Some(ah_attr) = ah_attr {
            let ah_attr = AhAttr { is_global: 1, port_num: PORT, ..ah_attr };
            let param = UdParam { qp_num: MULTICAST_QPN, qkey, ah_attr, ..Default::default() };
            (response.event, response.param) =
                (CmEvent::MULTICAST_JOIN, read_padded(param.as_bytes()));
        } else {
            (response.event, response.status) = (CmEvent::MULTICAST_ERROR, -libc::EINVAL);
        }
        self.announce(member, member, response);
        Ok(number)
    }

    /// Returns how many of the membership's events were read.
    pub fn leave(&mut self, membership: u32) -> u32 {
        let member = self.groups.memberships[membership].member;
        self.take_events(member, |event| event.membership() == Some(membership));
        self.ids[member].memberships.remove(&membership);
        self.groups.leave(membership)
    }
}
