//! An SRD QP with one destination, and a buffer that no peer has a right to.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::{self, null_mut};

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::verbs::{
    Access, AhAttr, QpAttrMask, QpCap, QpEx, QpInitMask, QpState, QpType, RecvWr, SendFlags,
    SendOps, SendWr, Sge, UdTarget, WrOpcode,
};
use ferrule_core::objects::{Ah, Hold, Mr, Pd, QpChange, QpRequest};
use ferrule_core::{Errno, Result};
use ferrule_efa_rc::Transfer;

use super::{ENTRIES, Native};
use crate::cq::Cq;
use crate::device::Efa;
use crate::qp::{self, Qp, QpOptions};
use crate::rc::os::Pages;

/// The most bytes that every device takes inline.
const INLINE: u32 = 32;

/// What an [`Srd`] is made with.
pub struct Shape<'a> {
    pub pd: &'a Pd,
    pub send_cq: &'a Cq,
    pub recv_cq: &'a Cq,
    pub sends: u32,
    pub receives: u32,
    pub bytes: usize,
}

/// What an [`Srd`] can be asked to do.
#[derive(Clone, Copy)]
pub enum Work {
    /// Sends bytes of its own buffer, by their offset and length.
    Send(usize, u32),
    /// Sends any registered bytes.
    SendFrom(Sge),
    Transfer(Transfer),
}

/// Its objects are destroyed in the order of these fields.
pub struct Srd {
    pub qp: Hold<Qp>,
    destination: Option<(Hold<Ah<Efa>>, u32)>,
    region: Hold<Mr>,
    pub pages: Pages,
    pd: Hold<Pd>,
    native: Native,
}

fn outcome(status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Errno::new(status)) }
}

impl Srd {
    pub fn new(native: Native, shape: &Shape<'_>) -> Result<Self> {
        let pages = Pages::new(shape.bytes)?;
        let (start, length) = (pages.address(), shape.bytes as u64);
        let region = shape.pd.register(start, length, start, Access::LOCAL_WRITE)?;

        let mut operations = SendOps::SEND;
        operations.set(SendOps::RDMA_READ, native.caps.contains(DeviceCaps::RDMA_READ));
        operations.set(SendOps::RDMA_WRITE, native.caps.contains(DeviceCaps::RDMA_WRITE));
        let cap = QpCap {
            max_send_wr: shape.sends,
            max_recv_wr: shape.receives,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: INLINE,
        };
        let mut request = QpRequest::internal(shape.pd, shape.send_cq, QpType::DRIVER, cap);
        request.mask |= QpInitMask::SEND_OPS_FLAGS;
        (request.recv_cq, request.send_ops) = (shape.recv_cq, Some(operations));
        let (qp, _) = qp::create(native.context(), &request, QpOptions::default())?;
        Ok(Self { qp, destination: None, region, pages, pd: shape.pd.hold(), native })
    }

    /// One that sends to itself, and is ready to.
    pub fn looped(native: Native, shape: &Shape<'_>) -> Result<Self> {
        let mut srd = Self::new(native, shape)?;
        srd.start_loop().map(|()| srd)
    }

    pub fn start_loop(&mut self) -> Result<()> {
        let mut address = AhAttr { is_global: 1, port_num: 1, ..AhAttr::default() };
        address.grh.dgid = self.native.gid()?;
        self.start(&address, self.qp.number(), self.loop_qkey())
    }

    /// One that no program would choose.
    pub fn loop_qkey(&self) -> u32 {
        0x6c3a_0000 | self.qp.number()
    }

    /// Goes from RESET to RTS, listening at `qkey`.
    pub fn start(&mut self, address: &AhAttr, qpn: u32, qkey: u32) -> Result<()> {
        self.destination = Some((self.pd.create_ah::<Efa>(address)?, qpn));
        let mut sending = QpAttrMask::SQ_PSN;
        sending.set(QpAttrMask::RNR_RETRY, self.native.caps.contains(DeviceCaps::RNR_RETRY));
        let binding = QpAttrMask::PKEY_INDEX | QpAttrMask::PORT | QpAttrMask::QKEY;
        [(QpState::INIT, binding), (QpState::RTR, QpAttrMask::empty()), (QpState::RTS, sending)]
            .into_iter()
            .try_for_each(|(state, mask)| {
                let QpChange(mut change) = QpChange::to(state);
                change.attr_mask |= mask;
                (change.qkey, change.port_num, change.rnr_retry) = (qkey, 1, 7);
                qp::modify(&self.qp, &QpChange(change))
            })
            .inspect_err(|_| self.stop())
    }

