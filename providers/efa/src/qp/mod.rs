//! Queue pairs: their creation, RESET and destruction.

mod batch;
pub mod receive;
pub mod send;
pub mod shape;

use ferrule_abi::efa::command::{CreateQp, CreateQpResponse, DeviceCaps};
use ferrule_abi::efa::efadv::efadv_qp;
use ferrule_abi::efa::io::{MAX_RDMA_BUFFERS, MAX_SEND_BUFFERS};
use ferrule_abi::verbs::{QpCap, QpState};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Lock;
use ferrule_core::objects::{self, Context, Datagrams, Hold, New, Pd, QpChange, QpRequest};
use ferrule_core::semaphore::Semaphore;
use ferrule_core::{Errno, Result, bail, explain, refuse};
use shape::Shape;

use crate::cq::Cq;
use crate::device::{Device, Efa};
use crate::extension::Extension;
use crate::ports::{Llq, RawQueue, ReceiveMemory};
use crate::probes;
use crate::queue::cqe::Queue;
use crate::queue::receive::ReceiveQueue;
use crate::queue::refusal::Refusal;
use crate::queue::send::{FlagRule, Format, Limits, SendQueue};
use crate::queue::staging::Staging;
use crate::queue::table::Row;

/// An EFA QP.
pub type Qp = objects::Qp<Efa>;

/// One that no QP is ever in.
const NO_STATE: QpState = QpState(u32::MAX);

/// What `efadv_create_qp_ex` can add to a request.
#[derive(Clone, Copy, Default)]
pub struct QpOptions {
    /// Whether incoming RDMA writes with immediate data consume no receive.
    pub unsolicited_receives: bool,
    /// Whether RDMA writes may be inline.
    pub inline_write: bool,
    /// Whether the application will give processing hints.
    pub hints: bool,
    /// The service level.
    pub service_level: u8,
}

/// What the send queue's lock guards.
pub struct Sender {
    queue: SendQueue<Llq>,
    /// The `ibv_wr_*` batch.
    staging: Staging,
    /// Its first error, and how many requests came before that.
    failure: Option<(Refusal, usize)>,
    /// The QP's [`plain_send_state`](QueuePair::plain_send_state), until the batch has an error.
    plain_state: QpState,
}

/// A QP's two CQs.
struct Cqs {
    send: Hold<Cq>,
    receive: Hold<Cq>,
}

impl Cqs {
    fn tidy(&self) {
        self.send.completions.tidy();
        self.receive.completions.tidy();
    }
}

impl Drop for Cqs {
    fn drop(&mut self) {
        self.tidy();
    }
}

/// What we keep for a QP.
pub struct QueuePair {
    sender: Lock<Sender>,
    receiver: Lock<ReceiveQueue<'static, ReceiveMemory>>,
    /// The send queue's, then the receive queue's.
    rows: Lock<[Row; 2]>,
    /// Declared after the rows, so that it frees what they leave.
    cqs: Cqs,
    limits: Limits,
    /// The most buffers in a receive.
    receive_buffers: u32,
    /// The state in which the send queue's short cuts apply: RTS, or [`NO_STATE`].
    plain_send_state: QpState,
    /// The same for the receive queue.
    plain_receive_state: QpState,
    datagrams: Datagrams,
    /// The sizes of the rings.
    pub shape: Shape,
    /// The device that the QP is on.
    pub device: &'static Device,
    /// What `efadv_qp_from_ibv_qp_ex` returns.
    pub extension: Extension<efadv_qp>,
    /// The send queue, then the receive queue.
    raw: [RawQueue; 2],
    _domain: Option<Hold<Pd>>,
}

fn check(request: &QpRequest<'_, Efa>) -> Result<Datagrams> {
    if request.has_srq() {
        bail!(EINVAL, "EFA has no shared receive queues; set srq to NULL");
    }
    request.datagrams().ok_or_else(|| refuse!(EOPNOTSUPP, "EFA offers only UD and SRD"))
}

