//! Address handles.
//!
//! Since Linux 5.16 a datagram names its address by a number. Before that it carries all of it.

use core::net::Ipv6Addr;

use ferrule_abi::rxe::{AddressVector, CreateAhResp, NetworkType};
use ferrule_abi::uverbs::GlobalRoute;
use ferrule_abi::verbs::{AhAttr, Gid};
use ferrule_core::Result;
use ferrule_core::kernel::Kernel;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The kernel's reply, and room for what it leaves to us.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    pub reply: CreateAhResp,
    /// Only if the reply has no number.
    pub vector: AddressVector,
}

pub fn vector(kernel: &Kernel, attr: &AhAttr) -> Result<AddressVector> {
    let route = attr.grh;
    let source = kernel.query_gid(attr.port_num, route.sgid_index)?;
    let is_ipv4 = Ipv6Addr::from(route.dgid.0).to_ipv4_mapped().is_some();
    Ok(AddressVector {
        port_num: attr.port_num,
        network_type: if is_ipv4 { NetworkType::IPV4 } else { NetworkType::IPV6 },
        dmac: kernel.next_hop(attr)?,
        grh: GlobalRoute {
            dgid: route.dgid.0,
            flow_label: route.flow_label,
            sgid_index: route.sgid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
            reserved: 0,
        },
        sgid_addr: socket_address(source),
        dgid_addr: socket_address(route.dgid),
    })
}

/// A `sockaddr_in` or a `sockaddr_in6`, with no port.
fn socket_address(gid: Gid) -> [u8; 28] {
    const AF_INET: u16 = 2;
    const AF_INET6: u16 = 10;
    let mut address = [0; 28];
    let family = match Ipv6Addr::from(gid.0).to_ipv4_mapped() {
        Some(ipv4) => {
            address[4..8].copy_from_slice(&ipv4.octets());
            AF_INET
        }
        None => {
            address[8..24].copy_from_slice(&gid.0);
            AF_INET6
        }
    };
    address[..2].copy_from_slice(&family.to_ne_bytes());
    address
}
