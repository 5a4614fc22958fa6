//! The regions' counters from the kernel, over RDMA netlink (`rdma/rdma_netlink.h`).

use std::collections::HashMap;
use std::io;

use ferrule_protocol::control::RegionCounters;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// Message types: the client `RDMA_NL_NLDEV`, and a command.
mod command {
    const NLDEV: u16 = 5 << 10;
    pub const GET: u16 = NLDEV | 1;
    pub const RES_MR_GET: u16 = NLDEV | 13;
    pub const STAT_GET: u16 = NLDEV | 17;
}

/// `RDMA_NLDEV_ATTR_*`.
mod attr {
    pub const DEV_INDEX: u16 = 1;
    pub const DEV_NAME: u16 = 2;
    pub const RES_PID: u16 = 28;
    pub const RES_MR: u16 = 40;
    pub const RES_MR_ENTRY: u16 = 41;
    pub const RES_MRLEN: u16 = 45;
    pub const RES_MRN: u16 = 62;
    pub const STAT_RES: u16 = 75;
    pub const STAT_HWCOUNTERS: u16 = 80;
    pub const STAT_HWCOUNTER_ENTRY: u16 = 81;
    pub const STAT_HWCOUNTER_ENTRY_NAME: u16 = 82;
    pub const STAT_HWCOUNTER_ENTRY_VALUE: u16 = 83;
}

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Takes an item of `length` bytes and its padding off `bytes`, and returns what follows its header.
fn take<'a>(bytes: &mut &'a [u8], header: usize, length: usize) -> Option<&'a [u8]> {
    let body = bytes.get(header..length)?;
    *bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some(body)
}

/// A run of attributes. Reading stops at a malformed one.
#[derive(Clone, Copy)]
struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    fn all(mut self, wanted: u16) -> impl Iterator<Item = Self> {
        let next = move || {
            let length = u16::from_ne_bytes(bytes_at(self.0, 0)?);
            let kind = u16::from_ne_bytes(bytes_at(self.0, 2)?) & libc::NLA_TYPE_MASK as u16;
            Some((kind, take(&mut self.0, ATTRIBUTE_HEADER, length.into())?))
        };
        std::iter::from_fn(next)
            .filter(move |&(kind, _)| kind == wanted)
            .map(|(_, body)| Self(body))
    }

    fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        Some(self.all(kind).next()?.0)
    }

    fn u32(self, kind: u16) -> Option<u32> {
        self.bytes(kind)?.try_into().ok().map(u32::from_ne_bytes)
    }

    fn u64(self, kind: u16) -> Option<u64> {
        self.bytes(kind)?.try_into().ok().map(u64::from_ne_bytes)
    }

    fn text(self, kind: u16) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes(kind)?).trim_end_matches('\0').into())
    }
}

/// A dump request with 32-bit attributes.
fn request(command: u16, attributes: &[(u16, u32)]) -> Vec<u8> {
    const ATTRIBUTE: usize = ATTRIBUTE_HEADER + size_of::<u32>();
    let mut bytes = ((MESSAGE_HEADER + attributes.len() * ATTRIBUTE) as u32).to_ne_bytes().to_vec();
    bytes.extend(command.to_ne_bytes());
    bytes.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    bytes.resize(MESSAGE_HEADER, 0);
    for (kind, value) in attributes {
        bytes.extend([ATTRIBUTE as u16, *kind].map(u16::to_ne_bytes).as_flattened());
        bytes.extend(value.to_ne_bytes());
    }
    bytes
}

/// Adds a datagram's messages to `bodies`, and says whether the dump is over.
fn unpack(mut datagram: &[u8], bodies: &mut Vec<Vec<u8>>) -> io::Result<bool> {
    let mut next = || {
        let length = u32::from_ne_bytes(bytes_at(datagram, 0)?);
        let kind = u16::from_ne_bytes(bytes_at(datagram, 4)?);
        Some((i32::from(kind), take(&mut datagram, MESSAGE_HEADER, length as usize)?))
    };
    while let Some((kind, body)) = next() {
        if kind == libc::NLMSG_DONE || kind == libc::NLMSG_ERROR {
            return match bytes_at(body, 0).map_or(0, i32::from_ne_bytes) {
                0 => Ok(true),
                code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
            };
        }
        bodies.push(body.to_vec());
    }
    Ok(false)
}

fn entries(bodies: &[Vec<u8>]) -> impl Iterator<Item = Attributes<'_>> {
    let tables = bodies.iter().flat_map(|body| Attributes(body).all(attr::RES_MR));
    tables.flat_map(|table| table.all(attr::RES_MR_ENTRY))
}

/// Joins a device's statistics to its list of regions. Only on-demand regions have statistics.
fn join(device: &str, statistics: &[Vec<u8>], resources: &[Vec<u8>]) -> Vec<RegionCounters> {
    let resources: HashMap<_, _> =
        entries(resources).map(|it| (it.u32(attr::RES_MRN), it)).collect();
    let counter = |entry: Attributes| {
        entry.text(attr::STAT_HWCOUNTER_ENTRY_NAME).zip(entry.u64(attr::STAT_HWCOUNTER_ENTRY_VALUE))
    };
    let region = |entry: Attributes| {
        let (mrn, table) = entry.u32(attr::RES_MRN).zip(entry.all(attr::STAT_HWCOUNTERS).next())?;
        let resource = resources.get(&Some(mrn));
        Some(RegionCounters {
            device: device.into(),
            mrn,
            pid: resource.and_then(|resource| resource.u32(attr::RES_PID)),
            length: resource.and_then(|resource| resource.u64(attr::RES_MRLEN)),
            counters: table.all(attr::STAT_HWCOUNTER_ENTRY).filter_map(counter).collect(),
        })
    };
    entries(statistics).filter_map(region).collect()
}

