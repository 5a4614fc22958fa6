//! Every completion status, from its real cause and with its reason.

use std::time::Duration;

use ferrule_abi::efa::io::{Op, TxMeta};
use ferrule_abi::efa::status::*;
use ferrule_abi::verbs::{Access, Gid, QpState};

use super::rig::{Client, IOVA, REGION, Rig, Wqe};
use crate::base::ids::Ahn;
use crate::models::efa::device::QpChange;
use crate::models::efa::device::Transport::{Srd, Ud};

type Spoil = fn(&mut Rig, &mut Client, &mut Client, &mut Wqe);

/// Spoils a request of 8 bytes, and checks its status, its reason and the QP's state after it.
#[track_caller]
fn fails(op: Op, status: u8, reason: &str, spoil: Spoil) {
    let mut rig = Rig::new(&[]);
    let (mut a, mut b) = rig.pair(Srd);
    let mut wqe = if op == Op::Send { a.send(1, 8) } else { a.rdma(1, op, &b, 8) };
    spoil(&mut rig, &mut a, &mut b, &mut wqe);
    a.post(wqe);
    rig.settle();
    assert_eq!(a.drain(), [(1, status)]);
    assert!(rig.last_cause().contains(reason), "{}", rig.last_cause());
    let is_local = status <= LOCAL_ERROR_BAD_LENGTH;
    assert_eq!(rig.state(&a), if is_local { QpState::SQE } else { QpState::RTS });
}

#[test]
fn a_malformed_wqe_is_an_internal_error() {
    let malformed = |reason, spoil| fails(Op::Send, LOCAL_ERROR_QP_INTERNAL_ERROR, reason, spoil);
    malformed("phase", |_, _, _, wqe| wqe.meta.ctrl2 ^= TxMeta::CTRL2_PHASE);
    malformed("meta bit", |_, _, _, wqe| wqe.meta.ctrl1 ^= TxMeta::CTRL1_META);
    malformed("first and last", |_, _, _, wqe| wqe.meta.ctrl2 ^= TxMeta::CTRL2_LAST);
    malformed("reserved", |_, _, _, wqe| wqe.meta.ctrl3 = 4);
    malformed("more buffers", |_, _, _, wqe| wqe.meta.length = 3);
    fails(Op::RdmaWrite, LOCAL_ERROR_QP_INTERNAL_ERROR, "inline", |_, _, _, wqe| {
        wqe.meta.ctrl1 |= TxMeta::CTRL1_INLINE
    });
}

#[test]
fn a_request_that_the_sender_can_fault_never_leaves() {
    fails(Op::Send, LOCAL_ERROR_UNSUPPORTED_OP, "operation 9", |_, _, _, wqe| wqe.meta.ctrl1 |= 9);
    fails(Op::Send, LOCAL_ERROR_INVALID_AH, "address handle 5", |_, _, _, wqe| wqe.meta.ah = 5);
    fails(Op::Send, LOCAL_ERROR_INVALID_AH, "QP's PD", |rig, a, _, wqe| {
        let other = rig.adapter(a).alloc_pd().unwrap();
        wqe.meta.ah = rig.adapter(a).create_ah(other, Gid([1; 16])).unwrap().0 as u16;
    });
    fails(Op::Send, LOCAL_ERROR_INVALID_LKEY, "key 0x1 names no region", |_, _, _, wqe| {
        wqe.buffers[0].key = 1
    });
    fails(Op::RdmaRead, LOCAL_ERROR_INVALID_LKEY, "LOCAL_WRITE", |rig, a, _, wqe| {
        wqe.buffers[1].key = rig.register(a, Access::empty());
    });
    fails(Op::Send, LOCAL_ERROR_BAD_LENGTH, "limit of 8928", |_, _, _, wqe| {
        wqe.buffers[0].length = 8929
    });
    fails(Op::RdmaRead, LOCAL_ERROR_BAD_LENGTH, "remote one has 9", |_, _, _, wqe| {
        wqe.buffers[0].length = 9
    });
}

#[test]
fn two_lengths_whose_sum_overflows_are_too_long() {
    fails(Op::Send, LOCAL_ERROR_BAD_LENGTH, "4294967304 bytes", |_, a, _, wqe| {
        (wqe.meta.length, wqe.buffers) = (2, [a.buffer(0, 9), a.buffer(0, u32::MAX)]);
    });
}

#[test]
fn a_remote_key_is_checked_for_range_right_and_pd() {
    let refused = |reason, spoil| fails(Op::RdmaWrite, REMOTE_ERROR_BAD_ADDRESS, reason, spoil);
    refused("outside", |_, _, _, wqe| wqe.buffers[0].address = IOVA + REGION as u64 - 7);
    refused("outside", |_, _, _, wqe| wqe.buffers[0].address = IOVA - 1);
    refused("outside", |_, _, _, wqe| wqe.buffers[0].address = u64::MAX - 3);
    refused("REMOTE_WRITE", |rig, _, b, wqe| {
        wqe.buffers[0].key = rig.register(b, Access::REMOTE_READ)
    });
    refused("belongs to PD 1", |rig, _, _, wqe| wqe.buffers[0].key = rig.client(1, Srd).key);
    refused("names no region on this device", |_, a, _, wqe| wqe.buffers[0].key = a.key);
}

