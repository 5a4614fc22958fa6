//! Advice on `ibv_wc_status`.

use ferrule_abi::efa;
use ferrule_abi::verbs::WcStatus;

use super::catalogue::{Advice, Catalogue, Entry};

/// The text of `ibv_wc_status_str`, the meaning, the likely causes and the cure.
type Facts = (&'static str, &'static str, &'static [&'static str], &'static str);

/// For the statuses of features that none of ferrule's devices has.
const fn foreign(text: &'static str, meaning: &'static str) -> Facts {
    (
        text,
        meaning,
        &[
            "The completion came from a device other than EFA, hfi1 or qib, which lack this feature.",
            "The program read a completion that ibv_poll_cq did not fill.",
        ],
        "Check the count that ibv_poll_cq returned, then look up vendor_err in that device's manual.",
    )
}

fn facts(status: WcStatus) -> Facts {
    match status {
        WcStatus::SUCCESS => {
            ("success", "The request succeeded.", &["Nothing went wrong."], "None is needed.")
        }
        WcStatus::LOC_LEN_ERR => (
            "local length error",
            "A message did not fit: in the port's largest message, or in the receive buffer.",
            &[
                "The receive is shorter than the message. UD needs 40 bytes more, for the GRH.",
                "A send is longer than max_msg_sz.",
            ],
            "Post receives as long as the longest message, and split sends at max_msg_sz from ibv_query_port.",
        ),
        WcStatus::LOC_QP_OP_ERR => (
            "local QP operation error",
            "The request doesn't suit this QP.",
            &[
                "On EFA: the operation is unsupported, or the address handle is not valid.",
                "On hfi1 and qib, between QPs of one device: the receive is shorter than the message.",
            ],
            "On EFA, look up vendor_err. Otherwise compare the receive's length with the message's.",
        ),
        WcStatus::LOC_PROT_ERR => (
            "local protection error",
            "A buffer of this request is not in a region that allows the access.",
            &[
                "The buffer starts before its region or runs past the end.",
                "The lkey is stale, or from another protection domain.",
                "A receive or RDMA read targets a region without IBV_ACCESS_LOCAL_WRITE.",
            ],
            "Compare each SGE's address, length and lkey with the region that was registered.",
        ),
        WcStatus::WR_FLUSH_ERR => (
            "Work Request Flushed Error",
            "The request was discarded because its QP is in the error state.",
            &["An earlier request on this QP failed.", "The program moved the QP to ERR."],
            "Look at the first completion on this QP that was not flushed: that one has the cause.",
        ),
        WcStatus::BAD_RESP_ERR => (
            "bad response error",
            "The peer's answer makes no sense for the request.",
            &[
                "Two QPs talk to the same remote QP, or the peer reconnected with old sequence numbers.",
            ],
            "Reset both QPs, and connect them again with fresh PSNs.",
        ),
        WcStatus::LOC_ACCESS_ERR => (
            "local access error",
            "An incoming RDMA write with immediate data broke the local region's protection.",
            &["The peer used a wrong rkey or range.", "The region lacks IBV_ACCESS_REMOTE_WRITE."],
            "Compare what the peer wrote with the address, length and rkey that it was given.",
        ),
        WcStatus::REM_INV_REQ_ERR => (
            "remote invalid request error",
            "The peer rejected the request.",
            &[
                "The peer's receive is shorter than the message.",
                "The peer's QP lacks this right in qp_access_flags.",
                "An atomic's remote address is not a multiple of 8.",
                "More reads and atomics are outstanding than the peer's max_dest_rd_atomic.",
            ],
            "Check the peer's receive sizes, and the attributes that it gave to ibv_modify_qp.",
        ),
        WcStatus::REM_ACCESS_ERR => (
            "remote access error",
            "The peer's region doesn't allow this RDMA or atomic access.",
            &[
                "The rkey is stale, or is that of another region.",
                "The remote address and length leave the region.",
                "The region lacks IBV_ACCESS_REMOTE_READ, _WRITE or _ATOMIC.",
            ],
            "Compare the address, length and rkey with what the peer registered, and check its access flags.",
        ),
        WcStatus::REM_OP_ERR => (
            "remote operation error",
            "The peer could not carry out a valid request.",
            &[
                "The peer's receive has a bad lkey or range.",
                "On EFA: the peer has no address handle for the sender.",
            ],
            "Read the error completion on the peer's side. On EFA, create an address handle there.",
        ),
        WcStatus::RETRY_EXC_ERR => (
            "transport retry counter exceeded",
            "The peer acknowledged nothing, however often the request was sent.",
            &[
                "The peer has exited, or its QP is not in RTR yet, or is in ERR.",
                "The LID, GID, QP number or PSN given to ibv_modify_qp is wrong.",
                "The link is down or loses packets.",
            ],
            "On a first message, check the connection's attributes. Later, check the peer and the link, or raise timeout and retry_cnt.",
        ),
        WcStatus::RNR_RETRY_EXC_ERR => (
            "RNR retry counter exceeded",
            "The peer had no receive posted, however often the request was sent.",
            &["The peer posts receives too late, or more slowly than messages arrive."],
            "Post receives before connecting and refill them promptly, or set rnr_retry to 7 to retry for ever.",
        ),
        WcStatus::REM_INV_RD_REQ_ERR => (
            "remote invalid RD request",
            "The peer has no QP that takes this reliable datagram.",
            &["The peer has exited, or its QP is not ready.", "The QP number or Q_Key is wrong."],
            "Exchange QP numbers only after both QPs are ready, and check that the peer is still running.",
        ),
        WcStatus::REM_ABORT_ERR => (
            "aborted error",
            "The peer abandoned the operation.",
            &["The peer exited, or destroyed or reset its QP, while the request was in flight."],
            "Read the peer's log. Have both sides agree to finish before either tears down.",
        ),
        WcStatus::FATAL_ERR => (
            "fatal error",
            "The device has failed.",
            &["It was reset or removed, or its firmware stopped."],
            "Read dmesg. Destroy every object, close the device and open it again.",
        ),
        WcStatus::RESP_TIMEOUT_ERR => (
            "response timeout error",
            "The peer did not answer.",
            &["It has never been reachable.", "It answered before, and has since failed."],
            "On EFA, vendor_err tells which: 15 is the first and 13 the second.",
        ),
        WcStatus::GENERAL_ERR => (
            "general error",
            "The device reported an error that verbs has no status for.",
            &["The device is newer than its provider."],
            "Look up vendor_err, and update the provider.",
        ),
        WcStatus::MW_BIND_ERR => {
            foreign("memory management operation error", "A memory window could not be bound.")
        }
        WcStatus::LOC_EEC_OP_ERR => foreign(
            "local EE context operation error",
            "The request doesn't suit its end-to-end context.",
        ),
        WcStatus::LOC_RDD_VIOL_ERR => foreign(
            "local RDD violation error",
            "The QP and its end-to-end context are in different domains.",
        ),
        WcStatus::INV_EECN_ERR => {
            foreign("invalid EE context number", "The request names no end-to-end context.")
        }
        WcStatus::INV_EEC_STATE_ERR => {
            foreign("invalid EE context state", "The end-to-end context is not ready.")
        }
        WcStatus::TM_RNDV_INCOMPLETE => {
            foreign("TM software rendezvous", "Software must finish a tag-matched rendezvous.")
        }
        _ => foreign("TM error", "Tag matching failed."),
    }
}

