//! Creating QPs, changing their states, and taking WQEs off their send rings.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::doorbell::TX_BATCH_UNIT;
use ferrule_abi::efa::io::{WIDE_WQE_SIZE, WQE_SIZE};
use ferrule_abi::verbs::QpState;

use super::adapter::Adapter;
use super::completion_queue::SubCq;
use super::failure::Failure;
use super::outbox::{Outbox, Shuffle};
use super::queue_pair::{
    CreatedQp, QpAttributes, QpChange, QpSpec, QueuePair, RETRY_FOR_EVER, Transport,
};
use super::receive_queue::ReceiveQueue;
use super::send_queue::SendQueue;
use super::wqe::WqeFormat;
use crate::base::host::Time;
use crate::base::ids::Qpn;
use crate::base::refusal::Result;
use crate::base::slots::unknown;
use crate::models::efa::profile::MAX_SERVICE_LEVEL;
use crate::require;

impl Adapter {
    /// The low bits of a QP's number, which no other QP shares.
    pub fn qp_index(&self, qpn: Qpn) -> u32 {
        qpn.0 & (self.profile.max_qp.next_power_of_two() - 1)
    }

    /// The index that the next QP will get.
    pub fn next_qp_index(&self) -> Result<u32> {
        self.qps.vacancy()
    }

    pub(super) fn find_qp(&self, qpn: Qpn) -> Option<u32> {
        let slot = self.qp_index(qpn);
        self.qps.get(slot).filter(|qp| u32::from(qp.number) == qpn.0).map(|_| slot)
    }

    pub(super) fn slot_of(&self, qpn: Qpn) -> Result<u32> {
        self.find_qp(qpn).ok_or_else(|| unknown("QP", qpn.0))
    }

    /// Creates a QP, in RESET.
    pub fn create_qp(&mut self, spec: QpSpec) -> Result<CreatedQp> {
        let format = self.check_send_ring(&spec)?;
        self.check_qp(&spec)?;
        let slot = self.qps.vacancy()?;
        self.incarnations += 1;
        let lap = if self.profile.rotates_qp_numbers { self.incarnations as u32 } else { 0 };
        let number = (slot | lap.wrapping_mul(self.profile.max_qp.next_power_of_two())) as u16;
        let [send_cq, recv_cq] =
            [spec.send_cq, spec.recv_cq].map(|cq| SubCq { cq, ring: self.cqs[cq.0].attach() });
        self.pds[spec.pd.0].users += 1;
        self.send_doorbells.watch(slot, spec.send_doorbell.clone());
        self.qps.insert(QueuePair {
            number,
            incarnation: self.incarnations,
            pd: spec.pd,
            transport: spec.transport,
            unsolicited_write_recv: spec.unsolicited_write_recv,
            attributes: QpAttributes::RESET,
            send: SendQueue::new(spec.send_ring, spec.send_doorbell, spec.send_depth, format),
            receive: ReceiveQueue::new(spec.recv_ring, spec.recv_doorbell),
            send_cq,
            recv_cq,
            outbox: Outbox::new(self.shuffle(spec.transport)),
            counters: Vec::new(),
        })?;
        let (send_sub_cq, recv_sub_cq) = (send_cq.ring, recv_cq.ring);
        Ok(CreatedQp { qpn: Qpn(number.into()), send_sub_cq, recv_sub_cq })
    }

    fn shuffle(&self, transport: Transport) -> Shuffle {
        let window = if transport == Transport::Srd { self.profile.reorder } else { 0 };
        Shuffle { window, seed: self.profile.seed, patience: self.profile.reorder_wait }
    }

    /// No command gives the size of a WQE: it is the ring's bytes over its depth.
    fn check_send_ring(&self, spec: &QpSpec) -> Result<WqeFormat> {
        let (depth, bytes, profile) = (spec.send_depth, spec.send_ring.len(), &self.profile);
        let depths = u32::from(profile.min_sq_depth)..=profile.max_sq_depth;
        let valid = depth.is_power_of_two() && depths.contains(&depth);
        require!(valid, EINVAL, "send queue depth {depth} is not a power of two in {depths:?}");
        let limit = profile.max_llq_size() as usize;
        require!(bytes <= limit, EINVAL, "a send ring has at most {limit} bytes, not {bytes}");
        let size = bytes / depth as usize;
        let known = size == WQE_SIZE || size == WIDE_WQE_SIZE && profile.wide_wqes;
        require!(
            known && bytes.is_power_of_two(),
            EINVAL,
            "a send ring of {bytes} bytes for {depth} WQEs gives a WQE size that this device lacks"
        );
        Ok(WqeFormat { size, long_ids: spec.long_ids })
    }

