//! What has been made on a device, as netlink lists it: the kernel's `restrack`.

use ferrule_abi::netlink::CmState;
use ferrule_abi::rdma_cm::PortSpace;
use ferrule_abi::verbs::QpType;

use super::driver::Caller;
use crate::base::ids::{FileId, Pdn, Qpn};

pub(super) struct Resource<'a> {
    /// Unique for its kind on its device: a QP's number, a region's key, and so on.
    pub number: u32,
    /// The process that opened the file through which it was made.
    pub pid: u32,
    pub details: Details<'a>,
}

pub(super) enum Details<'a> {
    Context,
    Pd { context: FileId, users: u32 },
    Cq { context: FileId, users: u32, cqe: u32 },
    Qp { caller: &'a Caller, pd: Pdn, qp_type: QpType },
    Srq { pd: Pdn, qps: Vec<Qpn> },
    Mr,
    CmId(CmId),
}

pub(super) struct CmId {
    /// One that listens on every device has none.
    pub has_port: bool,
    pub qp: Option<(Qpn, QpType)>,
    pub space: PortSpace,
    pub state: CmState,
    /// Each is a `sockaddr`.
    pub source: Option<Vec<u8>>,
    pub destination: Option<Vec<u8>>,
}
