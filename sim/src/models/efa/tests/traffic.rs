//! Requests that succeed: their bytes, their order and their counters.

use std::time::Duration;

use ferrule_abi::efa::io::{Op, RxCqe, TxCqe, TxMeta};
use ferrule_abi::efa::status::{OK, REMOTE_ERROR_BAD_ADDRESS};
use ferrule_abi::verbs::QpState;

use super::rig::{DEPTH, REGION, connected};
use crate::base::region::Key;
use crate::models::efa::device::Statistics;
use crate::models::efa::device::Transport::{Srd, Ud};

#[test]
fn a_send_is_gathered_from_two_buffers_and_scattered_to_three() {
    let (mut rig, mut a, mut b) = connected(Srd, &[]);
    a.fill();
    b.post_scatter(9, &[b.buffer(100, 5), b.buffer(0, 0), b.buffer(200, 50)]);
    let mut wqe = a.send(7, 0);
    (wqe.meta.length, wqe.buffers) = (2, [a.buffer(10, 3), a.buffer(20, 4)]);
    a.post(wqe);
    assert_eq!(rig.completions(&mut a), [(7, OK)]);
    let RxCqe { header, length, ah, src_qp_num, .. } = b.poll().unwrap().base;
    assert_eq!((header.req_id, length, (ah, src_qp_num)), (9, 7, b.peer));
    assert_eq!(b.bytes(100, 6), [11, 12, 13, 21, 22, 0]);
    assert_eq!(b.bytes(200, 3), [23, 24, 0]);
}

#[test]
fn all_64_bits_of_a_request_id_come_back() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    let mut wqe = a.rdma(1, Op::RdmaRead, &b, 8);
    wqe.meta.req_id_high = [2, 3, 4];
    a.post(wqe);
    rig.settle();
    let entry: TxCqe = zerocopy::transmute!(a.poll().unwrap().base);
    assert_eq!((entry.header.req_id, entry.req_id_high), (1, [2, 3, 4]));
}

#[test]
fn rings_and_their_16_bit_counters_wrap() {
    let (mut rig, mut a, mut b) = connected(Srd, &[]);
    let expected: Vec<_> = (0..DEPTH as u16 - 1).map(|id| (id, OK)).collect();
    for _ in 0..=(1 << 16) / expected.len() {
        for &(id, _) in &expected {
            b.post_receive(id, 0);
            a.post_send(id, 0);
        }
        rig.settle();
        assert_eq!((&a.drain(), &b.drain()), (&expected, &expected));
    }
}

#[test]
fn a_long_transfer_takes_several_steps_and_is_counted_exactly() {
    let (mut rig, mut a, b) = connected(Srd, &["mtu=4096"]);
    a.fill();
    a.post(a.rdma(1, Op::RdmaWrite, &b, REGION as u32 - 1));
    rig.network.step(&mut rig.host);
    assert_eq!(a.drain(), []);
    assert_eq!(rig.completions(&mut a), [(1, OK)]);
    assert!(a.bytes(0, REGION - 1) == b.bytes(0, REGION - 1));
    assert_eq!(b.bytes(REGION - 1, 1), [0]);
    let (bytes, packets, none) = (REGION as u64 - 1, 768, Statistics::default());
    let sender = Statistics {
        tx_bytes: bytes,
        tx_pkts: packets,
        rdma_write_wrs: 1,
        rdma_write_bytes: bytes,
        ..none
    };
    let target =
        Statistics { rx_bytes: bytes, rx_pkts: packets, rdma_write_recv_bytes: bytes, ..none };
    assert_eq!((rig.statistics(&a), rig.statistics(&b)), (sender, target));
}

#[test]
fn deregistering_stops_a_transfer_that_has_begun() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    a.fill();
    a.post(a.rdma(1, Op::RdmaWrite, &b, REGION as u32));
    rig.network.step(&mut rig.host);
    rig.host.regions.remove(Key(b.key));
    assert_eq!(rig.completions(&mut a), [(1, REMOTE_ERROR_BAD_ADDRESS)]);
    assert_eq!((b.bytes(0, 1), b.bytes(REGION - 1, 1)), (vec![1], vec![0]));
}

#[test]
fn an_unsignalled_request_completes_only_in_error() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    for id in 0..2 {
        let mut wqe = a.rdma(id, Op::RdmaRead, &b, 8);
        wqe.meta.ctrl2 &= !TxMeta::CTRL2_COMPLETION;
        wqe.buffers[0].key ^= u32::from(id);
        a.post(wqe);
    }
    assert_eq!(rig.completions(&mut a), [(1, REMOTE_ERROR_BAD_ADDRESS)]);
}

#[test]
fn a_peer_without_receives_delays_neither_other_peers_nor_rdma() {
    let (mut rig, mut a, mut slow) = connected(Srd, &[]);
    let mut quick = rig.client(1, Srd);
    a.post_send(1, 8);
    a.post_send(2, 8);
    a.post(a.rdma(3, Op::RdmaRead, &slow, 8));
    rig.aim(&mut a, &quick);
    quick.post_receive(0, 8);
    a.post_send(4, 8);
    assert_eq!(rig.completions(&mut a), [(3, OK), (4, OK)]);
    slow.post_receive(0, 8);
    slow.post_receive(0, 8);
    assert_eq!(rig.completions(&mut a), [(1, OK), (2, OK)]);
}

#[test]
fn a_datagram_that_nobody_takes_is_sent_and_counted_as_dropped() {
    let (mut rig, mut a, mut b) = connected(Ud, &[]);
    a.post_send(1, 8);
    rig.settle();
    b.post_receive(0, 48);
    let mut wrong_qkey = a.send(2, 8);
    wrong_qkey.meta.qkey += 1;
    a.post(wrong_qkey);
    assert_eq!((rig.completions(&mut a), b.drain()), (vec![(1, OK), (2, OK)], vec![]));
    assert_eq!(rig.statistics(&b), Statistics { rx_drops: 2, ..Statistics::default() });
}

#[test]
fn a_drained_queue_holds_new_requests_until_it_is_ready_again() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    rig.enter(&a, QpState::SQD);
    a.post(a.rdma(1, Op::RdmaRead, &b, 8));
    assert_eq!(rig.completions(&mut a), []);
    rig.enter(&a, QpState::RTS);
    assert_eq!(rig.completions(&mut a), [(1, OK)]);
}

/// The order in which 15 reads complete, if the device steps after every `burst` of them.
fn completion_order(seed: u32, burst: u16) -> Vec<u16> {
    let (mut rig, mut a, b) = connected(Srd, &["reorder=4", &format!("seed={seed}")]);
    for id in 0..15 {
        a.post(a.rdma(id, Op::RdmaRead, &b, 8));
        if id % burst == 0 {
            rig.run_for(Duration::ZERO);
        }
    }
    rig.completions(&mut a).into_iter().map(|(id, _)| id).collect()
}

#[test]
fn reordering_follows_from_the_seed_alone_and_stays_in_its_window() {
    let order = completion_order(1, 1);
    assert!(!order.is_sorted());
    assert_eq!(order, completion_order(1, 4));
    assert_eq!(order, completion_order(1, 100));
    assert_ne!(order, completion_order(2, 1));
    for id in 0..15 {
        let position = order.iter().position(|&done| done == id).unwrap();
        assert!(order[..position].iter().filter(|&&earlier| earlier > id).count() <= 4);
    }
}
