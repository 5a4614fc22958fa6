//! The `ibv_wr_*` calls. A batch is written straight into the ring, and shown to the kernel whole or
//! not at all. What does not fit is `ENOSPC`, as with the C provider.

use ferrule_abi::rxe::{FlushTarget, SendWqe};
use ferrule_abi::verbs::{AtomicTarget, RdmaTarget, SendFlags, Sge, WrOpcode};
use ferrule_core::boundary::{Batch, Binding, Flush, InlineBuf, InlineData, MemoryBatch};
use ferrule_core::lock::Lock;
use ferrule_core::objects::Ah;
use ferrule_core::{Errno, Result, refuse};

use crate::Rxe;
use crate::queue_pair::Qp;
use crate::ring::Slot;
use crate::send_queue::{self, SendQueue, check_length};

/// Adds a request with no payload, which `fill` completes.
#[inline(always)]
fn add(
    qp: &Qp,
    queue: &mut SendQueue,
    (opcode, ex): (WrOpcode, u32),
    fill: impl FnOnce(&mut Slot<'_, SendWqe>),
) {
    let is_carried = qp.operations.contains(send_queue::operation(opcode));
    let Some(mut slot) = is_carried.then(|| queue.ring.open()).flatten() else {
        return not_added(qp, queue, opcode);
    };
    // The call that gives the payload says whether it is inline.
    slot.begin(qp.wr_id(), opcode, qp.wr_flags().difference(SendFlags::INLINE), ex);
    slot.set_length(0, 0);
    fill(&mut slot);
}

#[cold]
#[inline(never)]
fn not_added(qp: &Qp, queue: &mut SendQueue, opcode: WrOpcode) {
    fail_with(queue, |queue| match qp.operations.contains(send_queue::operation(opcode)) {
        true => send_queue::full(&queue.ring, Errno::ENOSPC),
        false => send_queue::bad_opcode(qp, opcode),
    });
}

/// Only a batch's first error is worked out, so that its reason is the one in the log.
#[cold]
#[inline(never)]
fn fail_with(queue: &mut SendQueue, errno: impl FnOnce(&SendQueue) -> Errno) {
    queue.failure = queue.failure.or_else(|| Some(errno(queue)));
    queue.ring.close();
}

#[cold]
#[inline(never)]
fn nothing_to_set(queue: &mut SendQueue) {
    fail_with(queue, |_| {
        refuse!(EINVAL, "an ibv_wr_set_* call must follow a request, and no flush or atomic write")
    });
}

fn no_address(_: &SendQueue) -> Errno {
    refuse!(EINVAL, "a datagram has no destination; call ibv_wr_set_ud_addr for each")
}

impl Batch for Rxe {
    type Provider = Self;
    type Draft = SendQueue;

    fn lock(qp: &Qp) -> &Lock<SendQueue> {
        &qp.sends
    }

    #[inline]
    fn complete(qp: &Qp, queue: &mut SendQueue) -> Result<()> {
        if queue.lacks_address {
            fail_with(queue, no_address);
        }
        let checked = queue.failure.map_or_else(|| send_queue::check_state(qp), Err);
        checked.inspect_err(|_| Self::abort(qp, queue))?;
        queue.ring.close();
        send_queue::publish(qp, &mut queue.ring);
        send_queue::notify(qp)
    }

    #[inline(never)]
    fn abort(_: &Qp, queue: &mut SendQueue) {
        queue.ring.discard();
        (queue.failure, queue.lacks_address) = (None, false);
    }

    fn fail(queue: &mut SendQueue, errno: Errno) {
        fail_with(queue, |_| errno);
    }

    #[inline]
    fn send(qp: &Qp, queue: &mut SendQueue, opcode: WrOpcode, extra: u32) {
        if core::mem::replace(&mut queue.lacks_address, qp.datagrams.is_some()) {
            return fail_with(queue, no_address);
        }
        add(qp, queue, (opcode, extra), |_| {});
    }

    #[inline]
    fn rdma(qp: &Qp, queue: &mut SendQueue, opcode: WrOpcode, to: RdmaTarget, imm_data: u32) {
        add(qp, queue, (opcode, imm_data), |slot| slot.set_rdma(to));
    }

    #[inline]
    fn atomic(qp: &Qp, queue: &mut SendQueue, opcode: WrOpcode, target: AtomicTarget) {
        add(qp, queue, (opcode, 0), |slot| slot.set_atomic(target));
    }

    #[inline]
    fn set_sge(_: &Qp, queue: &mut SendQueue, sge: Sge) {
        let Some(mut slot) = queue.ring.opened() else { return nothing_to_set(queue) };
        slot.set_sge(&sge);
        slot.set_payload(sge.length, (sge.length > 0).into(), false);
    }

    #[inline]
    fn set_sges(_: &Qp, queue: &mut SendQueue, sges: &[Sge]) {
        let Some(mut slot) = queue.ring.opened() else { return nothing_to_set(queue) };
        let count = sges.len();
        match slot.set_sges(sges).map(check_length) {
            Some(Ok(length)) => slot.set_payload(length, count as u32, false),
            Some(Err(errno)) => Self::fail(queue, errno),
            None => fail_with(queue, move |it| {
                send_queue::bad_sges(&it.ring, Errno::ENOSPC, count as i64)
            }),
        }
    }

    #[inline]
    fn set_inline(_: &Qp, queue: &mut SendQueue, pieces: &[InlineBuf]) {
        let Some(mut slot) = queue.ring.opened() else { return nothing_to_set(queue) };
        let opcode = slot.wqe().wr.opcode;
        if !send_queue::takes_inline(opcode) {
            return fail_with(queue, move |_| {
                refuse!(EINVAL, "{opcode} can't have inline data; use ibv_wr_set_sge")
            });
        }
        match slot.set_inline(pieces) {
            Some(length) => slot.set_payload(length, 0, true),
            None => fail_with(queue, |queue| {
                send_queue::bad_inline(
                    &queue.ring,
                    Errno::ENOSPC,
                    pieces.iter().map(InlineData::size),
                )
            }),
        }
    }

    #[inline]
    fn set_destination(qp: &Qp, queue: &mut SendQueue, ah: &Ah<Self>, qpn: u32, qkey: u32) {
        if qp.datagrams.is_none() {
            return fail_with(queue, |_| refuse!(EINVAL, "ibv_wr_set_ud_addr is for UD QPs only"));
        }
        let Some(mut slot) = queue.ring.opened() else { return nothing_to_set(queue) };
        slot.set_destination(ah, qpn, qkey);
        queue.lacks_address = false;
    }
}

impl Slot<'_, SendWqe> {
    /// Describes the payload that has just been given to a request of a batch.
    #[inline]
    fn set_payload(&mut self, length: u32, num_sge: u32, is_inline: bool) {
        let SendWqe { wr, dma, .. } = self.wqe();
        (dma.length, dma.resid, dma.num_sge) = (length, length, num_sge);
        wr.send_flags.set(SendFlags::INLINE, is_inline);
    }
}