    fn check_qp(&mut self, spec: &QpSpec) -> Result<()> {
        self.require_if(spec.unsolicited_write_recv, DeviceCaps::UNSOLICITED_WRITE_RECV)?;
        self.require_if(spec.long_ids, DeviceCaps::SQ_64_BIT_REQ_ID)?;
        let (bytes, depth, level) = (spec.recv_ring.len(), spec.recv_depth, spec.service_level);
        require!(
            ReceiveQueue::fits(bytes, depth),
            EINVAL,
            "a receive ring of {bytes} bytes is not a power of two from {depth} to 65536 descriptors"
        );
        let is_level = level <= MAX_SERVICE_LEVEL;
        require!(is_level, EINVAL, "service level {level} is above {MAX_SERVICE_LEVEL}");
        self.pds.named(spec.pd.0)?;
        self.cqs.named(spec.recv_cq.0)?;
        let ids_fit = self.cqs.named(spec.send_cq.0)?.spec.long_ids || !spec.long_ids;
        require!(ids_fit, EINVAL, "a QP with 64-bit request ids needs a send CQ with them");
        Ok(())
    }

    /// Modifies a QP.
    pub fn modify_qp(&mut self, qpn: Qpn, change: QpChange) -> Result<()> {
        let slot = self.slot_of(qpn)?;
        self.require_if(change.rnr_retry.is_some(), DeviceCaps::RNR_RETRY)?;
        let retries = change.rnr_retry.unwrap_or_default();
        let fits = retries <= RETRY_FOR_EVER;
        require!(fits, EINVAL, "rnr_retry {retries} is above {RETRY_FOR_EVER}");
        let attributes = &mut self.qps[slot].attributes;
        attributes.state = change.state.unwrap_or(attributes.state);
        attributes.qkey = change.qkey.unwrap_or(attributes.qkey);
        attributes.sq_psn = change.sq_psn.unwrap_or(attributes.sq_psn);
        attributes.rnr_retry = change.rnr_retry.unwrap_or(attributes.rnr_retry);
        if change.state == Some(QpState::RESET) {
            self.reset_qp(slot);
        }
        self.busy.push(slot);
        Ok(())
    }

    /// Discards the QP's requests without completing them.
    fn reset_qp(&mut self, slot: u32) {
        self.incarnations += 1;
        let shuffle = self.shuffle(self.qps[slot].transport);
        let qp = &mut self.qps[slot];
        qp.incarnation = self.incarnations;
        qp.attributes = QpAttributes::RESET;
        qp.outbox = Outbox::new(shuffle);
        qp.send.reset();
        qp.receive.reset();
        [qp.send_cq, qp.recv_cq].into_iter().for_each(|it| self.cqs[it.cq.0].unpolled = 0);
        self.send_doorbells.watch(slot, qp.send.doorbell.clone());
    }

    /// Queries a QP.
    pub fn query_qp(&self, qpn: Qpn) -> Result<QpAttributes> {
        let QueuePair { attributes, outbox, .. } = &self.qps[self.slot_of(qpn)?];
        let sq_draining = attributes.state == QpState::SQD && outbox.len() > 0;
        Ok(QpAttributes { sq_draining, ..*attributes })
    }

    /// Destroys a QP, discarding its requests without completing them.
    pub fn destroy_qp(&mut self, qpn: Qpn) -> Result<()> {
        let slot = self.slot_of(qpn)?;
        let qp = self.qps.remove(slot, |_| 0)?;
        self.send_doorbells.forget(slot);
        self.pds[qp.pd.0].users -= 1;
        for cq in [qp.send_cq.cq, qp.recv_cq.cq] {
            let queue = &mut self.cqs[cq.0];
            (queue.users, queue.unpolled) = (queue.users - 1, 0);
        }
        for (counter, _) in qp.counters {
            self.counters[counter.0].users -= 1;
        }
        Ok(())
    }

    /// Reads the send doorbell of the QP with this index, for a caller that reports every write.
    /// Only then can a batch above `max_tx_batch` be told from several doorbells.
    pub fn send_doorbell_written(&mut self, now: Time, index: u32) {
        let Some(qp) = self.qps.get(index) else { return };
        let units = usize::from(self.profile.max_tx_batch);
        let batch = (units * TX_BATCH_UNIT / qp.send.format.size) as u32;
        let limited = units > 0 && qp.attributes.state == QpState::RTS;
        self.fetch(now, index, if limited { batch } else { u32::MAX });
        self.busy.push(index);
    }

    /// Moves announced WQEs to the outbox, and says whether there were any.
    pub(super) fn fetch(&mut self, now: Time, slot: u32, batch: u32) -> bool {
        let qp = &mut self.qps[slot];
        if !matches!(qp.attributes.state, QpState::RTS | QpState::SQE | QpState::ERR) {
            return false;
        }
        match qp.send.announced(batch.min(qp.send.depth - qp.outbox.len())) {
            Ok(count) => {
                (0..count).for_each(|_| qp.outbox.accept(now, qp.send.fetch()));
                count > 0
            }
            Err(overrun) => {
                self.break_qp(slot, overrun);
                false
            }
        }
    }

    /// Puts a QP in the error state for a fault that belongs to no request.
    pub(super) fn break_qp(&mut self, slot: u32, failure: Failure) {
        if std::mem::replace(&mut self.qps[slot].attributes.state, QpState::ERR) != QpState::ERR {
            self.explain(slot, 0, failure);
            self.busy.push(slot);
        }
    }
}
