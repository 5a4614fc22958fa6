//! `ibv_post_recv`.

use ferrule_core::boundary::{Posted, RecvWr};

use super::{Qp, receives_plainly, refused};
use crate::probes;
use crate::queue::receive::check_state;
use crate::queue::refusal::Refusal;

/// The short cut: a lone request of one buffer.
#[inline(always)]
pub fn try_post(qp: &Qp, wr: RecvWr<'_>) -> Option<()> {
    if wr.next().is_some() || !receives_plainly(qp) {
        return None;
    }
    let sge = wr.exact_sges::<1>()?;
    let queue = &mut qp.receiver.lock_at_once()?.queue;
    queue.push(wr.wr_id(), sge)?;
    queue.announce();
    Some(())
}

/// Posts a list, up to the first request that is refused. Like rdma-core's provider, it rings the
/// doorbell even if none is accepted.
#[inline]
pub fn post<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let (queue, limit) = (&mut qp.receiver.lock().queue, qp.receive_buffers);
    let mut push = |wr: RecvWr<'a>| {
        let sges = wr.sges(limit).ok_or_else(|| match wr.num_sge() {
            count if count as u32 > limit => Refusal::ReceiveBuffers { count: count.into(), limit },
            _ => Refusal::NullPointer,
        })?;
        let full = || Refusal::ReceiveQueueFull { depth: qp.shape.receive_depth };
        queue.push(wr.wr_id(), sges).ok_or_else(full)?;
        probes::post_recv(qp, wr);
        Ok(())
    };
    let reject = |wr: RecvWr<'a>, refusal| wr.reject(refused(qp, refusal));
    let outcome =
        check_state(qp.qp_state()).map_err(|refusal| reject(first, refusal)).and_then(|()| {
            first.and_following().try_for_each(|wr| push(wr).map_err(|refusal| reject(wr, refusal)))
        });
    queue.announce();
    outcome
}
