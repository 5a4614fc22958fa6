//! The libibverbs provider for Soft-RoCE.
//!
//! rdma_rxe runs the transports in the kernel, over any Ethernet interface. Requests and completions
//! pass through rings in mapped memory. One system call tells the kernel of a list or batch of sends.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod address;
mod batch;
mod completion_queue;
mod queue_pair;
mod receive_queue;
mod ring;
mod send_queue;
mod shared_receive_queue;

use core::ffi::CStr;
use core::mem::MaybeUninit;

use ferrule_abi::rxe;
use ferrule_abi::uverbs::DriverId;
use ferrule_abi::verbs::driver::MatchEntry;
use ferrule_abi::verbs::{
    AhAttr, EventType, QpAttr, QpCap, QpState, QpType, SrqAttr, SrqAttrMask, Wc,
};
use ferrule_core::boundary::{Ops, Posted, RecvWr, SendWr};
use ferrule_core::kernel::{DriverData, Kernel};
use ferrule_core::objects::{Context, CqRequest, Hold, Pd, QpChange, QpRequest};
use ferrule_core::{Provider, Result, SharedReceiveQueues};

use crate::address::Address;
use crate::completion_queue::{CompletionQueue, Cq};
use crate::queue_pair::{Qp, QpTable, QueuePair};
use crate::shared_receive_queue::{SharedReceiveQueue, Srq};

ferrule_core::probes!(ferrule_rxe);
ferrule_core::register!(Rxe);

/// An open device.
struct Rxe {
    qps: QpTable,
}

impl Provider for Rxe {
    const NAME: &'static CStr = c"rxe";
    const DRIVER: DriverId = DriverId::RXE;
    const ABI_VERSION: u32 = rxe::ABI_VERSION;
    // Without RDMA netlink, libibverbs knows a device only by its name.
    const MATCHES: &'static [MatchEntry] = &[
        MatchEntry::driver(DriverId::RXE),
        MatchEntry::modalias(c"rdma_device:*Nrxe*"),
        MatchEntry::END,
    ];

    type Cq = CompletionQueue;
    type Qp = QueuePair;
    type PdReply = ();
    type AhReply = Address;

    fn open(kernel: &'static Kernel) -> Result<Self> {
        kernel.get_context(DriverData::none())?;
        Ok(Self { qps: QpTable::default() })
    }

    fn add_ops(ops: &mut Ops<Self>) {
        ops.memory_windows();
        ops.multicast();
        ops.shared_receive_queues();
    }

    fn address_created(kernel: &Kernel, attr: &AhAttr, address: &mut Address) -> Result<()> {
        if address.reply.ah_num == 0 {
            address.vector = address::vector(kernel, attr)?;
        }
        Ok(())
    }

    fn check_cq_features(&self, request: &CqRequest<'_>) -> Result<()> {
        request.check_is_standard()
    }

    fn create_cq(context: &'static Context<Self>, request: &CqRequest<'_>) -> Result<Hold<Cq>> {
        completion_queue::create(context, request)
    }

    #[inline]
    fn try_poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
        completion_queue::try_poll(cq, out)
    }

    #[inline]
    fn poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        completion_queue::poll(cq, out)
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
        queue_pair::create(&context.qps, request)
    }

    fn modify_qp(qp: &Qp, change: &QpChange) -> Result<()> {
        queue_pair::modify(qp, change)
    }

    fn qp_queried(qp: &Qp, attr: &mut QpAttr) {
        if attr.qp_state == QpState::ERR {
            queue_pair::suspect_failure(qp);
        }
    }

    fn qp_event(qp: &Qp, event: EventType) {
        if matches!(event, EventType::QP_FATAL | EventType::QP_REQ_ERR | EventType::QP_ACCESS_ERR) {
            queue_pair::suspect_failure(qp);
        }
    }

    fn destroy_qp(qp: &Qp, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        destroy().map(|()| queue_pair::retire(qp))
    }

    #[inline(always)]
    fn post_send<'a>(qp: &Qp, first: SendWr<'a, Self>) -> Posted<SendWr<'a, Self>> {
        send_queue::post(qp, first)
    }

    #[inline]
    fn try_post_recv(qp: &Qp, first: RecvWr<'_>) -> bool {
        queue_pair::try_post_recv(qp, first)
    }

    fn post_recv<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
        queue_pair::post_recv(qp, first)
    }
}

impl SharedReceiveQueues for Rxe {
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
