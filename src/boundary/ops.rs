//! A context's table of operations, in the layout of the libibverbs at hand.

use core::marker::PhantomData;

use super::{counter, cq, device, memory, post, qp, srq, window};
use crate::library::{Library, MAX_SLOTS, Op};
use crate::{CompletionCounters, Provider, SharedReceiveQueues};

/// The operations of provider `P`. A slot that stays empty is `EOPNOTSUPP`, by libibverbs' default.
pub struct Ops<P> {
    library: &'static Library,
    slots: [usize; MAX_SLOTS],
    provider: PhantomData<P>,
}

/// Fills slots with entries. An operation that this release lacks is left out.
macro_rules! fill {
    ($ops:expr, { $($op:ident: $entry:expr,)* }) => {
        $($ops.set(Op::$op, $entry as *const ());)*
    };
}

impl<P: Provider> Ops<P> {
    pub(super) fn new(library: &'static Library) -> Self {
        let mut ops = Self { library, slots: [0; MAX_SLOTS], provider: PhantomData };
        fill!(ops, {
            FreeContext: device::free_context::<P>,
            QueryDeviceEx: device::query_device::<P>,
            QueryPort: device::query_port::<P>,
            QueryPortSpeed: device::query_port_speed::<P>,
            AsyncEvent: device::async_event::<P>,
            AllocPd: memory::alloc_pd::<P>,
            AllocParentDomain: memory::alloc_parent_domain::<P>,
            DeallocPd: memory::dealloc_pd,
            AllocTd: memory::alloc_td::<P>,
            DeallocTd: memory::dealloc_td,
            RegMr: memory::reg_mr::<P>,
            RegDmabufMr: memory::reg_dmabuf_mr,
            DeregMr: memory::dereg_mr::<P>,
            AdviseMr: memory::advise_mr,
            AllocMw: memory::alloc_mw,
            CreateAh: memory::create_ah::<P>,
            DestroyAh: memory::destroy_ah::<P>,
            CreateCq: cq::create::<P>,
            CreateCqEx: cq::create_ex::<P>,
            ResizeCq: cq::resize::<P>,
            DestroyCq: cq::destroy::<P>,
            PollCq: cq::poll::<P>,
            ReqNotifyCq: cq::arm::<P>,
            CqEvent: cq::event::<P>,
            CreateQp: qp::create::<P>,
            CreateQpEx: qp::create_ex::<P>,
            ModifyQp: qp::modify::<P>,
            QueryQp: qp::query::<P>,
            QueryQpDataInOrder: qp::data_in_order::<P>,
            DestroyQp: qp::destroy::<P>,
            PostSend: post::post_send::<P>,
            PostRecv: post::post_recv::<P>,
            AttachMcast: qp::no_multicast::<P>,
            DetachMcast: qp::no_multicast::<P>,
            CreateSrq: srq::unsupported,
        });
        P::add_ops(&mut ops);
        ops
    }

    fn set(&mut self, op: Op, entry: *const ()) {
        if let Some(slot) =
            self.library.layout.table.index(op).and_then(|at| self.slots.get_mut(at))
        {
            *slot = entry.expose_provenance();
        }
    }

    /// The operations that another provider would have, for a layer over this one.
    pub fn of<Q: Provider>(&self) -> Ops<Q> {
        Ops::new(self.library)
    }

    /// The entry in a slot. It is null if the slot is empty, or this release lacks it.
    pub fn get(&self, op: Op) -> *const () {
        let entry = self.library.layout.table.index(op).and_then(|at| self.slots.get(at));
        core::ptr::with_exposed_provenance(entry.copied().unwrap_or(0))
    }

    /// Puts a layer's entry in a slot.
    ///
    /// # Safety
    /// `entry` is a C function of the slot's type, which can serve every object of the context.
    pub unsafe fn replace(&mut self, op: Op, entry: *const ()) {
        self.set(op, entry);
    }

    pub(super) fn slots(&self) -> &[usize; MAX_SLOTS] {
        &self.slots
    }

    /// Adds memory windows. `ibv_bind_mw` reaches the provider as a `BIND_MW` request.
    pub fn memory_windows(&mut self) {
        fill!(self, {
            AllocMw: window::alloc,
            DeallocMw: window::dealloc,
            BindMw: window::bind::<P>,
        });
    }

    /// Adds multicast, which is all in the kernel.
    pub fn multicast(&mut self) {
        fill!(self, {
            AttachMcast: qp::set_membership::<P, true>,
            DetachMcast: qp::set_membership::<P, false>,
        });
    }
}

impl<P: SharedReceiveQueues> Ops<P> {
    /// Adds shared receive queues.
    pub fn shared_receive_queues(&mut self) {
        fill!(self, {
            CreateSrq: srq::create::<P>,
            CreateSrqEx: srq::create_ex::<P>,
            ModifySrq: srq::modify::<P>,
            QuerySrq: srq::query::<P>,
            DestroySrq: srq::destroy::<P>,
            PostSrqRecv: post::post_srq_recv::<P>,
        });
    }
}

impl<P: CompletionCounters> Ops<P> {
    /// Adds completion counters.
    pub fn completion_counters(&mut self) {
        fill!(self, {
            QueryCompCntrCaps: counter::query_caps::<P>,
            CreateCompCntr: counter::create::<P>,
            DestroyCompCntr: counter::destroy::<P>,
            QpAttachCompCntr: counter::attach::<P>,
            ReadCompCntr: counter::read::<P, false>,
            ReadErrCompCntr: counter::read::<P, true>,
            SetCompCntr: counter::set::<P, false>,
            SetErrCompCntr: counter::set::<P, true>,
            IncCompCntr: counter::increment::<P, false>,
            IncErrCompCntr: counter::increment::<P, true>,
        });
    }
}
