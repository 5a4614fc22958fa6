//! Queue pairs: their creation, RESET and destruction.
//!
//! Where locks nest, a CQ's comes before a work queue's, as an application may post while it walks
//! a CQ.

mod batch;
pub mod receive;
pub mod send;
pub mod shape;

use batch::{Builder, Draft};
use ferrule_abi::efa::command::{CreateQp, CreateQpResponse, DeviceCaps};
use ferrule_abi::efa::io::{MAX_RDMA_BUFFERS, MAX_SEND_BUFFERS};
use ferrule_abi::verbs::{self, QpCap, SendFlags};
use ferrule_core::heap::out_of_memory;
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::{Lock, Sharing};
use ferrule_core::objects::{self, Context, Datagrams, Hold, New, Pd, QpChange, QpRequest};
use ferrule_core::{Errno, Result, explain, refuse};
use shape::Shape;

use crate::Efa;
use crate::cq::Cq;
use crate::device::Device;
use crate::efadv::{Extension, efadv_qp};
use crate::ports::{Llq, RawQueue, ReceiveMemory};
use crate::queue::cqe::Queue;
use crate::queue::ids::RequestIds;
use crate::queue::receive::ReceiveQueue;
use crate::queue::refusal::Refusal;
use crate::queue::send::{Limits, SendQueue};
use crate::queue::table::{Place, QpTable, Unavailable};

/// An EFA QP.
pub type Qp = objects::Qp<Efa>;

/// A state that no QP is in.
const NO_STATE: verbs::QpState = verbs::QpState(u32::MAX);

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
    pub draft: Draft,
}

/// What the receive queue's lock guards.
type Receiver = ReceiveQueue<'static, ReceiveMemory>;

/// What we keep for a QP.
pub struct QpState {
    /// The poster's side of the send queue.
    pub sender: Lock<Sender>,
    receiver: Lock<Receiver>,
    limits: Limits,
    sharing: Sharing,
    /// By [`Queue`]: RTS if the queue is ordinary in itself, or else [`NO_STATE`].
    ordinary_state: [verbs::QpState; 2],
    /// The same, for a queue that would be ordinary if it needed its lock.
    unshared_state: [verbs::QpState; 2],
    datagrams: Datagrams,
    /// The sizes of the rings.
    pub shape: Shape,
    /// The device that the QP is on.
    pub device: &'static Device,
    /// What `efadv_qp_from_ibv_qp_ex` returns.
    pub extension: Extension<efadv_qp>,
    /// By [`Queue`].
    raw: [RawQueue; 2],
    place: Place<'static>,
    /// By [`Queue`].
    cqs: [Hold<Cq>; 2],
    _domain: Option<Hold<Pd>>,
}

fn check(request: &QpRequest<'_, Efa>) -> Result<Datagrams> {
    if request.has_srq() {
        return Err(refuse!(EINVAL, "EFA has no shared receive queues; set srq to NULL"));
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
        implied_flags: if request.signal_all { SendFlags::SIGNALED } else { SendFlags::empty() },
        send_buffers: request.cap.max_send_sge.min(MAX_SEND_BUFFERS as u32),
        rdma_buffers: device.max_rdma_sge.min(MAX_RDMA_BUFFERS as u32),
        inline_bytes: request.cap.max_inline_data,
        inline_write: options.inline_write,
        operations: request.send_ops.unwrap_or_default(),
    }
}