/// What UCX prints for a status that it read from the CQ by itself.
fn ucx_text(status: WcStatus) -> Option<&'static str> {
    match status {
        WcStatus::RETRY_EXC_ERR => Some("Transport retry count exceeded"),
        WcStatus::RNR_RETRY_EXC_ERR => Some("Receive-no-ready retry count exceeded"),
        WcStatus::WR_FLUSH_ERR => Some("WR flushed because QP in error state"),
        WcStatus::REM_ABORT_ERR => Some("Remote side aborted"),
        _ => None,
    }
}

fn efa_statuses(status: WcStatus) -> Option<String> {
    let sources = efa::status::ALL.iter().filter(|source| source.verbs == status);
    let codes: Vec<_> = sources.map(|source| source.code.to_string()).collect();
    (!codes.is_empty()).then(|| {
        format!("On EFA, vendor_err is {}: see `ferrule explain efa`.", codes.join(" or "))
    })
}

/// Every completion status.
pub fn catalogue() -> Catalogue {
    let entry = |&(status, name): &(WcStatus, &'static str)| {
        let (text, meaning, causes, cure) = facts(status);
        let (advice, related) = (Some(Advice { causes, cure }), efa_statuses(status));
        let aliases = [text].into_iter().chain(ucx_text(status)).map(String::from).collect();
        Entry { code: Some(status.0), name, aliases, meaning, advice, related }
    };
    let entries = WcStatus::NAMED.iter().map(entry).collect();
    Catalogue { topic: "wc", title: "completion status", prefix: "IBV_WC_", entries }
}
