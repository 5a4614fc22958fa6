//! Every completion status, from its real cause and with its reason.

use std::time::Duration;

use ferrule_abi::efa::io::{Op, TxMeta};
use ferrule_abi::efa::status::*;
use ferrule_abi::verbs::{Access, Gid, QpState};

use super::rig::{Client, IOVA, REGION, Rig, Wqe, connected};
use crate::base::ids::{Ahn, Pdn};
use crate::models::efa::device::QpChange;
use crate::models::efa::device::Transport::{Srd, Ud};

/// A request of 8 bytes from `a` to `b`, which is about to be posted.
struct Case {
    rig: Rig,
    a: Client,
    b: Client,
    wqe: Wqe,
}

impl Case {
    fn aim_at_nobody(&mut self, pd: Pdn) {
        self.wqe.meta.ah = self.rig.adapter(&self.a).create_ah(pd, Gid([1; 16])).unwrap().0 as u16;
    }
}

/// Spoils a request, and checks its status, its reason and the QP's state after it.
#[track_caller]
fn fails(op: Op, status: u8, reason: &str, spoil: fn(&mut Case)) {
    let (rig, a, b) = connected(Srd, &[]);
    let wqe = if op == Op::Send { a.send(1, 8) } else { a.rdma(1, op, &b, 8) };
    let mut case = Case { rig, a, b, wqe };
    spoil(&mut case);
    let Case { mut rig, mut a, wqe, .. } = case;
    a.post(wqe);
    assert_eq!(rig.completions(&mut a), [(1, status)]);
    assert!(rig.last_cause().contains(reason), "{}", rig.last_cause());
    let is_local = status <= LOCAL_ERROR_BAD_LENGTH;
    assert_eq!(rig.state(&a), if is_local { QpState::SQE } else { QpState::RTS });
}

#[test]
fn a_malformed_wqe_is_an_internal_error() {
    let malformed = |op, reason, spoil| fails(op, LOCAL_ERROR_QP_INTERNAL_ERROR, reason, spoil);
    malformed(Op::Send, "phase", |it| it.wqe.meta.ctrl2 ^= TxMeta::CTRL2_PHASE);
    malformed(Op::Send, "meta bit", |it| it.wqe.meta.ctrl1 ^= TxMeta::CTRL1_META);
    malformed(Op::Send, "first and last", |it| it.wqe.meta.ctrl2 ^= TxMeta::CTRL2_LAST);
    malformed(Op::Send, "reserved", |it| it.wqe.meta.ctrl3 = 4);
    malformed(Op::Send, "more buffers", |it| it.wqe.meta.length = 3);
    malformed(Op::RdmaWrite, "inline", |it| it.wqe.meta.ctrl1 |= TxMeta::CTRL1_INLINE);
}

#[test]
fn a_request_that_the_sender_can_fault_never_leaves() {
    fails(Op::Send, LOCAL_ERROR_UNSUPPORTED_OP, "operation 9", |it| it.wqe.meta.ctrl1 |= 9);
    fails(Op::Send, LOCAL_ERROR_INVALID_AH, "address handle 5", |it| it.wqe.meta.ah = 5);
    fails(Op::Send, LOCAL_ERROR_INVALID_AH, "QP's PD", |it| {
        let other = it.rig.adapter(&it.a).alloc_pd().unwrap();
        it.aim_at_nobody(other);
    });
    let bad_key = |op, reason, spoil| fails(op, LOCAL_ERROR_INVALID_LKEY, reason, spoil);
    bad_key(Op::Send, "key 0x1 names no region", |it| it.wqe.buffers[0].key = 1);
    bad_key(Op::RdmaRead, "LOCAL_WRITE", |it| {
        it.wqe.buffers[1].key = it.rig.register(&it.a, Access::empty());
    });
    let bad_length = |op, reason, spoil| fails(op, LOCAL_ERROR_BAD_LENGTH, reason, spoil);
    bad_length(Op::Send, "limit of 8928", |it| it.wqe.buffers[0].length = 8929);
    bad_length(Op::RdmaRead, "remote one has 9", |it| it.wqe.buffers[0].length = 9);
}

#[test]
fn two_lengths_whose_sum_overflows_are_too_long() {
    fails(Op::Send, LOCAL_ERROR_BAD_LENGTH, "4294967304 bytes", |Case { a, wqe, .. }| {
        (wqe.meta.length, wqe.buffers) = (2, [a.buffer(0, 9), a.buffer(0, u32::MAX)]);
    });
}

#[test]
fn a_remote_key_is_checked_for_range_right_and_pd() {
    let refused = |reason, spoil| fails(Op::RdmaWrite, REMOTE_ERROR_BAD_ADDRESS, reason, spoil);
    refused("outside", |it| it.wqe.buffers[0].address = IOVA + REGION as u64 - 7);
    refused("outside", |it| it.wqe.buffers[0].address = IOVA - 1);
    refused("outside", |it| it.wqe.buffers[0].address = u64::MAX - 3);
    refused("REMOTE_WRITE", |it| {
        it.wqe.buffers[0].key = it.rig.register(&it.b, Access::REMOTE_READ)
    });
    refused("belongs to PD 1", |it| it.wqe.buffers[0].key = it.rig.client(1, Srd).key);
    refused("names no region on this device", |it| it.wqe.buffers[0].key = it.a.key);
}

