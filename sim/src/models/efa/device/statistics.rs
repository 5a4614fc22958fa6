//! The port's traffic counters. Bytes are payload bytes: no header, and no room for a GRH.

use ferrule_abi::efa::io::Op;

/// Declares the counters once, as fields and as the names that sysfs gives them.
macro_rules! statistics {
    ($($field:ident)*) => {
        /// The port's counters, named and ordered as in the kernel's `hw_counters`.
        #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
        #[allow(missing_docs, reason = "docs/efa-model.md defines each")]
        pub struct Statistics {
            $(pub $field: u64,)*
        }

        impl Statistics {
            /// Every counter with its name.
            pub fn named(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($field), self.$field),)*]
            }
        }
    };
}

statistics! {
    tx_bytes tx_pkts rx_bytes rx_pkts rx_drops
    send_bytes send_wrs recv_bytes recv_wrs
    rdma_read_wrs rdma_read_bytes rdma_read_wr_err rdma_read_resp_bytes
    rdma_write_wrs rdma_write_bytes rdma_write_wr_err rdma_write_recv_bytes
    retrans_bytes retrans_pkts retrans_timeout_events
    unresponsive_remote_events impaired_remote_conn_events
}

impl Statistics {
    /// How many counters each admin query returns: packets, messages, reads, writes, network.
    pub const GROUP_SIZES: [usize; 5] = [5, 4, 4, 4, 5];

    /// Counts a request that moved `length` bytes, or failed.
    pub(super) fn completed(&mut self, op: Op, length: Option<u64>) {
        let (requests, bytes, errors) = match op {
            Op::Send => (&mut self.send_wrs, &mut self.send_bytes, &mut 0),
            Op::RdmaRead => {
                (&mut self.rdma_read_wrs, &mut self.rdma_read_bytes, &mut self.rdma_read_wr_err)
            }
            Op::RdmaWrite => {
                (&mut self.rdma_write_wrs, &mut self.rdma_write_bytes, &mut self.rdma_write_wr_err)
            }
        };
        *if length.is_some() { requests } else { errors } += 1;
        *bytes += length.unwrap_or_default();
    }

    pub(super) fn transmitted(&mut self, traffic: Traffic) {
        self.tx_bytes += traffic.bytes;
        self.tx_pkts += traffic.packets;
    }

    pub(super) fn retransmitted(&mut self, traffic: Traffic) {
        self.retrans_bytes += traffic.bytes;
        self.retrans_pkts += traffic.packets;
    }

    pub(super) fn received(&mut self, traffic: Traffic) {
        self.rx_bytes += traffic.bytes;
        self.rx_pkts += traffic.packets;
    }
}

/// Some packets going one way.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub bytes: u64,
    pub packets: u64,
}
