//! The driver's state for one device: its contexts, its queues' mmap entries and its counters.

use std::collections::HashMap;

use ferrule_abi::efa::command::{
    AllocContext, AllocContextResponse, AllocPdResponse, CreateAhResponse, DeviceCaps,
};
use ferrule_abi::efa::io::MAX_INLINE;
use ferrule_abi::uverbs::{QpDest, QueryQpResp};
use ferrule_abi::verbs::{Access, Gid, QpState};

use super::doorbells::{Doorbell, Doorbells};
use crate::base::fault;
use crate::base::ids::{Ahn, CounterNumber, Cqn, FileId, Pdn, Qpn};
use crate::base::refusal::Result;
use crate::base::region::Region;
use crate::base::shared::page_size;
use crate::kernel::driver::Call;
use crate::kernel::mmap::MmapEntry;
use crate::models::efa::device::{Adapter, Transport, Uar};
use crate::models::efa::profile::Profile;
use crate::require;

/// The counters that the driver keeps, as opposed to reading them from the device.
#[derive(Default)]
pub(super) struct Tally {
    pub commands: u64,
    pub refused_commands: u64,
    pub alloc_pd: u64,
    pub create_qp: u64,
    pub create_cq: u64,
    pub reg_mr: u64,
    pub alloc_ucontext: u64,
    pub create_ah: u64,
    pub mmap: u64,
}

impl Tally {
    pub fn note_failure(&mut self, call: fault::Call) {
        *match call {
            fault::Call::Context => &mut self.alloc_ucontext,
            fault::Call::Pd => &mut self.alloc_pd,
            fault::Call::Mr => &mut self.reg_mr,
            fault::Call::Cq => &mut self.create_cq,
            fault::Call::Qp => &mut self.create_qp,
            fault::Call::Ah => &mut self.create_ah,
            fault::Call::Mmap => &mut self.mmap,
            fault::Call::Srq => return,
        } += 1;
    }
}

pub(super) struct Context {
    uar: Uar,
    pub doorbells: Doorbells,
}

/// What the driver remembers of a QP.
pub(super) struct QpRecord {
    pub transport: Transport,
    /// The state last set. The device may since have moved to an error state unasked.
    pub state: QpState,
    /// The attributes that never change.
    pub created: QueryQpResp,
    pub doorbells: [Doorbell; 2],
    pub _entries: Vec<MmapEntry>,
}

/// What a CQ holds of its context.
pub(super) struct CqRecord {
    pub doorbell: Doorbell,
    pub _entries: Vec<MmapEntry>,
}

#[derive(Default)]
pub(super) struct NodeState {
    pub tally: Tally,
    pub contexts: HashMap<FileId, Context>,
    pub cqs: HashMap<Cqn, CqRecord>,
    pub qps: HashMap<Qpn, QpRecord>,
    /// The event counter for errors, by the one for successes.
    pub error_counters: HashMap<CounterNumber, CounterNumber>,
}

/// A driver and its device, for the length of one command.
pub(super) struct Node<'a> {
    pub state: &'a mut NodeState,
    pub adapter: &'a mut Adapter,
    pub profile: &'a Profile,
}

