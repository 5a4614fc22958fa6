//! Work requests that are posted by command.
//!
//! The whole list is decoded before the driver sees any of it, so a request that the core refuses
//! posts nothing and reports no `bad_wr`.

use ferrule_abi::uverbs::{self as wire, PostSend};
use ferrule_abi::verbs::{QpType, Sge, WrOpcode};
use zerocopy::{FromBytes, IntoBytes};

use super::command::Command;
use super::handles::Handles;
use crate::base::refusal::Result;
use crate::kernel::driver::{Posted, RecvWr, read_padded};
use crate::transport::packet::{SendWr, Target};
use crate::{refusal, require};

/// The requests and scatter lists that follow a post's body.
struct List<'a> {
    body: PostSend,
    requests: &'a [u8],
    sges: Vec<Sge>,
}

impl<'a> List<'a> {
    /// All three posts have [`PostSend`]'s layout. `Request` is the least that `wqe_size` may be.
    fn parse<Request>(input: &'a [u8]) -> Result<Self> {
        let short =
            || refusal!(ENOSPC, "a post of {} bytes is shorter than its counts imply", input.len());
        let (body, rest) = PostSend::read_from_prefix(input).map_err(|_| short())?;
        let (requests, rest) = rest
            .split_at_checked(body.wqe_size as usize * body.wr_count as usize)
            .ok_or_else(short)?;
        let (sges, rest) =
            rest.split_at_checked(size_of::<Sge>() * body.sge_count as usize).ok_or_else(short)?;
        require!(rest.iter().all(|&byte| byte == 0), EOPNOTSUPP, "a post ends with unknown bytes");
        require!(
            body.wqe_size as usize >= size_of::<Request>(),
            EINVAL,
            "requests of {} bytes are too short",
            body.wqe_size
        );
        Ok(Self {
            body,
            requests,
            sges: sges.chunks_exact(size_of::<Sge>()).map(read_padded).collect(),
        })
    }

    /// Each request with its own part of the scatter lists.
    fn requests<Request: FromBytes + IntoBytes>(
        &self,
        num_sge: fn(&Request) -> u32,
    ) -> impl Iterator<Item = Result<(Request, &[Sge])>> {
        let mut rest = &self.sges[..];
        self.requests.chunks_exact(self.body.wqe_size as usize).map(move |bytes| {
            let request = read_padded(bytes);
            let own;
            (own, rest) = rest.split_at_checked(num_sge(&request) as usize).ok_or_else(|| {
                refusal!(EINVAL, "the requests have more SGEs than the post's {}", self.sges.len())
            })?;
            Ok((request, own))
        })
    }

    fn receives(&self) -> Result<Vec<RecvWr<'_>>> {
        let requests = self.requests::<wire::RecvWr>(|request| request.num_sge);
        requests
            .map(|request| {
                request.map(|(request, sg_list)| RecvWr { wr_id: request.wr_id, sg_list })
            })
            .collect()
    }
}

fn target(request: &wire::SendWr, kind: QpType, handles: &Handles) -> Result<Target> {
    Ok(match (kind, request.opcode) {
        (QpType::UD, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM) => {
            let (ah, remote_qpn, remote_qkey) = request.wr.as_ud();
            Target::Datagram { ah: handles.ah(ah)?, remote_qpn, remote_qkey }
        }
        (QpType::UD, opcode) => return Err(refusal!(EINVAL, "a UD QP cannot post {opcode}")),
        (_, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM | WrOpcode::SEND_WITH_INV) => Target::Peer,
        (_, WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM | WrOpcode::RDMA_READ) => {
            let (remote_addr, rkey) = request.wr.as_rdma();
            Target::Rdma { remote_addr, rkey }
        }
        (_, WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD) => {
            let (remote_addr, compare_add, swap, rkey) = request.wr.as_atomic();
            Target::Atomic { remote_addr, rkey, compare_add, swap }
        }
        (_, opcode) => {
            return Err(refusal!(EINVAL, "opcode {opcode} cannot be posted from user space"));
        }
    })
}

impl Command<'_> {
    pub fn post_send(&mut self, input: &[u8]) -> Result<Posted> {
        let list = List::parse::<wire::SendWr>(input)?;
        let qp = self.file.handles.qp(list.body.qp_handle)?;
        let (number, kind) = (qp.number, qp.kind);
        let decode = |request: Result<(wire::SendWr, _)>| {
            let (request, sg_list) = request?;
            let wire::SendWr { wr_id, opcode, send_flags, ex, .. } = request;
            let has_word = matches!(
                opcode,
                WrOpcode::SEND_WITH_IMM | WrOpcode::RDMA_WRITE_WITH_IMM | WrOpcode::SEND_WITH_INV
            );
            let target = target(&request, kind, &self.file.handles)?;
            Ok(SendWr {
                wr_id,
                opcode,
                send_flags,
                imm_data: if has_word { ex } else { 0 },
                target,
                sg_list,
                inline: None,
            })
        };
        let requests = list
            .requests(|request: &wire::SendWr| request.num_sge)
            .map(decode)
            .collect::<Result<Vec<_>>>()?;
        Ok(self.drive(|driver, call| driver.post_send(call, number, &requests)))
    }

    pub fn post_recv(&mut self, input: &[u8]) -> Result<Posted> {
        let list = List::parse::<wire::RecvWr>(input)?;
        let (requests, qp) = (list.receives()?, self.file.handles.qp(list.body.qp_handle)?.number);
        Ok(self.drive(|driver, call| driver.post_recv(call, qp, &requests)))
    }

    pub fn post_srq_recv(&mut self, input: &[u8]) -> Result<Posted> {
        let list = List::parse::<wire::RecvWr>(input)?;
        let (requests, srq) = (list.receives()?, self.file.handles.srq(list.body.qp_handle)?);
        Ok(self.drive(|driver, call| driver.post_srq_recv(call, srq, &requests)))
    }
}
