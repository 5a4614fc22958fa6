//! One adapter's tables, and the admin operations on its simplest objects.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::verbs::{Access, Gid};

use super::addresses::Addresses;
use super::completion_queue::CompletionQueue;
use super::event_counters::EventCounter;
use super::queue_pair::QueuePair;
use super::scanner::Scanner;
use super::statistics::Statistics;
use crate::base::fault::Hooks;
use crate::base::ids::{NodeId, Pdn};
use crate::base::refusal::Result;
use crate::base::region::Region;
use crate::base::shared::page_size;
use crate::base::slots::{Slots, exhausted};
use crate::models::efa::profile::{MAX_COUNTERS, MAX_MR_PAGES, MAX_UARS, Profile};
use crate::require;

/// A user access region: the doorbells of one context.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Uar(pub u32);

pub(super) struct Domain {
    /// The regions, address handles and QPs in it.
    pub users: u32,
}

/// One EFA device.
pub struct Adapter {
    pub(super) node: NodeId,
    pub(super) profile: Profile,
    pub(super) hooks: Hooks,
    pub(super) link_is_up: bool,
    pub(super) statistics: Statistics,
    pub(super) pds: Slots<Domain>,
    uars: Slots<()>,
    regions: u32,
    pub(super) addresses: Addresses,
    pub(super) cqs: Slots<CompletionQueue>,
    pub(super) qps: Slots<QueuePair>,
    pub(super) counters: Slots<EventCounter>,
    pub(super) send_doorbells: Scanner,
    pub(super) cq_doorbells: Scanner,
    /// The slots of QPs that may have work. One may be listed twice, or have been destroyed.
    pub(super) busy: Vec<u32>,
    /// Rises whenever a QP is created or reset.
    pub(super) incarnations: u64,
}

impl Adapter {
    /// An adapter as it is after a reset.
    pub fn new(node: NodeId, profile: Profile, hooks: Hooks) -> Self {
        Self {
            node,
            hooks,
            link_is_up: true,
            statistics: Statistics::default(),
            pds: Slots::new("PD", profile.max_pd),
            uars: Slots::new("context", MAX_UARS),
            regions: 0,
            addresses: Addresses::new(profile.max_ah),
            cqs: Slots::new("CQ", profile.max_cq),
            qps: Slots::new("QP", profile.max_qp),
            counters: Slots::new("counter", MAX_COUNTERS),
            send_doorbells: Scanner::default(),
            cq_doorbells: Scanner::default(),
            busy: Vec::new(),
            incarnations: 0,
            profile,
        }
    }

    /// What the adapter can do.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// A locally administered EUI-64 that differs between the adapters of a network.
    pub fn guid(&self) -> [u8; 8] {
        let [high, low] = (self.node.0 + 1).to_be_bytes();
        [0x02, 0xef, 0xa0, 0xff, 0xfe, 0x00, high, low]
    }

    /// The adapter's only address: link-local, like a real one's.
    pub fn gid(&self) -> Gid {
        Gid((0xfe80 << 112 | u128::from(u64::from_be_bytes(self.guid()))).to_be_bytes())
    }

    /// The port's counters.
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// Cuts the adapter off from the network, itself included, or connects it again.
    pub fn set_link(&mut self, up: bool) {
        self.link_is_up = up;
    }

    pub(super) fn require_if(&self, wanted: bool, feature: DeviceCaps) -> Result<()> {
        let available = !wanted || self.profile.caps.contains(feature);
        require!(available, EOPNOTSUPP, "this device lacks {feature:?}");
        Ok(())
    }

    /// Allocates a user access region.
    pub fn alloc_uar(&mut self) -> Result<Uar> {
        self.uars.insert(()).map(Uar)
    }

    /// Frees a user access region.
    pub fn dealloc_uar(&mut self, uar: Uar) -> Result<()> {
        self.uars.remove(uar.0, |()| 0)
    }

    /// Allocates a protection domain.
    pub fn alloc_pd(&mut self) -> Result<Pdn> {
        self.pds.insert(Domain { users: 0 }).map(Pdn)
    }

    /// Frees a protection domain that nothing uses.
    pub fn dealloc_pd(&mut self, pd: Pdn) -> Result<()> {
        self.pds.remove(pd.0, |domain| domain.users).map(drop)
    }

    /// Vets and counts a region, which the caller then puts in the host's table.
    pub fn admit_region(&mut self, region: &Region) -> Result<()> {
        let (length, limit) = (region.len, u64::from(MAX_MR_PAGES) * page_size() as u64);
        let fits = (1..=limit).contains(&length);
        require!(fits, EINVAL, "a region has 1 to {limit} bytes, not {length}");
        self.require_if(region.access.contains(Access::REMOTE_READ), DeviceCaps::RDMA_READ)?;
        self.require_if(region.access.contains(Access::REMOTE_WRITE), DeviceCaps::RDMA_WRITE)?;
        if self.regions == self.profile.max_mr {
            return Err(exhausted("region", self.profile.max_mr));
        }
        self.pds.named(region.pd.0)?.users += 1;
        self.regions += 1;
        Ok(())
    }

    /// Undoes a successful [`Self::admit_region`].
    pub fn release_region(&mut self, region: &Region) -> Result<()> {
        self.pds.named(region.pd.0)?.users -= 1;
        self.regions -= 1;
        Ok(())
    }
}
