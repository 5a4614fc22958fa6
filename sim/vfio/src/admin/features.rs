//! The admin commands by which the driver learns about the device: features and statistics.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::io::{MAX_INLINE, MAX_RDMA_BUFFERS, MAX_SEND_BUFFERS, WIDE_MAX_INLINE};
use ferrule_sim::base::refusal::Result;
use ferrule_sim::models::efa::device::{Adapter, COUNTER_MAX, QpEvents, Statistics};
use ferrule_sim::models::efa::profile::{
    MAX_COUNTERS, MAX_MR_PAGES, MAX_RDMA_SIZE, MAX_RECV_SGE, PAGE_SIZES, Profile,
};
use ferrule_sim::refusal;

use super::layout::{
    DeviceAttributes, EventQueueAttributes, Feature, GetStats, Hints, MoreQueueAttributes,
    NetworkAttributes, QueueAttributes, feature,
};
use super::{Reply, reply};
use crate::function::{Function, NODE};
use crate::pci;

/// Fatal errors, warnings, notifications and keep-alives. The driver insists on all four.
const EVENT_GROUPS: u32 = 0b1_1110;

/// The device's own bit for each feature.
const CAP_BITS: [(DeviceCaps, u32); 7] = [
    (DeviceCaps::RDMA_READ, 0),
    (DeviceCaps::RNR_RETRY, 1),
    (DeviceCaps::DATA_POLLING_128, 2),
    (DeviceCaps::RDMA_WRITE, 3),
    (DeviceCaps::UNSOLICITED_WRITE_RECV, 4),
    (DeviceCaps::COMP_CNTR, 5),
    (DeviceCaps::SQ_64_BIT_REQ_ID, 10),
];

fn device_attributes(adapter: &Adapter) -> DeviceAttributes {
    use feature::*;
    let profile = adapter.profile();
    let features =
        [DEVICE, ASYNC_EVENTS, NETWORK, QUEUES, HINTS, HOST_INFO, EVENT_QUEUES, MORE_QUEUES];
    let caps = CAP_BITS.iter().filter(|(cap, _)| profile.caps.contains(*cap));
    DeviceAttributes {
        features: features.iter().map(|id| 1 << id).sum(),
        page_sizes: PAGE_SIZES,
        admin_api_version: 1,
        doorbell_bar: pci::DOORBELL_BAR as u16,
        physical_address_bits: 64,
        virtual_address_bits: 64,
        caps: caps.map(|(_, bit)| 1 << bit).sum(),
        max_rdma_size: MAX_RDMA_SIZE,
        guid: adapter.guid(),
        link_gbps: profile.link_gbps,
        ..Default::default()
    }
}

fn queue_attributes(profile: &Profile) -> QueueAttributes {
    QueueAttributes {
        max_qp: profile.max_qp,
        max_sq_depth: profile.max_sq_depth,
        max_inline: MAX_INLINE as u32,
        max_rq_depth: profile.max_rq_depth,
        max_cq: profile.max_cq,
        max_cq_depth: profile.max_cq_depth,
        sub_cqs: profile.sub_cqs,
        min_sq_depth: profile.min_sq_depth,
        max_send_sge: MAX_SEND_BUFFERS as u16,
        max_recv_sge: MAX_RECV_SGE,
        max_mr: profile.max_mr,
        max_mr_pages: MAX_MR_PAGES,
        max_pd: profile.max_pd,
        max_ah: profile.max_ah,
        max_llq_size: profile.max_llq_size(),
        max_rdma_sge: MAX_RDMA_BUFFERS as u16,
        max_tx_batch: profile.max_tx_batch,
    }
}

fn more_queue_attributes(profile: &Profile) -> MoreQueueAttributes {
    let max_wide_inline = if profile.wide_wqes { WIDE_MAX_INLINE } else { MAX_INLINE } as u16;
    let mut attributes = MoreQueueAttributes { max_wide_inline, ..Default::default() };
    if profile.caps.contains(DeviceCaps::COMP_CNTR) {
        attributes.countable_events = QpEvents::all().bits();
        attributes.max_counters = MAX_COUNTERS;
        attributes.counter_max = COUNTER_MAX;
    }
    attributes
}

impl Function {
    pub(super) fn get_feature(&self, command: Feature) -> Result<Reply> {
        let (adapter, profile) = (self.network.adapter(NODE), &self.profile);
        Ok(match command.id {
            feature::DEVICE => reply(device_attributes(adapter)),
            feature::QUEUES => reply(queue_attributes(profile)),
            feature::MORE_QUEUES => reply(more_queue_attributes(profile)),
            feature::NETWORK => reply(NetworkAttributes { gid: adapter.gid().0, mtu: profile.mtu }),
            feature::ASYNC_EVENTS => reply([EVENT_GROUPS, self.registers.event_groups]),
            // Patience, for an emulated guest on a busy host.
            feature::HINTS => {
                reply(Hints { register_read_ms: 10_000, poll_interval_ms: 1, ..Default::default() })
            }
            // A CQ has one event under way at most, so a queue of this depth never overflows.
            feature::EVENT_QUEUES => reply(EventQueueAttributes {
                max_queues: profile.event_queues(),
                max_depth: profile.max_cq.next_power_of_two(),
                events: 1,
            }),
            other => return Err(refusal!(EOPNOTSUPP, "feature {other} can't be read")),
        })
    }

    pub(super) fn set_feature(&mut self, command: Feature) -> Result<()> {
        match command.id {
            feature::ASYNC_EVENTS => self.registers.event_groups = command.enabled_groups,
            feature::HOST_INFO => {}
            other => return Err(refusal!(EOPNOTSUPP, "feature {other} can't be set")),
        }
        Ok(())
    }

    pub(super) fn get_stats(&self, command: GetStats) -> Result<Reply> {
        let kind = usize::from(command.kind);
        let count = Statistics::GROUP_SIZES.get(kind).filter(|_| command.scope == 0);
        let count =
            *count.ok_or_else(|| refusal!(EOPNOTSUPP, "the device keeps no such statistics"))?;
        let all = self.network.adapter(NODE).statistics().named();
        let group = all.iter().skip(Statistics::GROUP_SIZES[..kind].iter().sum()).take(count);
        Ok(group.flat_map(|(_, value)| value.to_le_bytes()).collect())
    }
}