fn command(device: &Device, shape: &Shape, options: QpOptions) -> CreateQp {
    let wide_ids = device.caps.contains(DeviceCaps::SQ_64_BIT_REQ_ID);
    let flag = |wanted, flag| if wanted { flag } else { 0 };
    CreateQp {
        rq_ring_size: shape.receive_ring_size(),
        sq_ring_size: shape.send_ring_size(),
        driver_qp_type: CreateQp::DRIVER_TYPE_SRD,
        flags: flag(options.unsolicited_receives, CreateQp::WITH_UNSOLICITED_WRITE_RECV)
            | flag(wide_ids, CreateQp::WITH_SQ_64_BIT_REQ_ID),
        sl: options.service_level,
        ..Default::default()
    }
}

fn limits(device: &Device, request: &QpRequest<'_, Efa>, options: QpOptions) -> Limits {
    Limits {
        flags: FlagRule::new(request.signal_all),
        send_buffers: request.cap.max_send_sge.min(MAX_SEND_BUFFERS as u32),
        rdma_buffers: device.max_rdma_sge.min(MAX_RDMA_BUFFERS as u32),
        takes_a_buffer: request.cap.max_send_sge > 0 && device.max_rdma_sge > 0,
        inline_bytes: request.cap.max_inline_data,
        inline_write: options.inline_write,
        operations: request.send_ops.unwrap_or_default(),
    }
}

/// With RC switched on, `max_sge` is RC's. A program that asks that of a UD or SRD QP is granted
/// what the device has.
fn within_sges(efa: &Efa, cap: QpCap) -> QpCap {
    let lower = |asked: u32, limit: u16| match asked {
        ..=ferrule_efa_rc::MAX_SGE if efa.layer.is_some() => asked.min(limit.into()),
        _ => asked,
    };
    let max_send_sge = lower(cap.max_send_sge, efa.device.max_send_sge);
    QpCap { max_send_sge, max_recv_sge: lower(cap.max_recv_sge, efa.device.max_recv_sge), ..cap }
}

/// Creates a QP. Also returns the capacities that it has.
#[allow(unsafe_code, reason = "a ring is tied to its mapping, and a thread domain is a promise")]
pub fn create(
    context: &'static Context<Efa>,
    request: &QpRequest<'_, Efa>,
    options: QpOptions,
) -> Result<(Hold<Qp>, QpCap)> {
    let (kernel, device) = (context.kernel(), &context.device);
    let request = &request.with_cap(within_sges(context, request.cap));
    let datagrams = check(request)?;
    let shape = device.shape(request.cap, options.inline_write)?;
    let staged = if request.send_ops.is_some() { shape.send_depth } else { 0 };
    let staging = Staging::new(staged, shape.is_wide())?;

    let cap =
        QpCap { max_send_wr: shape.send_depth, max_recv_wr: shape.receive_depth, ..request.cap };
    let (command, mut reply) = (command(device, &shape, options), CreateQpResponse::default());
    let (mut qp, granted) =
        New::create_qp(&request.with_cap(cap), DriverData::new(&command, &mut reply))?;
    let number = qp.number();
    let number = u16::try_from(number)
        .map_err(|_| refuse!(EPROTO, "the kernel gave QP number {number}, which is too large"))?;
    // SAFETY: both go into one `ReceiveQueue`.
    let (descriptors, receive_memory) =
        unsafe { ReceiveMemory::map(kernel, &reply, shape.descriptors)? };
    let llq = Llq::map(kernel, &reply, shape.send_ring_size())?;

    let (send_cq, receive_cq) = (&request.send_cq.completions, &request.recv_cq.completions);
    let (send_ids, send_row) = send_cq.prepare(number, Queue::Send, shape.send_depth, false)?;
    let (receive_ids, receive_row) =
        receive_cq.prepare(number, Queue::Receive, shape.receive_depth, false)?;
    send_cq.begin(&send_row);
    receive_cq.begin(&receive_row);

    let raw = [llq.raw(), receive_memory.raw()];
    let has_long_ids = device.caps.contains(DeviceCaps::SQ_64_BIT_REQ_ID);
    let format = Format { has_long_ids, max_batch: shape.max_batch };
    let queue = SendQueue::new(llq, send_ids, format);
    let rts_if = |is_plain| if is_plain { QpState::RTS } else { NO_STATE };
    let plain_send_state = rts_if(cap.max_send_sge > 0 && !shape.is_wide());
    let sender = Sender { queue, staging, failure: None, plain_state: plain_send_state };
    let receiver = ReceiveQueue::new(descriptors, receive_memory, receive_ids);
    let sharing = request.pd.sharing();
    // SAFETY: the locks are taken only in calls on this QP.
    let (sender, receiver) =
        unsafe { (Lock::with_sharing(sharing, sender), Lock::with_sharing(sharing, receiver)) };
    if request.send_ops.is_some() {
        qp.set_batch::<batch::Builder>();
    }
    let qp = qp.finish(QueuePair {
        sender,
        receiver,
        rows: Lock::new([send_row, receive_row]),
        cqs: Cqs { send: request.send_cq.hold(), receive: request.recv_cq.hold() },
        limits: limits(device, request, options),
        receive_buffers: cap.max_recv_sge,
        plain_send_state,
        plain_receive_state: rts_if(cap.max_recv_sge > 0),
        datagrams,
        shape,
        device,
        extension: Extension::new(batch::extension(options.hints && request.send_ops.is_some())),
        raw,
        _domain: request.pd.hold_parent(),
    });
    Ok((qp, granted))
}

