//! How two RC QPs find each other.
//!
//! An RC QP's number is its SRD QP's, with a digest of the port's GID in the 8 bits that EFA leaves
//! free. Some programs exchange nothing but LIDs and QP numbers. EFA has no LIDs, but the digest
//! lets those reach the devices of their own host, and keeps them from connecting to the wrong one.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::hash::Hasher;
use std::net::Ipv6Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ferrule_abi::verbs::{Gid, QpAttr};
use ferrule_core::{Result, refuse};

use super::table::Mixer;

fn digest(gid: Gid) -> u32 {
    1 + gid.0.iter().fold(0, |sum, &byte| (sum * 31 + u32::from(byte)) % 255)
}

/// The number of the RC QP above an SRD QP.
pub fn rc_number(gid: Gid, srd_number: u32) -> u32 {
    digest(gid) << 16 | srd_number
}

/// The number of the SRD QP beneath an RC QP.
pub fn srd_number(rc_number: u32) -> u32 {
    rc_number & 0xffff
}

/// The peer's GID. `sysfs` is this device's folder.
pub fn peer_gid(attr: &QpAttr, sysfs: &CStr) -> Result<Gid> {
    if attr.ah_attr.is_global != 0 {
        return Ok(attr.ah_attr.grh.dgid);
    }
    let class = Path::new(OsStr::from_bytes(sysfs.to_bytes())).parent();
    let devices = class.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut gids = devices
        .filter_map(|device| fs::read_to_string(device.path().join("ports/1/gids/0")).ok())
        .filter_map(|text| Some(Gid(text.trim().parse::<Ipv6Addr>().ok()?.octets())))
        .filter(|&gid| digest(gid) == attr.dest_qp_num >> 16);
    match (gids.next(), gids.next()) {
        (Some(gid), None) => Ok(gid),
        _ => Err(refuse!(
            EINVAL,
            "EFA has no LIDs, and dest_qp_num names no one device of this host; set is_global and \
             the peer's GID (in most tools, GID index 0), and FERRULE_EFA_RC=1 at both ends"
        )),
    }
}

/// The first Q_Key at which one QP listens to another that starts at `psn`. So the device itself turns
/// away any other QP, and an earlier connection that had another PSN.
pub fn qkey(listener: (Gid, u32), sender: (Gid, u32), psn: u32) -> u32 {
    let mut mixer = Mixer::default();
    for (gid, qpn) in [listener, sender] {
        mixer.write(&gid.0);
        mixer.write_u64(qpn.into());
    }
    // The top bit is for privileged programs, and the next for the protocol.
    (mixer.finish() as u32 ^ psn) & 0x3fff_ffff
}
