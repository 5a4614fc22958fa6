//! The bytes of WQEs and descriptors, and the meaning of completions.

use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::efa::io::Op;
use ferrule_abi::verbs::{Sge, WcFlags, WcOpcode, WcStatus};
use ferrule_core::boundary::InlineData;
use ferrule_core::mmio::Block;
use zerocopy::IntoBytes;

use super::rig::{Access, Cq, Qp, Recorder, memory, send_queue, stage, with_status};
use crate::queue::cqe::{Cqe, Queue};
use crate::queue::current::{Current, Summary};
use crate::queue::ids;
use crate::queue::receive::ReceiveQueue;
use crate::queue::ring::Ring;
use crate::queue::staging::Staging;
use crate::queue::wqe::Wqe;

const SGE: Sge = Sge { addr: 0x1122_3344_5566_7788, length: 0x1_0000, lkey: 0xffab_cdef };

struct Piece<'a>(&'a [u8]);

impl InlineData for Piece<'_> {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn bytes(&self, room: usize) -> Option<&[u8]> {
        (self.0.len() <= room).then_some(self.0)
    }
}

#[test]
fn an_rdma_write_has_the_drivers_layout() {
    let mut wqe = Wqe::new(Op::RdmaWrite);
    wqe.set_remote(0xdead_beef, 0x99);
    wqe.set_immediate(0x0102_0304_u32.to_be());
    wqe.set_buffers(&[SGE]);
    wqe.set_destination(0x0a0b, 0x1_0c0d, 0x1111_2222);
    let (mut queue, port, _) = send_queue(16, false, 1);
    queue.send_one(7, || wqe).unwrap();
    let expected = [
        0x0001_0c0d_1c92_0000,
        0x0000_0a0b_0102_0304,
        0x1111_2222,
        0,
        0xdead_beef_0001_0000,
        0x99,
        0x00ab_cdef_0001_0000,
        SGE.addr,
    ];
    assert_eq!(port.take()[1], Access::Store(0, expected));
}

#[test]
fn the_send_phase_starts_at_zero_and_flips_each_lap() {
    for (is_wide, batch) in [(false, 1), (false, 3), (true, 3), (false, 4)] {
        let (mut queue, port, requests) = send_queue(4, is_wide, 16);
        let mut phases = vec![];
        while phases.len() < 12 {
            let staging = stage(&mut queue, is_wide, 0..batch);
            queue.send_staged(&staging);
            for meta in port.take_metas().iter().step_by(1 + usize::from(is_wide)) {
                requests.get(meta.req_id.into()).unwrap().end().unwrap();
                phases.push(meta.ctrl2 & 1);
            }
        }
        assert_eq!(phases, [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0]);
    }
}

#[test]
fn a_staged_request_cannot_complete_and_abandoning_it_frees_its_id() {
    let (mut queue, port, requests) = send_queue(4, false, 16);
    queue.send_one(6, || Wqe::new(Op::Send)).unwrap();
    let abandoned = stage(&mut queue, false, 7..20);
    assert_eq!(abandoned.requests().len(), 3);
    let ended = || (0..5).filter_map(|id| requests.get(id).unwrap().end()).collect::<Vec<_>>();
    assert_eq!(ended(), [6]);

    queue.ids.cancel(abandoned.requests()[0].0.id());
    let staging = stage(&mut queue, false, 20..40);
    queue.send_staged(&staging);
    assert_eq!((port.take_metas().len(), ended()), (5, vec![20, 21, 22, 23]));
}

#[test]
fn receive_descriptors_mark_both_ends_and_clamp_the_length() {
    let (descriptors, port) = (memory(8), Recorder::default());
    let ring = Ring::over(descriptors).unwrap();
    let mut queue = ReceiveQueue::new(ring, port.clone(), ids::new(2, 0).unwrap().0);
    let mut batch = queue.batch();
    batch.push(1, &[]).unwrap();
    batch.push(2, &[SGE; 3]).unwrap();
    drop(batch);
    let fields: Vec<_> = descriptors[..4]
        .iter()
        .map(|d| (d.req_id.load(Relaxed), d.length.load(Relaxed), d.lkey_ctrl.load(Relaxed)))
        .collect();
    let expected =
        [(0, 0, 3 << 30), (1, 65535, 0x40ab_cdef), (0, 65535, 0xab_cdef), (0, 65535, 0x80ab_cdef)];
    assert_eq!(fields, expected);
    assert_eq!(port.take(), [Access::Doorbell(4)]);
}

#[test]
fn an_incoming_write_reports_its_whole_length_and_immediate_data() {
    let mut cq = Cq::new(1, 4);
    let mut qp = Qp::new(&cq, 0x102, 4, 4);
    let id = qp.post(Queue::Receive, 77, 1).unwrap()[0] & 0xffff;
    cq.produce(0, [0x5678_0102_2c00_0000 | id, 0x0a0b_0c0d_0009_0005, 0x1234, 0]);
    cq.produce(0, [0x0001_0102_ac00_ffff, 0, 0, 0]);
    let (wcs, _) = cq.poll(4);
    let wc = wcs[0];
    assert_eq!((wc.wr_id, wc.qp_num, wc.opcode), (77, 0x102, WcOpcode::RECV_RDMA_WITH_IMM));
    assert_eq!((wc.byte_len, wc.src_qp, wc.slid), (0x1234_5678, 9, 5));
    assert_eq!((wc.wc_flags, u32::from_be(wc.imm_data)), (WcFlags::WITH_IMM, 0x0a0b_0c0d));
    assert_eq!((wcs[1].wr_id, wcs[1].byte_len), (0, 1), "an unsolicited one has no request");
}

