//! Advice on the EFA device's completion statuses.

use ferrule_abi::efa::status::{self, Status};

use super::catalogue::{Advice, Catalogue, Entry};

fn advice(code: u8) -> Advice {
    let (causes, cure): (&[_], _) = match code {
        status::OK => (&["Nothing went wrong."], "None is needed."),
        status::FLUSHED => (
            &[
                "An earlier error put the QP in the error state.",
                "The program moved the QP to ERR.",
            ],
            "Look at the first completion on this QP that was not flushed: that one has the cause.",
        ),
        status::LOCAL_ERROR_QP_INTERNAL_ERROR => (
            &[
                "The device read a malformed request, as after a stray write to the send queue.",
                "The device itself has a fault.",
            ],
            "Check that threads don't share a QP made in a thread domain, then read dmesg. Make a new QP.",
        ),
        status::LOCAL_ERROR_UNSUPPORTED_OP => (
            &["RDMA read or write was posted on a device generation without it, or on a UD QP."],
            "Use an SRD QP, and check device_caps from efadv_query_device first.",
        ),
        status::LOCAL_ERROR_INVALID_AH => (
            &[
                "The address handle was destroyed before the request completed.",
                "It was made in another protection domain than the QP.",
            ],
            "Create the handle in the QP's PD, and keep it until every request that uses it has completed.",
        ),
        status::LOCAL_ERROR_INVALID_LKEY => (
            &[
                "The buffer starts before its region or runs past the end.",
                "The region was deregistered, or is in another protection domain.",
                "A receive or RDMA read targets a region without IBV_ACCESS_LOCAL_WRITE.",
            ],
            "Compare each SGE's address, length and lkey with the region that was registered.",
        ),
        status::LOCAL_ERROR_BAD_LENGTH => (
            &[
                "A send is longer than the MTU, or an RDMA request longer than max_rdma_size.",
                "On a receive: the buffer is shorter than the message. UD needs 40 bytes more, for the GRH.",
            ],
            "Split messages at max_msg_sz from ibv_query_port, and post receives of that size.",
        ),
        status::REMOTE_ERROR_BAD_ADDRESS => (
            &[
                "The rkey is stale, or is that of another region.",
                "The remote address and length leave the peer's region.",
                "The region lacks IBV_ACCESS_REMOTE_READ or IBV_ACCESS_REMOTE_WRITE.",
            ],
            "Compare the address, length and rkey with what the peer registered, and check its access flags.",
        ),
        status::REMOTE_ERROR_ABORT => (
            &["The peer exited, or destroyed or reset its QP, while the request was in flight."],
            "Read the peer's log. Have both sides agree to finish before either tears down.",
        ),
        status::REMOTE_ERROR_BAD_DEST_QPN => (
            &[
                "The peer's process has exited, or its QP is not yet in RTR.",
                "The QP number or Q_Key in the request is wrong.",
            ],
            "Exchange QP numbers only after both QPs are ready, and check that the peer is still running.",
        ),
        status::REMOTE_ERROR_RNR => (
            &[
                "The peer posts receives more slowly than messages arrive, and the RNR retries ran out.",
            ],
            "Post receives before announcing the QP and refill them promptly, or set rnr_retry to 7 to retry for ever.",
        ),
        status::REMOTE_ERROR_BAD_LENGTH => (
            &["The two sides disagree on the largest message."],
            "Have the peer post receives as long as the longest message.",
        ),
        status::REMOTE_ERROR_BAD_STATUS => (
            &["The peer's device reported something that this device doesn't know."],
            "Read the peer's error completions and dmesg, and compare the two hosts' driver versions.",
        ),
        status::LOCAL_ERROR_UNRESP_REMOTE => (
            &[
                "The peer's host crashed, hung or was terminated in the middle of the job.",
                "The network path failed after it had worked.",
            ],
            "Check the peer's health. The address and security group were right, since it answered before (compare status 15).",
        ),
        status::REMOTE_ERROR_UNKNOWN_PEER => (
            &[
                "The target never called ibv_create_ah for the sender's GID.",
                "It destroyed that handle while RDMA was still in flight.",
            ],
            "On the target, create an address handle for the sender before RDMA starts, and keep it.",
        ),
        status::LOCAL_ERROR_UNREACH_REMOTE => (
            &[
                "The destination GID is wrong, or that host is not running.",
                "The security group doesn't allow all traffic to and from itself.",
                "The hosts are in different availability zones or VPCs.",
            ],
            "Check the GID and the network's set-up. No packet was ever answered, so the peer didn't fail midway (compare status 13).",
        ),
        status::REMOTE_ERROR_FEATURE_MISMATCH => (
            &[
                "The hosts have different device generations, and the peer lacks RDMA read or write.",
                "Only one of the two QPs was created with unsolicited write receives.",
            ],
            "Exchange device_caps from efadv_query_device, and use only what both sides have.",
        ),
        _ => (&["No cause is recorded for this status."], "Read dmesg on both hosts."),
    };
    Advice { causes, cure }
}

/// How the texts of libfabric's releases begin.
fn libfabric_texts(code: u8) -> &'static [&'static str] {
    match code {
        status::FLUSHED => &["Flushed during"],
        status::LOCAL_ERROR_QP_INTERNAL_ERROR => {
            &["Internal queue pair error", "Internal QP error"]
        }
        status::LOCAL_ERROR_UNSUPPORTED_OP => &["Unsupported operation type"],
        status::LOCAL_ERROR_INVALID_AH => &["Invalid address handle (local)", "Invalid AH"],
        status::LOCAL_ERROR_INVALID_LKEY => {
            &["Local memory registration is invalid", "Invalid LKEY"]
        }
        status::LOCAL_ERROR_BAD_LENGTH => &["Message too long"],
        status::REMOTE_ERROR_BAD_ADDRESS => &["Remote memory registration is invalid"],
        status::REMOTE_ERROR_ABORT => &["Connection was reset by remote peer"],
        status::REMOTE_ERROR_BAD_DEST_QPN => &["Bad queue pair (QP) number"],
        status::REMOTE_ERROR_RNR => &["Destination resource not ready", "Receiver not ready"],
        status::REMOTE_ERROR_BAD_LENGTH => {
            &["Remote scatter-gather list too short", "Receiver scatter-gather list"]
        }
        status::REMOTE_ERROR_BAD_STATUS => {
            &["Unexpected status returned", "Unexpected status received"]
        }
        status::LOCAL_ERROR_UNRESP_REMOTE => &["Unresponsive remote", "Unresponsive receiver"],
        status::REMOTE_ERROR_UNKNOWN_PEER => {
            &["No valid address handle at remote side", "Invalid address handle on remote"]
        }
        status::LOCAL_ERROR_UNREACH_REMOTE => &["Unreachable remote"],
        status::REMOTE_ERROR_FEATURE_MISMATCH => &["Remote feature mismatch"],
        _ => &[],
    }
}

/// Every EFA status.
pub fn catalogue() -> Catalogue {
    let entry = |status: &Status| Entry {
        code: Some(status.code.into()),
        name: status.name,
        aliases: libfabric_texts(status.code).iter().map(|&text| text.into()).collect(),
        meaning: status.meaning,
        advice: Some(advice(status.code)),
        related: Some(format!(
            "Verbs programs see it as vendor_err {}, with status IBV_WC_{} ({}).",
            status.code, status.verbs, status.verbs.0
        )),
    };
    let entries = status::ALL.iter().map(entry).collect();
    Catalogue { topic: "efa", title: "EFA status", prefix: "EFA_IO_COMP_STATUS_", entries }
}
