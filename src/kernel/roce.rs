//! What libibverbs finds out about a RoCE port's network.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr;

use ferrule_abi::verbs::{AhAttr, Context, Gid};

use super::Kernel;
use crate::{Errno, Result, explain, refuse};

#[link(name = "ibverbs")]
unsafe extern "C" {
    fn ibv_query_gid(context: *mut Context, port: u8, index: c_int, gid: *mut Gid) -> c_int;
    fn ibv_resolve_eth_l2_from_gid(
        context: *mut Context,
        attr: *mut AhAttr,
        mac: *mut [u8; 6],
        vlan: *mut u16,
    ) -> c_int;
}

impl Kernel {
    /// One of a port's own addresses.
    pub fn query_gid(&self, port: u8, index: u8) -> Result<Gid> {
        let mut gid = Gid::default();
        // SAFETY: the context is open, and `gid` is valid for the write.
        match unsafe { ibv_query_gid(self.context(), port, index.into(), &mut gid) } {
            0 => Ok(gid),
            _ => Err(refuse!(EINVAL, "port {port} has no GID {index}; see `ibv_devinfo -v`")),
        }
    }

    /// The Ethernet address that packets for `attr` go to. It may wait for a neighbour to answer.
    pub fn next_hop(&self, attr: &AhAttr) -> Result<[u8; 6]> {
        let (mut copy, mut mac, gid) = (*attr, [0; 6], attr.grh.dgid);
        // SAFETY: the context is open, both places are valid, and the VLAN may be left out.
        match unsafe {
            ibv_resolve_eth_l2_from_gid(self.context(), &mut copy, &mut mac, ptr::null_mut())
        } {
            0 => Ok(mac),
            _ => Err(explain!(
                Errno::new(libc::EHOSTUNREACH),
                "no neighbour answers for {gid}; ping it"
            )),
        }
    }
}
