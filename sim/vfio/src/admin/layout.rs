//! The admin interface's commands and replies, without the headers that they all share.
//!
//! A command's fields start at its fifth byte, so its 64-bit fields look misaligned here.

#![allow(dead_code, reason = "fields that the model ignores still take up room")]

use ferrule_abi::assert_layout;
use ferrule_sim::base::refusal::Result;
use ferrule_sim::require;
use zerocopy::{FromBytes, Immutable, IntoBytes};

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident, $size:literal { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
        #[repr(C, packed)]
        pub struct $name { $(pub $field: $type),* }
        assert_layout!($name, $size);
    )*};
}

layouts! {
    CommandHeader, 4 { id: u16, opcode: u8, flags: u8 }
    CompletionHeader, 8 { id: u16, status: u8, flags: u8, extended_status: u16, consumed: u16 }
    /// Guest memory that holds more of a command.
    ControlBuffer, 12 { length: u32, base: u64 }

    CreateQp, 60 {
        pd: u16, transport: u8, flags: u8, sq_base: u64, rq_base: u64, send_cq: u32, recv_cq: u32,
        ring_keys: [u32; 2], sq_ring_size: u32, sq_depth: u32, rq_ring_size: u32, rq_depth: u32,
        uar: u16, service_level: u8, reserved: [u8; 5],
    }
    CreateQpReply, 24 {
        handle: u32, number: u16, reserved: u16, send_sub_cq: u16, recv_sub_cq: u16,
        sq_doorbell: u32, rq_doorbell: u32, llq_offset: u32,
    }
    ModifyQp, 26 {
        mask: u32, handle: u32, state: u32, current_state: u32, qkey: u32, sq_psn: u32,
        notify_drained: u8, rnr_retry: u8,
    }
    QueryQpReply, 14 { state: u32, qkey: u32, sq_psn: u32, sq_draining: u8, rnr_retry: u8 }

    CreateAh, 18 { gid: [u8; 16], pd: u16 }
    DestroyAh, 4 { ah: u16, pd: u16 }

    /// `pages` is four page addresses, or starts with a [`ControlBuffer`].
    RegisterRegion, 60 {
        pd: u16, reserved: u16, pages: [u64; 4], length: u64, flags: u8, permissions: u8,
        reserved2: u16, page_count: u32, iova: u64,
    }
    RegisterRegionReply, 12 { lkey: u32, rkey: u32, validity: u8, interconnects: [u8; 3] }

    CreateCq, 24 {
        mode: u8, format: u8, depth: u16, event_queue: u16, reserved: u16, base: u64, key: u32,
        sub_cqs: u16, uar: u16,
    }
    CreateCqReply, 12 { number: u16, depth: u16, doorbell: u32, has_doorbell: u32 }
    CreateEq, 16 { depth: u16, vector: u8, entry_words: u8, base: u64, events: u32 }

    CreateCounter, 12 { uar: u16, reserved: u16, address: u64 }
    AttachCounter, 16 { counter: u32, kind: u8, reserved: [u8; 3], qp: u32, events: u32 }
    ModifyCounter, 20 { counter: u32, operation: u8, reserved: [u8; 7], value: u64 }

    GetStats, 16 { buffer: ControlBuffer, kind: u8, scope: u8, scope_modifier: u16 }
    /// Gets or sets a feature. Setting the asynchronous events passes their two masks.
    Feature, 24 {
        buffer: ControlBuffer, reserved: u8, id: u8, reserved2: u16,
        supported_groups: u32, enabled_groups: u32,
    }
    DeviceAttributes, 50 {
        features: u64, page_sizes: u64, firmware_version: u32, admin_api_version: u32,
        device_version: u32, doorbell_bar: u16, physical_address_bits: u8, virtual_address_bits: u8,
        caps: u32, max_rdma_size: u32, guid: [u8; 8], link_gbps: u16,
    }
    QueueAttributes, 56 {
        max_qp: u32, max_sq_depth: u32, max_inline: u32, max_rq_depth: u32, max_cq: u32,
        max_cq_depth: u32, sub_cqs: u16, min_sq_depth: u16, max_send_sge: u16, max_recv_sge: u16,
        max_mr: u32, max_mr_pages: u32, max_pd: u32, max_ah: u32, max_llq_size: u32,
        max_rdma_sge: u16, max_tx_batch: u16,
    }
    MoreQueueAttributes, 24 {
        max_wide_inline: u16, reserved: [u8; 6], countable_events: u32, max_counters: u32,
        counter_max: u64,
    }
    EventQueueAttributes, 12 { max_queues: u32, max_depth: u32, events: u32 }
    NetworkAttributes, 20 { gid: [u8; 16], mtu: u32 }
    Hints, 8 { register_read_ms: u16, watchdog_ms: u16, admin_timeout_ms: u16, poll_interval_ms: u16 }
}