fn claim(table: &'static QpTable, number: u32) -> Result<Place<'static>> {
    let impossible =
        || refuse!(EPROTO, "the kernel gave QP number {number}, which is too large or in use");
    let short = u16::try_from(number).map_err(|_| impossible())?;
    loop {
        match table.claim(short) {
            Ok(place) => return Ok(place),
            Err(Unavailable::Briefly) => std::thread::yield_now(),
            Err(Unavailable::InUse) => return Err(impossible()),
            Err(Unavailable::NoMemory(error)) => return Err(out_of_memory(error)),
        }
    }
}

/// Creates a QP. Also returns the capacities that it has.
#[allow(unsafe_code, reason = "a ring is tied to its mapping, and routes to their QP")]
pub fn create(
    context: &'static Context<Efa>,
    request: &QpRequest<'_, Efa>,
    options: QpOptions,
) -> Result<(Hold<Qp>, QpCap)> {
    let (kernel, device) = (context.kernel(), &context.device);
    let datagrams = check(request)?;
    let shape = device.shape(request.cap, options.inline_write)?;
    let mut send_ids = RequestIds::new(shape.send_depth).map_err(out_of_memory)?;
    let mut receive_ids = RequestIds::new(shape.receive_depth).map_err(out_of_memory)?;
    let staged = if request.send_ops.is_some() { shape.send_depth } else { 0 };
    let draft = Draft::new(staged, shape.is_wide())?;

    let cap =
        QpCap { max_send_wr: shape.send_depth, max_recv_wr: shape.receive_depth, ..request.cap };
    let (command, mut reply) = (command(device, &shape, options), CreateQpResponse::default());
    let (mut qp, granted) =
        New::create_qp(&request.with_cap(cap), DriverData::new(&command, &mut reply))?;
    let place = claim(&context.table, qp.number())?;
    // SAFETY: both go into one `ReceiveQueue`.
    let (descriptors, receive_memory) =
        unsafe { ReceiveMemory::map(kernel, &reply, shape.descriptors)? };
    let llq = Llq::map(kernel, &reply, shape.send_ring_size())?;

    // SAFETY: nothing fails from here on. The QP keeps all of these, and only `retire` ends it.
    unsafe {
        place.open(Queue::Send, request.send_cq.key, &mut send_ids);
        place.open(Queue::Receive, request.recv_cq.key, &mut receive_ids);
    }
    let sharing = request.pd.sharing();
    let is_plain = [cap.max_send_sge > 0 && !shape.is_wide(), cap.max_recv_sge > 0];
    let ready_if = |holds: bool| {
        is_plain.map(|plain| if plain && holds { verbs::QpState::RTS } else { NO_STATE })
    };
    match request.send_ops {
        Some(_) if shape.is_wide() => qp.set_batch::<Builder<true>>(sharing),
        Some(_) => qp.set_batch::<Builder<false>>(sharing),
        None => {}
    }
    let qp = qp.finish(QpState {
        raw: [llq.raw(), receive_memory.raw()],
        sender: Lock::new(Sender { queue: SendQueue::new(llq, send_ids, shape.max_batch), draft }),
        receiver: Lock::new(ReceiveQueue::new(
            descriptors,
            receive_memory,
            receive_ids,
            cap.max_recv_sge,
        )),
        limits: limits(device, request, options),
        sharing,
        ordinary_state: ready_if(sharing.is_shared()),
        unshared_state: ready_if(!sharing.is_shared()),
        datagrams,
        shape,
        device,
        extension: Extension::of_qp(options.hints && request.send_ops.is_some()),
        place,
        cqs: [request.send_cq.hold(), request.recv_cq.hold()],
        _domain: request.pd.hold_parent(),
    });
    Ok((qp, granted))
}

/// `ibv_modify_qp`. RESET discards every request, and the completions not yet polled.
#[allow(unsafe_code, reason = "ids are tied to their place in the table")]
pub fn modify(qp: &Qp, change: &QpChange) -> Result<()> {
    qp.modify(change)?;
    if change.state() == Some(verbs::QpState::RESET) {
        qp.cq(Queue::Send).exclude_pollers(|cursor| {
            let queue = &mut qp.sender.enter(qp.sharing).queue;
            // SAFETY: these are the ids and the CQ that `create` opened the queue on.
            unsafe { qp.place.reset(Queue::Send, &mut cursor.reader, &mut queue.ids) };
            queue.reset();
        });
        qp.cq(Queue::Receive).exclude_pollers(|cursor| {
            let mut queue = qp.receiver.enter(qp.sharing);
            // SAFETY: as above.
            unsafe { qp.place.reset(Queue::Receive, &mut cursor.reader, &mut queue.ids) };
            queue.reset();
        });
    }
    Ok(())
}

/// Notes the reason for the log, and gives the errno.
#[cold]
#[inline(never)]
fn refused(qp: &Qp, refusal: Refusal) -> Errno {
    let number = qp.number();
    explain!(refusal.errno(), "QP {number}: {refusal}")
}

/// Whether the QP is in RTS, and this queue needs its lock, takes a buffer and has narrow entries.
/// It takes one comparison.
#[inline(always)]
fn is_ordinary(qp: &Qp, queue: Queue) -> bool {
    qp.qp_state() == qp.ordinary_state[queue as usize]
}

/// Whether a thread domain is all that keeps this queue from being [ordinary](is_ordinary).
#[inline(always)]
fn is_ordinary_but_unshared(qp: &Qp, queue: Queue) -> bool {
    qp.qp_state() == qp.unshared_state[queue as usize]
}

impl QpState {
    fn cq(&self, queue: Queue) -> &Cq {
        &self.cqs[queue as usize]
    }

    /// Hands out both queues. Where ids have 64 bits, the application can then post by itself and
    /// still poll through us.
    pub fn export(&self) -> [RawQueue; 2] {
        if self.device.caps.contains(DeviceCaps::SQ_64_BIT_REQ_ID) {
            self.place.admit_foreign_sends();
        }
        self.raw
    }

    /// Has the kernel `destroy` the QP, and if it does, cuts every poller off from it.
    pub fn retire(&self, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        self.place.set_leaving(true);
        destroy().inspect_err(|_| self.place.set_leaving(false))?;
        for queue in Queue::BOTH {
            self.cq(queue).exclude_pollers(|cursor| self.place.close(queue, &mut cursor.reader));
        }
        Ok(())
    }
}
