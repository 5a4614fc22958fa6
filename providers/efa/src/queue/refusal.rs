//! Why a work request is refused, in words that name the value, the limit and the cure.

use std::fmt;

use ferrule_abi::verbs::{QpState, SendFlags, WrOpcode};
use ferrule_core::Errno;

/// The reason. Building one costs nothing until a check fails.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "each is described by its message below")]
pub enum Refusal {
    NotReadyToSend(QpState),
    NotReadyToReceive(QpState),
    /// These flags are not as they must be.
    Flags(SendFlags),
    SendQueueFull {
        depth: u32,
    },
    ReceiveQueueFull {
        depth: u32,
    },
    Opcode(WrOpcode),
    NoAddressHandle,
    SendBuffers {
        count: i64,
        limit: u32,
    },
    RdmaBuffers {
        count: i64,
        limit: u32,
    },
    ReceiveBuffers {
        count: i64,
        limit: u32,
    },
    InlineLength {
        length: usize,
        limit: u32,
    },
    InlineRead,
    InlineWrite,
    NullPointer,
    NotRequested(WrOpcode),
    /// The boundary has noted the reason.
    Explained(Errno),
}

impl Refusal {
    /// The errno that the call returns.
    pub fn errno(self) -> Errno {
        match self {
            Self::SendQueueFull { .. } | Self::ReceiveQueueFull { .. } => Errno::ENOMEM,
            Self::NotRequested(_) => Errno::EOPNOTSUPP,
            Self::Explained(errno) => errno,
            _ => Errno::EINVAL,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotReadyToSend(state) => {
                write!(f, "its state is {state}, and sends need RTS or SQD; move it there with ibv_modify_qp")
            }
            Self::NotReadyToReceive(state) => {
                write!(f, "its state is {state}, which takes no receives; move it from RESET to INIT with ibv_modify_qp")
            }
            Self::Flags(wrong) if wrong.contains(SendFlags::SIGNALED) => f.write_str(
                "the request is not signalled, and EFA signals every send; set IBV_SEND_SIGNALED, or sq_sig_all on the QP",
            ),
            Self::Flags(wrong) => {
                write!(f, "the send flags have {wrong}, and EFA has only SIGNALED and INLINE; clear the others")
            }
            Self::SendQueueFull { depth } => {
                write!(f, "the send queue is full at {depth} requests; poll its CQ, or raise max_send_wr")
            }
            Self::ReceiveQueueFull { depth } => {
                write!(f, "the receive queue is full at {depth} requests; poll its CQ, or raise max_recv_wr")
            }
            Self::Opcode(opcode) => write!(
                f,
                "the opcode is {opcode}, and this call takes only SEND and SEND_WITH_IMM; \
                 post RDMA with the ibv_wr_* calls on an SRD QP from efadv_create_qp_ex"
            ),
            Self::NoAddressHandle => f.write_str("the address handle is NULL; pass one from ibv_create_ah"),
            Self::SendBuffers { count, limit } => {
                write!(f, "num_sge is {count}, and the limit is {limit}; use fewer buffers, or raise max_send_sge")
            }
            Self::RdmaBuffers { count, limit } => {
                write!(f, "num_sge is {count}, and the limit for RDMA is {limit}; post a request for each buffer")
            }
            Self::ReceiveBuffers { count, limit } => {
                write!(f, "num_sge is {count}, and the limit is {limit}; use fewer buffers, or raise max_recv_sge")
            }
            Self::InlineLength { length, limit } => write!(
                f,
                "the inline data is {length} bytes, and the limit is {limit}; send from a registered buffer, or raise max_inline_data"
            ),
            Self::NullPointer => f.write_str("sg_list, or the address of inline data, is NULL; point it at the data"),
            Self::NotRequested(opcode) => {
                write!(f, "it was not created for {opcode}; ask for that in send_ops_flags")
            }
            Self::Explained(_) => Ok(()),
            Self::InlineRead => f.write_str("an RDMA read can't have inline data; give it a registered buffer"),
            Self::InlineWrite => f.write_str(
                "this QP has no inline RDMA writes; create it with EFADV_QP_FLAGS_INLINE_WRITE, or use a registered buffer",
            ),
        }
    }
}