fn collect(
    mut dump: impl FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>,
) -> io::Result<Vec<RegionCounters>> {
    let mut regions = Vec::new();
    for body in dump(&request(command::GET, &[]))? {
        let device = Attributes(&body);
        let Some((index, name)) = device.u32(attr::DEV_INDEX).zip(device.text(attr::DEV_NAME))
        else {
            continue;
        };
        let device = (attr::DEV_INDEX, index);
        let statistics =
            dump(&request(command::STAT_GET, &[device, (attr::STAT_RES, attr::RES_MR.into())]))?;
        regions.extend(join(&name, &statistics, &dump(&request(command::RES_MR_GET, &[device]))?));
    }
    Ok(regions)
}

/// Every region that has counters and that this user may see.
pub fn regions() -> io::Result<Vec<RegionCounters>> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(net::netlink::RDMA));
    let Ok(socket) = net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)
    else {
        // The host has no RDMA core, or a sandbox hides it.
        return Ok(Vec::new());
    };
    // The kernel makes no datagram of a dump larger than 32 KiB.
    let mut buffer = vec![0; 1 << 16];
    collect(|request| {
        net::send(&socket, request, SendFlags::empty())?;
        let mut bodies = Vec::new();
        loop {
            let (length, _) = net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
            if unpack(&buffer[..length], &mut bodies)? {
                return Ok(bodies);
            }
        }
    })
}

/// The input follows `nldev.c` and mlx5's `restrack.c`, with the header's numbers spelled out.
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

    fn counter(name: &str, value: u64) -> Vec<u8> {
        nest(
            81,
            &[put(82, format!("{name}\0").as_bytes()), put(0, &[]), put(83, &value.to_ne_bytes())],
        )
    }

    fn message(kind: u16, body: &[u8]) -> Vec<u8> {
        [&(body.len() as u32 + 16).to_ne_bytes()[..], &kind.to_ne_bytes(), &[0; 10], body].concat()
    }

    /// Answers with one message for each part of the dump, and then the end mark.
    fn kernel(request: &[u8]) -> Vec<u8> {
        let kind = u16::from_ne_bytes([request[4], request[5]]);
        let device = [word(1, 3), put(2, b"mlx5_0\0")].concat();
        let table = |entry: &[Vec<u8>]| [device.clone(), nest(40, &[nest(41, entry)])].concat();
        let paging = [
            counter("page_faults", 1 << 40),
            counter("page_invalidations", 2),
            counter("page_prefetch", 0),
        ];
        let (arguments, parts) = match kind {
            0x1401 => (vec![], vec![device.clone()]),
            0x1411 => (
                [word(1, 3), word(75, 40)].concat(),
                vec![table(&[word(62, 6)]), table(&[word(62, 7), nest(80, &paging)])],
            ),
            0x140d => (
                word(1, 3),
                vec![table(&[put(45, &8192u64.to_ne_bytes()), word(62, 7), word(28, 99)])],
            ),
            _ => panic!("unknown command {kind:#x}"),
        };
        assert_eq!(request[16..], arguments);
        parts.iter().flat_map(|part| message(kind, part)).chain(message(3, &[0; 4])).collect()
    }

    fn collect_from(reply: impl Fn(&[u8]) -> Vec<u8>) -> io::Result<Vec<RegionCounters>> {
        let dump = |request: &[u8]| {
            let mut bodies = Vec::new();
            unpack(&reply(request), &mut bodies).map(|_| bodies)
        };
        collect(dump)
    }

    #[test]
    fn an_on_demand_region_has_its_counters_and_a_pinned_one_is_left_out() {
        let counters = [("page_faults", 1 << 40), ("page_invalidations", 2), ("page_prefetch", 0)];
        let counters = counters.map(|(name, value)| (name.into(), value)).into();
        let region = RegionCounters {
            device: "mlx5_0".into(),
            mrn: 7,
            pid: Some(99),
            length: Some(8192),
            counters,
        };
        assert_eq!(collect_from(kernel).unwrap(), [region]);
    }

    #[test]
    fn the_kernels_refusal_is_passed_on() {
        for kind in [libc::NLMSG_ERROR, libc::NLMSG_DONE] {
            let refusal = collect_from(|_| message(kind as u16, &(-libc::EPERM).to_ne_bytes()));
            assert_eq!(refusal.unwrap_err().raw_os_error(), Some(libc::EPERM));
        }
    }

    #[test]
    fn damage_inside_one_message_costs_nothing_that_another_carries() {
        let whole = collect_from(kernel).unwrap();
        let statistics = kernel(&request(command::STAT_GET, &[(1, 3), (75, 40)]));
        let first_length = u32::from_ne_bytes(statistics[..4].try_into().unwrap()) as usize;
        // The last 20 bytes are the end mark.
        let second_body = first_length + 16..statistics.len() - 20;
        for offset in (16..first_length).chain(second_body) {
            for byte in [0, 3, 0xff] {
                let mut damaged = statistics.clone();
                damaged[offset] = byte;
                let reply = |request: &[u8]| match request.len() {
                    32 => damaged.clone(),
                    _ => kernel(request),
                };
                let found = collect_from(reply).unwrap();
                let is_spared = offset < first_length || damaged == statistics;
                assert!(found == whole || !is_spared && found.len() <= 1, "{byte} at {offset}");
            }
        }
    }
}
