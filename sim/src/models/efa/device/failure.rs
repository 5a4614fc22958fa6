//! Why a request fails.
//!
//! A [`Failure`] holds values and not text, so that nothing is formatted unless someone asks.

use ferrule_abi::efa::io::Op;
use ferrule_abi::efa::status;
use ferrule_abi::verbs::{Gid, QpState};
use thiserror::Error;

use super::qp_type::Transport;
use crate::base::memory::MemoryFault;
use crate::base::region::KeyError;

/// Why a request completed in error.
#[derive(Clone, Copy, Debug, Eq, Error, PartialEq)]
pub(super) enum Failure {
    #[error("the QP was in an error state")]
    Flushed,
    #[error("a fault rule chose status {0}")]
    Forced(u8),
    #[error("malformed descriptor: {0}")]
    Malformed(&'static str),
    #[error("a doorbell announced {posted} entries, but at most {limit} are allowed")]
    Overrun { posted: u32, limit: u32 },
    #[error("operation {0} does not exist")]
    UnknownOp(u8),
    #[error("{0:?} is not available on this device's {1} QPs")]
    UnsupportedOp(Op, Transport),
    #[error("address handle {0} does not exist in the QP's PD")]
    InvalidAh(u16),
    #[error("bad lkey: {0}")]
    LocalKey(KeyError),
    #[error("the local buffer: {0}")]
    LocalMemory(MemoryFault),
    #[error("{length} bytes is above the limit of {limit} for this operation")]
    TooLong { length: u64, limit: u32 },
    #[error("the local buffer has {local} bytes but the remote one has {remote}")]
    LengthsDiffer { local: u64, remote: u32 },
    #[error("{length} bytes arrived for a receive of {capacity}")]
    ReceiveTooShort { length: u64, capacity: u64 },
    #[error("bad rkey: {0}")]
    RemoteKey(KeyError),
    #[error("the remote buffer: {0}")]
    RemoteMemory(MemoryFault),
    #[error("peer QP {0} was reset or destroyed while the request waited for it")]
    PeerReset(u16),
    #[error("the peer has no {1} QP {0}")]
    NoSuchQp(u16, Transport),
    #[error("peer QP {0} is in state {1:?}, where it receives nothing")]
    PeerNotReceiving(u16, QpState),
    #[error("Q_Key {sent:#x} is not peer QP {qp}'s, which is {expected:#x}")]
    WrongQkey { qp: u16, sent: u32, expected: u32 },
    #[error("peer QP {qp} had no receive posted, and still none after {retries} retries")]
    NotReady { qp: u16, retries: u8 },
    #[error("{length} bytes do not fit the peer's receive of {capacity}")]
    PeerReceiveTooShort { length: u64, capacity: u64 },
    #[error("the peer's receive failed with status {0}")]
    PeerReceiveFailed(u8),
    #[error("{0} has stopped answering: {1}")]
    Unresponsive(Gid, Silence),
    #[error("the PD of peer QP {0} has no address handle for {1}; RDMA needs one at both ends")]
    UnknownPeer(u16, Gid),
    #[error("{0} has never answered: {1}")]
    Unreachable(Gid, Silence),
    #[error("the peer's device lacks {0:?}")]
    PeerLacks(Op),
    #[error("only one of this QP and peer QP {0} was created for unsolicited write receives")]
    UnsolicitedMismatch(u16),
}

/// Why a packet got no answer.
#[derive(Clone, Copy, Debug, Eq, Error, PartialEq)]
pub(super) enum Silence {
    #[error("no device has that GID")]
    NoSuchDevice,
    #[error("the link is down at one end")]
    LinkDown,
    #[error("a fault rule dropped the packets")]
    Dropped,
}

impl Failure {
    /// The completion's status byte.
    pub fn status(self) -> u8 {
        match self {
            Self::Flushed => status::FLUSHED,
            Self::Forced(code) => code,
            Self::Malformed(_) | Self::Overrun { .. } => status::LOCAL_ERROR_QP_INTERNAL_ERROR,
            Self::UnknownOp(_) | Self::UnsupportedOp(..) => status::LOCAL_ERROR_UNSUPPORTED_OP,
            Self::InvalidAh(_) => status::LOCAL_ERROR_INVALID_AH,
            Self::LocalKey(_) | Self::LocalMemory(_) => status::LOCAL_ERROR_INVALID_LKEY,
            Self::TooLong { .. } | Self::LengthsDiffer { .. } | Self::ReceiveTooShort { .. } => {
                status::LOCAL_ERROR_BAD_LENGTH
            }
            // The kernel destroys a process's QPs before it lets go of its pages.
            Self::RemoteMemory(MemoryFault::OwnerGone) => status::REMOTE_ERROR_BAD_DEST_QPN,
            Self::RemoteKey(_) | Self::RemoteMemory(_) => status::REMOTE_ERROR_BAD_ADDRESS,
            Self::PeerReset(_) => status::REMOTE_ERROR_ABORT,
            Self::NoSuchQp(..) | Self::PeerNotReceiving(..) | Self::WrongQkey { .. } => {
                status::REMOTE_ERROR_BAD_DEST_QPN
            }
            Self::NotReady { .. } => status::REMOTE_ERROR_RNR,
            Self::PeerReceiveTooShort { .. } => status::REMOTE_ERROR_BAD_LENGTH,
            Self::PeerReceiveFailed(_) => status::REMOTE_ERROR_BAD_STATUS,
            Self::Unresponsive(..) => status::LOCAL_ERROR_UNRESP_REMOTE,
            Self::UnknownPeer(..) => status::REMOTE_ERROR_UNKNOWN_PEER,
            Self::Unreachable(..) => status::LOCAL_ERROR_UNREACH_REMOTE,
            Self::PeerLacks(_) | Self::UnsolicitedMismatch(_) => {
                status::REMOTE_ERROR_FEATURE_MISMATCH
            }
        }
    }

    /// Whether the request itself was wrong, and not the peer or the network.
    pub fn blames_request(self) -> bool {
        let own = status::LOCAL_ERROR_QP_INTERNAL_ERROR..=status::LOCAL_ERROR_BAD_LENGTH;
        !matches!(self, Self::Forced(_)) && own.contains(&self.status())
    }
}
