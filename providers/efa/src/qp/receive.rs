//! `ibv_post_recv`.

use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::rare;

use super::{Qp, receives_plainly, refused};
use crate::ports::ReceiveMemory;
use crate::probes;
use crate::queue::receive::{Batch, check_state};
use crate::queue::refusal::Refusal;

/// The short cut: a lone request of one buffer.
#[inline]
pub fn try_post(qp: &Qp, wr: RecvWr<'_>) -> Option<()> {
    let [sge] = wr.exact_sges().filter(|_| wr.next().is_none() && receives_plainly(qp))?;
    qp.receiver.lock_at_once()?.post_one(wr.wr_id(), sge)
}

/// Posts a list, up to the first request that is refused. Like rdma-core's provider, it rings the
/// doorbell even if none is accepted.
#[inline]
pub fn post<'a>(qp: &Qp, mut wr: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let mut queue = qp.receiver.lock();
    let mut batch = queue.batch();
    if wr.next().is_some() && receives_plainly(qp) {
        while wr.exact_sges::<1>().and_then(|sge| batch.push(wr.wr_id(), sge)).is_some() {
            let Some(next) = wr.next() else { return Ok(()) };
            wr = next;
        }
    }
    rare();
    for wr in wr.and_following() {
        push(qp, &mut batch, wr).map_err(|refusal| wr.reject(refused(qp, refusal)))?;
    }
    Ok(())
}

#[inline]
fn push(qp: &Qp, batch: &mut Batch<'_, '_, ReceiveMemory>, wr: RecvWr<'_>) -> Result<(), Refusal> {
    check_state(qp.qp_state())?;
    let (count, limit) = (wr.num_sge(), qp.receive_buffers);
    let sges = wr.sges(limit).ok_or(match count as u32 > limit {
        true => Refusal::ReceiveBuffers { count: count.into(), limit },
        false => Refusal::NullPointer,
    })?;
    batch
        .push(wr.wr_id(), sges)
        .ok_or(Refusal::ReceiveQueueFull { depth: qp.shape.receive_depth })?;
    if probes::POST_RECV.is_raised() {
        probes::post_recv(qp.kernel(), qp.number(), wr.wr_id(), count);
    }
    Ok(())
}
