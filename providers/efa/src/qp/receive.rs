//! `ibv_post_recv`.

use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::lock::Guard;
use ferrule_core::{Attempt, rare};

use super::{Qp, Receiver, is_ordinary, is_ordinary_but_unshared, refused};
use crate::probes;
use crate::queue::cqe::Queue;
use crate::queue::receive::check_state;
use crate::queue::refusal::Refusal;

/// Posts a lone request of one buffer on a QP in RTS.
#[inline(always)]
pub fn post_plain(qp: &Qp, wr: RecvWr<'_>) -> Attempt {
    if wr.next().is_some() || probes::POST_RECV.is_raised() {
        return Attempt::General;
    }
    if is_ordinary(qp, Queue::Receive) {
        return put_plain(wr, || qp.receiver.try_lock());
    }
    rare();
    if !is_ordinary_but_unshared(qp, Queue::Receive) {
        return Attempt::Second;
    }
    put_plain(wr, || qp.receiver.try_enter(qp.sharing))
}

#[inline(always)]
fn put_plain<'q>(wr: RecvWr<'_>, enter: impl FnOnce() -> Option<Guard<'q, Receiver>>) -> Attempt {
    let Some(one) = wr.exact_sges::<1>() else { return Attempt::Second };
    let Some(mut receiver) = enter() else { return Attempt::General };
    receiver.post_one(|| wr.wr_id(), one).into()
}

/// Posts a lone request of one buffer or two.
#[inline(always)]
pub fn post_lone(qp: &Qp, wr: RecvWr<'_>) -> Option<()> {
    let mut receiver = if is_ordinary(qp, Queue::Receive) {
        qp.receiver.try_lock()?
    } else {
        check_state(qp.qp_state()).ok()?;
        qp.receiver.enter(qp.sharing)
    };
    let limit = receiver.max_buffers();
    match wr.num_sge() {
        2 if limit >= 2 => receiver.post_one(|| wr.wr_id(), wr.exact_sges::<2>()?),
        _ if limit >= 1 => receiver.post_one(|| wr.wr_id(), wr.exact_sges::<1>()?),
        _ => None,
    }
}

/// Posts a list, up to the first request that is refused.
#[inline(always)]
pub fn post<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let mut receiver = qp.receiver.enter(qp.sharing);
    let (limit, mut wr) = (receiver.max_buffers(), first);
    if check_state(qp.qp_state()).is_ok() && limit > 0 && !probes::POST_RECV.is_raised() {
        let mut batch = receiver.batch();
        loop {
            let pushed = if let Some(one) = wr.exact_sges::<1>() {
                batch.push(|| wr.wr_id(), one)
            } else {
                rare();
                wr.exact_sges::<2>()
                    .filter(|_| limit >= 2)
                    .and_then(|two| batch.push(|| wr.wr_id(), two))
            };
            match pushed.map(|()| wr.next()) {
                Some(Some(next)) => wr = next,
                Some(None) => {
                    batch.announce();
                    return Ok(());
                }
                None => break,
            }
        }
    }
    post_rest(qp, receiver, wr)
}

/// Goes on from `first`, with requests of any shape. Like rdma-core's provider, it rings the
/// doorbell even if none is accepted.
#[inline(never)]
fn post_rest<'a>(
    qp: &Qp,
    mut receiver: Guard<'_, Receiver>,
    first: RecvWr<'a>,
) -> Posted<RecvWr<'a>> {
    let (limit, depth) = (receiver.max_buffers(), qp.shape.receive_depth);
    let mut batch = receiver.batch();
    let mut push = |wr: RecvWr<'_>| {
        check_state(qp.qp_state())?;
        let count = wr.num_sge();
        let sges = wr.sges(limit).ok_or(match count as u32 > limit {
            true => Refusal::ReceiveBuffers { count: count.into(), limit },
            false => Refusal::NullPointer,
        })?;
        batch.push(|| wr.wr_id(), sges).ok_or(Refusal::ReceiveQueueFull { depth })?;
        if probes::POST_RECV.is_raised() {
            probes::post_recv(qp.kernel(), qp.number(), wr.wr_id(), count);
        }
        Ok(())
    };
    let mut requests = first.and_following();
    let outcome =
        requests.try_for_each(|wr| push(wr).map_err(|refusal| wr.reject(refused(qp, refusal))));
    batch.announce();
    outcome
}
