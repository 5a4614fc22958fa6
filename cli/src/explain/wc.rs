//! Advice on `ibv_wc_status`.

use ferrule_abi::efa;
use ferrule_abi::verbs::WcStatus;

use super::catalogue::{Advice, Catalogue, Entry, Facts, facts};

/// The first text is that of `ibv_wc_status_str`. A second is what UCX prints for a status that it
/// read from the CQ by itself.
const STATUSES: &[Facts<WcStatus>] = facts! {
    in WcStatus:
    SUCCESS ["success"] "The request succeeded."
        cause "Nothing went wrong."
        cure "None is needed.";
    LOC_LEN_ERR ["local length error"]
        "A message did not fit: in the port's largest message, or in the receive buffer."
        cause "The receive is shorter than the message. UD needs 40 bytes more, for the GRH."
        cause "A send is longer than max_msg_sz."
        cure "Post receives as long as the longest message, and split sends at max_msg_sz from ibv_query_port.";
    LOC_QP_OP_ERR ["local QP operation error"] "The request doesn't suit this QP."
        cause "On EFA: the operation is unsupported, or the address handle is not valid."
        cause "On hfi1 and qib, between QPs of one device: the receive is shorter than the message."
        cause "On rxe: the receive is too short or has a bad lkey, or the address handle is of another PD."
        cure "On EFA, look up vendor_err. Otherwise compare the receive's length with the message's.";
    MW_BIND_ERR ["memory management operation error"] "A memory window could not be bound."
        cause "The region lacks IBV_ACCESS_MW_BIND, or LOCAL_WRITE under a window that peers may change."
        cause "The range leaves the region, or the window, the region and the QP are not in one PD."
        cause "A window of type 2 is still bound, or the request has an old key of the window."
        cure "Check the region's access flags, and invalidate a window of type 2 before binding it again.";
    LOC_PROT_ERR ["local protection error"]
        "A buffer of this request is not in a region that allows the access."
        cause "The buffer starts before its region or runs past the end."
        cause "The lkey is stale, or from another protection domain."
        cause "A receive or RDMA read targets a region without IBV_ACCESS_LOCAL_WRITE."
        cure "Compare each SGE's address, length and lkey with the region that was registered.";
    WR_FLUSH_ERR ["Work Request Flushed Error", "WR flushed because QP in error state"]
        "The request was discarded because its QP is in the error state."
        cause "An earlier request on this QP failed."
        cause "The program moved the QP to ERR."
        cause "On a real rxe, if it is the first error: this request had a bad lkey, range or binding."
        cure "Look at the first completion on this QP that was not flushed: that one has the cause.";
    BAD_RESP_ERR ["bad response error"] "The peer's answer makes no sense for the request."
        cause "Two QPs talk to the same remote QP, or the peer reconnected with old sequence numbers."
        cure "Reset both QPs, and connect them again with fresh PSNs.";
    LOC_ACCESS_ERR ["local access error"]
        "An incoming RDMA write with immediate data broke the local region's protection."
        cause "The peer used a wrong rkey or range."
        cause "The region lacks IBV_ACCESS_REMOTE_WRITE."
        cure "Compare what the peer wrote with the address, length and rkey that it was given.";
    REM_INV_REQ_ERR ["remote invalid request error"] "The peer rejected the request."
        cause "The peer's receive is shorter than the message."
        cause "The peer's QP lacks this right in qp_access_flags."
        cause "An atomic's remote address is not a multiple of 8."
        cause "More reads and atomics are outstanding than the peer's max_dest_rd_atomic."
        cure "Check the peer's receive sizes, and the attributes that it gave to ibv_modify_qp.";
    REM_ACCESS_ERR ["remote access error"]
        "The peer's region doesn't allow this RDMA or atomic access."
        cause "The rkey is stale, or is that of another region."
        cause "The remote address and length leave the region."
        cause "The region lacks IBV_ACCESS_REMOTE_READ, _WRITE or _ATOMIC."
        cure "Compare the address, length and rkey with what the peer registered, and check its access flags.";
    REM_OP_ERR ["remote operation error"] "The peer could not carry out a valid request."
        cause "The peer's receive has a bad lkey or range."
        cause "On EFA: the peer has no address handle for the sender."
        cure "Read the error completion on the peer's side. On EFA, create an address handle there.";
    RETRY_EXC_ERR ["transport retry counter exceeded", "Transport retry count exceeded"]
        "The peer acknowledged nothing, however often the request was sent."
        cause "The peer has exited, or its QP is not in RTR yet, or is in ERR."
        cause "The LID, GID, QP number or PSN given to ibv_modify_qp is wrong."
        cause "The link is down or loses packets."
        cure "On a first message, check the connection's attributes. Later, check the peer and the link, or raise timeout and retry_cnt.";
    RNR_RETRY_EXC_ERR ["RNR retry counter exceeded", "Receive-no-ready retry count exceeded"]
        "The peer had no receive posted, however often the request was sent."
        cause "The peer posts receives too late, or more slowly than messages arrive."
        cure "Post receives before connecting and refill them promptly, or set rnr_retry to 7 to retry for ever.";
    REM_INV_RD_REQ_ERR ["remote invalid RD request"]
        "The peer has no QP that takes this reliable datagram."
        cause "The peer has exited, or its QP is not ready."
        cause "The QP number or Q_Key is wrong."
        cure "Exchange QP numbers only after both QPs are ready, and check that the peer is still running.";
    REM_ABORT_ERR ["aborted error", "Remote side aborted"] "The peer abandoned the operation."
        cause "The peer exited, or destroyed or reset its QP, while the request was in flight."
        cure "Read the peer's log. Have both sides agree to finish before either tears down.";
    FATAL_ERR ["fatal error"] "The device has failed."
        cause "It was reset or removed, or its firmware stopped."
        cure "Read dmesg. Destroy every object, close the device and open it again.";
    RESP_TIMEOUT_ERR ["response timeout error"] "The peer did not answer."
        cause "It has never been reachable."
        cause "It answered before, and has since failed."
        cure "On EFA, vendor_err tells which: 15 is the first and 13 the second.";
    GENERAL_ERR ["general error"] "The device reported an error that verbs has no status for."
        cause "The device is newer than its provider."
        cure "Look up vendor_err, and update the provider.";
};

