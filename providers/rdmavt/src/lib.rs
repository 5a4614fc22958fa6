//! The libibverbs provider for devices that the kernel drives through rdmavt: hfi1 and qib.
//!
//! rdmavt runs the transports in the kernel. Completions and receives pass through rings in mapped
//! memory, with no system call. Sends are a system call, and the saving is in making one for a
//! whole list.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod batch;
mod completion_queue;
mod iterator;
mod probes;
mod qp_table;
mod queue_pair;
mod receive_queue;
mod ring;
mod send_queue;
mod shared_receive_queue;
mod submission;

use core::ffi::CStr;
use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use ferrule_abi::rdmavt::{self, Driver};
use ferrule_abi::uverbs::DriverId;
use ferrule_abi::verbs::driver::MatchEntry;
use ferrule_abi::verbs::{EventType, QpAttr, QpCap, QpState, QpType, SrqAttr, SrqAttrMask, Wc};
use ferrule_core::boundary::{Ops, Posted, RecvWr, SendWr};
use ferrule_core::kernel::{DriverData, Kernel};
use ferrule_core::objects::{Context, CqRequest, Hold, Pd, QpChange, QpRequest};
use ferrule_core::{Provider, Result, SharedReceiveQueues};

use crate::completion_queue::{CompletionQueue, Cq};
use crate::qp_table::QpTable;
use crate::queue_pair::{Qp, QueuePair};
use crate::shared_receive_queue::{SharedReceiveQueue, Srq};

/// A family of adapters. Each has a library of its own, under the name that libibverbs looks for.
pub trait Adapter: Sync + 'static {
    /// The provider's name.
    const NAME: &'static CStr;
    /// The kernel driver, which decides the PCI ids and the opcodes.
    const DRIVER: Driver;
}

/// An open device of family `A`.
pub struct Rdmavt<A> {
    qps: QpTable,
    adapter: PhantomData<A>,
}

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

    type Cq = CompletionQueue;
    type Qp = QueuePair;
    type PdReply = ();
    type AhReply = ();

    fn open(kernel: &'static Kernel) -> Result<Self> {
        kernel.get_context(DriverData::none())?;
        Ok(Self { qps: QpTable::new(), adapter: PhantomData })
    }

    fn add_ops(ops: &mut Ops<Self>) {
        ops.multicast();
        ops.shared_receive_queues();
    }

    fn firmware_version(raw: u64, text: &mut dyn fmt::Write) -> fmt::Result {
        write!(text, "{}.{}.{}", (raw >> 32) as u16, (raw >> 16) as u16, raw as u16)
    }

    fn create_cq(context: &'static Context<Self>, request: &CqRequest<'_>) -> Result<Hold<Cq>> {
        completion_queue::create(context, request)
    }

    #[inline(always)]
    fn try_poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
        completion_queue::try_poll(cq, out)
    }

    #[inline(always)]
    fn poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        completion_queue::poll(cq, out).map(|count| count as usize)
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
        queue_pair::create(context, request)
    }

    fn modify_qp(qp: &Qp, change: &QpChange) -> Result<()> {
        receive_queue::modify(qp, change)
    }

    fn qp_queried(qp: &Qp, attr: &QpAttr) {
        if attr.qp_state == QpState::ERR {
            receive_queue::suspect_failure(qp);
        }
    }

    fn qp_event(qp: &Qp, _event: EventType) {
        receive_queue::suspect_failure(qp);
    }

    fn destroy_qp(qp: &Qp, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        destroy().map(|()| qp.table.remove(qp))
    }

    #[inline(always)]
    fn post_send<'a>(qp: &Qp, first: SendWr<'a, Self>) -> Posted<SendWr<'a, Self>> {
        send_queue::post(qp, first)
    }

    #[inline(always)]
    fn try_post_recv(qp: &Qp, first: RecvWr<'_>) -> bool {
        receive_queue::try_post(qp, first.and_following()).is_some()
    }

    #[inline(always)]
    fn post_recv<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
        receive_queue::post(qp, first)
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

    #[inline(always)]
    fn post_srq_recv<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
        shared_receive_queue::post(srq, first)
    }
}
