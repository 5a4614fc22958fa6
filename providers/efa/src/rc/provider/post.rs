//! `ibv_post_send`, `ibv_post_recv`, and what other ways of posting share with them.

use std::ffi::c_int;

use ferrule_abi::verbs::{AtomicTarget, QpCap, QpState, RdmaTarget, WrOpcode};
use ferrule_core::boundary::{InlineData, Posted, RecvWr, SendWr};
use ferrule_core::{Errno, Result, bail, refuse};
use ferrule_efa_rc::{ReceiveQueue, Request, SendQueue};

use super::Rc;
use super::qp::Qp;

#[cold]
pub fn full(depth: u32) -> Errno {
    refuse!(ENOMEM, "the queue is full at {depth} requests; poll for completions first")
}

#[cold]
pub fn bad_sges(count: c_int, limit: u32) -> Errno {
    refuse!(EINVAL, "a request has {count} SGEs, or its list is NULL; the queue takes {limit}")
}

/// Gives the newest request of `queue` a copy of these pieces.
#[inline(never)]
pub fn set_inline<P: InlineData>(queue: &mut SendQueue, cap: &QpCap, pieces: &[P]) -> Result<()> {
    let limit = cap.max_inline_data;
    let bytes = pieces.iter().map(|piece| piece.bytes(limit as usize));
    let pieces = bytes.clone().all(|bytes| bytes.is_some()).then(|| bytes.flatten());
    pieces.and_then(|pieces| queue.set_inline(pieces)).ok_or_else(|| {
        refuse!(
            EINVAL,
            "inline data is for sends and writes, up to max_inline_data ({limit} bytes)"
        )
    })
}

#[inline(always)]
fn add_send(queue: &mut SendQueue, cap: &QpCap, wr: SendWr<'_, Rc>) -> Result<()> {
    let (opcode, flags) = (wr.opcode(), wr.flags());
    let mut request = Request { wr_id: wr.wr_id(), opcode, flags, ..Request::default() };
    match opcode {
        WrOpcode::SEND | WrOpcode::SEND_WITH_IMM => {}
        WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM | WrOpcode::RDMA_READ => {
            RdmaTarget { remote_addr: request.remote_addr, rkey: request.rkey } = wr.rdma();
        }
        WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD => {
            let AtomicTarget { remote_addr, compare_add, swap, rkey } = wr.atomic();
            // The program may have left it unset, and it would go to the peer.
            let swap = if opcode == WrOpcode::ATOMIC_CMP_AND_SWP { swap } else { 0 };
            request = Request { remote_addr, compare_add, swap, rkey, ..request };
        }
        _ => bail!(EINVAL, "RC on EFA has no opcode {opcode}"),
    }
    if matches!(opcode, WrOpcode::SEND_WITH_IMM | WrOpcode::RDMA_WRITE_WITH_IMM) {
        request.imm_data = wr.imm_data();
    }
    let limit = cap.max_send_sge;
    let sges = wr.sges(limit).ok_or_else(|| bad_sges(wr.num_sge(), limit))?;
    queue.push(request).ok_or_else(|| full(cap.max_send_wr))?;
    // Programs leave the flag on for requests that carry no data.
    match wr.inline_data(limit).filter(|_| opcode <= WrOpcode::SEND_WITH_IMM) {
        Some(pieces) => set_inline(queue, cap, pieces).inspect_err(|_| queue.retract()),
        None => queue.set_sges(sges).ok_or(Errno::EINVAL),
    }
}

/// The rest of a list. It leaves `current` at the request that is refused.
#[inline(never)]
fn add_sends<'a>(
    queue: &mut SendQueue,
    cap: &QpCap,
    first: SendWr<'a, Rc>,
    current: &mut SendWr<'a, Rc>,
) -> Result<()> {
    first.and_following().try_for_each(|wr| {
        *current = wr;
        add_send(queue, cap, wr)
    })
}

pub fn sends<'a>(qp: &Qp, first: SendWr<'a, Rc>) -> Posted<SendWr<'a, Rc>> {
    let mut current = first;
    let outcome = qp.layer.lock().post(qp.index, |queue| {
        add_send(queue, &qp.cap, first)?;
        first.next().map_or(Ok(()), |second| add_sends(queue, &qp.cap, second, &mut current))
    });
    outcome.map_err(|errno| current.reject(errno))
}

#[inline(always)]
pub fn add_receives<'a>(queue: &mut ReceiveQueue, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let (depth, limit) = queue.limits();
    let mut wr = first;
    loop {
        let sges = wr.sges(limit).ok_or_else(|| wr.reject(bad_sges(wr.num_sge(), limit)))?;
        queue.push(wr.wr_id(), sges).ok_or_else(|| wr.reject(full(depth)))?;
        let Some(next) = wr.next() else { return Ok(()) };
        wr = next;
    }
}

pub fn receives<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let mut state = qp.layer.lock();
    let connection = &mut state.qp(qp.index).map_err(|errno| first.reject(errno))?.0.connection;
    let queue = connection.receive_queue().ok_or_else(|| {
        first.reject(refuse!(
            EINVAL,
            "the QP is in RESET or has an SRQ; move it to INIT, or post to that"
        ))
    })?;
    let outcome = add_receives(queue, first);
    if connection.state() == QpState::ERR {
        state.run(qp.index);
        drop(state);
        qp.layer.settle(qp.index);
    }
    outcome
}
