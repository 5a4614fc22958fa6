//! The bytes of WQEs and descriptors, and the meaning of completions.

use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::efa::io::Op;
use ferrule_abi::verbs::{Sge, WcFlags, WcOpcode, WcStatus};
use proptest::prelude::*;
use zerocopy::IntoBytes;

use super::rig::{Access, Cq, Qp, Recorder, complete, completion, memory, open_ids};
use crate::queue::cqe::{Cqe, Queue, Shown};
use crate::queue::entry::Entry;
use crate::queue::receive::ReceiveQueue;
use crate::queue::ring::Ring;
use crate::queue::send::SendQueue;
use crate::queue::staging::Staging;
use crate::queue::table::QpTable;
use crate::queue::wqe::{Wqe, gather};

const SGE: Sge = Sge { addr: 0x1122_3344_5566_7788, length: 0x1_0000, lkey: 0xffab_cdef };

fn set_inline(wqe: &mut Wqe, pieces: &[&[u8]]) {
    let length = gather(wqe.inline_room(), pieces.iter().copied());
    wqe.set_inline_length(length);
}

#[test]
fn an_rdma_write_has_the_drivers_layout() {
    let mut wqe = Wqe::new(Op::RdmaWrite);
    wqe.set_remote(0xdead_beef, 0x99);
    wqe.set_immediate(0x0102_0304_u32.to_be());
    wqe.set_buffers(&[SGE]);
    wqe.set_destination(0x0a0b, 0x1_0c0d, 0x1111_2222);
    let port = Recorder::default();
    SendQueue::new(port.clone(), open_ids(16).0, 1).send_one::<false>(|| 7, || wqe).unwrap();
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
    let (port, (ids, ledger)) = (Recorder::default(), open_ids(2));
    let mut queue = SendQueue::new(port.clone(), ids, 16);
    let mut phases = vec![];
    for _ in 0..6 {
        queue.send_one::<false>(|| 7, || Wqe::new(Op::Send)).unwrap();
        let meta = port.take_metas()[0];
        complete(&ledger, meta.req_id);
        phases.push(meta.ctrl2 & 1);
    }
    assert_eq!(phases, [0, 0, 1, 1, 0, 0]);
}

#[test]
fn receive_descriptors_mark_both_ends_and_clamp_the_length() {
    let (descriptors, port) = (memory(8), Recorder::default());
    let mut queue =
        ReceiveQueue::new(Ring::over(&descriptors).unwrap(), port.clone(), open_ids(2).0, 3);
    let mut batch = queue.batch();
    batch.push(|| 1, &[]).unwrap();
    batch.push(|| 2, &[SGE; 3]).unwrap();
    batch.announce();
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
    let (table, entries, descriptors) = (QpTable::new(4, 2).unwrap(), memory(4), memory(4));
    let mut cq = Cq::new(&table, &entries, 1);
    let mut qp = Qp::new(&table, &cq, 0x102, 4, &descriptors, 1);
    let id = u64::from(qp.post(Queue::Receive, 77, 1).unwrap());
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
fn a_failure_keeps_its_wr_id_and_the_devices_status() {
    let (table, entries, descriptors) = (QpTable::new(4, 2).unwrap(), memory(4), memory(4));
    let mut cq = Cq::new(&table, &entries, 1);
    let mut qp = Qp::new(&table, &cq, 1, 4, &descriptors, 1);
    cq.produce(0, completion(1, Queue::Send, qp.post(Queue::Send, 5, 0).unwrap(), 14));
    let wc = cq.poll(1).0[0];
    assert_eq!((wc.wr_id, wc.status, wc.vendor_err), (5, WcStatus::REM_OP_ERR, 14));
}

#[test]
fn a_send_that_the_application_wrote_returns_its_64_bit_id() {
    let (table, entries, descriptors) = (QpTable::new(4, 2).unwrap(), memory(4), memory(4));
    let mut cq = Cq::new(&table, &entries, 1);
    let qp = Qp::new(&table, &cq, 1, 4, &descriptors, 1);
    qp.place.admit_foreign_sends();
    cq.produce(0, [0x3344_0001_0200_5566, 0x0000_0000_aabb_1122, 0, 0]);
    assert_eq!(cq.poll(1).0[0].wr_id, 0xaabb_1122_3344_5566);
}

#[test]
fn staging_holds_its_capacity_and_returns_each_wqe_without_its_wr_id() {
    fn check<const WIDE: bool>() {
        let mut staging = Staging::new(2, WIDE).unwrap();
        set_inline(staging.current(), &[&[0xff; 32]]);
        let mut expected = vec![];
        for wr_id in [u64::MAX, 1] {
            assert!(staging.push::<WIDE>(wr_id, Wqe::new(Op::Send)));
            let (mut wqe, data) =
                (Wqe::new(Op::Send), vec![wr_id as u8; if WIDE { 80 } else { 9 }]);
            set_inline(&mut wqe, &[&data]);
            set_inline(staging.current(), &[&data]);
            expected.push((wr_id, wqe.blocks()));
        }
        assert!(!staging.push::<WIDE>(2, Wqe::new(Op::Send)));
        let staged =
            staging.requests::<WIDE>().map(|staged| (staged.wr_id(), staged.wqe().blocks()));
        assert_eq!(staged.collect::<Vec<_>>(), expected);
        staging.clear();
        assert_eq!(staging.requests::<WIDE>().len(), 0);
    }
    check::<false>();
    check::<true>();
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn the_quick_and_the_slow_decoders_agree(mut words: [u64; 4], is_send: bool, known_ah: bool) {
        words[0] = words[0] & !0x86ff_0000 | if is_send { 0x0200_0000 } else { 0x0400_0000 };
        words[1] |= if known_ah { 0 } else { 0xffff };
        let entry = Entry::new(words);

        let mut wc = std::mem::MaybeUninit::uninit();
        prop_assert_eq!(*entry.describe(entry.kind(), 7, &mut wc), entry.copy().to_wc(7));

        let (mut quick, slow) = (Shown::default(), Shown::of(entry.copy()));
        entry.show::<true>(entry.kind(), &mut quick);
        prop_assert_eq!((quick.opcode, quick.byte_len), (slow.opcode, slow.byte_len));
        let sender = |cqe: Cqe| (!is_send).then(|| (cqe.imm_data(), cqe.src_qp(), cqe.source_gid()));
        prop_assert_eq!(sender(quick.cqe), sender(slow.cqe));
    }

    #[test]
    fn inline_pieces_are_joined_and_padded_with_zeros(
        data in prop::collection::vec(1..=255u8, 0..=80),
        cut: prop::sample::Index,
        rdma: bool,
    ) {
        let (left, right) = data.split_at(cut.index(data.len() + 1));
        let mut wqe = Wqe::new(if rdma { Op::RdmaWrite } else { Op::Send });
        set_inline(&mut wqe, &[left, right]);
        let (inline, padding) = wqe.as_bytes()[if rdma { 48 } else { 32 }..].split_at(data.len());
        prop_assert_eq!(inline, &data);
        prop_assert!(padding.iter().all(|&byte| byte == 0));
        prop_assert_eq!((wqe.meta.length as usize, wqe.data_length() as usize), (data.len(), data.len()));
    }
}