impl Node<'_> {
    /// Submits one admin command.
    pub fn admin<T>(&mut self, command: impl FnOnce(&mut Adapter) -> Result<T>) -> Result<T> {
        let result = command(self.adapter);
        self.state.tally.commands += 1;
        self.state.tally.refused_commands += u64::from(result.is_err());
        result
    }

    /// Submits a command that frees something. The core has seen to it that this can't fail.
    pub fn free(&mut self, command: impl FnOnce(&mut Adapter) -> Result<()>) {
        let freed = self.admin(command);
        debug_assert_eq!(freed, Ok(()));
    }

    /// Runs a verb that has a counter for its failures.
    pub fn counted<T>(
        mut self,
        call: fault::Call,
        verb: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        verb(&mut self).inspect_err(|_| self.state.tally.note_failure(call))
    }

    pub fn doorbells(&mut self, call: &Call) -> &mut Doorbells {
        let context = self.state.contexts.get_mut(&call.caller.context);
        &mut context.expect("the core passes on commands only for open contexts").doorbells
    }

    pub fn alloc_context(&mut self, call: &mut Call) -> Result<()> {
        let (profile, obeyed) = (self.profile, call.udata.read::<AllocContext>().supported_caps);
        let limits = [
            ("max_tx_batch", profile.max_tx_batch, AllocContext::TX_BATCH),
            ("min_sq_depth", profile.min_sq_depth, AllocContext::MIN_SQ_WR),
        ];
        for (name, limit, bit) in limits {
            let agreed = limit == 0 || obeyed & bit != 0;
            require!(agreed, EOPNOTSUPP, "the provider is too old to obey this device's {name}");
        }
        let context =
            Context { uar: self.admin(Adapter::alloc_uar)?, doorbells: Doorbells::default() };
        self.state.contexts.insert(call.caller.context, context);
        call.udata.reply(&AllocContextResponse {
            cmds_supp_udata_mask: AllocContextResponse::UDATA_QUERY_DEVICE
                | AllocContextResponse::UDATA_CREATE_AH,
            sub_cqs_per_cq: profile.sub_cqs,
            inline_buf_size: MAX_INLINE as u16,
            inline_buf_size_ex: if profile.is_modern() { profile.max_inline() } else { 0 },
            max_llq_size: profile.max_llq_size(),
            max_tx_batch: profile.max_tx_batch,
            min_sq_wr: profile.min_sq_depth,
            ..Default::default()
        });
        Ok(())
    }

    pub fn dealloc_context(&mut self, call: &Call) {
        if let Some(Context { uar, .. }) = self.state.contexts.remove(&call.caller.context) {
            self.free(|adapter| adapter.dealloc_uar(uar));
        }
    }

    pub fn alloc_pd(&mut self, call: &mut Call) -> Result<Pdn> {
        self.profile.expect_no_input(&call.udata)?;
        let pd = self.admin(Adapter::alloc_pd)?;
        call.udata.reply(&AllocPdResponse { pdn: pd.0 as u16, ..Default::default() });
        Ok(pd)
    }

    pub fn reg_mr(&mut self, call: &Call, region: &Region) -> Result<()> {
        self.profile.expect_no_input(&call.udata)?;
        let mut supported = Access::LOCAL_WRITE;
        supported.set(Access::REMOTE_READ, self.profile.caps.contains(DeviceCaps::RDMA_READ));
        supported.set(Access::REMOTE_WRITE, self.profile.caps.contains(DeviceCaps::RDMA_WRITE));
        let lacking = region.access - supported;
        let is_offered = lacking.is_empty();
        require!(is_offered, EOPNOTSUPP, "this device grants {supported}, but not {lacking}");
        // Inside a page, an empty range can be pinned, and fails later for want of a page size.
        let is_aligned = region.address % page_size() as u64 == 0;
        require!(region.len > 0 || is_aligned, EOPNOTSUPP, "a region can't be empty");
        require!(region.len > 0, EINVAL, "a region can't be empty");
        self.admin(|adapter| adapter.admit_region(region))
    }

    pub fn create_ah(&mut self, call: &mut Call, pd: Pdn, attr: &QpDest) -> Result<Ahn> {
        self.profile.expect_no_input(&call.udata)?;
        let ah = self.admin(|adapter| adapter.create_ah(pd, Gid(attr.dgid)))?;
        self.uncount_if_shared(ah);
        call.udata
            .reply(&CreateAhResponse { efa_address_handle: ah.0 as u16, ..Default::default() });
        Ok(ah)
    }

    pub fn destroy_ah(&mut self, pd: Pdn, ah: Ahn) {
        self.uncount_if_shared(ah);
        self.free(|adapter| adapter.destroy_ah(pd, ah));
    }

    /// Linux 7.3 shares address handles itself, so only their first and last user cost a command.
    fn uncount_if_shared(&mut self, ah: Ahn) {
        self.state.tally.commands -=
            u64::from(self.profile.is_modern() && self.adapter.ah_users(ah) > 1);
    }
}
