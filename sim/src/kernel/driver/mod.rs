//! The interface between the generic uverbs layer and a device model: the kernel's `ib_device_ops`.
//!
//! One model holds every device of a fabric and routes between them itself. Each device has one
//! port. The model numbers its own objects, uniquely for each kind on each device, and the generic
//! layer maps handles to those numbers.
//!
//! Before a method is called, the generic layer has checked that each object exists and is the
//! caller's, that nothing still uses an object being destroyed, and that port numbers, GID indexes
//! and completion vectors are in range. When a client goes, its objects are destroyed one by one,
//! users first. Everything else, device limits included, is the model's to check.

mod attributes;
mod call;

pub use attributes::*;
pub use call::{Call, Caller, Udata, read_padded};
use ferrule_abi::uverbs::ioctl::{CounterChange, CounterEntry, Method};
use ferrule_abi::uverbs::{ModifyQp, QpCap, QpDest, QueryDeviceResp, QueryPortResp, QueryQpResp};
use ferrule_abi::verbs::{CountedOps, MwType, QpAttrMask, SrqAttr, SrqAttrMask};

use crate::base::fault::{self, Hooks};
pub use crate::base::host::Progress;
use crate::base::host::{Host, Time};
use crate::base::ids::{Ahn, CounterNumber, Cqn, NodeId, Pdn, Qpn, Srqn};
use crate::base::refusal::{Refusal, Result};
use crate::base::region::{Key, Region};
use crate::base::settings::Settings;
use crate::refusal;
use crate::transport::packet::SendWr;
use crate::transport::qp_state::QpInit;

/// The number of each device's only port.
pub const PORT: u8 = 1;

/// What the core keeps of one device.
pub(super) struct Device {
    pub name: String,
    pub identity: Identity,
    pub hooks: Hooks,
}

/// What a request on a file of any kind may reach.
pub(super) struct Devices<'a> {
    pub driver: &'a mut (dyn Driver + 'static),
    pub host: &'a mut Host,
    pub settings: &'a Settings,
    pub list: &'a [Device],
}

/// A list of requests that was refused part of the way through.
#[derive(Debug)]
pub struct BadWr {
    /// The request to report as `bad_wr`, counting from 0.
    pub index: usize,
    /// Why.
    pub refusal: Refusal,
}

/// The outcome of posting a list.
pub type Posted = std::result::Result<(), BadWr>;

fn unsupported<T>(verb: &str) -> Result<T> {
    Err(refusal!(EOPNOTSUPP, "this device has no {verb}"))
}

fn unsupported_post(verb: &str) -> Posted {
    unsupported(verb).map_err(|refusal| BadWr { index: 0, refusal })
}

/// A kernel driver and its adapters. Methods with a default answer `EOPNOTSUPP` or do nothing.
#[allow(unused_variables)]
pub trait Driver {
    /// What never changes about a device.
    fn identity(&self, node: NodeId) -> Identity;
    /// The device's limits and capabilities.
    fn device_attr(&self, node: NodeId) -> QueryDeviceResp;
    /// The port's present state.
    fn port_attr(&self, node: NodeId) -> QueryPortResp;
    /// The present `hw_counters`. The names must not change between calls.
    fn counters(&self, node: NodeId, now: Time) -> Counters;
    /// Lets the devices work. Bound the work of one step, since commands wait meanwhile.
    fn progress(&mut self, host: &mut Host) -> Progress;
    /// Takes the port's link down or brings it back, raising whatever events the driver would.
    fn set_link(&mut self, host: &mut Host, node: NodeId, up: bool);

    /// Opens a context.
    fn alloc_context(&mut self, call: &mut Call) -> Result<()> {
        Ok(())
    }
    /// Closes a context, whose objects are all gone.
    fn dealloc_context(&mut self, call: &mut Call) {}
    /// Handles the driver's part of the extended device query.
    fn query_device(&mut self, call: &mut Call) -> Result<()> {
        Ok(())
    }
    /// The port's speed in units of 100 Mb/s.
    fn query_port_speed(&mut self, call: &mut Call) -> Result<u64> {
        unsupported("port speed query")
    }
    /// Notes a create or an `mmap` that the generic layer refused on the driver's behalf: an
    /// injected fault, a bad key, or memory that could not be pinned.
    fn create_refused(&mut self, node: NodeId, what: fault::Call) {}

    /// Allocates a protection domain.
    fn alloc_pd(&mut self, call: &mut Call) -> Result<Pdn>;
    /// Frees a protection domain.
    fn dealloc_pd(&mut self, call: &mut Call, pd: Pdn);

    /// Vets and counts a region. The generic layer then pins it and gives it a key; if that fails
    /// it calls [`abandon_mr`](Self::abandon_mr) and [`create_refused`](Self::create_refused).
    /// `ON_DEMAND` and the optional flags have been taken out of its rights.
    fn reg_mr(&mut self, call: &mut Call, region: &Region) -> Result<()>;
    /// Refuses to deregister a region that something still needs.
    fn check_dereg_mr(&mut self, call: &mut Call, key: Key) -> Result<()> {
        Ok(())
    }
    /// Notes that a region has gone.
    fn dereg_mr(&mut self, call: &mut Call, region: &Region);
    /// Undoes [`reg_mr`](Self::reg_mr) for a region that could not be pinned.
    fn abandon_mr(&mut self, call: &mut Call, region: &Region) {
        self.dereg_mr(call, region);
    }
    /// Whether the driver registers dmabufs.
    fn supports_dmabuf(&self) -> bool {
        false
    }

    /// Allocates a memory window of type 1 or 2, and returns its first key.
    fn alloc_mw(&mut self, call: &mut Call, pd: Pdn, kind: MwType) -> Result<Key> {
        unsupported("memory windows")
    }
    /// Frees a memory window.
    fn dealloc_mw(&mut self, call: &mut Call, key: Key) {}

