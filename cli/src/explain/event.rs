//! Advice on the asynchronous events that mean trouble.

use ferrule_abi::verbs::EventType;

use super::catalogue::{Catalogue, Facts, facts};

/// The texts are those of `ibv_event_type_str`.
const EVENTS: &[Facts<EventType>] = facts! {
    in EventType:
    CQ_ERR ["CQ error"] "A CQ overflowed. Completions are lost, and it gives no more."
        cause "Its QPs have more requests in flight than it has entries."
        cure "Make it as deep as all the queues that use it together.";
    QP_FATAL ["local work queue catastrophic error"]
        "A QP failed in a way that no completion could report."
        cause "Its CQ overflowed."
        cause "The device has a fault."
        cure "Look for a CQ error just before it, and read dmesg.";
    QP_REQ_ERR ["invalid request local work queue error"]
        "The peer sent this QP a request that it can't take."
        cause "The QP lacks the right in qp_access_flags."
        cause "An atomic is misaligned, or more are outstanding than max_dest_rd_atomic."
        cure "Read the peer's error completion, and compare the two sides' QP attributes.";
    QP_ACCESS_ERR ["local access violation work queue error"]
        "The peer's RDMA or atomic request broke the protection of a region here."
        cause "Its rkey is stale, or its range leaves the region."
        cause "The region lacks the right."
        cure "Keep a region registered until the peer has finished with it, and check its access flags.";
    DEVICE_FATAL ["local catastrophic error"] "The device has failed or was removed."
        cause "Its firmware stopped, or its driver was unloaded."
        cause "The simulator's daemon was killed."
        cure "Read dmesg. Destroy every object, close the device and open it again.";
    PORT_ERR ["port error"] "A port's link went down."
        cause "A cable or a switch failed."
        cause "The subnet manager took the port out."
        cure "Run `ferrule doctor`. Connections survive if the link is back before their retries run out.";
    SRQ_LIMIT_REACHED ["SRQ limit reached"]
        "An SRQ has fewer receives than the limit that the program set."
        cause "Messages arrive faster than receives are posted."
        cure "Post more receives, and set the limit again with ibv_modify_srq.";
};

/// Every such event.
pub fn catalogue() -> Catalogue {
    let entries = EVENTS.iter().map(|facts| facts.entry(facts.code.0)).collect();
    Catalogue { topic: "event", title: "asynchronous event", prefix: "IBV_EVENT_", entries }
}
