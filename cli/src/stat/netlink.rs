//! The regions' counters, over the RDMA netlink of the kernel or of a fabric.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use ferrule_abi::netlink::{self, Attr, Attributes, Body, Cmd, Flags, Header};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::Serialize;

use crate::sysfs::Counters;

/// An on-demand region, in the terms of `rdma statistic show mr`.
#[derive(Debug, PartialEq, Serialize)]
pub struct Region {
    pub mrn: u32,
    pub pid: Option<u32>,
    pub length: Option<u64>,
    pub counters: Counters,
}

/// Each device's regions, by its name.
pub type Regions = HashMap<String, Vec<Region>>;

/// Adds a datagram's messages to `bodies`, and says whether the dump is over.
fn unpack(datagram: &[u8], bodies: &mut Vec<Vec<u8>>) -> io::Result<bool> {
    for (header, body) in netlink::messages(datagram) {
        if [netlink::DONE, netlink::ERROR].contains(&header.nlmsg_type) {
            return match body.first_chunk().copied().map_or(0, i32::from_ne_bytes) {
                0 => Ok(true),
                code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
            };
        }
        bodies.push(body.to_vec());
    }
    Ok(false)
}

fn dump(socket: &OwnedFd, command: Cmd, arguments: Body) -> io::Result<Vec<Vec<u8>>> {
    let (nlmsg_type, nlmsg_flags) = (command.message_type(), Flags::REQUEST | Flags::DUMP);
    let header = Header { nlmsg_type, nlmsg_flags, ..Default::default() };
    net::send(socket, &netlink::message(header, &arguments.0), SendFlags::NOSIGNAL)?;
    // The kernel makes no datagram of a dump larger than 32 KiB.
    let (mut buffer, mut bodies) = (vec![0; 1 << 16], Vec::new());
    loop {
        match net::recv(socket, &mut buffer[..], RecvFlags::empty())? {
            (0, _) => return Err(ErrorKind::UnexpectedEof.into()),
            (len, _) if unpack(&buffer[..len], &mut bodies)? => return Ok(bodies),
            _ => {}
        }
    }
}

fn entries(bodies: &[Vec<u8>]) -> impl Iterator<Item = Attributes<'_>> {
    let tables = bodies.iter().flat_map(|body| Attributes(body).all(Attr::RES_MR));
    tables.flat_map(|table| table.all(Attr::RES_MR_ENTRY))
}

/// Joins a device's statistics to its list of regions. Only on-demand regions have statistics.
fn join(statistics: &[Vec<u8>], resources: &[Vec<u8>]) -> Vec<Region> {
    let resources: HashMap<_, _> =
        entries(resources).map(|it| (it.get(Attr::RES_MRN), it)).collect();
    let counter = |entry: Attributes| {
        let name = entry.text(Attr::STAT_HWCOUNTER_ENTRY_NAME).map(String::from);
        name.zip(entry.get(Attr::STAT_HWCOUNTER_ENTRY_VALUE))
    };
    let region = |entry: Attributes| {
        let (mrn, table) = entry.get(Attr::RES_MRN).zip(entry.find(Attr::STAT_HWCOUNTERS))?;
        let resource = resources.get(&Some(mrn));
        Some(Region {
            mrn,
            pid: resource.and_then(|resource| resource.get(Attr::RES_PID)),
            length: resource.and_then(|resource| resource.get(Attr::RES_MRLEN)),
            counters: table.all(Attr::STAT_HWCOUNTER_ENTRY).filter_map(counter).collect(),
        })
    };
    entries(statistics).filter_map(region).collect()
}

/// Every region that has counters and that this user may see, on the kernel or on the fabric in
/// this folder.
pub fn regions(fabric: Option<&Path>) -> io::Result<Regions> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(net::netlink::RDMA));
    let socket = match fabric {
        Some(folder) => ferrule_protocol::netlink::open(folder).ok(),
        None => net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol).ok(),
    };
    let mut regions = Regions::new();
    // The host may have no RDMA core, or a sandbox may hide it.
    let Some(socket) = socket else { return Ok(regions) };
    for body in dump(&socket, Cmd::GET, Body::default())? {
        let device = Attributes(&body);
        let Some((index, name)) =
            device.get::<u32>(Attr::DEV_INDEX).zip(device.text(Attr::DEV_NAME))
        else {
            continue;
        };
        let device = Body::default().with(Attr::DEV_INDEX, index);
        let of_regions = device.clone().with(Attr::STAT_RES, u32::from(Attr::RES_MR.0));
        let statistics = dump(&socket, Cmd::STAT_GET, of_regions)?;
        regions.insert(name.into(), join(&statistics, &dump(&socket, Cmd::RES_MR_GET, device)?));
    }
    Ok(regions)
}

/// The input follows `nldev.c` and mlx5's `restrack.c`, with the header's numbers spelled out. Unlike
/// the simulator's, it has padding and the flag for nesting.
#[cfg(test)]
mod tests {
    use super::*;

    fn put(kind: u16, body: &[u8]) -> Vec<u8> {
        let mut bytes =
            [&(body.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), body].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    fn nest(kind: u16, parts: &[Vec<u8>]) -> Vec<u8> {
        put(kind | 0x8000, &parts.concat())
    }

    fn word(kind: u16, value: u32) -> Vec<u8> {
        put(kind, &value.to_ne_bytes())
    }

    fn table(entry: &[Vec<u8>]) -> Vec<u8> {
        [word(1, 3), put(2, b"mlx5_0\0"), nest(40, &[nest(41, entry)])].concat()
    }

    /// A pinned region's, and then an on-demand one's.
    fn statistics() -> [Vec<u8>; 2] {
        let value = put(83, &(1u64 << 40).to_ne_bytes());
        let faults = nest(81, &[put(82, b"page_faults\0"), put(0, &[]), value]);
        [table(&[word(62, 6)]), table(&[word(62, 7), nest(80, &[faults])])]
    }

    fn resources() -> [Vec<u8>; 1] {
        [table(&[put(45, &8192u64.to_ne_bytes()), word(62, 7), word(28, 99)])]
    }

    #[test]
    fn an_on_demand_region_has_its_counters_and_a_pinned_one_is_left_out() {
        let counters = [("page_faults".into(), 1 << 40)].into();
        let region = Region { mrn: 7, pid: Some(99), length: Some(8192), counters };
        assert_eq!(join(&statistics(), &resources()), [region]);
    }

    #[test]
    fn the_kernels_refusal_is_passed_on() {
        for kind in [libc::NLMSG_ERROR, libc::NLMSG_DONE] {
            let header = Header { nlmsg_type: kind as u16, ..Default::default() };
            let refusal = netlink::message(header, &(-libc::EPERM).to_ne_bytes());
            let error = unpack(&refusal, &mut Vec::new()).unwrap_err();
            assert_eq!(error.raw_os_error(), Some(libc::EPERM));
        }
    }

    #[test]
    fn damage_inside_one_message_costs_nothing_that_another_carries() {
        let whole = join(&statistics(), &resources());
        for (message, body) in statistics().iter().enumerate() {
            for (offset, byte) in (0..body.len()).flat_map(|at| [0, 3, 0xff].map(|it| (at, it))) {
                let mut damaged = statistics();
                damaged[message][offset] = byte;
                let found = join(&damaged, &resources());
                assert!(found == whole || message == 1 && found.len() <= 1, "{byte} at {offset}");
            }
        }
    }
}