    /// Goes to RESET, which discards all requests and completions.
    pub fn stop(&mut self) {
        // Without the memory for a RESET, ERR stops it too. So does the loss of the device.
        let _ = qp::modify(&self.qp, &QpChange::to(QpState::RESET))
            .or_else(|_| qp::modify(&self.qp, &QpChange::to(QpState::ERR)));
        self.destination = None;
    }

    /// Part of the buffer, for a request.
    pub fn piece(&self, offset: usize, length: u32) -> Sge {
        Sge { addr: self.pages.address() + offset as u64, length, lkey: self.region.lkey() }
    }

    /// Posts receives, each an id and a buffer.
    pub fn receive(&self, mut receives: impl Iterator<Item = (u64, Sge)>) -> Result<()> {
        let post_recv = ENTRIES.get().ok_or(Errno::EINVAL)?.post_recv;
        loop {
            let mut list = [const { MaybeUninit::<(RecvWr, Sge)>::uninit() }; 16];
            let mut next = null_mut();
            for (place, (wr_id, sge)) in list.iter_mut().zip(&mut receives) {
                let (request, sge) =
                    place.write((RecvWr { wr_id, next, sg_list: null_mut(), num_sge: 1 }, sge));
                request.sg_list = sge;
                next = ptr::from_mut(request);
            }
            if next.is_null() {
                return Ok(());
            }
            // SAFETY: the QP is live, and the list is whole.
            outcome(unsafe { post_recv(self.qp.head().cast(), next, &mut null_mut()) })?;
        }
    }

    /// The short cut for a lone send of a [`piece`](Self::piece).
    #[inline(always)]
    pub fn send(&self, wr_id: u64, mut piece: Sge, remote_qkey: u32) -> Result<()> {
        let (ah, remote_qpn) = self.destination.as_ref().ok_or(Errno::EINVAL)?;
        let post_send = ENTRIES.get().ok_or(Errno::EINVAL)?.post_send;
        let mut flags = SendFlags::SIGNALED;
        flags.set(SendFlags::INLINE, piece.length <= INLINE);
        // As a C program does, it sets only the fields that a send uses.
        let mut request = MaybeUninit::<SendWr>::uninit();
        let wr = request.as_mut_ptr();
        // SAFETY: the QP is live, the request is whole for its opcode, and the piece is readable.
        outcome(unsafe {
            ((*wr).wr_id, (*wr).next, (*wr).send_flags) = (wr_id, null_mut(), flags);
            ((*wr).opcode, (*wr).sg_list, (*wr).num_sge) = (WrOpcode::SEND, &raw mut piece, 1);
            (*wr).wr.ud = UdTarget { ah: ah.head(), remote_qpn: *remote_qpn, remote_qkey };
            post_send(self.qp.head().cast(), wr, null_mut())
        })
    }

    /// Posts requests, each an id, its work and its Q_Key, with one doorbell.
    #[inline(never)]
    pub fn post(&self, requests: &[(u64, Work, u32)]) -> Result<()> {
        let (ah, qpn) = self.destination.as_ref().ok_or(Errno::EINVAL)?;
        let qp = self.qp.head().cast::<QpEx>();
        // SAFETY: the QP is live and extended, and inline bytes are in the buffer.
        let post = || unsafe {
            let ops = &(*qp).ops;
            ops.wr_start?(qp);
            for &(wr_id, work, qkey) in requests {
                ((*qp).wr_id, (*qp).wr_flags) = (wr_id, SendFlags::SIGNALED);
                match work {
                    Work::Transfer(Transfer { is_write, remote, .. }) => {
                        let start = if is_write { ops.wr_rdma_write } else { ops.wr_rdma_read };
                        start?(qp, remote.lkey, remote.addr);
                    }
                    _ => ops.wr_send?(qp),
                }
                let local = match work {
                    Work::Send(offset, length) => self.piece(offset, length),
                    Work::SendFrom(local) | Work::Transfer(Transfer { local, .. }) => local,
                };
                match work {
                    Work::Send(offset, length @ ..=INLINE) => {
                        let bytes = self.pages.bytes(offset, length as usize);
                        ops.wr_set_inline_data?(qp, bytes.as_ptr().cast(), bytes.len());
                    }
                    _ => ops.wr_set_sge?(qp, local.lkey, local.addr, local.length),
                }
                ops.wr_set_ud_addr?(qp, ah.head(), *qpn, qkey);
            }
            Some(ops.wr_complete?(qp))
        };
        outcome(post().unwrap_or(libc::EOPNOTSUPP))
    }
}

impl Drop for Srd {
    fn drop(&mut self) {
        // The kernel's half follows, when the QP is dropped.
        let _ = qp::destroy(&self.qp, || Ok(()));
    }
}
