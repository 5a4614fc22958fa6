//! The provider's answer to each verb that `ferrule_core` leaves to it.

use std::ffi::CStr;
use std::fmt;
use std::mem::MaybeUninit;

use ferrule_abi::efa::command::{AllocPdResponse, CreateAhResponse, DeviceCaps};
use ferrule_abi::efa::{self, PCI_DEVICES, PCI_VENDOR, io};
use ferrule_abi::uverbs::DriverId;
use ferrule_abi::verbs::driver::MatchEntry;
use ferrule_abi::verbs::{
    DataInOrder, DeviceAttrEx, QpCap, QpInitMask, QpType, SendOps, Wc, WrOpcode,
};
use ferrule_core::boundary::{Ops, Posted, RecvWr, SendWr};
use ferrule_core::kernel::Kernel;
use ferrule_core::objects::{Context, CqRequest, Hold, QpChange, QpRequest};
use ferrule_core::{Provider, Result, bail, refuse};

use crate::cq::{self, CompletionQueue, Cq, CqOptions};
use crate::device::{Device, Efa};
use crate::qp::{self, Qp, QpOptions, QueuePair};
use crate::rc;

impl Provider for Efa {
    const NAME: &'static CStr = c"efa";
    const DRIVER: DriverId = DriverId::EFA;
    const ABI_VERSION: u32 = efa::KERNEL_ABI_VERSION;
    const MATCHES: &'static [MatchEntry] = &{
        let mut table = [MatchEntry::END; PCI_DEVICES.len() + 2];
        table[0] = MatchEntry::driver(DriverId::EFA);
        let mut index = 0;
        while index < PCI_DEVICES.len() {
            table[index + 1] = MatchEntry::pci(PCI_VENDOR, PCI_DEVICES[index]);
            index += 1;
        }
        table
    };

    type Cq = CompletionQueue;
    type Qp = QueuePair;
    type PdReply = AllocPdResponse;
    type AhReply = CreateAhResponse;

    fn open(kernel: &'static Kernel) -> Result<Self> {
        let device = Device::open(kernel)?;
        Ok(Self { device, layer: rc::open(kernel, device)?, was_queried: false.into() })
    }

    fn add_ops(ops: &mut Ops<Self>) {
        ops.completion_counters();
        if rc::is_on() {
            rc::install(ops);
        }
    }

    fn firmware_version(raw: u64, text: &mut dyn fmt::Write) -> fmt::Result {
        let [a, b, c, d, ..] = raw.to_le_bytes();
        write!(text, "{a}.{b}.{c}.{d}")
    }

    fn adjust_limits(&self, attr: &mut DeviceAttrEx) {
        let fits = self.device.max_llq_size / io::WQE_SIZE as u32;
        attr.orig_attr.max_qp_wr = attr.orig_attr.max_qp_wr.min(fits);
    }

    fn check_cq_features(&self, request: &CqRequest<'_>) -> Result<()> {
        cq::check(&self.device, request)
    }

    fn create_cq(context: &'static Context<Self>, request: &CqRequest<'_>) -> Result<Hold<Cq>> {
        cq::create(context, request, CqOptions::default())
    }

    fn try_poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
        cq::try_poll(cq, out)
    }

    fn poll_cq(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        cq::poll(cq, out)
    }

    fn arm_cq(cq: &Cq, solicited_only: bool) -> Result<()> {
        cq.arm(solicited_only)
    }

    fn cq_event(cq: &Cq) {
        cq.count_event();
    }

    fn check_qp_type(qp_type: QpType) -> Result<()> {
        if qp_type == QpType::UD {
            return Ok(());
        }
        Err(refuse!(
            EOPNOTSUPP,
            "the QP type is {qp_type}, and EFA offers only UD and SRD; for SRD call \
             efadv_create_qp_ex, and for RC set FERRULE_EFA_RC=1 at both ends"
        ))
    }

    fn check_qp_features(
        &self,
        qp_type: QpType,
        mask: QpInitMask,
        send_ops: SendOps,
    ) -> Result<()> {
        if mask.contains(QpInitMask::CREATE_FLAGS) {
            bail!(EOPNOTSUPP, "EFA has no creation flags; clear CREATE_FLAGS in comp_mask");
        }
        // A missing PD is the graver fault, and is reported next.
        if mask.contains(QpInitMask::PD) {
            self.device.check_operations(qp_type, send_ops)
        } else {
            Ok(())
        }
    }

    fn create_qp(
        context: &'static Context<Self>,
        request: &QpRequest<'_, Self>,
    ) -> Result<(Hold<Qp>, QpCap)> {
        qp::create(context, request, QpOptions::default())
    }

    fn modify_qp(qp: &Qp, change: &QpChange) -> Result<()> {
        qp::modify(qp, change)
    }

    fn destroy_qp(qp: &Qp, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        qp::destroy(qp, destroy)
    }

    fn data_in_order(qp: &Qp, _opcode: WrOpcode) -> DataInOrder {
        match qp.device.caps.contains(DeviceCaps::DATA_POLLING_128) {
            true => DataInOrder::ALIGNED_128_BYTES,
            false => DataInOrder::empty(),
        }
    }

    fn try_post_send(qp: &Qp, first: SendWr<'_, Self>) -> bool {
        qp::send::try_post(qp, first).is_some()
    }

    fn post_send<'a>(qp: &Qp, first: SendWr<'a, Self>) -> Posted<SendWr<'a, Self>> {
        qp::send::post(qp, first)
    }

    fn try_post_recv(qp: &Qp, first: RecvWr<'_>) -> bool {
        qp::receive::try_post(qp, first).is_some()
    }

    fn post_recv<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
        qp::receive::post(qp, first)
    }
}