#[test]
fn a_walks_short_cut_decodes_each_kind_of_success() {
    let mut current = Current::default();
    for (flags, opcode, wc_flags, byte_len) in [
        (0x2c, WcOpcode::RECV_RDMA_WITH_IMM, WcFlags::WITH_IMM, 0x1234_5678),
        (0x02, WcOpcode::SEND, WcFlags::empty(), 0),
        (0x0c, WcOpcode::RECV, WcFlags::WITH_IMM, 0x5678),
        (0x22, WcOpcode::RDMA_WRITE, WcFlags::empty(), 0),
        (0x04, WcOpcode::RECV, WcFlags::empty(), 0x5678),
        (0x12, WcOpcode::SEND, WcFlags::empty(), 0),
    ] {
        let cqe: Cqe = zerocopy::transmute!([0x5678_0102_0000_0000u64 | flags << 24, 0, 0x1234, 0]);
        current.set_success(&cqe, cqe.queue());
        let Summary { opcode: code, wc_flags: bits, byte_len: length, .. } = current.summary;
        let decoded = (WcOpcode(code.into()), WcFlags(bits.into()), length, current.cqe.qp_num());
        assert_eq!(decoded, (opcode, wc_flags, byte_len, 0x102), "flags {flags:#x}");
        assert_eq!(current.summary, Current::of(cqe).summary);
    }
}

#[test]
fn a_failure_keeps_its_wr_id_and_the_devices_status() {
    let mut cq = Cq::new(1, 4);
    let mut qp = Qp::new(&cq, 1, 4, 4);
    cq.produce(0, with_status(qp.post(Queue::Send, 5, 0).unwrap(), 14));
    let wc = cq.poll(1).0[0];
    assert_eq!((wc.wr_id, wc.status, wc.vendor_err), (5, WcStatus::REM_OP_ERR, 14));
}

#[test]
fn the_programs_own_wqes_are_told_from_ours_by_their_64_bit_ids() {
    let mut cq = Cq::new(1, 4);
    let mut qp = Qp::new(&cq, 1, 4, 4);
    qp.rows[0].export();
    let ours = qp.post(Queue::Send, 77, 0).unwrap();
    let same_low_bits = ours[0] & 0xffff;
    cq.produce(0, [0x3344_0001_0200_5566, 0xaabb_1122, 0, 0]);
    cq.produce(0, [0x0001_0200_0000 | same_low_bits, 0, 0, 0]);
    cq.produce(0, ours);
    cq.produce(0, ours);
    let (wcs, stale) = cq.poll(4);
    assert!(wcs.iter().map(|wc| wc.wr_id).eq([0xaabb_1122_3344_5566, same_low_bits, 77]));
    assert_eq!(stale, 1, "a repeat of ours is not the program's");
}

#[test]
fn staging_holds_its_capacity_and_gives_no_request_an_earlier_ones_overflow() {
    let mut staging = Staging::new(2, true).unwrap();
    for inline in [[true, true], [true, false]] {
        staging.clear();
        for (byte, inline) in (7..).zip(inline) {
            staging.push(Wqe::new(Op::Send)).unwrap();
            let (wqe, overflow) = staging.current_whole();
            if inline {
                wqe.set_inline(overflow, &[Piece(&[byte; 80])], 80).unwrap();
            }
        }
        assert_eq!(staging.push(Wqe::new(Op::Send)), None);
    }
    let overflows: Vec<_> =
        staging.overflows().unwrap().map(|block| &block.as_bytes()[..48]).collect();
    assert_eq!(overflows, [[7; 48], [0; 48]]);
}

#[test]
fn inline_pieces_of_every_length_are_joined_and_padded_with_zeros() {
    let all: Vec<u8> = (0xa0..0xf0).collect();
    for (op, is_wide, start, most) in
        [(Op::Send, false, 32, 32), (Op::Send, true, 32, 80), (Op::RdmaWrite, true, 48, 80)]
    {
        for (length, cut) in
            (0..=most).flat_map(|length| (0..=length).map(move |cut| (length, cut)))
        {
            let pieces = [0..cut / 2, cut / 2..cut, cut..length].map(|range| Piece(&all[range]));
            let (mut wqe, mut overflow) = (Wqe::new(op), Block::default());
            wqe.set_inline(is_wide.then_some(&mut overflow), &pieces, 80).unwrap();
            let bytes = [wqe.seal(0, &Default::default()).as_bytes(), overflow.as_bytes()].concat();
            let (inline, padding) = bytes[start..].split_at(length);
            assert_eq!(inline, &all[..length], "cut at {cut}");
            assert!(padding.iter().all(|&byte| byte == 0), "{length} bytes, cut at {cut}");
            assert_eq!([wqe.meta().length.into(), wqe.data_length()], [length as u32; 2]);
        }
    }
}
