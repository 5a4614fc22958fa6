//! Why a connection failed, for the log.

use std::fmt;

use ferrule_abi::verbs::WcStatus;

use crate::wire::VERSION;

/// Why a connection failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The retries ran out before the peer had ever answered.
    NeverAnswered,
    /// The retries ran out later.
    Silent,
    /// The peer was reset and connected anew with requests under way.
    PeerReset,
    /// The peer speaks this version of the protocol.
    Version(u8),
    /// The peer broke the protocol.
    Nonsense,
    /// A request of this end failed with this status.
    Request(WcStatus),
    /// This end refused a request of the peer with this status.
    Refused(WcStatus),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverAnswered => f.write_str(
                "the peer has never answered; it needs FERRULE_EFA_RC=1 too, and an RC QP in RTR \
                 or RTS whose GID, dest_qp_num and rq_psn match this one",
            ),
            Self::Silent => f.write_str(
                "the peer no longer answers; its QP has failed or is gone, or the link is down",
            ),
            Self::PeerReset => {
                f.write_str("the peer was reset with requests under way; reset both ends")
            }
            Self::Version(theirs) => write!(
                f,
                "the peer speaks version {theirs} of RC over SRD, and this end version {VERSION}; \
                 install the same ferrule on both"
            ),
            Self::Nonsense => f.write_str("the peer sent a message that breaks the protocol"),
            Self::Request(status) => write!(f, "a request failed with {status}"),
            Self::Refused(status) => write!(f, "a request of the peer was refused with {status}"),
        }
    }
}
