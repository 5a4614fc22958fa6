//! The global route header, for which every receive of a UD QP begins with room.
//!
//! RoCE v2 puts the packet's IP header there: IPv6's, which has the same form, or IPv4's at the end.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::packet::{Address, Run};

pub const GRH_BYTES: usize = 40;
const IPV4_BYTES: usize = 20;
const UDP_BYTES: u16 = 8;
const NEXT_HEADER_IS_BTH: u8 = 0x1b;
const NEXT_HEADER_IS_UDP: u8 = 17;

/// The header of a datagram.
pub fn route_header(run: &Run) -> [u8; GRH_BYTES] {
    /// The transport and datagram headers, and the checksum.
    const OVERHEAD: u32 = 12 + 8 + 4;

    let immediate = if run.message.has_immediate() { 4 } else { 0 };
    let payload = (OVERHEAD + immediate + run.message.length.next_multiple_of(4)) as u16;
    let [source, destination] =
        [run.sgid.0, run.path.dgid].map(|gid| Ipv6Addr::from(gid).to_ipv4_mapped());
    match (run.from, source.zip(destination)) {
        // A datagram that is copied within its port is never made into a packet, and has no length.
        _ if run.loopback.is_some() => global(run, 0, NEXT_HEADER_IS_BTH),
        (Address::Lid(_), _) => global(run, payload, NEXT_HEADER_IS_BTH),
        (Address::Gid(_), None) => global(run, UDP_BYTES + payload, NEXT_HEADER_IS_UDP),
        (Address::Gid(_), Some(ends)) => ipv4(run, UDP_BYTES + payload, ends),
    }
}

fn global(run: &Run, payload: u16, next_header: u8) -> [u8; GRH_BYTES] {
    const VERSION: u32 = 6;

    let route = &run.path;
    let flow = VERSION << 28 | u32::from(route.traffic_class) << 20 | route.flow_label & 0xf_ffff;
    let mut header = [0; GRH_BYTES];
    header[..4].copy_from_slice(&flow.to_be_bytes());
    header[4..6].copy_from_slice(&payload.to_be_bytes());
    header[6..8].copy_from_slice(&[next_header, route.hop_limit]);
    header[8..24].copy_from_slice(&run.sgid.0);
    header[24..].copy_from_slice(&route.dgid);
    header
}

fn ipv4(run: &Run, payload: u16, (source, destination): (Ipv4Addr, Ipv4Addr)) -> [u8; GRH_BYTES] {
    const VERSION_AND_WORDS: u8 = 0x45;
    const DO_NOT_FRAGMENT: u8 = 0x40;

    let mut whole = [0; GRH_BYTES];
    let header = &mut whole[GRH_BYTES - IPV4_BYTES..];
    header[..2].copy_from_slice(&[VERSION_AND_WORDS, run.path.traffic_class]);
    header[2..4].copy_from_slice(&(IPV4_BYTES as u16 + payload).to_be_bytes());
    header[6..10].copy_from_slice(&[DO_NOT_FRAGMENT, 0, run.path.hop_limit, NEXT_HEADER_IS_UDP]);
    header[12..16].copy_from_slice(&source.octets());
    header[16..].copy_from_slice(&destination.octets());
    let words = header.chunks_exact(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1]));
    // A sum in ones' complement is one modulo 0xffff.
    let checksum = !(((words.sum::<u32>() - 1) % 0xffff + 1) as u16);
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    whole
}
