//! Advice on the EFA device's completion statuses.

use ferrule_abi::efa::status::{self, Status};

use super::catalogue::{Catalogue, Entry, Facts, facts};

/// The texts are how those of libfabric's releases begin.
const STATUSES: &[Facts<u8>] = facts! {
    in status:
    OK
        cause "Nothing went wrong."
        cure "None is needed.";
    FLUSHED ["Flushed during"]
        cause "An earlier error put the QP in the error state."
        cause "The program moved the QP to ERR."
        cure "Look at the first completion on this QP that was not flushed: that one has the cause.";
    LOCAL_ERROR_QP_INTERNAL_ERROR ["Internal queue pair error", "Internal QP error"]
        cause "The device read a malformed request, as after a stray write to the send queue."
        cause "The device itself has a fault."
        cure "Check that threads don't share a QP made in a thread domain, then read dmesg. Make a new QP.";
    LOCAL_ERROR_UNSUPPORTED_OP ["Unsupported operation type"]
        cause "RDMA read or write was posted on a device generation without it, or on a UD QP."
        cure "Use an SRD QP, and check device_caps from efadv_query_device first.";
    LOCAL_ERROR_INVALID_AH ["Invalid address handle (local)", "Invalid AH"]
        cause "The address handle was destroyed before the request completed."
        cause "It was made in another protection domain than the QP."
        cure "Create the handle in the QP's PD, and keep it until every request that uses it has completed.";
    LOCAL_ERROR_INVALID_LKEY ["Local memory registration is invalid", "Invalid LKEY"]
        cause "The buffer starts before its region or runs past the end."
        cause "The region was deregistered, or is in another protection domain."
        cause "A receive or RDMA read targets a region without IBV_ACCESS_LOCAL_WRITE."
        cure "Compare each SGE's address, length and lkey with the region that was registered.";
    LOCAL_ERROR_BAD_LENGTH ["Message too long"]
        cause "A send is longer than the MTU, or an RDMA request longer than max_rdma_size."
        cause "On a receive: the buffer is shorter than the message. UD needs 40 bytes more, for the GRH."
        cure "Split messages at max_msg_sz from ibv_query_port, and post receives of that size.";
    REMOTE_ERROR_BAD_ADDRESS ["Remote memory registration is invalid"]
        cause "The rkey is stale, or is that of another region."
        cause "The remote address and length leave the peer's region."
        cause "The region lacks IBV_ACCESS_REMOTE_READ or IBV_ACCESS_REMOTE_WRITE."
        cure "Compare the address, length and rkey with what the peer registered, and check its access flags.";
    REMOTE_ERROR_ABORT ["Connection was reset by remote peer"]
        cause "The peer exited, or destroyed or reset its QP, while the request was in flight."
        cure "Read the peer's log. Have both sides agree to finish before either tears down.";
    REMOTE_ERROR_BAD_DEST_QPN ["Bad queue pair (QP) number"]
        cause "The peer's process has exited, or its QP is not yet in RTR."
        cause "The QP number or Q_Key in the request is wrong."
        cure "Exchange QP numbers only after both QPs are ready, and check that the peer is still running.";
    REMOTE_ERROR_RNR ["Destination resource not ready", "Receiver not ready"]
        cause "The peer posts receives more slowly than messages arrive, and the RNR retries ran out."
        cure "Post receives before announcing the QP and refill them promptly, or set rnr_retry to 7 to retry for ever.";
    REMOTE_ERROR_BAD_LENGTH ["Remote scatter-gather list too short", "Receiver scatter-gather list"]
        cause "The two sides disagree on the largest message."
        cure "Have the peer post receives as long as the longest message.";
    REMOTE_ERROR_BAD_STATUS ["Unexpected status returned", "Unexpected status received"]
        cause "The peer's device reported something that this device doesn't know."
        cure "Read the peer's error completions and dmesg, and compare the two hosts' driver versions.";
    LOCAL_ERROR_UNRESP_REMOTE ["Unresponsive remote", "Unresponsive receiver"]
        cause "The peer's host crashed, hung or was terminated in the middle of the job."
        cause "The network path failed after it had worked."
        cure "Check the peer's health. The address and security group were right, since it answered before (compare status 15).";
    REMOTE_ERROR_UNKNOWN_PEER ["No valid address handle at remote side", "Invalid address handle on remote"]
        cause "The target never called ibv_create_ah for the sender's GID."
        cause "It destroyed that handle while RDMA was still in flight."
        cure "On the target, create an address handle for the sender before RDMA starts, and keep it.";
    LOCAL_ERROR_UNREACH_REMOTE ["Unreachable remote"]
        cause "The destination GID is wrong, or that host is not running."
        cause "The security group doesn't allow all traffic to and from itself."
        cause "The hosts are in different availability zones or VPCs."
        cure "Check the GID and the network's set-up. No packet was ever answered, so the peer didn't fail midway (compare status 13).";
    REMOTE_ERROR_FEATURE_MISMATCH ["Remote feature mismatch"]
        cause "The hosts have different device generations, and the peer lacks RDMA read or write."
        cause "Only one of the two QPs was created with unsolicited write receives."
        cure "Exchange device_caps from efadv_query_device, and use only what both sides have.";
};

/// Every EFA status.
pub fn catalogue() -> Catalogue {
    let entry = |facts: &Facts<u8>| {
        let &Status { code, meaning, verbs, .. } = status::find(facts.code)?;
        let related = format!(
            "Verbs programs see it as vendor_err {code}, with status IBV_WC_{verbs} ({}).",
            verbs.0
        );
        Some(Entry { meaning, related: Some(related), ..facts.entry(code.into()) })
    };
    let entries = STATUSES.iter().filter_map(entry).collect();
    Catalogue { topic: "efa", title: "EFA status", prefix: "EFA_IO_COMP_STATUS_", entries }
}
