//! What a provider supplies.

use core::ffi::CStr;
use core::fmt;
use core::mem::MaybeUninit;

use ferrule_abi::uverbs::DriverId;
use ferrule_abi::uverbs::ioctl::CounterEntry;
use ferrule_abi::verbs::driver::MatchEntry;
use ferrule_abi::verbs::{
    AhAttr, CompCntrInitAttr, DataInOrder, DeviceAttrEx, EventType, PortAttr, QpAttr, QpAttrMask,
    QpCap, QpInitMask, QpType, SendOps, SrqAttr, SrqAttrMask, Wc, WrOpcode,
};

use crate::boundary::{Ops, Posted, RecvWr, SendWr};
use crate::kernel::{Kernel, Reply};
use crate::objects::{
    Context, Counter, Cq, CqRequest, Hold, Pd, Qp, QpChange, QpRequest, Region, Srq,
};
use crate::{Result, refuse};

/// A provider, implemented by the state that it keeps for an open device.
///
/// Protection, thread and parent domains, regions, address handles, queries and the kernel's half
/// of every destroy are the same for all providers, and need no code here.
///
/// Each post and poll has a general method, and may have one short cut, whose name starts with
/// `try_`. That serves the commonest case without making a call. Any other case, and every error,
/// it leaves untouched for the general method.
///
/// A `&'static Context` lives until `ibv_close_device`, after which the application may use
/// none of the objects that could have kept it.
pub trait Provider: Sized + Sync + 'static {
    /// The name under which libibverbs knows the provider.
    const NAME: &'static CStr;
    /// The kernel driver.
    const DRIVER: DriverId;
    /// The version of the driver's own ABI.
    const ABI_VERSION: u32;
    /// The devices to serve, ending in [`MatchEntry::END`]. The driver id must be among them, or
    /// a C provider that has it wins.
    const MATCHES: &'static [MatchEntry];

    /// A function that only the adapter vendor's own plugin has. Programs that call it need that
    /// plugin to serve the device, so where it is installed this provider stands aside.
    const VENDOR_SYMBOL: Option<&'static CStr> = None;

    /// What the provider keeps for a CQ.
    type Cq: Sync;
    /// What the provider keeps for a QP.
    type Qp: Sync;
    /// The driver's part of the reply to `ALLOC_PD`.
    type PdReply: Reply;
    /// The driver's part of the reply to `CREATE_AH`, which is kept with the address handle.
    type AhReply: Reply + Sync;

    /// Opens a device, starting with [`Kernel::get_context`].
    fn open(kernel: &'static Kernel) -> Result<Self>;

    /// Adds the optional groups of verbs that the provider has.
    fn add_ops(_ops: &mut Ops<Self>) {}

    /// Writes the firmware's version as people know it.
    fn firmware_version(raw: u64, text: &mut dyn fmt::Write) -> fmt::Result {
        write!(text, "{}.{}.{}", (raw >> 32) as u16, (raw >> 16) as u16, raw as u16)
    }

    /// Lowers limits that the kernel reports but the provider can't reach.
    fn adjust_limits(&self, _attr: &mut DeviceAttrEx) {}

    /// `ibv_query_port` is about to return `attr`.
    fn adjust_port(&self, _attr: &mut PortAttr) {}

    /// `ibv_query_port_speed`.
    fn port_speed(context: &Context<Self>, port: u32) -> Result<u64> {
        context.kernel().port_speed(port)
    }

    /// `ibv_reg_mr` has failed with `ENOMEM`. Returns whether the provider has unpinned memory of
    /// its own, so that a second try may succeed.
    fn release_pinned_memory() -> bool {
        false
    }

    /// `ibv_reg_mr` is about to return a region. An error undoes the registration.
    fn region_registered(&self, _lkey: u32, _region: Region) -> Result<()> {
        Ok(())
    }

    /// `ibv_dereg_mr` has succeeded.
    fn region_deregistered(&self, _lkey: u32) {}

    /// `ibv_create_ah` is about to return an address handle. An error destroys it.
    fn address_created(_kernel: &Kernel, _attr: &AhAttr, _reply: &mut Self::AhReply) -> Result<()> {
        Ok(())
    }

    /// Refuses features that an extended CQ asks for, before its parent domain is examined.
    fn check_cq_features(&self, _request: &CqRequest<'_>) -> Result<()> {
        Ok(())
    }

    /// `ibv_create_cq` and `ibv_create_cq_ex`.
    fn create_cq(
        context: &'static Context<Self>,
        request: &CqRequest<'_>,
    ) -> Result<Hold<Cq<Self>>>;

    /// The short cut for [`poll_cq`](Self::poll_cq). An empty poll should take no lock and store
    /// nothing.
    fn try_poll_cq(_cq: &Cq<Self>, _out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
        None
    }

    /// `ibv_poll_cq`. Returns how many of `out`, which is not empty, it filled.
    fn poll_cq(cq: &Cq<Self>, out: &mut [MaybeUninit<Wc>]) -> Result<usize>;

    /// `ibv_req_notify_cq`.
    fn arm_cq(cq: &Cq<Self>, solicited_only: bool) -> Result<()>;

    /// The application has read a completion event of `cq`.
    fn cq_event(_cq: &Cq<Self>) {}

    /// `ibv_resize_cq`.
    fn resize_cq(_cq: &Cq<Self>, depth: u32) -> Result<()> {
        Err(refuse!(EOPNOTSUPP, "this device can't resize a CQ; create one of {depth} entries"))
    }

    /// `ibv_destroy_cq`: must call `destroy`, which is the kernel's half, or refuse.
    fn destroy_cq(_cq: &Cq<Self>, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        destroy()
    }

    /// Refuses a type of QP that `ibv_create_qp` can't make, before anything else is examined.
    fn check_qp_type(qp_type: QpType) -> Result<()>;

    /// Refuses features that an extended QP asks for, before its domain and CQs are examined.
    fn check_qp_features(
        &self,
        _qp_type: QpType,
        _mask: QpInitMask,
        _send_ops: SendOps,
    ) -> Result<()> {
        Ok(())
    }

    /// `ibv_create_qp` and `ibv_create_qp_ex`. Also returns the capacities that were granted.
    fn create_qp(
        context: &'static Context<Self>,
        request: &QpRequest<'_, Self>,
    ) -> Result<(Hold<Qp<Self>>, QpCap)>;

    /// `ibv_modify_qp`: must call [`Qp::modify`].
    fn modify_qp(qp: &Qp<Self>, change: &QpChange) -> Result<()>;

    /// `ibv_query_qp`. Also returns whether the QP signals every send.
    fn query_qp(qp: &Qp<Self>, mask: QpAttrMask) -> Result<(QpAttr, bool)> {
        qp.query(mask)
    }

    /// `ibv_query_qp` is about to return `attr`.
    fn qp_queried(_qp: &Qp<Self>, _attr: &mut QpAttr) {}

    /// The application has read an asynchronous event of `qp`.
    fn qp_event(_qp: &Qp<Self>, _event: EventType) {}

    /// `ibv_destroy_qp`: must call `destroy`, which is the kernel's half, and if that succeeds let
    /// go of every [`Hold`] of the QP.
    fn destroy_qp(_qp: &Qp<Self>, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        destroy()
    }

    /// `ibv_query_qp_data_in_order`.
    fn data_in_order(_qp: &Qp<Self>, _opcode: WrOpcode) -> DataInOrder {
        DataInOrder::empty()
    }

    /// The short cut for [`post_send`](Self::post_send). Posts the whole list, or nothing.
    fn try_post_send(_qp: &Qp<Self>, _first: SendWr<'_, Self>) -> bool {
        false
    }

    /// The short cut for [`post_recv`](Self::post_recv). Posts the whole list, or nothing.
    fn try_post_recv(_qp: &Qp<Self>, _first: RecvWr<'_>) -> bool {
        false
    }

    /// `ibv_post_send`.
    fn post_send<'a>(qp: &Qp<Self>, first: SendWr<'a, Self>) -> Posted<SendWr<'a, Self>>;

    /// `ibv_post_recv`.
    fn post_recv<'a>(qp: &Qp<Self>, first: RecvWr<'a>) -> Posted<RecvWr<'a>>;
}

