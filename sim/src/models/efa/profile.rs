//! Which EFA this is: its generation, features and limits, and the `--set` keys that choose them.

use std::time::Duration;

use ferrule_abi::efa::PCI_DEVICES;
use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::io::WQE_SIZE;

use crate::base::settings::Values::{Choice, Number, Switch};
use crate::base::settings::{SEED, Setting, Settings};

/// The most buffers in a receive.
pub const MAX_RECV_SGE: u16 = 3;
/// The longest RDMA read or write.
pub const MAX_RDMA_SIZE: u32 = 1 << 30;
/// The most pages in a region.
pub const MAX_MR_PAGES: u32 = 1 << 26;
/// The page sizes that a region's page list may have: 4 KiB to 1 GiB.
pub const PAGE_SIZES: u64 = 0x7fff_f000;
/// The most contexts.
pub const MAX_UARS: u32 = 1024;
/// The most event counters; a completion counter takes two.
pub const MAX_COUNTERS: u32 = 2048;
/// The highest service level.
pub const MAX_SERVICE_LEVEL: u8 = 15;
/// The event queues, and so the completion vectors, of a device that has any.
pub const EVENT_QUEUES: u32 = 2;
/// How often the device tells the driver that it is alive.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(1);

macro_rules! settings {
    ($($constant:ident $name:literal $values:expr, $default:expr, $help:literal;)*) => {
        $(const $constant: Setting = Setting { name: $name, values: $values, default: $default, help: $help };)*

        /// The keys that this model adds to `--set`.
        pub const SETTINGS: &[Setting] = &[$($constant),*];
    };
}

const GENERATIONS: [&str; PCI_DEVICES.len()] = ["efa0", "efa1", "efa2", "efa3", "efa4"];
/// The newest generation whose id every common tool knows. Debian 12's perftest takes a later one
/// for some other adapter, and then posts RDMA reads in a way that EFA refuses.
const WIDELY_KNOWN: usize = 1;

settings! {
    KERNEL "kernel" Choice(&["6.12", "7.3"]), Some("7.3"), "the Linux release whose driver is modelled";
    GENERATION "generation" Choice(&GENERATIONS), None, "the PCI id and its features (if unset: every feature, under efa1's id)";
    RDMA_READ "rdma_read" Switch, None, "RDMA read (from efa1)";
    RNR_RETRY "rnr_retry" Switch, None, "a settable RNR retry count (from efa1)";
    CQ_NOTIFICATIONS "cq_notifications" Switch, None, "completion channels (from efa1)";
    RDMA_WRITE "rdma_write" Switch, None, "RDMA write (from efa2)";
    UNSOLICITED "unsolicited_write_recv" Switch, None, "writes with immediate data that use no receive (from efa2)";
    DATA_POLLING "data_polling_128" Switch, None, "report 128-byte in-order delivery (from efa2)";
    WIDE_WQES "wide_wqes" Switch, None, "128-byte WQEs, 80 inline bytes and inline writes (from efa3)";
    LONG_IDS "long_request_ids" Switch, None, "64-bit request ids (from efa3)";
    COUNTERS "completion_counters" Switch, None, "completion counters (from efa3)";
    PEER_AH "rdma_needs_peer_ah" Switch, Some("on"), "RDMA fails unless the target has an address handle for the sender";
    SUB_CQS "sub_cqs" Number(1, 8), None, "rings in each CQ (2 on efa0, otherwise 1)";
    MAX_TX_BATCH "max_tx_batch" Number(0, 0xffff), Some("16"), "64-byte units between doorbells; 0 is no limit";
    MIN_SQ_DEPTH "min_sq_depth" Number(0, 0x8000), Some("16"), "the shallowest send queue; 0 is no limit";
    MAX_SQ_DEPTH "max_sq_depth" Number(2, 0x8000), Some("4096"), "the deepest send queue of 64-byte WQEs";
    MAX_RQ_DEPTH "max_rq_depth" Number(1, 0x8000), Some("32768"), "the most descriptors in a receive queue";
    MAX_CQ_DEPTH "max_cq_depth" Number(1, 0x8000), Some("32768"), "the most entries in each ring of a CQ";
    MAX_QP "max_qp" Number(1, 0x4000), Some("4096"), "QPs on each device";
    MAX_CQ "max_cq" Number(1, 0x4000), Some("8192"), "CQs on each device";
    MAX_PD "max_pd" Number(1, 0xffff), Some("1024"), "PDs on each device";
    MAX_MR "max_mr" Number(1, 0x4_0000), Some("131072"), "regions on each device";
    MAX_AH "max_ah" Number(1, 0xffff), Some("4096"), "pairs of PD and GID that have address handles";
    MTU "mtu" Number(256, 0x8000), Some("8928"), "the longest send, and the payload of a packet";
    LINK_GBPS "link_gbps" Number(1, 0xffff), None, "the speed that the port reports (100 to 800, by generation)";
    QP_NUMBERS "qp_numbers" Choice(&["reuse", "rotate"]), Some("reuse"), "give out the lowest free QP number, or vary the bits above max_qp";
    REORDER "reorder" Number(0, 0x8000), Some("0"), "how many later SRD requests may overtake one, chosen by the seed";
    REORDER_WAIT "reorder_wait_us" Number(0, 10_000_000), Some("2000"), "how long after the last post a request waits to be overtaken";
    RETRANSMITS "retransmits" Number(0, 1_000_000), Some("16"), "repeats of an unanswered SRD packet, 1 to 32 ms apart";
}

