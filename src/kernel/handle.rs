//! Ownership of a kernel object.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use ferrule_abi::uverbs::ioctl::{
    Method, destroy_ah, destroy_comp_cntr, destroy_cq, destroy_mr, destroy_mw, destroy_pd,
    destroy_qp, destroy_srq,
};
use ferrule_abi::uverbs::{
    DeallocMw, DeallocPd, DeregMr, DestroyAh, DestroyCq, DestroyQp, DestroySrq,
};
use zerocopy::IntoBytes;

use super::{Call, DriverData, Kernel};
use crate::{Errno, Result, explain};

/// Every destroy method numbers its attributes alike.
const HANDLE: u16 = destroy_cq::HANDLE;
const RESP: u16 = destroy_cq::RESP;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Pd,
    Mr,
    Mw,
    Ah,
    Cq,
    Qp,
    Srq,
    Counter,
}

impl Kind {
    /// The method that destroys such an object, and how many event counts it answers with.
    fn destructor(self) -> (Method, usize) {
        match self {
            Self::Pd => (destroy_pd::METHOD, 0),
            Self::Mr => (destroy_mr::METHOD, 0),
            Self::Mw => (destroy_mw::METHOD, 0),
            Self::Ah => (destroy_ah::METHOD, 0),
            Self::Cq => (destroy_cq::METHOD, 2),
            Self::Qp => (destroy_qp::METHOD, 1),
            Self::Srq => (destroy_srq::METHOD, 1),
            Self::Counter => (destroy_comp_cntr::METHOD, 0),
        }
    }

    fn users(self) -> &'static str {
        match self {
            Self::Pd => "its QPs, SRQs, regions, windows and address handles",
            Self::Qp => "its multicast attachments",
            Self::Cq | Self::Srq | Self::Counter => "the QPs that use it",
            Self::Mr | Self::Mw | Self::Ah => "the requests that use it",
        }
    }
}

/// How many events of a destroyed object the application has read: for a CQ, completion events
/// and then asynchronous ones; for a QP or SRQ, asynchronous ones.
pub(crate) type EventCounts = [u32; 2];

/// A kernel object that is destroyed on drop, so that a create which fails halfway leaks nothing.
pub(crate) struct Handle {
    pub kernel: &'static Kernel,
    id: u32,
    kind: Kind,
    owned: AtomicBool,
}

impl Handle {
    pub fn new(kernel: &'static Kernel, kind: Kind, id: u32) -> Self {
        Self { kernel, id, kind, owned: AtomicBool::new(true) }
    }

    /// For an object that is not the kernel's, or that someone else destroys.
    pub fn none(kernel: &'static Kernel) -> Self {
        Self { kernel, id: 0, kind: Kind::Pd, owned: AtomicBool::new(false) }
    }

    /// Destroys the object, which the application calls `id`. If the kernel refuses, it stays
    /// usable and this can be tried again.
    ///
    /// Returns no counts if the kernel gave none, as when the device is gone.
    pub fn destroy(&self, id: u32) -> Result<Option<EventCounts>> {
        if !self.owned.load(Relaxed) {
            return Ok(Some([0; 2]));
        }
        let users = self.kind.users();
        let counts = match self.ask(id) {
            Ok(counts) => Some(counts),
            Err(Errno::EIO) if self.kernel.library.forgives_removal() => None,
            Err(errno @ Errno::EIO) => {
                return Err(explain!(
                    errno,
                    "the device is gone; set RDMAV_ALLOW_DISASSOC_DESTROY=1 to free its objects"
                ));
            }
            Err(errno @ Errno::EBUSY) => {
                return Err(explain!(errno, "it is still in use; first get rid of {users}"));
            }
            Err(errno) => return Err(errno),
        };
        self.owned.store(false, Relaxed);
        Ok(counts)
    }

    fn ask(&self, id: u32) -> Result<EventCounts> {
        let (method, reported) = self.kind.destructor();
        let mut counts = [0; 2];
        let mut call = Call::new(method);
        call.handle(HANDLE, id);
        if reported > 0 {
            call.output(RESP, counts[..reported].as_mut_bytes());
        }
        let (kernel, none) = (self.kernel, DriverData::none());
        if let Some(outcome) = kernel.prefer(&mut call) {
            return outcome.map(|()| counts);
        }
        match self.kind {
            Kind::Pd => kernel.execute(DeallocPd { pd_handle: id }, none).map(|()| [0; 2]),
            Kind::Mr => kernel.execute(DeregMr { mr_handle: id }, none).map(|()| [0; 2]),
            Kind::Mw => kernel.execute(DeallocMw { mw_handle: id }, none).map(|()| [0; 2]),
            Kind::Ah => kernel.execute(DestroyAh { ah_handle: id }, none).map(|()| [0; 2]),
            Kind::Cq => kernel
                .execute(DestroyCq { cq_handle: id, ..Default::default() }, none)
                .map(|reply| [reply.comp_events_reported, reply.async_events_reported]),
            Kind::Qp => kernel
                .execute(DestroyQp { qp_handle: id, ..Default::default() }, none)
                .map(|reply| [reply.events_reported, 0]),
            Kind::Srq => kernel
                .execute(DestroySrq { srq_handle: id, ..Default::default() }, none)
                .map(|reply| [reply.events_reported, 0]),
            Kind::Counter => Err(Errno::EOPNOTSUPP),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if *self.owned.get_mut() {
            // If even this fails, the kernel frees the object when the device is closed.
            let _ = self.ask(self.id);
        }
    }
}