    /// Creates a CQ, and returns its number and the `cqe` granted.
    fn create_cq(&mut self, call: &mut Call, init: &CqInit) -> Result<(Cqn, u32)>;
    /// Resizes a CQ, and returns the `cqe` granted.
    fn resize_cq(&mut self, call: &mut Call, cq: Cqn, cqe: u32) -> Result<u32> {
        unsupported("CQ resizing")
    }
    /// Arms a CQ by command.
    fn req_notify_cq(&mut self, call: &mut Call, cq: Cqn, solicited_only: bool) -> Result<()> {
        unsupported("command to arm a CQ")
    }
    /// The provider's `req_notify_cq` has just returned, having armed the CQ by a doorbell that a
    /// later poll may overwrite. The client waits meanwhile, so the doorbell can be read now.
    fn cq_doorbell_rung(&mut self, call: &mut Call, cq: Cqn) {}
    /// Polls find the CQ empty, and have `taken` more completions since the last such call. No device
    /// is told this. It serves only to name an overflow.
    fn cq_drained(&mut self, call: &mut Call, cq: Cqn, taken: u32) {}
    /// Destroys a CQ.
    fn destroy_cq(&mut self, call: &mut Call, cq: Cqn);

    /// Creates a QP, and returns its number and the capacities granted.
    fn create_qp(&mut self, call: &mut Call, init: &QpInit) -> Result<(Qpn, QpCap)>;
    /// Modifies a QP. See [`check_transition`](crate::transport::qp_state::check_transition).
    fn modify_qp(&mut self, call: &mut Call, qp: Qpn, change: &ModifyQp) -> Result<()>;
    /// Queries a QP.
    fn query_qp(&mut self, call: &mut Call, qp: Qpn, mask: QpAttrMask) -> Result<QueryQpResp>;
    /// Destroys a QP, which is in no multicast group.
    fn destroy_qp(&mut self, call: &mut Call, qp: Qpn);
    /// Posts sends by command.
    fn post_send(&mut self, call: &mut Call, qp: Qpn, requests: &[SendWr]) -> Posted {
        unsupported_post("command to post sends")
    }
    /// Posts receives by command.
    fn post_recv(&mut self, call: &mut Call, qp: Qpn, requests: &[RecvWr]) -> Posted {
        unsupported_post("command to post receives")
    }
    /// Adds a UD QP to a group that it is not in. The GID and any LID are multicast ones.
    fn attach_mcast(&mut self, call: &mut Call, qp: Qpn, gid: [u8; 16], lid: u16) -> Result<()> {
        unsupported("multicast")
    }
    /// Takes a QP out of a group that it joined.
    fn detach_mcast(&mut self, call: &mut Call, qp: Qpn, gid: [u8; 16]) {}

    /// Creates an address handle.
    fn create_ah(&mut self, call: &mut Call, pd: Pdn, attr: &QpDest) -> Result<Ahn>;
    /// Destroys an address handle.
    fn destroy_ah(&mut self, call: &mut Call, pd: Pdn, ah: Ahn);

    /// Creates a basic SRQ, and returns its number and the sizes granted.
    fn create_srq(&mut self, call: &mut Call, pd: Pdn, attr: &SrqAttr) -> Result<(Srqn, SrqAttr)> {
        unsupported("SRQs")
    }
    /// Modifies an SRQ.
    fn modify_srq(
        &mut self,
        call: &mut Call,
        srq: Srqn,
        attr: &SrqAttr,
        mask: SrqAttrMask,
    ) -> Result<()> {
        unsupported("SRQs")
    }
    /// Queries an SRQ.
    fn query_srq(&mut self, call: &mut Call, srq: Srqn) -> Result<SrqAttr> {
        unsupported("SRQs")
    }
    /// Posts receives to an SRQ by command.
    fn post_srq_recv(&mut self, call: &mut Call, srq: Srqn, requests: &[RecvWr]) -> Posted {
        unsupported_post("SRQs")
    }
    /// Destroys an SRQ.
    fn destroy_srq(&mut self, call: &mut Call, srq: Srqn) {}

    /// What an attribute in the driver's namespace carries in an ioctl method, if the driver knows it.
    fn attribute_kind(&self, method: Method, attribute: u16) -> Option<AttrKind> {
        None
    }
    /// Runs a method in the driver's namespace on a region. Attribute 0x1000 was its handle.
    fn region_method(
        &mut self,
        call: &mut Call,
        method: u16,
        key: Key,
        attrs: &mut [DriverAttr],
    ) -> Result<()> {
        Err(refusal!(EPROTONOSUPPORT, "this driver has no region method {method:#x}"))
    }

    /// A device's completion counters.
    fn completion_counters(&mut self, node: NodeId) -> Result<Box<dyn CompletionCounters + '_>> {
        unsupported("completion counters")
    }
}

/// The commands on one device's completion counters.
pub trait CompletionCounters {
    /// Their limits.
    fn caps(&self) -> CounterCaps;
    /// Creates one.
    fn create(&mut self, attrs: &[DriverAttr]) -> Result<CounterNumber>;
    /// Sets or raises one of a counter's values.
    fn modify(&mut self, counter: CounterNumber, how: CounterEdit, value: u64) -> Result<()>;
    /// Attaches one to operations of a QP that have none yet. The mask is not empty.
    fn attach(&mut self, counter: CounterNumber, qp: Qpn, operations: CountedOps) -> Result<()>;
    /// Destroys one that no QP uses.
    fn destroy(&mut self, counter: CounterNumber);
}

/// Which of a counter's values to change, and how.
pub type CounterEdit = (CounterEntry, CounterChange);
