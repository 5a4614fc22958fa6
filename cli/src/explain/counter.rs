//! What the devices' counters count, and what a rise means.

use super::catalogue::{Advice, Catalogue, Entry};

const fn advice(causes: &'static [&'static str], cure: &'static str) -> Option<Advice> {
    Some(Advice { causes, cure })
}

const REFUSED: Option<Advice> = advice(
    &["A program asked for more than the device has, or for something that it lacks."],
    "Run the program with VERBS_LOG_LEVEL=1: ferrule's providers name the value and the limit.",
);
const FAILED: Option<Advice> = advice(
    &["A key or a range was wrong, or the peer had no address handle for this host."],
    "Run the program under `ferrule trace`, and look up the vendor_err that it shows.",
);
const LOSS: Option<Advice> = advice(
    &["The network is congested, or a link loses packets.", "A peer was slow or has gone."],
    "A slow rise under load does no harm. If requests fail too, check the peer and the links.",
);
const BAD_LINK: Option<Advice> = advice(
    &["A cable, a transceiver or the switch's port is failing."],
    "If it keeps rising, reseat or replace the cable.",
);
const DROPPED: Option<Advice> = advice(
    &[
        "A datagram found no receive posted.",
        "Its QP number or Q_Key is wrong, or that QP has gone or is not ready.",
    ],
    "Post receives before announcing a QP and refill them promptly, and check the senders' addresses.",
);
const NOT_READY: Option<Advice> = advice(
    &["The peer posts receives more slowly than messages arrive."],
    "Have the peer keep more receives posted.",
);
const NAK: Option<Advice> = advice(
    &["A request had a wrong rkey or range, or did not fit the peer's receive."],
    "Run the program under `ferrule trace`, and look up the status that it shows.",
);
const FIRMWARE: Option<Advice> =
    advice(&["The firmware has hung."], "Read dmesg, and restart the host.");
const CONGESTED: Option<Advice> = advice(
    &["The program sends faster than the link or the receiver can take."],
    "It does no harm. If throughput is low too, look for a slow link on the path.",
);
const MISROUTED: Option<Advice> = advice(
    &["The link was down or congested, or a LID or P_Key is wrong."],
    "Check the port's state and the subnet manager's log.",
);