#[test]
fn a_destination_must_be_a_receiving_srd_qp_with_the_right_qkey() {
    let refused = |reason, spoil| fails(Op::Send, REMOTE_ERROR_BAD_DEST_QPN, reason, spoil);
    refused("no SRD QP 4096", |it| it.wqe.meta.dest_qp_num = 4096);
    refused("no SRD QP 1", |it| it.wqe.meta.dest_qp_num = it.rig.client(1, Ud).qpn.0 as u16);
    refused("state ERR", |it| it.rig.enter(&it.b, QpState::ERR));
    refused("Q_Key 0x1", |it| it.wqe.meta.qkey = 1);
}

#[test]
fn a_bad_receive_fails_the_sender_too() {
    fails(Op::Send, REMOTE_ERROR_BAD_LENGTH, "receive of 7", |it| it.b.post_receive(0, 7));
    fails(Op::Send, REMOTE_ERROR_BAD_STATUS, "status 5", |Case { b, .. }| {
        b.post_scatter(0, &[b.buffer(REGION as u64, 8)]);
    });
}

#[test]
fn rdma_needs_an_address_handle_in_the_targets_own_pd() {
    fails(Op::RdmaRead, REMOTE_ERROR_UNKNOWN_PEER, "fe80::2ef:a0ff:fe00:1", |it| {
        let mut neighbour = it.rig.client(1, Srd);
        it.rig.aim(&mut neighbour, &it.a);
        it.rig.adapter(&it.b).destroy_ah(it.b.pd, Ahn(it.b.peer.0.into())).unwrap();
    });
    let mut lenient = Rig::new(&["rdma_needs_peer_ah=off"]);
    let (mut a, b) = (lenient.client(0, Srd), lenient.client(1, Srd));
    lenient.aim(&mut a, &b);
    a.post(a.rdma(1, Op::RdmaRead, &b, 8));
    assert_eq!(lenient.completions(&mut a), [(1, OK)]);
}

#[test]
fn silence_has_one_status_for_a_peer_that_once_answered_and_one_for_others() {
    let unreached = |reason, spoil| fails(Op::Send, LOCAL_ERROR_UNREACH_REMOTE, reason, spoil);
    unreached("no device has that GID", |it| it.aim_at_nobody(it.a.pd));
    unreached("link", |it| it.rig.adapter(&it.b).set_link(false));
    fails(Op::Send, LOCAL_ERROR_UNRESP_REMOTE, "link", |Case { rig, a, b, .. }| {
        a.post(a.rdma(0, Op::RdmaRead, b, 8));
        assert_eq!(rig.completions(a), [(0, OK)]);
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
        assert_eq!(rig.completions(&mut a), [(1, status)]);
    }
}

#[test]
fn rnr_fails_after_exactly_the_set_retries() {
    for retries in [0, 1, 6] {
        let (mut rig, mut a, _b) = connected(Srd, &[]);
        rig.modify(&a, QpChange { rnr_retry: Some(retries), ..QpChange::default() });
        a.post_send(1, 8);
        assert_eq!(rig.completions(&mut a), [(1, REMOTE_ERROR_RNR)]);
        assert_eq!(rig.statistics(&a).retrans_pkts, u64::from(retries));
    }
}

#[test]
fn a_request_that_waits_for_a_qp_is_aborted_by_its_reset() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    a.post_send(1, 8);
    rig.run_for(Duration::from_secs(10));
    rig.enter(&b, QpState::RESET);
    rig.enter(&b, QpState::RTS);
    assert_eq!(rig.completions(&mut a), [(1, REMOTE_ERROR_ABORT)]);
}

#[test]
fn the_error_state_flushes_and_reset_discards() {
    for (state, flushed) in [(QpState::ERR, 3), (QpState::RESET, 0)] {
        let (mut rig, mut a, _b) = connected(Srd, &[]);
        a.post_send(0, 8);
        a.post_send(1, 8);
        a.post_scatter(2, &[a.buffer(0, 1), a.buffer(1, 1)]);
        rig.settle();
        rig.enter(&a, state);
        assert_eq!(
            rig.completions(&mut a),
            (0..flushed).map(|id| (id, FLUSHED)).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_batch_above_max_tx_batch_breaks_the_qp_where_every_doorbell_is_seen() {
    for (batch, state) in [(4, QpState::RTS), (5, QpState::ERR)] {
        let (mut rig, mut a, _b) = connected(Srd, &["max_tx_batch=4"]);
        (0..batch).for_each(|id| a.post_send(id, 8));
        rig.adapter(&a).send_doorbell_written(Duration::ZERO, a.qpn.0);
        assert_eq!(rig.state(&a), state);
    }
}
