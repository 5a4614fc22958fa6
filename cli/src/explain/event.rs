//! Advice on the asynchronous events that mean trouble.

use ferrule_abi::verbs::EventType;

use super::catalogue::{Advice, Catalogue, Entry};

/// The event, the text of `ibv_event_type_str`, the meaning, the likely causes and the cure.
type Facts = (EventType, &'static str, &'static str, &'static [&'static str], &'static str);

const EVENTS: &[Facts] = &[
    (
        EventType::CQ_ERR,
        "CQ error",
        "A CQ overflowed. Completions are lost, and it gives no more.",
        &["Its QPs have more requests in flight than it has entries."],
        "Make it as deep as all the queues that use it together.",
    ),
    (
        EventType::QP_FATAL,
        "local work queue catastrophic error",
        "A QP failed in a way that no completion could report.",
        &["Its CQ overflowed.", "The device has a fault."],
        "Look for a CQ error just before it, and read dmesg.",
    ),
    (
        EventType::QP_REQ_ERR,
        "invalid request local work queue error",
        "The peer sent this QP a request that it can't take.",
        &[
            "The QP lacks the right in qp_access_flags.",
            "An atomic is misaligned, or more are outstanding than max_dest_rd_atomic.",
        ],
        "Read the peer's error completion, and compare the two sides' QP attributes.",
    ),
    (
        EventType::QP_ACCESS_ERR,
        "local access violation work queue error",
        "The peer's RDMA or atomic request broke the protection of a region here.",
        &["Its rkey is stale, or its range leaves the region.", "The region lacks the right."],
        "Keep a region registered until the peer has finished with it, and check its access flags.",
    ),
    (
        EventType::DEVICE_FATAL,
        "local catastrophic error",
        "The device has failed or was removed.",
        &[
            "Its firmware stopped, or its driver was unloaded.",
            "The simulator's daemon was killed.",
        ],
        "Read dmesg. Destroy every object, close the device and open it again.",
    ),
    (
        EventType::PORT_ERR,
        "port error",
        "A port's link went down.",
        &["A cable or a switch failed.", "The subnet manager took the port out."],
        "Run `ferrule doctor`. Connections survive if the link is back before their retries run out.",
    ),
    (
        EventType::SRQ_LIMIT_REACHED,
        "SRQ limit reached",
        "An SRQ has fewer receives than the limit that the program set.",
        &["Messages arrive faster than receives are posted."],
        "Post more receives, and set the limit again with ibv_modify_srq.",
    ),
];

/// Every such event.
pub fn catalogue() -> Catalogue {
    let entry = |&(event, name): &(EventType, &'static str)| {
        let &(_, text, meaning, causes, cure) = EVENTS.iter().find(|facts| facts.0 == event)?;
        let (aliases, advice) = (vec![text.into()], Some(Advice { causes, cure }));
        Some(Entry { code: Some(event.0), name, aliases, meaning, advice, related: None })
    };
    let entries = EventType::NAMED.iter().filter_map(entry).collect();
    Catalogue { topic: "event", title: "asynchronous event", prefix: "IBV_EVENT_", entries }
}
