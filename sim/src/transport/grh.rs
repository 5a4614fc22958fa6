//! The global route header, for which every receive of a UD QP begins with room.

use super::packet::Run;

pub const GRH_BYTES: usize = 40;

/// The header of a datagram.
pub fn route_header(run: &Run) -> [u8; GRH_BYTES] {
    const VERSION: u32 = 6;
    const NEXT_HEADER_IS_BTH: u8 = 0x1b;
    /// The transport and datagram headers, and the checksum.
    const OVERHEAD: u32 = 12 + 8 + 4;

    let route = &run.path;
    let flow = VERSION << 28 | u32::from(route.traffic_class) << 20 | route.flow_label & 0xf_ffff;
    let immediate = if run.message.has_immediate() { 4 } else { 0 };
    // A datagram that is copied within its port is never made into a packet, and reports no length.
    let payload = match run.loopback {
        Some(_) => 0,
        None => OVERHEAD + immediate + run.message.length.next_multiple_of(4),
    };
    let mut header = [0; GRH_BYTES];
    header[..4].copy_from_slice(&flow.to_be_bytes());
    header[4..6].copy_from_slice(&(payload as u16).to_be_bytes());
    header[6..8].copy_from_slice(&[NEXT_HEADER_IS_BTH, route.hop_limit]);
    header[8..24].copy_from_slice(&run.sgid.0);
    header[24..].copy_from_slice(&route.dgid);
    header
}