/// `ibv_modify_qp`. RESET discards every request, and the completions not yet polled.
pub fn modify(qp: &Qp, change: &QpChange) -> Result<()> {
    if change.state() != Some(QpState::RESET) {
        return qp.modify(change);
    }
    let outcome = reset(qp, change);
    qp.cqs.tidy();
    outcome
}

/// Gives each work queue new ids and a new row, since a poller may be using the old ones.
fn reset(qp: &Qp, change: &QpChange) -> Result<()> {
    let (send_cq, receive_cq) = (&qp.cqs.send.completions, &qp.cqs.receive.completions);
    let (number, shape) = (qp.number() as u16, qp.shape);
    let (send_ids, send_row) = send_cq.prepare(number, Queue::Send, shape.send_depth, true)?;
    let (receive_ids, receive_row) =
        receive_cq.prepare(number, Queue::Receive, shape.receive_depth, true)?;
    qp.modify(change)?;

    let mut rows = qp.rows.lock();
    if rows[0].is_exported() {
        send_row.export();
    }
    send_cq.begin(&send_row);
    receive_cq.begin(&receive_row);
    *rows = [send_row, receive_row];
    qp.sender.lock().queue.reset(send_ids);
    qp.receiver.lock().reset(receive_ids);
    Ok(())
}

/// `ibv_destroy_qp`, of which `destroy` is the kernel's half. Dropping the QP does the rest.
pub fn destroy(qp: &Qp, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
    qp.rows.lock().iter().for_each(|row| row.end());
    destroy()
}

fn full(qp: &Qp) -> Refusal {
    Refusal::SendQueueFull { depth: qp.shape.send_depth }
}

/// Notes the reason for the log, and gives the errno.
#[cold]
#[inline(never)]
fn refused(qp: &Qp, refusal: Refusal) -> Errno {
    match (refusal, qp.number()) {
        (Refusal::Explained(errno), _) => errno,
        (_, number) => explain!(refusal.errno(), "QP {number}: {refusal}"),
    }
}

/// Whether the QP is in `state`, with no tracer at `probe`. In this form it is one branch.
#[inline(always)]
fn is_plain(qp: &Qp, state: QpState, probe: &Semaphore) -> bool {
    (qp.qp_state().0 ^ state.0) as u16 | probe.count() == 0
}

/// Whether the QP is in RTS, has 64-byte WQEs that take a buffer, and has no tracer.
fn sends_plainly(qp: &Qp) -> bool {
    is_plain(qp, qp.plain_send_state, &probes::POST_SEND)
}

/// Whether the QP is in RTS, takes a buffer in a receive, and has no tracer.
fn receives_plainly(qp: &Qp) -> bool {
    is_plain(qp, qp.plain_receive_state, &probes::POST_RECV)
}

impl QueuePair {
    /// Hands out both queues. Where ids have 64 bits, the application can then post by itself and
    /// still poll through us.
    pub fn export(&self) -> [RawQueue; 2] {
        if self.device.caps.contains(DeviceCaps::SQ_64_BIT_REQ_ID) {
            self.rows.lock()[0].export();
        }
        self.raw
    }
}
