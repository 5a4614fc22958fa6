//! The libibverbs provider for devices that the kernel drives through rdmavt: hfi1 and qib.
//!
//! rdmavt runs the transports in the kernel. Completions and receives pass through rings in mapped
//! memory, with no system call. Sends are a system call, and the saving is in making one for a
//! whole list.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod batch;
mod completion_queue;
mod device;
mod draft;
mod iterator;
mod occupancy;
mod pinning;
mod queue_pair;
mod receive_queue;
mod ring;
mod send_queue;
mod shared_receive_queue;
mod stale_count;
mod submission;
mod validation;

use core::ffi::CStr;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

pub use device::{Adapter, Rdmavt};
use ferrule_abi::rdmavt::{self, Driver};
use ferrule_abi::uverbs::DriverId;
use ferrule_abi::verbs::driver::MatchEntry;
use ferrule_abi::verbs::{EventType, QpAttr, QpCap, QpState, QpType, SrqAttr, SrqAttrMask, Wc};
use ferrule_core::boundary::{Ops, Posted, RecvWr, SendWr};
use ferrule_core::kernel::{DriverData, Kernel};
use ferrule_core::objects::{Context, CqRequest, Hold, Pd, QpChange, QpRequest, Region};
use ferrule_core::table::Table;
use ferrule_core::{Provider, Result, SharedReceiveQueues};

use crate::completion_queue::{CompletionQueue, Cq};
use crate::queue_pair::{Qp, QueuePair};
use crate::shared_receive_queue::{SharedReceiveQueue, Srq};

ferrule_core::probes!(ferrule_rdmavt);

/// The driver id, each PCI id, then as many end markers as there is room for.
const fn matches(driver: Driver) -> [MatchEntry; 8] {
    let mut table = [MatchEntry::END; 8];
    table[0] = MatchEntry::driver(driver.id());
    let ids = driver.pci_ids();
    assert!(ids.len() + 2 <= table.len());
    let mut index = 0;
    while index < ids.len() {
        table[index + 1] = MatchEntry::pci(ids[index].0, ids[index].1);
        index += 1;
    }
    table
}

impl<A: Adapter> Provider for Rdmavt<A> {
    const NAME: &'static CStr = A::NAME;
    const DRIVER: DriverId = A::DRIVER.id();
    const ABI_VERSION: u32 = rdmavt::ABI_VERSION;
    const MATCHES: &'static [MatchEntry] = &matches(A::DRIVER);
    const VENDOR_SYMBOL: Option<&'static CStr> = A::VENDOR_SYMBOL;

    type Cq = CompletionQueue;
    type Qp = QueuePair;
    type PdReply = ();
    type AhReply = ();

    fn open(kernel: &'static Kernel) -> Result<Self> {
        kernel.get_context(DriverData::none())?;
        Ok(Self { qps: Table::default(), regions: Table::default(), adapter: PhantomData })
    }

    fn add_ops(ops: &mut Ops<Self>) {
        ops.multicast();
        ops.shared_receive_queues();
    }

    fn release_pinned_memory() -> bool {
        pinning::release_idle_rings()
    }

    fn region_registered(&self, lkey: u32, region: Region) -> Result<()> {
        self.regions.insert(lkey, region)
    }

    fn region_deregistered(&self, lkey: u32) {
        self.regions.remove_if(lkey, |_| true);
    }

    fn create_cq(context: &'static Context<Self>, request: &CqRequest<'_>) -> Result<Hold<Cq>> {
        completion_queue::create::<Self>(context.kernel(), &context.qps, request)
    }

    #[inline]
    fn try_poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
        completion_queue::try_poll(cq, out)
    }

    #[inline]
    fn poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        completion_queue::poll(cq, out).map(<[Wc]>::len)
    }

    fn arm_cq(cq: &Cq, solicited_only: bool) -> Result<()> {
        cq.request_notification(solicited_only)
    }

    fn resize_cq(cq: &Cq, depth: u32) -> Result<()> {
        completion_queue::resize(cq, depth)
    }

    fn check_qp_type(qp_type: QpType) -> Result<()> {
        queue_pair::check_type(qp_type)
    }

    fn create_qp(
        context: &'static Context<Self>,
        request: &QpRequest<'_, Self>,
    ) -> Result<(Hold<Qp>, QpCap)> {
        queue_pair::create(A::DRIVER, &context.qps, &context.regions, request)
    }

    fn modify_qp(qp: &Qp, change: &QpChange) -> Result<()> {
        queue_pair::modify::<Self>(qp, change)
    }

    fn qp_queried(qp: &Qp, attr: &mut QpAttr) {
        attr.cap.max_inline_data = qp.extension.as_ref().map_or(0, |it| it.max_inline_data);
        if attr.qp_state == QpState::ERR {
            queue_pair::suspect_failure(qp);
        }
    }

    fn qp_event(qp: &Qp, _event: EventType) {
        queue_pair::suspect_failure(qp);
    }

    fn destroy_qp(qp: &Qp, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        destroy().map(|()| queue_pair::retire(qp))
    }

    #[inline]
    fn post_send<'a>(qp: &Qp, first: SendWr<'a, Self>) -> Posted<SendWr<'a, Self>> {
        if qp.extension.is_some() {
            return batch::post_send(qp, first);
        }
        send_queue::post(qp, &qp.sends, first)
    }

    #[inline]
    fn try_post_recv(qp: &Qp, first: RecvWr<'_>) -> bool {
        queue_pair::try_post_recv(qp, first)
    }

    fn post_recv<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
        queue_pair::post_recv(qp, first)
    }
}

impl<A: Adapter> SharedReceiveQueues for Rdmavt<A> {
    type Srq = SharedReceiveQueue;

    fn create_srq(_: &'static Context<Self>, pd: &Pd, attr: &mut SrqAttr) -> Result<Hold<Srq>> {
        shared_receive_queue::create(pd, attr)
    }

    fn modify_srq(srq: &Srq, attr: SrqAttr, mask: SrqAttrMask) -> Result<()> {
        shared_receive_queue::modify(srq, attr, mask)
    }

    #[inline]
    fn try_post_srq_recv(srq: &Srq, first: RecvWr<'_>) -> bool {
        shared_receive_queue::try_post(srq, first)
    }

    fn post_srq_recv<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
        shared_receive_queue::post(srq, first)
    }
}
