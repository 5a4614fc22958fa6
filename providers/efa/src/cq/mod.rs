//! Completion queues: their creation and their doorbell.

mod iterator;
mod memory;
mod poll;

use std::any::Any;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::efa::command::{CreateCq, CreateCqResponse, DeviceCaps};
use ferrule_abi::efa::doorbell::CqDoorbell;
use ferrule_abi::efa::efadv::efadv_cq;
use ferrule_abi::efa::io::WIDE_CQE_SIZE;
use ferrule_abi::verbs::{CqEx, CqFlags, WcFields};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Lock;
use ferrule_core::mmio::Doorbell;
use ferrule_core::objects::{self, Context, CqRequest, Hold, New, Pd};
use ferrule_core::{Result, bail, rare, refuse};
pub use iterator::Walk;
pub use memory::{CqMemory, ExternalRing};
pub use poll::{poll, try_poll};

use crate::device::{Device, Efa};
use crate::extension::Extension;
use crate::ports::Dma;
use crate::queue::completion::Completions;

/// An EFA CQ.
pub type Cq = objects::Cq<Efa>;

/// What `efadv_create_cq` and the RC layer can add to a request.
#[derive(Default)]
pub struct CqOptions {
    /// Whether receives from unknown senders carry their GID.
    pub source_gid: bool,
    /// Whether the application will ask if a completion is unsolicited.
    pub unsolicited: bool,
    /// The application's own memory for the ring.
    pub external: Option<ExternalRing>,
    /// The RC layer's part, and what sets its iterator.
    pub layer: Option<(Box<dyn Any + Send + Sync>, SetIterator)>,
}

type SetIterator = fn(&mut New<CqEx, CompletionQueue>, WcFields);

/// What we keep for a CQ.
pub struct CompletionQueue {
    /// The rings, and the work queues that complete on them.
    pub completions: Completions<'static, Dma>,
    /// Present if the CQ has a completion channel.
    pub doorbell: Option<Doorbell>,
    events: AtomicU8,
    /// What the rings point into.
    pub memory: CqMemory,
    /// What `efadv_cq_from_ibv_cq_ex` returns.
    pub extension: Extension<efadv_cq>,
    _domain: Option<Hold<Pd>>,
    /// The RC layer's part. Only the layer looks inside.
    pub layer: Option<Box<dyn Any + Send + Sync>>,
}

/// Refuses what the device's CQs can't do.
pub fn check(device: &Device, request: &CqRequest<'_>) -> Result<()> {
    let fields = request.fields.unwrap_or_default().difference(WcFields::STANDARD);
    if !fields.is_empty() {
        bail!(EOPNOTSUPP, "EFA's completions lack {fields}; ask for IBV_WC_STANDARD_FLAGS at most");
    }
    let flags = request.flags.difference(CqFlags::SINGLE_THREADED);
    if !flags.is_empty() {
        bail!(EOPNOTSUPP, "flags has {flags}, and EFA knows only SINGLE_THREADED; clear the rest");
    }
    if request.has_channel() {
        device.require(DeviceCaps::CQ_NOTIFICATIONS, "completion channels")?;
    }
    Ok(())
}

fn command(device: &Device, request: &CqRequest<'_>, options: &CqOptions) -> CreateCq {
    let wide_ids = device.caps.contains(DeviceCaps::SQ_64_BIT_REQ_ID);
    let flag = |wanted, flag| if wanted { flag } else { 0 };
    CreateCq {
        // An RDMA write's length needs the wide entry, and any QP may come to use this CQ.
        cq_entry_size: WIDE_CQE_SIZE as u32,
        num_sub_cqs: device.sub_cqs,
        flags: flag(request.has_channel(), CreateCq::WITH_COMPLETION_CHANNEL)
            | flag(options.source_gid, CreateCq::WITH_SGID)
            | flag(wide_ids, CreateCq::WITH_SQ_COMP_64_BIT_REQ_ID),
        ..Default::default()
    }
}

/// Creates a CQ.
#[allow(unsafe_code, reason = "a thread domain is the application's promise")]
pub fn create(
    context: &'static Context<Efa>,
    request: &CqRequest<'_>,
    options: CqOptions,
) -> Result<Hold<Cq>> {
    let (kernel, device) = (context.kernel(), &context.device);
    check(device, request)?;
    if options.external.is_some() {
        device.require(DeviceCaps::CQ_WITH_EXT_MEM, "CQs in a dmabuf")?;
    }
    let asked = request.depth as i32;
    let depth = request
        .depth
        .checked_next_power_of_two()
        .ok_or_else(|| refuse!(EINVAL, "cqe is {asked}; ask for 1 to max_cqe entries"))?;

    let (command, mut reply) = (command(device, request, &options), CreateCqResponse::default());
    let buffer = options.external.as_ref().map(|external| external.buffer);
    let mut cq =
        New::create_cq(kernel, request, depth, buffer, DriverData::new(&command, &mut reply))?;
    let (memory, sub_cqs) =
        CqMemory::map(kernel, &reply, options.external, device.sub_cqs, cq.depth())?;
    let doorbell = (reply.comp_mask & CreateCqResponse::HAS_DOORBELL != 0)
        .then(|| Doorbell::map(kernel, "CQ doorbell", reply.db_mmap_key, reply.db_off))
        .transpose()?;

    // SAFETY: only polls take the lock, and a QP's RESET or end, which counts as a use of its CQs.
    let lock = |poller| unsafe { Lock::with_sharing(request.sharing(), poller) };
    let completions = Completions::new(sub_cqs, lock)?;
    let (layer, set_iterator) = options.layer.unzip();
    let fields = request.fields.unwrap_or_default();
    set_iterator.unwrap_or(New::set_iterator::<Walk>)(&mut cq, fields);
    Ok(cq.finish(CompletionQueue {
        completions,
        doorbell,
        events: AtomicU8::new(0),
        memory,
        extension: Extension::new(iterator::extension(options.source_gid, options.unsolicited)),
        _domain: request.domain.and_then(Pd::hold_parent),
        layer,
    }))
}

impl CompletionQueue {
    fn ring(&self, doorbell: &Doorbell, consumed: u16, arm: bool) {
        doorbell.ring(CqDoorbell { consumed, sequence: self.events.load(Relaxed), arm }.to_bits());
    }

    /// Tells the device how many entries have been `consumed`, if it wants to know.
    #[inline]
    fn report_progress(&self, consumed: impl FnOnce() -> u16) {
        if let Some(doorbell) = &self.doorbell {
            // A program that sleeps on its CQ won't notice a jump, and one that spins may.
            rare();
            self.ring(doorbell, consumed(), false);
        }
    }

    /// Asks for an event at the next completion.
    pub fn arm(&self, solicited_only: bool) -> Result<()> {
        if solicited_only {
            bail!(EOPNOTSUPP, "EFA has no solicited events; pass solicited_only = 0");
        }
        let doorbell = self.doorbell.as_ref().ok_or_else(|| {
            refuse!(EOPNOTSUPP, "the CQ has no completion channel; pass one when you create it")
        })?;
        self.ring(doorbell, self.completions.sub_cqs.consumed(), true);
        Ok(())
    }

    /// Notes an event, which the next arming must mention. A CQ has one event at a time, as only
    /// its reader arms it again, so this needs no read-modify-write.
    pub fn count_event(&self) {
        self.events.store(self.events.load(Relaxed).wrapping_add(1), Relaxed);
    }
}
