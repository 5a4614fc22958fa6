//! How RoCE v2 names ports: a GID is an IPv6 address, or an IPv4 address mapped into one.

use std::net::{IpAddr, Ipv6Addr};

/// Linux's default, which a route gives to every path.
pub(super) const HOP_LIMIT: u8 = 64;

/// The GID of an address.
pub fn gid(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(it) => it.to_ipv6_mapped().octets(),
        IpAddr::V6(it) => it.octets(),
    }
}

/// The address of a GID.
pub(super) fn address(gid: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}
