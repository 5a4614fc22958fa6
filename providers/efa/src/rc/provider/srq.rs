//! Shared receive queues, which exist only in the engine.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::verbs::{SrqAttr, SrqAttrMask};
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::heap::out_of_memory;
use ferrule_core::objects::{self, Context, Hold, New, Pd};
use ferrule_core::{Errno, Result, SharedReceiveQueues, bail};
use ferrule_efa_rc::{MAX_SGE, ReceiveQueue};

use super::post::add_receives;
use super::{Rc, at_most};
use crate::rc::layer::Layer;
use crate::rc::qp::SoftSrq;
use crate::rc::table::key_of;

pub const MAX_SRQ_WR: u32 = 1 << 16;

/// Traces tell SRQs apart by their handles.
static HANDLES: AtomicU32 = AtomicU32::new(1);

type Srq = objects::Srq<Rc>;

pub struct UserSrq {
    layer: &'static Layer,
    /// The kernel does not know that the SRQ uses it.
    _pd: Hold<Pd>,
}

fn with<T>(srq: &Srq, work: impl FnOnce(&mut SoftSrq) -> T) -> Result<T> {
    srq.layer.lock().shared.srqs.get_mut(&key_of(srq)).map(work).ok_or(Errno::EINVAL)
}

fn check_depth(max_wr: u32, least: u32) -> Result<()> {
    if max_wr < least {
        bail!(EINVAL, "max_wr is {max_wr}; the SRQ needs at least {least}");
    }
    at_most("max_wr", max_wr, MAX_SRQ_WR)
}

impl SharedReceiveQueues for Rc {
    type Srq = UserSrq;

    fn create_srq(
        context: &'static Context<Self>,
        pd: &Pd,
        attr: &mut SrqAttr,
    ) -> Result<Hold<Srq>> {
        check_depth(attr.max_wr, 1)?;
        at_most("max_sge", attr.max_sge, MAX_SGE)?;
        let queue = ReceiveQueue::new(attr.max_wr, attr.max_sge).map_err(out_of_memory)?;
        let layer = context.layer();
        let srq = New::software_srq(pd, HANDLES.fetch_add(1, Relaxed))?;
        let srq = srq.finish(UserSrq { layer, _pd: pd.hold() });
        let srqs = &mut layer.lock().shared.srqs;
        srqs.reserve(1)?;
        // Only `ibv_modify_srq` arms the limit.
        srqs.insert(
            key_of(&*srq),
            SoftSrq { queue, pd: pd.handle(), limit: 0, users: 0, raised: 0 },
        );
        Ok(srq)
    }

    fn modify_srq(srq: &Srq, attr: SrqAttr, mask: SrqAttrMask) -> Result<()> {
        with(srq, |soft| {
            let resizes = mask.contains(SrqAttrMask::MAX_WR);
            let depth = if resizes { attr.max_wr } else { soft.queue.limits().0 };
            let limit = if mask.contains(SrqAttrMask::LIMIT) { attr.srq_limit } else { soft.limit };
            check_depth(depth, soft.queue.posted().max(1))?;
            at_most("srq_limit", limit, depth)?;
            soft.queue.resize(depth).map_err(out_of_memory)?;
            soft.limit = limit;
            Ok(())
        })?
    }

    fn query_srq(srq: &Srq) -> Result<SrqAttr> {
        with(srq, |soft| {
            let (max_wr, max_sge) = soft.queue.limits();
            SrqAttr { max_wr, max_sge, srq_limit: soft.limit }
        })
    }

    fn destroy_srq(srq: &Srq, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        if with(srq, |soft| soft.users)? > 0 {
            bail!(EBUSY, "QPs still use it; destroy them first");
        }
        let (mut state, key) = (srq.layer.lock(), key_of(srq));
        let raised = state.shared.srqs.remove(&key).map_or(0, |soft| soft.raised);
        let read = state.shared.events.retract(key, raised);
        drop(state);
        srq.await_own_events(read);
        destroy()
    }

    fn post_srq_recv<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
        with(srq, |soft| add_receives(&mut soft.queue, first))
            .map_err(|errno| first.reject(errno))?
    }
}