impl MemoryBatch for Rxe {
    fn bind(qp: &Qp, queue: &mut SendQueue, binding: Binding) {
        add(qp, queue, (WrOpcode::BIND_MW, 0), |slot| slot.set_binding(binding));
    }

    fn invalidate(qp: &Qp, queue: &mut SendQueue, rkey: u32) {
        add(qp, queue, (WrOpcode::LOCAL_INV, rkey), |_| {});
    }

    fn atomic_write(qp: &Qp, queue: &mut SendQueue, to: RdmaTarget, data: [u8; 8]) {
        add(qp, queue, (WrOpcode::ATOMIC_WRITE, 0), |slot| {
            slot.set_rdma(to);
            slot.set_operand(data);
            slot.set_length(data.len() as u32, 0);
        });
        queue.ring.close();
    }

    fn flush(qp: &Qp, queue: &mut SendQueue, flush: Flush) {
        let Flush { target: RdmaTarget { remote_addr, rkey }, length, placement, level } = flush;
        match check_length(length as u64) {
            Ok(length) => add(qp, queue, (WrOpcode::FLUSH, 0), |slot| {
                let padding = Default::default();
                slot.set_target(FlushTarget {
                    remote_addr,
                    length,
                    rkey,
                    placement,
                    level,
                    padding,
                });
                slot.wqe().iova = remote_addr;
                slot.set_length(length, 0);
            }),
            Err(errno) => Self::fail(queue, errno),
        }
        queue.ring.close();
    }
}