impl CommandHeader {
    pub const ID_MASK: u16 = 0x0fff;
    pub const HAS_BUFFER: u8 = 1 << 1;
    pub const BUFFER_IS_INDIRECT: u8 = 1 << 2;
}

impl ControlBuffer {
    /// Where the buffer is, if it holds `count` addresses.
    pub fn address(self, count: usize) -> Result<u64> {
        let Self { length, base } = self;
        let fits = count <= length as usize / size_of::<u64>();
        require!(fits, EINVAL, "a control buffer of {length} bytes can't hold {count} addresses");
        Ok(base)
    }
}

impl CreateQp {
    pub const UD: u8 = 1;
    pub const SRD: u8 = 2;
    pub const UNSOLICITED_WRITE_RECV: u8 = 1 << 2;
    pub const LONG_IDS: u8 = 1 << 3;
}

impl ModifyQp {
    pub const STATE: u32 = 1 << 0;
    pub const QKEY: u32 = 1 << 2;
    pub const SQ_PSN: u32 = 1 << 3;
    pub const RNR_RETRY: u32 = 1 << 5;
}

impl RegisterRegion {
    pub const PAGE_SHIFT_MASK: u8 = 0x3f;
}

impl CreateCq {
    pub const MODE_INTERRUPTS: u8 = 1 << 5;
    pub const FORMAT_WORDS_MASK: u8 = 0x1f;
    pub const FORMAT_WITH_SGID: u8 = 1 << 5;
    pub const FORMAT_LONG_IDS: u8 = 1 << 6;
}

impl ModifyCounter {
    pub const SET: u8 = 0;
    pub const ADD: u8 = 1;
}

pub mod opcode {
    pub const CREATE_QP: u8 = 1;
    pub const MODIFY_QP: u8 = 2;
    pub const QUERY_QP: u8 = 3;
    pub const DESTROY_QP: u8 = 4;
    pub const CREATE_AH: u8 = 5;
    pub const DESTROY_AH: u8 = 6;
    pub const REGISTER_REGION: u8 = 7;
    pub const DEREGISTER_REGION: u8 = 8;
    pub const CREATE_CQ: u8 = 9;
    pub const DESTROY_CQ: u8 = 10;
    pub const GET_FEATURE: u8 = 11;
    pub const SET_FEATURE: u8 = 12;
    pub const GET_STATS: u8 = 13;
    pub const ALLOC_PD: u8 = 14;
    pub const DEALLOC_PD: u8 = 15;
    pub const ALLOC_UAR: u8 = 16;
    pub const DEALLOC_UAR: u8 = 17;
    pub const CREATE_EQ: u8 = 18;
    pub const DESTROY_EQ: u8 = 19;
    pub const CREATE_COUNTER: u8 = 25;
    pub const DESTROY_COUNTER: u8 = 26;
    pub const ATTACH_COUNTER: u8 = 27;
    pub const MODIFY_COUNTER: u8 = 28;
    pub const DETACH_COUNTER: u8 = 29;
}

pub mod feature {
    pub const DEVICE: u8 = 1;
    pub const ASYNC_EVENTS: u8 = 2;
    pub const NETWORK: u8 = 3;
    pub const QUEUES: u8 = 4;
    pub const HINTS: u8 = 5;
    pub const HOST_INFO: u8 = 6;
    pub const EVENT_QUEUES: u8 = 7;
    pub const MORE_QUEUES: u8 = 9;
}

pub mod status {
    pub const SUCCESS: u8 = 0;
    pub const OUT_OF_RESOURCES: u8 = 1;
    pub const UNSUPPORTED: u8 = 3;
    pub const ILLEGAL_PARAMETER: u8 = 5;
}