/// The statuses of features that none of ferrule's devices has. They share their advice.
const FOREIGN: &[Facts<WcStatus>] = facts! {
    in WcStatus:
    LOC_EEC_OP_ERR ["local EE context operation error"]
        "The request doesn't suit its end-to-end context.";
    LOC_RDD_VIOL_ERR ["local RDD violation error"]
        "The QP and its end-to-end context are in different domains.";
    INV_EECN_ERR ["invalid EE context number"] "The request names no end-to-end context.";
    INV_EEC_STATE_ERR ["invalid EE context state"] "The end-to-end context is not ready.";
    TM_RNDV_INCOMPLETE ["TM software rendezvous"] "Software must finish a tag-matched rendezvous.";
    TM_ERR ["TM error"] "Tag matching failed.";
};

const FOREIGN_ADVICE: Advice = Advice {
    causes: &[
        "The completion came from a device other than EFA, hfi1, qib or rxe, which lack this feature.",
        "The program read a completion that ibv_poll_cq did not fill.",
    ],
    cure: "Check the count that ibv_poll_cq returned, then look up vendor_err in that device's manual.",
};

fn efa_statuses(status: WcStatus) -> Option<String> {
    let sources = efa::status::ALL.iter().filter(|source| source.verbs == status);
    let codes: Vec<_> = sources.map(|source| source.code.to_string()).collect();
    (!codes.is_empty()).then(|| {
        format!("On EFA, vendor_err is {}: see `ferrule explain efa`.", codes.join(" or "))
    })
}

/// Every completion status.
pub fn catalogue() -> Catalogue {
    let entry = |facts: &Facts<WcStatus>| Entry {
        related: efa_statuses(facts.code),
        ..facts.entry(facts.code.0)
    };
    let foreign =
        FOREIGN.iter().map(|facts| Entry { advice: Some(FOREIGN_ADVICE), ..entry(facts) });
    let mut entries: Vec<_> = STATUSES.iter().map(entry).chain(foreign).collect();
    entries.sort_by_key(|entry| entry.code);
    Catalogue { topic: "wc", title: "completion status", prefix: "IBV_WC_", entries }
}
