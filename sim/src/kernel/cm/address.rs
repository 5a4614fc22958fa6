//! The addresses that ids have, and what this host makes of an IP address.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};

use ferrule_abi::rdma_cm::{AF_IB, IpHeader, PortSpace, SockaddrIb, SockaddrIn, SockaddrIn6};
use zerocopy::{FromBytes, IntoBytes};

use crate::base::refusal::{Refusal, Result};

const AF_INET: u16 = libc::AF_INET as u16;
const AF_INET6: u16 = libc::AF_INET6 as u16;

/// InfiniBand's name for a port of a port space.
pub type ServiceId = u64;

pub fn service_id(space: PortSpace, port: u16) -> ServiceId {
    u64::from(space.0) << 16 | u64::from(port)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Ip(SocketAddr),
    Ib(SockaddrIb),
}

impl Address {
    pub const ANY: Self = Self::Ip(SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0));

    /// A GID, with a service id of which nothing is left open.
    pub fn ib(gid: [u8; 16], pkey: u16, service: ServiceId) -> SockaddrIb {
        SockaddrIb {
            sib_family: AF_IB,
            sib_pkey: pkey.into(),
            sib_addr: gid,
            sib_sid: service.into(),
            ..Default::default()
        }
    }

    /// Reads a `sockaddr`, if its family is known and it fits.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        match u16::read_from_prefix(bytes).ok()?.0 {
            AF_INET => {
                let (it, _) = SockaddrIn::read_from_prefix(bytes).ok()?;
                Some(Self::Ip((it.sin_addr, it.sin_port.get()).into()))
            }
            AF_INET6 => {
                let (it, _) = SockaddrIn6::read_from_prefix(bytes).ok()?;
                let (port, flow) = (it.sin6_port.get(), it.sin6_flowinfo.get());
                Some(Self::Ip(
                    SocketAddrV6::new(it.sin6_addr.into(), port, flow, it.sin6_scope_id).into(),
                ))
            }
            AF_IB => Some(Self::Ib(SockaddrIb::read_from_prefix(bytes).ok()?.0)),
            _ => None,
        }
    }

    /// As a `sockaddr`.
    pub fn bytes(self) -> Vec<u8> {
        match self {
            Self::Ip(SocketAddr::V4(it)) => {
                let (sin_port, sin_addr) = (it.port().into(), it.ip().octets());
                SockaddrIn { sin_family: AF_INET, sin_port, sin_addr, sin_zero: [0; 8] }
                    .as_bytes()
                    .into()
            }
            Self::Ip(SocketAddr::V6(it)) => {
                let whole = SockaddrIn6 {
                    sin6_family: AF_INET6,
                    sin6_port: it.port().into(),
                    sin6_flowinfo: it.flowinfo().into(),
                    sin6_addr: it.ip().octets(),
                    sin6_scope_id: it.scope_id(),
                };
                whole.as_bytes().into()
            }
            Self::Ib(it) => it.as_bytes().into(),
        }
    }

    pub fn family(self) -> u16 {
        match self {
            Self::Ip(SocketAddr::V4(_)) => AF_INET,
            Self::Ip(SocketAddr::V6(_)) => AF_INET6,
            Self::Ib(_) => AF_IB,
        }
    }

    /// The address alone. A GID has the form of an IPv6 address.
    pub fn host(self) -> IpAddr {
        match self {
            Self::Ip(it) => it.ip(),
            Self::Ib(it) => it.sib_addr.into(),
        }
    }

    pub fn port(self) -> u16 {
        match self {
            Self::Ip(it) => it.port(),
            Self::Ib(it) => (it.sib_sid.get() & it.sib_sid_mask.get()) as u16,
        }
    }

    pub fn service(self, space: PortSpace) -> ServiceId {
        match self {
            Self::Ip(it) => service_id(space, it.port()),
            Self::Ib(it) => it.sib_sid.get(),
        }
    }

    pub fn with_service(mut self, service: ServiceId) -> Self {
        match &mut self {
            Self::Ip(it) => it.set_port(service as u16),
            Self::Ib(it) => (it.sib_sid, it.sib_sid_mask) = (service.into(), u64::MAX.into()),
        }
        self
    }

    /// Whether it names no one device. An IP loopback address does name one, unlike in the kernel.
    pub fn is_wildcard(self) -> bool {
        self.host().is_unspecified() || self.family() == AF_IB && self.host().is_loopback()
    }

    /// The wildcard of its family, with no port.
    pub fn wildcard(self) -> Self {
        match self {
            Self::Ip(SocketAddr::V4(_)) => Self::ANY,
            Self::Ip(SocketAddr::V6(_)) => Self::Ip((Ipv6Addr::UNSPECIFIED, 0).into()),
            Self::Ib(_) => Self::Ib(Self::ib([0; 16], 0, 0)),
        }
    }

    /// The loopback address of its family, with its port.
    pub fn loopback(mut self) -> Self {
        match &mut self {
            Self::Ip(SocketAddr::V4(it)) => it.set_ip(Ipv4Addr::LOCALHOST),
            Self::Ip(SocketAddr::V6(it)) => it.set_ip(Ipv6Addr::LOCALHOST),
            Self::Ib(it) => it.sib_addr = Ipv6Addr::LOCALHOST.octets(),
        }
        self
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(it) => it.fmt(out),
            Self::Ib(it) => write!(out, "[{}]:{:#x}", self.host(), it.sib_sid.get()),
        }
    }
}

/// How a request from `source` tells its addresses.
pub fn ip_header(source: SocketAddr, destination: IpAddr) -> IpHeader {
    let wide = |address| match address {
        IpAddr::V4(it) => it.to_ipv6_compatible().octets(),
        IpAddr::V6(it) => it.octets(),
    };
    IpHeader {
        version: 0,
        ip_version: if source.is_ipv4() { 4 << 4 } else { 6 << 4 },
        port: source.port().into(),
        source: wide(source.ip()),
        destination: wide(destination),
    }
}

/// The source and the destination in a header, unless it is for neither IPv4 nor IPv6.
pub fn read_ip_header(header: &IpHeader) -> Option<(SocketAddr, IpAddr)> {
    let narrow = |bytes: [u8; 16]| match header.ip_version >> 4 {
        4 => Some(IpAddr::from(Ipv4Addr::from_bits(u128::from_be_bytes(bytes) as u32))),
        6 => Some(IpAddr::from(bytes)),
        _ => None,
    };
    Some(((narrow(header.source)?, header.port.get()).into(), narrow(header.destination)?))
}

/// Whether the address is this host's, which the kernel tells by letting a socket bind to it.
pub fn is_own(mut address: SocketAddr) -> bool {
    address.set_port(0);
    let host = address.ip().to_canonical();
    host.is_loopback() || !host.is_multicast() && UdpSocket::bind(address).is_ok()
}

/// Asks the kernel for a route to another host. Connecting a datagram socket sends nothing.
pub fn check_route(mut address: SocketAddr) -> Result<()> {
    const ANY_PORT_BUT_0: u16 = 9;
    address.set_port(ANY_PORT_BUT_0);
    let socket = UdpSocket::bind((Address::Ip(address).wildcard().host(), 0));
    socket.and_then(|socket| socket.connect(address)).map_err(|error| Refusal {
        errno: error.raw_os_error().unwrap_or(libc::ENETUNREACH),
        reason: format!("{} is not this host's, and has no route: {error}", address.ip()),
    })
}