/// The release of the kernel driver.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kernel {
    /// Linux 6.12.
    V6_12,
    /// Linux 7.3.
    V7_3,
}

/// What the `--set` keys of the same names decide.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each key has its help")]
pub struct Profile {
    pub kernel: Kernel,
    pub pci_device: u16,
    /// The device's features. An older driver shows fewer.
    pub caps: DeviceCaps,
    pub wide_wqes: bool,
    pub checks_peer_ah: bool,
    pub sub_cqs: u16,
    pub max_tx_batch: u16,
    pub min_sq_depth: u16,
    pub max_sq_depth: u32,
    pub max_rq_depth: u32,
    pub max_cq_depth: u32,
    pub max_qp: u32,
    pub max_cq: u32,
    pub max_pd: u32,
    pub max_mr: u32,
    pub max_ah: u32,
    pub mtu: u32,
    pub link_gbps: u16,
    pub rotates_qp_numbers: bool,
    pub reorder: u32,
    pub reorder_wait: Duration,
    pub retransmits: u32,
    pub seed: u64,
}

impl Profile {
    /// The profile that `settings` describes. The error is a message for the user.
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let is = |setting, word| settings.text(setting) == Some(word);
        let named = GENERATIONS.iter().position(|&name| is(&GENERATION, name));
        let generation = named.unwrap_or(GENERATIONS.len() - 1);
        let has = |setting, since| settings.switch(setting).unwrap_or(generation >= since);
        // Every range above fits the field that it is for.
        let number_or =
            |setting, default| settings.number(setting).map_or(default, |number| number as u32);
        let number = |setting| number_or(setting, 0);
        let features = [
            (DeviceCaps::RDMA_READ, &RDMA_READ, 1),
            (DeviceCaps::RNR_RETRY, &RNR_RETRY, 1),
            (DeviceCaps::CQ_NOTIFICATIONS, &CQ_NOTIFICATIONS, 1),
            (DeviceCaps::RDMA_WRITE, &RDMA_WRITE, 2),
            (DeviceCaps::UNSOLICITED_WRITE_RECV, &UNSOLICITED, 2),
            (DeviceCaps::DATA_POLLING_128, &DATA_POLLING, 2),
            (DeviceCaps::SQ_64_BIT_REQ_ID, &LONG_IDS, 3),
            (DeviceCaps::COMP_CNTR, &COUNTERS, 3),
        ];
        let present = features.into_iter().filter(|&(_, setting, since)| has(setting, since));
        let profile = Self {
            kernel: if is(&KERNEL, "6.12") { Kernel::V6_12 } else { Kernel::V7_3 },
            pci_device: PCI_DEVICES[named.unwrap_or(WIDELY_KNOWN)],
            caps: present.map(|(feature, ..)| feature).collect(),
            wide_wqes: has(&WIDE_WQES, 3),
            checks_peer_ah: settings.is_on(&PEER_AH),
            sub_cqs: number_or(&SUB_CQS, if generation == 0 { 2 } else { 1 }) as u16,
            max_tx_batch: number(&MAX_TX_BATCH) as u16,
            min_sq_depth: number(&MIN_SQ_DEPTH) as u16,
            max_sq_depth: number(&MAX_SQ_DEPTH),
            max_rq_depth: number(&MAX_RQ_DEPTH),
            max_cq_depth: number(&MAX_CQ_DEPTH),
            max_qp: number(&MAX_QP),
            max_cq: number(&MAX_CQ),
            max_pd: number(&MAX_PD),
            max_mr: number(&MAX_MR),
            max_ah: number(&MAX_AH),
            mtu: number(&MTU),
            link_gbps: number_or(&LINK_GBPS, [100, 100, 200, 400, 800][generation]) as u16,
            rotates_qp_numbers: is(&QP_NUMBERS, "rotate"),
            reorder: number(&REORDER),
            reorder_wait: Duration::from_micros(number(&REORDER_WAIT).into()),
            retransmits: number(&RETRANSMITS),
            seed: settings.number(&SEED).unwrap_or_default(),
        };
        profile.check().map(|()| profile)
    }

    /// Refuses a device on which a provider could make no queue, or post no request.
    fn check(&self) -> Result<(), String> {
        let depths = [
            (MAX_SQ_DEPTH, self.max_sq_depth),
            (MAX_RQ_DEPTH, self.max_rq_depth),
            (MAX_CQ_DEPTH, self.max_cq_depth),
        ];
        if let Some((setting, depth)) = depths.iter().find(|(_, depth)| !depth.is_power_of_two()) {
            return Err(format!("--set {}={depth}: it must be a power of two", setting.name));
        }
        let (least, most) = (self.min_sq_depth, self.max_sq_depth);
        if least == 1 || u32::from(least) > most {
            return Err(format!(
                "--set min_sq_depth={least}: it must be 0, or 2 to max_sq_depth ({most})"
            ));
        }
        if self.wide_wqes && self.max_tx_batch == 1 {
            return Err("--set max_tx_batch=1: a 128-byte WQE needs 2, or set wide_wqes=off".into());
        }
        Ok(())
    }

    /// The most bytes in a send ring.
    pub fn max_llq_size(&self) -> u32 {
        self.max_sq_depth * WQE_SIZE as u32
    }

    /// How many event queues the device has.
    pub fn event_queues(&self) -> u32 {
        if self.caps.contains(DeviceCaps::CQ_NOTIFICATIONS) { EVENT_QUEUES } else { 0 }
    }
}
