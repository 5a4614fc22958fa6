//! The verbs that the layer answers, as a provider of its own, so that the core's entries serve it.
//!
//! It shares the native provider's context and CQs, and has its own QPs and SRQs.

mod batch;
mod cq;
mod post;
mod qp;
mod srq;

use std::ffi::CStr;
use std::fmt;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::uverbs::DriverId;
use ferrule_abi::verbs::driver::MatchEntry;
use ferrule_abi::verbs::{
    DeviceAttrEx, PortAttr, QpAttr, QpAttrMask, QpCap, QpInitMask, QpType, SendOps, Wc,
};
use ferrule_core::boundary::{Ops, Posted, RecvWr, SendWr};
use ferrule_core::kernel::Kernel;
use ferrule_core::objects::{Context, CqRequest, Hold, QpChange, QpRequest};
use ferrule_core::{Provider, Result, refuse};
use ferrule_efa_rc::{MAX_MESSAGE, MAX_RD_ATOMIC, MAX_SGE};
use qp::{Qp, UserQp};

use super::layer::Layer;
use crate::cq::Cq;
use crate::device::Efa;

/// `IBV_ATOMIC_HCA`.
const ATOMIC_AMONG_QPS: u32 = 1;
/// `IBV_DEVICE_RC_RNR_NAK_GEN` and `IBV_DEVICE_SRQ_RESIZE`.
const RC_FLAGS: u32 = 1 << 12 | 1 << 13;
/// `IBV_LINK_LAYER_ETHERNET`, which tells programs to address a peer by its GID.
const ETHERNET: u8 = 2;
/// The seven operations that every RC QP has.
const OPERATIONS: SendOps = SendOps(0x7f);

/// A device that has the layer.
#[repr(transparent)]
pub struct Rc(Efa);

impl Rc {
    pub fn layer(&self) -> &Layer {
        let layer = self.0.layer.as_ref().and_then(|layer| layer.downcast_ref());
        layer.unwrap_or_else(|| unreachable!("a context with the layer's entries has the layer"))
    }
}

fn at_most(name: &'static str, value: u32, limit: u32) -> Result<()> {
    if value <= limit {
        return Ok(());
    }
    Err(refuse!(EINVAL, "{name} is {value}, and RC's limit is {limit}; ask for no more than that"))
}

impl Provider for Rc {
    const NAME: &'static CStr = Efa::NAME;
    const DRIVER: DriverId = Efa::DRIVER;
    const ABI_VERSION: u32 = Efa::ABI_VERSION;
    const MATCHES: &'static [MatchEntry] = Efa::MATCHES;

    type Cq = <Efa as Provider>::Cq;
    type Qp = UserQp;
    type PdReply = <Efa as Provider>::PdReply;
    type AhReply = <Efa as Provider>::AhReply;

    fn open(kernel: &'static Kernel) -> Result<Self> {
        Efa::open(kernel).map(Self)
    }

    fn add_ops(ops: &mut Ops<Self>) {
        ops.shared_receive_queues();
    }

    fn firmware_version(raw: u64, text: &mut dyn fmt::Write) -> fmt::Result {
        Efa::firmware_version(raw, text)
    }

    fn adjust_limits(&self, attr: &mut DeviceAttrEx) {
        self.0.adjust_limits(attr);
        let basic = &mut attr.orig_attr;
        (basic.max_sge, basic.max_sge_rd, basic.max_srq_sge) = (MAX_SGE, MAX_SGE, MAX_SGE);
        (basic.max_srq, basic.max_srq_wr) = (basic.max_qp, srq::MAX_SRQ_WR);
        basic.max_qp_rd_atom = MAX_RD_ATOMIC.into();
        basic.max_qp_init_rd_atom = MAX_RD_ATOMIC.into();
        basic.max_res_rd_atom = basic.max_qp * basic.max_qp_rd_atom;
        basic.atomic_cap = ATOMIC_AMONG_QPS;
        basic.device_cap_flags |= RC_FLAGS;
    }

    fn adjust_port(&self, attr: &mut PortAttr) {
        // libfabric takes `max_msg_sz` for SRD's MTU.
        if !self.0.was_queried.load(Relaxed) {
            (attr.max_msg_sz, attr.link_layer) = (MAX_MESSAGE, ETHERNET);
        }
    }

    fn check_cq_features(&self, request: &CqRequest<'_>) -> Result<()> {
        self.0.check_cq_features(&CqRequest { channel: None, ..*request })
    }

    fn create_cq(context: &'static Context<Self>, request: &CqRequest<'_>) -> Result<Hold<Cq>> {
        cq::create(context.layer(), request)
    }

    fn try_poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
        cq::try_poll(cq, out)
    }

    fn poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        cq::poll(cq, out)
    }

    fn arm_cq(cq: &Cq, solicited_only: bool) -> Result<()> {
        cq::arm(cq, solicited_only)
    }

    fn cq_event(cq: &Cq) {
        cq::note_event(cq);
    }

    fn destroy_cq(cq: &Cq, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        cq::destroy(cq, destroy)
    }

    /// Other types never come here.
    fn check_qp_type(_: QpType) -> Result<()> {
        Ok(())
    }

    fn check_qp_features(&self, _: QpType, _: QpInitMask, send_ops: SendOps) -> Result<()> {
        let lacking = send_ops - OPERATIONS;
        if lacking.is_empty() {
            return Ok(());
        }
        Err(refuse!(EOPNOTSUPP, "RC on EFA lacks {lacking}; clear it in send_ops_flags"))
    }

    fn create_qp(
        context: &'static Context<Self>,
        request: &QpRequest<'_, Self>,
    ) -> Result<(Hold<Qp>, QpCap)> {
        qp::create(context.layer(), &context.0.device, request)
    }

    fn modify_qp(qp: &Qp, change: &QpChange) -> Result<()> {
        qp::modify(qp, change)
    }

    fn query_qp(qp: &Qp, _: QpAttrMask) -> Result<(QpAttr, bool)> {
        qp::query(qp)
    }

    fn destroy_qp(qp: &Qp, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        qp::destroy(qp);
        destroy()
    }

    fn post_send<'a>(qp: &Qp, first: SendWr<'a, Self>) -> Posted<SendWr<'a, Self>> {
        post::sends(qp, first)
    }

    fn post_recv<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
        post::receives(qp, first)
    }
}
