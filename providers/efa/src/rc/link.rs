//! The SRD QP beneath an RC QP. What a connection asks of it is gathered, and posted at once.

use ferrule_abi::efa::status;
use ferrule_abi::verbs::{AhAttr, Wc, WcStatus};
use ferrule_core::Result;
use ferrule_core::heap::out_of_memory;
use ferrule_core::objects::Pd;
use ferrule_efa_rc::{Delivery, Link, RECEIVE_SLOTS, SEND_SLOTS, SLOT_SIZE, TRANSFERS, Transfer};

use super::native::{Native, Shape, Srd, Work};
use crate::cq::Cq;

/// The most completions that a link can have waiting.
pub const COMPLETIONS: u32 = (RECEIVE_SLOTS + SEND_SLOTS + TRANSFERS) as u32;

/// A request's id is one of these, plus its slot or tag.
const RECEIVE: u64 = 0;
const SEND: u64 = 0x100;
const TRANSFER: u64 = 0x200;

/// What a native completion means.
pub enum Report {
    /// The slot, the length and the sender's QP number.
    Received(u8, usize, u32),
    /// The slot of a receive that the sender made fail.
    Spoiled(u8),
    Sent(u8, Delivery),
    Transferred(u8, Delivery),
    Broken(WcStatus),
}

impl Report {
    pub fn of(wc: &Wc) -> Self {
        let delivery = match wc.vendor_err as u8 {
            _ if wc.status == WcStatus::SUCCESS => Delivery::Done,
            status::FLUSHED => Delivery::Broken(WcStatus::LOC_QP_OP_ERR),
            ..=status::LOCAL_ERROR_BAD_LENGTH => Delivery::Broken(wc.status),
            _ => Delivery::Failed,
        };
        let slot = wc.wr_id as u8;
        match (wc.wr_id & !0xff, delivery) {
            (SEND, _) => Self::Sent(slot, delivery),
            (TRANSFER, _) => Self::Transferred(slot, delivery),
            (_, Delivery::Done) => Self::Received(slot, wc.byte_len as usize, wc.src_qp),
            (_, Delivery::Failed | Delivery::Broken(WcStatus::LOC_LEN_ERR)) => Self::Spoiled(slot),
            (_, Delivery::Broken(status)) => Self::Broken(status),
        }
    }
}

pub struct SrdLink {
    pub srd: Srd,
    requests: Vec<(u64, Work, u32)>,
    released: Vec<u8>,
}

fn send_offset(slot: u8) -> usize {
    (RECEIVE_SLOTS + usize::from(slot)) * SLOT_SIZE
}

impl SrdLink {
    pub fn new(native: Native, pd: &Pd, cq: &Cq) -> Result<Self> {
        let (mut requests, mut released) = (Vec::new(), Vec::new());
        requests.try_reserve_exact(SEND_SLOTS + TRANSFERS).map_err(out_of_memory)?;
        released.try_reserve_exact(RECEIVE_SLOTS).map_err(out_of_memory)?;
        let shape = Shape {
            pd,
            send_cq: cq,
            recv_cq: cq,
            sends: (SEND_SLOTS + TRANSFERS) as u32,
            receives: RECEIVE_SLOTS as u32,
            bytes: (RECEIVE_SLOTS + SEND_SLOTS) * SLOT_SIZE,
        };
        Ok(Self { srd: Srd::new(native, &shape)?, requests, released })
    }

    pub fn start(&mut self, address: &AhAttr, qpn: u32, qkey: u32) -> Result<()> {
        self.srd.start(address, qpn, qkey)?;
        self.released.extend(0..RECEIVE_SLOTS as u8);
        self.post().inspect_err(|_| self.halt())
    }

    /// Posts what has been gathered. Receives go first, as the sends tell the peer that they are there.
    #[inline(always)]
    pub fn post(&mut self) -> Result<()> {
        let released = if self.released.is_empty() { Ok(()) } else { self.post_receives() };
        let sent = match self.requests[..] {
            [] => Ok(()),
            [(wr_id, Work::Send(offset, length), qkey)] => {
                self.srd.send(wr_id, self.srd.piece(offset, length), qkey)
            }
            _ => self.srd.post(&self.requests),
        };
        self.requests.clear();
        released.and(sent)
    }

    #[inline(never)]
    fn post_receives(&mut self) -> Result<()> {
        let buffer = |slot: u8| self.srd.piece(usize::from(slot) * SLOT_SIZE, SLOT_SIZE as u32);
        let receives = self.released.iter().map(|&slot| (RECEIVE + u64::from(slot), buffer(slot)));
        let outcome = self.srd.receive(receives);
        self.released.clear();
        outcome
    }
}

impl Link for SrdLink {
    fn incoming(&self, slot: u8) -> &[u8] {
        self.srd.pages.bytes(usize::from(slot) * SLOT_SIZE, SLOT_SIZE)
    }

    fn release(&mut self, slot: u8) {
        self.released.push(slot);
    }

    fn outgoing(&mut self, slot: u8) -> &mut [u8] {
        self.srd.pages.bytes_mut(send_offset(slot), SLOT_SIZE)
    }

    #[inline(always)]
    fn send(&mut self, slot: u8, length: usize, qkey: u32) {
        let work = Work::Send(send_offset(slot), length as u32);
        self.requests.push((SEND + u64::from(slot), work, qkey));
    }

    fn transfer(&mut self, tag: u8, transfer: Transfer, qkey: u32) {
        self.requests.push((TRANSFER + u64::from(tag), Work::Transfer(transfer), qkey));
    }

    fn halt(&mut self) {
        self.requests.clear();
        self.released.clear();
        self.srd.stop();
    }
}