/// Shared receive queues. Turned on by [`Ops::shared_receive_queues`].
pub trait SharedReceiveQueues: Provider {
    /// What the provider keeps for an SRQ.
    type Srq: Sync;

    /// `ibv_create_srq`. Leaves what was granted in `attr`.
    fn create_srq(
        context: &'static Context<Self>,
        pd: &Pd,
        attr: &mut SrqAttr,
    ) -> Result<Hold<Srq<Self>>>;

    /// `ibv_query_srq`.
    fn query_srq(srq: &Srq<Self>) -> Result<SrqAttr> {
        srq.query()
    }

    /// `ibv_destroy_srq`: must call `destroy`, which is the kernel's half, or refuse.
    fn destroy_srq(_srq: &Srq<Self>, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        destroy()
    }

    /// `ibv_modify_srq`.
    fn modify_srq(srq: &Srq<Self>, attr: SrqAttr, mask: SrqAttrMask) -> Result<()>;

    /// The short cut for [`post_srq_recv`](Self::post_srq_recv). Posts the whole list, or nothing.
    fn try_post_srq_recv(_srq: &Srq<Self>, _first: RecvWr<'_>) -> bool {
        false
    }

    /// `ibv_post_srq_recv`.
    fn post_srq_recv<'a>(srq: &Srq<Self>, first: RecvWr<'a>) -> Posted<RecvWr<'a>>;
}

/// Completion counters. Turned on by [`Ops::completion_counters`].
pub trait CompletionCounters: Provider {
    /// What the provider keeps for a counter.
    type Counter: Sync;

    /// `ibv_create_comp_cntr`.
    fn create_counter(
        context: &'static Context<Self>,
        attr: &CompCntrInitAttr,
    ) -> Result<Hold<Counter<Self>>>;

    /// `ibv_read_comp_cntr` and `ibv_read_err_comp_cntr`.
    fn read_counter(counter: &Counter<Self>, entry: CounterEntry) -> Result<u64>;
}
