//! Advice on the complaints of well-known programs that carry no code.

use super::catalogue::{Advice, Catalogue, Entry};

/// A name, the texts that programs print, the meaning, the likely causes and the cure.
type Facts =
    (&'static str, &'static [&'static str], &'static str, &'static [&'static str], &'static str);

const MESSAGES: &[Facts] = &[
    (
        "no_device_found",
        &["No IB devices found", "Did not detect devices", "Failed to get IB devices list"],
        "libibverbs lists no device.",
        &[
            "The driver or ib_uverbs is not loaded, or a container lacks /dev/infiniband.",
            "The device's provider is not installed.",
        ],
        "Run `ferrule doctor`. On a host with no adapter, use `ferrule run --sim`.",
    ),
    (
        "region_not_registered",
        &["Couldn't allocate MR", "Couldn't register MR", "ibv_reg_mr failed"],
        "A buffer could not be registered.",
        &[
            "It would pass the locked-memory limit.",
            "The access flags ask for what the device lacks, such as atomics on EFA.",
        ],
        "Raise `ulimit -l`. With VERBS_LOG_LEVEL=1, ferrule's providers name the limit or the flag.",
    ),
    (
        "qp_not_created",
        &["Couldn't create QP", "Unable to create QP", "Failed to create QP"],
        "The device refused a QP.",
        &[
            "The program wants RC or UC, and the device is an EFA.",
            "A depth, SGE count or inline size is above the device's limit.",
        ],
        "With VERBS_LOG_LEVEL=1, ferrule's providers name what was refused.",
    ),
    (
        "qp_not_connected",
        &["Failed to modify QP", "Unable to Connect the HCA's through the link"],
        "A QP could not be moved towards RTS.",
        &[
            "The port needs a GID, and the program was given no GID index or a wrong one.",
            "The MTU or the number of reads in flight is above the device's limit.",
        ],
        "Pick an index that `ibv_devinfo -v` lists, with -x for perftest or -g for the pingpongs.",
    ),
    (
        "no_connection_manager",
        &["rdma_create_event_channel", "failed to create event channel"],
        "librdmacm found no connection manager, or no device that has one.",
        &["rdma_ucm is not loaded, or a container lacks its node.", "The device is an EFA."],
        "Run `ferrule doctor`. On EFA, leave out perftest's -R and -z.",
    ),
];

/// Every such complaint.
pub fn catalogue() -> Catalogue {
    let entry = |&(name, texts, meaning, causes, cure): &Facts| {
        let aliases = texts.iter().map(|&text| text.into()).collect();
        Entry { aliases, ..Entry::new(name, meaning, Some(Advice { causes, cure })) }
    };
    let entries = MESSAGES.iter().map(entry).collect();
    Catalogue { topic: "message", title: "message", prefix: "", entries }
}