#[test]
fn a_destination_must_be_a_receiving_srd_qp_with_the_right_qkey() {
    let refused = |reason, spoil| fails(Op::Send, REMOTE_ERROR_BAD_DEST_QPN, reason, spoil);
    refused("no SRD QP 4096", |_, _, _, wqe| wqe.meta.dest_qp_num = 4096);
    refused("no SRD QP 1", |rig, _, _, wqe| wqe.meta.dest_qp_num = rig.client(1, Ud).qpn.0 as u16);
    refused("state ERR", |rig, _, b, _| rig.enter(b, QpState::ERR));
    refused("Q_Key 0x1", |_, _, _, wqe| wqe.meta.qkey = 1);
}

#[test]
fn a_bad_receive_fails_the_sender_too() {
    fails(Op::Send, REMOTE_ERROR_BAD_LENGTH, "receive of 7", |_, _, b, _| b.post_receive(0, 7));
    fails(Op::Send, REMOTE_ERROR_BAD_STATUS, "status 5", |_, _, b, _| {
        b.post_scatter(0, &[b.buffer(REGION as u64, 8)]);
    });
}

#[test]
fn rdma_needs_an_address_handle_in_the_targets_own_pd() {
    fails(Op::RdmaRead, REMOTE_ERROR_UNKNOWN_PEER, "fe80::2ef:a0ff:fe00:1", |rig, a, b, _| {
        let mut neighbour = rig.client(1, Srd);
        rig.aim(&mut neighbour, a);
        rig.adapter(b).destroy_ah(b.pd, Ahn(b.peer.0.into())).unwrap();
    });
    let mut lenient = Rig::new(&["rdma_needs_peer_ah=off"]);
    let (mut a, b) = (lenient.client(0, Srd), lenient.client(1, Srd));
    lenient.aim(&mut a, &b);
    a.post(a.rdma(1, Op::RdmaRead, &b, 8));
    lenient.settle();
    assert_eq!(a.drain(), [(1, OK)]);
}

#[test]
fn silence_has_one_status_for_a_peer_that_once_answered_and_one_for_others() {
    fails(Op::Send, LOCAL_ERROR_UNREACH_REMOTE, "no device has that GID", |rig, a, _, wqe| {
        wqe.meta.ah = rig.adapter(a).create_ah(a.pd, Gid([1; 16])).unwrap().0 as u16;
    });
    fails(Op::Send, LOCAL_ERROR_UNREACH_REMOTE, "link", |rig, _, b, _| {
        rig.adapter(b).set_link(false)
    });
    fails(Op::Send, LOCAL_ERROR_UNRESP_REMOTE, "link", |rig, a, b, _| {
        a.post(a.rdma(0, Op::RdmaRead, b, 8));
        rig.settle();
        assert_eq!(a.drain(), [(0, OK)]);
        rig.adapter(b).set_link(false);
    });
}

#[test]
fn an_operation_needs_its_feature_at_both_ends_and_srd() {
    let (old, new): (&[&str], &[&str]) = (&["rdma_write=off"], &[]);
    let cases = [
        ([new, old], Srd, REMOTE_ERROR_FEATURE_MISMATCH),
        ([old, new], Srd, LOCAL_ERROR_UNSUPPORTED_OP),
        ([new, new], Ud, LOCAL_ERROR_UNSUPPORTED_OP),
    ];
    for (devices, transport, status) in cases {
        let mut rig = Rig::of(devices);
        let (mut a, b) = rig.pair(transport);
        a.post(a.rdma(1, Op::RdmaWrite, &b, 8));
        rig.settle();
        assert_eq!(a.drain(), [(1, status)]);
    }
}

#[test]
fn rnr_fails_after_exactly_the_set_retries() {
    for retries in [0, 1, 6] {
        let mut rig = Rig::new(&[]);
        let (mut a, _b) = rig.pair(Srd);
        rig.modify(&a, QpChange { rnr_retry: Some(retries), ..QpChange::default() });
        a.post_send(1, 8);
        rig.settle();
        assert_eq!(a.drain(), [(1, REMOTE_ERROR_RNR)]);
        assert_eq!(rig.statistics(&a).retrans_pkts, u64::from(retries));
    }
}

#[test]
fn a_request_that_waits_for_a_qp_is_aborted_by_its_reset() {
    let mut rig = Rig::new(&[]);
    let (mut a, b) = rig.pair(Srd);
    a.post_send(1, 8);
    rig.run_for(Duration::from_secs(10));
    rig.enter(&b, QpState::RESET);
    rig.enter(&b, QpState::RTS);
    rig.settle();
    assert_eq!(a.drain(), [(1, REMOTE_ERROR_ABORT)]);
}

#[test]
fn the_error_state_flushes_and_reset_discards() {
    for (state, flushed) in [(QpState::ERR, 3), (QpState::RESET, 0)] {
        let mut rig = Rig::new(&[]);
        let (mut a, _b) = rig.pair(Srd);
        a.post_send(0, 8);
        a.post_send(1, 8);
        a.post_scatter(2, &[a.buffer(0, 1), a.buffer(1, 1)]);
        rig.settle();
        rig.enter(&a, state);
        rig.settle();
        assert_eq!(a.drain(), (0..flushed).map(|id| (id, FLUSHED)).collect::<Vec<_>>());
    }
}

#[test]
fn a_batch_above_max_tx_batch_breaks_the_qp_where_every_doorbell_is_seen() {
    for (batch, state) in [(4, QpState::RTS), (5, QpState::ERR)] {
        let mut rig = Rig::new(&["max_tx_batch=4"]);
        let (mut a, _b) = rig.pair(Srd);
        (0..batch).for_each(|id| a.post_send(id, 8));
        rig.adapter(&a).send_doorbell_written(Duration::ZERO, a.qpn.0);
        assert_eq!(rig.state(&a), state);
    }
}