/// The names that drivers give a counter, what it counts, and advice if a rise means trouble.
const COUNTERS: &[(&str, &str, Option<Advice>)] = &[
    // EFA.
    ("submitted_cmds", "Commands that the EFA driver gave the device.", None),
    ("completed_cmds", "Commands that the EFA device answered.", None),
    ("cmds_err", "Commands that the EFA device refused.", REFUSED),
    ("no_completion_cmds", "Commands that the EFA device never answered.", FIRMWARE),
    ("keep_alive_rcvd", "Signs of life from the EFA device. It should keep rising.", None),
    ("alloc_ucontext_err", "Failed calls of ibv_open_device.", REFUSED),
    ("alloc_pd_err", "Failed calls of ibv_alloc_pd.", REFUSED),
    ("create_qp_err", "QPs that could not be created.", REFUSED),
    ("create_cq_err", "CQs that could not be created.", REFUSED),
    ("create_ah_err", "Address handles that could not be created.", REFUSED),
    ("reg_mr_err", "Regions that could not be registered.", REFUSED),
    ("mmap_err", "Queues or doorbells that could not be mapped.", REFUSED),
    ("tx_bytes", "Bytes that the port sent.", None),
    ("tx_pkts", "Packets that the port sent.", None),
    ("rx_bytes", "Bytes that the port received.", None),
    ("rx_pkts", "Packets that the port received.", None),
    ("rx_drops PktDrop pkt_drops", "Packets that arrived and were discarded.", DROPPED),
    ("send_bytes", "Bytes in send requests.", None),
    ("send_wrs", "Send requests.", None),
    ("recv_bytes", "Bytes placed in receives.", None),
    ("recv_wrs", "Receives that took a message.", None),
    ("rdma_read_wrs", "RDMA reads that this host made.", None),
    ("rdma_read_bytes", "Bytes that this host read from others.", None),
    ("rdma_read_wr_err", "RDMA reads of this host's that failed.", FAILED),
    ("rdma_read_resp_bytes", "Bytes that others read from this host.", None),
    ("rdma_write_wrs", "RDMA writes that this host made.", None),
    ("rdma_write_bytes", "Bytes that this host wrote to others.", None),
    ("rdma_write_wr_err", "RDMA writes of this host's that failed.", FAILED),
    ("rdma_write_recv_bytes", "Bytes that others wrote to this host.", None),
    ("retrans_bytes", "Bytes that SRD sent again.", LOSS),
    ("retrans_pkts RcResend rc_resends", "Packets that were sent again.", LOSS),
    (
        "retrans_timeout_events RcTimeOut rc_timeouts",
        "Acknowledgements that came late or never.",
        LOSS,
    ),
    ("unresponsive_remote_events", "Times that a peer stopped answering SRD.", LOSS),
    ("impaired_remote_conn_events", "Times that SRD slowed down for a poor path to a peer.", LOSS),
    // hfi1, qib and rxe.
    ("loop_pkts LoopPkts", "Messages that a QP sent to its own port.", None),
    ("rnr_naks RnrNak rcvd_rnr_err", "Answers that the peer had no receive posted.", NOT_READY),
    ("other_naks OtherNak", "Requests that a peer refused.", NAK),
    ("seq_naks SeqNak rcvd_seq_err", "Gaps in this port's packets that peers reported.", LOSS),
    (
        "rc_seqnak RcSeqNak out_of_seq_request",
        "Gaps in peers' packets that this port reported.",
        LOSS,
    ),
    ("rc_dupreq RcDupRew duplicate_request", "Requests that arrived twice.", LOSS),
    ("rdma_seq RdmaSeq", "Gaps in the responses to RDMA reads.", LOSS),
    ("dmawait", "Times that a QP found the send engine's ring full.", CONGESTED),
    ("sent_pkts", "Packets that the port sent, acknowledgements included.", None),
    ("rcvd_pkts", "Packets that the port received, acknowledgements included.", None),
    ("ack_deferred", "Acknowledgements and responses that arrived.", None),
    ("rdma_sends", "Sends that completed.", None),
    ("rdma_recvs", "Receives that completed with success.", None),
    ("send_rnr_err", "Answers to peers that no receive was posted here.", None),
    ("completer_retry_err", "Times that RC went back to send packets again.", LOSS),
    ("retry_exceeded_err", "Requests that failed because retry_cnt ran out.", LOSS),
    ("retry_rnr_exceeded_err", "Requests that failed because rnr_retry ran out.", NOT_READY),
    ("send_err", "Packets that the host's IP stack refused to send.", None),
    // InfiniBand's standard ones.
    ("port_xmit_data", "Data that the port sent, in units of 4 bytes.", None),
    ("port_rcv_data", "Data that the port received, in units of 4 bytes.", None),
    ("port_xmit_packets", "Packets that the port sent.", None),
    ("port_rcv_packets", "Packets that the port received.", None),
    ("port_xmit_wait", "Ticks in which the port had data to send, and no credit.", CONGESTED),
    ("port_xmit_discards", "Packets that the port could not send.", MISROUTED),
    ("port_rcv_errors", "Packets that arrived damaged.", BAD_LINK),
    ("port_rcv_remote_physical_errors", "Packets that were damaged on an earlier link.", BAD_LINK),
    ("symbol_error", "Errors on the link's lanes.", BAD_LINK),
    (
        "local_link_integrity_errors",
        "Times that the link's errors passed their threshold.",
        BAD_LINK,
    ),
    ("link_error_recovery", "Times that the link retrained and stayed up.", BAD_LINK),
    ("link_downed", "Times that the link went down.", BAD_LINK),
    // On-demand regions.
    ("page_faults", "Pages of an on-demand region that the device had to wait for.", None),
    ("page_invalidations", "Pages of an on-demand region that the kernel took back.", None),
    ("page_prefetch", "Pages of an on-demand region that ibv_advise_mr brought in.", None),
];

/// Every known counter.
pub fn catalogue() -> Catalogue {
    let entries = COUNTERS.iter().flat_map(|&(names, meaning, advice)| {
        names.split(' ').map(move |name| Entry::new(name, meaning, advice))
    });
    Catalogue { topic: "counter", title: "counter", prefix: "", entries: entries.collect() }
}
