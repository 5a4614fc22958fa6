//! A port's software counters, under the names that each driver gives them in sysfs.

use ferrule_abi::rdmavt::Driver;

use crate::kernel::driver::Counters;

/// What a port has counted.
#[derive(Debug, Default)]
pub struct PortCounters {
    /// Messages that a QP sent to its own port.
    pub looped: u64,
    /// Packets that RC sent again.
    pub resends: u64,
    /// "Receiver not ready" answers received.
    pub rnr_naks: u64,
    /// Refusals received.
    pub other_naks: u64,
    /// Acknowledgements that did not come in time.
    pub timeouts: u64,
    /// Packets that arrived and were discarded.
    pub drops: u64,
    /// Times that a QP found the send engine's ring full.
    pub engine_waits: u64,
    /// Gaps that this port reported.
    pub gaps_reported: u64,
    /// Requests that arrived twice.
    pub duplicates: u64,
    /// Gaps in responses to reads.
    pub read_gaps: u64,
    /// Gaps that peers reported.
    pub sequence_naks: u64,
    /// Datagrams with the wrong Q_Key. `query_port` reports these.
    pub qkey_violations: u32,
}

impl PortCounters {
    /// The files of hfi1's `hw_counters`, or of qib's `diag_counters`.
    pub fn files(&self, driver: Driver) -> Counters {
        let rows = [
            ("LoopPkts", "loop_pkts", self.looped),
            ("RcResend", "rc_resends", self.resends),
            ("RnrNak", "rnr_naks", self.rnr_naks),
            ("OtherNak", "other_naks", self.other_naks),
            ("RcTimeOut", "rc_timeouts", self.timeouts),
            ("PktDrop", "pkt_drops", self.drops),
            ("DmaWait", "dmawait", self.engine_waits),
            ("RcSeqNak", "rc_seqnak", self.gaps_reported),
            // The kernel spells it so.
            ("RcDupRew", "rc_dupreq", self.duplicates),
            ("RdmaSeq", "rdma_seq", self.read_gaps),
            ("SeqNak", "seq_naks", self.sequence_naks),
        ];
        let named = |(hfi1, qib, count)| (if driver == Driver::Hfi1 { hfi1 } else { qib }, count);
        Counters { port: rows.map(named).into(), ..Counters::default() }
    }
}
