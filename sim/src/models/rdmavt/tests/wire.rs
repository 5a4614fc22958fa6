//! Traffic between two devices, with and without faults.

use std::time::Duration;

use ferrule_abi::uverbs::QpDest;
use ferrule_abi::verbs::{EventType, PortState, QpState, QpType, Sge, WcStatus, WrOpcode};
use ferrule_trace::Event as Traced;

use super::connected;
use super::rig::{GUARD, OK, QKEY, Rig, target};
use crate::base::host::{Event, Subject};
use crate::base::ids::NodeId;
use crate::base::region::{Key, Region};
use crate::transport::packet::Target;

/// The wait for `timeout` 14: 4.096 microseconds times 2 to that power.
const TIMEOUT: Duration = Duration::from_nanos(67_108_864);
const FLUSHED: WcStatus = WcStatus::WR_FLUSH_ERR;

#[test]
fn psns_advance_by_packets_and_wrap_at_24_bits() {
    let mut rig = Rig::new("hfi1");
    let (a, b) = rig.pair_with(QpType::RC, |a, b| (a.sq_psn, b.rq_psn) = (0xff_fffe, 0xff_fffe));
    rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, 4097);
    rig.post(2, WrOpcode::RDMA_READ, &a, &b, 2048);
    rig.post(3, WrOpcode::RDMA_WRITE, &a, &b, 0);
    assert_eq!(a.results(), [(1, OK), (2, OK), (3, OK)]);
    assert_eq!((rig.query(&a).sq_psn, rig.query(&b).rq_psn), (6, 6));
}

#[test]
fn a_message_is_cut_into_first_middle_and_last_packets() {
    let (mut rig, a, b) = connected(QpType::UC);
    rig.add_fault("drop tx");
    rig.post(1, WrOpcode::SEND_WITH_IMM, &a, &b, 3073);
    rig.post(2, WrOpcode::RDMA_WRITE, &a, &b, 1024);
    let opcode = |event| if let Traced::Fault { opcode, .. } = event { Some(opcode) } else { None };
    let opcodes: Vec<u8> = rig.traced().into_iter().filter_map(opcode).collect();
    assert_eq!(opcodes, [0x20, 0x21, 0x21, 0x23, 0x2a]);
}

#[test]
fn mismatched_psns_exhaust_the_retries_and_the_cause_names_both() {
    for rq_psn in [0x100, 0xff_ff00] {
        let mut rig = Rig::new("hfi1");
        let (a, b) = rig.pair_with(QpType::RC, |_, b| b.rq_psn = rq_psn);
        rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, 8);
        rig.finish();
        assert_eq!(a.results(), [(1, WcStatus::RETRY_EXC_ERR)]);
        let cause = rig.cause();
        assert!(cause.ends_with(&format!("expects PSN {rq_psn:#x}, not 0x0")), "{cause}");
    }
}

#[test]
fn mismatched_mtus_are_an_invalid_request_once_a_message_needs_cutting() {
    let mut rig = Rig::new("hfi1");
    let (a, b) = rig.pair_with(QpType::RC, |_, b| b.path_mtu = 2);
    rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, 512);
    rig.post(2, WrOpcode::RDMA_WRITE, &a, &b, 513);
    assert_eq!(a.results(), [(1, OK), (2, WcStatus::REM_INV_REQ_ERR)]);
    assert_eq!(rig.cause(), "the sender's path MTU is 1024, but the receiver's is 512");
}

#[test]
fn total_loss_takes_retry_cnt_retries_then_flushes_the_rest() {
    let mut rig = Rig::new("hfi1");
    let (a, b) = rig.pair_with(QpType::RC, |a, _| a.retry_cnt = 3);
    rig.add_fault("drop rx");
    a.receive(9, a.sge(0, 8));
    rig.post(1, WrOpcode::SEND, &a, &b, 8);
    rig.post(2, WrOpcode::SEND, &a, &b, 8);
    rig.finish();
    assert_eq!(a.results(), [(1, WcStatus::RETRY_EXC_ERR), (9, FLUSHED), (2, FLUSHED)]);
    assert_eq!(rig.host.now, 4 * TIMEOUT);
    assert_eq!([rig.counter(0, "RcTimeOut"), rig.counter(0, "RcResend")], [4, 6]);
    assert_eq!(rig.counter(1, "PktDrop"), 8);
    let timeout = Traced::RcTimeout { qpn: a.qp.0, psn: 0 };
    assert_eq!(rig.traced().iter().filter(|&&event| event == timeout).count(), 4);
    assert_eq!(rig.cause(), "no acknowledgement after 3 retries: a fault rule dropped packets");
}

#[test]
fn a_gap_is_repaired_without_a_timeout() {
    let cases = [
        (WrOpcode::RDMA_WRITE, "write_middle", "SeqNak"),
        (WrOpcode::RDMA_READ, "read_response_middle", "RdmaSeq"),
    ];
    for (opcode, packet, counter) in cases {
        let (mut rig, a, b) = connected(QpType::RC);
        rig.add_fault(&format!("drop rx opcode={packet} times=1"));
        rig.post(1, opcode, &a, &b, 5000);
        assert_eq!(rig.settle(), None);
        assert_eq!((a.results(), rig.counter(0, counter)), (vec![(1, OK)], 1));
        assert_eq!(a.bytes(0, 5000), b.bytes(0, 5000));
    }
}

#[test]
fn a_lost_acknowledgement_does_not_deliver_a_send_twice() {
    let (mut rig, a, b) = connected(QpType::RC);
    rig.add_fault("drop tx opcode=ack times=1");
    (8..10).for_each(|id| b.receive(id, b.sge(0, 8)));
    rig.post(1, WrOpcode::SEND, &a, &b, 8);
    assert_eq!((rig.settle(), a.results()), (Some(TIMEOUT), vec![]));
    rig.finish();
    assert_eq!((a.results(), b.results()), (vec![(1, OK)], vec![(8, OK)]));
    assert_eq!(rig.counter(1, "RcDupRew"), 1);
}

#[test]
fn a_later_acknowledgement_covers_a_lost_one() {
    let (mut rig, a, b) = connected(QpType::RC);
    rig.add_fault("drop rx opcode=ack times=1");
    (1..=2).for_each(|id| rig.post(id, WrOpcode::RDMA_WRITE, &a, &b, 8));
    assert_eq!((rig.settle(), a.results()), (None, vec![(1, OK), (2, OK)]));
}

#[test]
fn a_repeated_atomic_runs_once() {
    let (mut rig, a, b) = connected(QpType::RC);
    b.memory.write(GUARD as usize, &41_u64);
    rig.add_fault("drop rx opcode=atomic_ack times=2");
    rig.post(1, WrOpcode::ATOMIC_FETCH_AND_ADD, &a, &b, 8);
    rig.finish();
    assert_eq!(a.results(), [(1, OK)]);
    assert_eq!([&a, &b].map(|end| end.memory.read::<u64>(GUARD as usize)), [41, 42]);
}

#[test]
fn a_missing_receive_costs_one_rnr_timer_for_each_retry() {
    let mut rig = Rig::new("hfi1");
    let (a, b) = rig.pair_with(QpType::RC, |a, _| a.rnr_retry = 3);
    rig.post(1, WrOpcode::SEND, &a, &b, 8);
    rig.finish();
    assert_eq!(a.results(), [(1, WcStatus::RNR_RETRY_EXC_ERR)]);
    assert_eq!((rig.host.now, rig.counter(0, "RnrNak")), (3 * Duration::from_micros(640), 4));
}

#[test]
fn uc_loses_a_message_with_a_gap_and_keeps_the_receive() {
    let (mut rig, a, b) = connected(QpType::UC);
    rig.add_fault("drop rx opcode=send_middle times=1");
    (8..10).for_each(|id| b.receive(id, b.sge(0, 5000)));
    rig.post(1, WrOpcode::SEND, &a, &b, 4000);
    rig.post(2, WrOpcode::SEND, &a, &b, 3000);
    rig.finish();
    assert_eq!(a.results(), [(1, OK), (2, OK)]);
    assert_eq!(b.poll().iter().map(|it| (it.wr_id, it.byte_len)).collect::<Vec<_>>(), [(8, 3000)]);
}

#[test]
fn uc_drops_a_bad_write_and_both_qps_carry_on() {
    let (mut rig, a, b) = connected(QpType::UC);
    let bad = target(WrOpcode::RDMA_WRITE, GUARD, Key(1));
    rig.try_post(&a, 1, WrOpcode::RDMA_WRITE, bad, &[a.sge(0, 8)]).unwrap();
    assert_eq!(a.results(), [(1, OK)]);
    assert_eq!(QpState(rig.query(&b).qp_state.into()), QpState::RTS);
    assert_eq!(rig.counter(1, "PktDrop"), 1);
}

#[test]
fn the_suppress_switch_keeps_spoiled_packets_out_of_the_drop_counter() {
    let (mut rig, a, b) = connected(QpType::UD);
    b.receive(9, b.sge(0, 100));
    rig.add_fault("drop tx opcode=ud");
    rig.post(1, WrOpcode::SEND, &a, &b, 8);
    rig.add_fault("suppress");
    rig.post(2, WrOpcode::SEND, &a, &b, 8);
    assert_eq!((a.results(), b.results()), (vec![(1, OK), (2, OK)], vec![]));
    assert_eq!(rig.counter(1, "PktDrop"), 1);
}

#[test]
fn a_peer_that_gets_ready_late_is_reached_by_a_retry_and_told_so() {
    let mut rig = Rig::new("hfi1");
    let (a, b) = (rig.end(0, QpType::RC, 8), rig.end(1, QpType::RC, 8));
    rig.connect(&a, &b, QpState::RTS);
    rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, 8);
    rig.connect(&b, &a, QpState::RTR);
    rig.post(2, WrOpcode::RDMA_WRITE, &a, &b, 8);
    rig.finish();
    assert_eq!(a.results(), [(1, OK), (2, OK)]);
    assert_eq!(rig.host.events, [Event::Async(NodeId(1), Subject::Qp(b.qp), EventType::COMM_EST)]);
}

#[test]
fn a_departed_peer_on_the_same_port_fails_a_request_late_but_without_retries() {
    let mut rig = Rig::new("hfi1");
    let (a, b) = (rig.end(0, QpType::RC, 8), rig.end(0, QpType::RC, 8));
    rig.connect(&a, &b, QpState::RTS);
    rig.call(&b, |driver, call| driver.destroy_qp(call, b.qp));
    (1..=2).for_each(|id| rig.post(id, WrOpcode::SEND, &a, &b, 8));
    assert_eq!((rig.settle(), a.results()), (Some(Duration::from_millis(500)), vec![]));
    rig.finish();
    assert_eq!(a.results(), [(1, WcStatus::RETRY_EXC_ERR), (2, FLUSHED)]);
    assert_eq!([rig.counter(0, "RcTimeOut"), rig.counter(0, "PktDrop")], [0, 1]);
    assert_eq!(rig.cause(), format!("the peer has no QP {}", b.qp.0));
}

#[test]
fn a_link_that_returns_in_time_loses_nothing() {
    let (mut rig, a, b) = connected(QpType::RC);
    for (up, state) in
        [(false, PortState::DOWN), (false, PortState::DOWN), (true, PortState::ACTIVE)]
    {
        assert_eq!(a.results(), []);
        rig.driver.set_link(&mut rig.host, NodeId(1), up);
        assert_eq!(u32::from(rig.driver.port_attr(NodeId(1)).state), state.0);
        rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, 8);
        rig.settle();
    }
    assert_eq!(a.results(), [(1, OK); 3]);
    let events = [EventType::PORT_ERR, EventType::PORT_ACTIVE];
    assert_eq!(rig.host.events, events.map(|event| Event::Async(NodeId(1), Subject::Port, event)));
}

#[test]
fn a_datagram_carries_its_route_and_reaches_members_on_every_device() {
    let (mut rig, a, b) = connected(QpType::UD);
    let (dgid, dlid) = ([0xff; 16], 0xc001);
    for end in [&a, &b] {
        rig.call(end, |driver, call| driver.attach_mcast(call, end.qp, dgid, dlid)).unwrap();
        end.receive(9, end.sge(1000, 100));
    }
    let route =
        QpDest { dgid, flow_label: 0x12345, hop_limit: 3, traffic_class: 0xab, ..a.address() };
    let address = QpDest { is_global: 1, dlid, ..route };
    let ah = rig.call(&a, |driver, call| driver.create_ah(call, a.pd, &address)).unwrap();
    for (id, remote_qkey) in [(1, QKEY + 1), (2, QKEY)] {
        let group = Target::Datagram { ah, remote_qpn: 0xff_ffff, remote_qkey };
        rig.try_post(&a, id, WrOpcode::SEND, group, &[a.sge(0, 5)]).unwrap();
    }
    assert_eq!(a.results(), [(1, OK), (9, OK), (2, OK)]);
    let arrival = b.poll()[0];
    assert_eq!((arrival.byte_len, arrival.slid, arrival.src_qp), (45, 1, a.qp.0));
    let sgid = rig.driver.identity(NodeId(0)).gids[0];
    let expected =
        [&[0x6a, 0xb1, 0x23, 0x45, 0, 32, 0x1b, 3][..], &sgid, &dgid, &a.bytes(0, 5)].concat();
    assert_eq!(b.bytes(1000, 45), expected);
    assert_eq!(rig.driver.port_attr(NodeId(1)).qkey_viol_cntr, 1);
}

#[test]
fn a_region_that_goes_in_the_middle_of_a_message_is_not_written_again() {
    const LENGTH: u32 = 3 << 20;
    let mut rig = Rig::new("hfi1");
    let (a, b) = (rig.end(0, QpType::RC, LENGTH.into()), rig.end(1, QpType::RC, LENGTH.into()));
    rig.connect(&a, &b, QpState::RTS);
    rig.connect(&b, &a, QpState::RTS);
    rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, LENGTH);
    let region = rig.host.regions.remove(b.key).unwrap();
    rig.call(&b, |driver, call| driver.dereg_mr(call, &region));
    let before = b.bytes(0, LENGTH);
    rig.finish();
    assert_eq!(a.results(), [(1, WcStatus::REM_ACCESS_ERR)]);
    assert!(b.bytes(0, LENGTH) == before && before[..100] == a.bytes(0, 100));
}

#[test]
fn each_error_completion_has_a_cause_that_names_the_fault() {
    let write = WrOpcode::RDMA_WRITE;
    let cases = [
        (write, GUARD, Some(Key(0x123)), "bad rkey: key 0x123 names no region on this device"),
        (write, GUARD - 1, None, "16 bytes at 0xfff are outside region"),
        (WrOpcode::RDMA_READ, GUARD, None, "lack IBV_ACCESS_REMOTE_READ"),
        (WrOpcode::ATOMIC_FETCH_AND_ADD, GUARD + 4, None, "0x1004 is not aligned to 8"),
        (WrOpcode::SEND, 0, None, "a message of 16 bytes met a receive of 15 bytes"),
    ];
    for (opcode, address, key, words) in cases {
        let mut rig = Rig::new("hfi1");
        let (a, b) = rig.pair_with(QpType::RC, |_, b| b.qp_access_flags.0 = 0xa);
        b.receive(9, b.sge(0, 15));
        let target = target(opcode, address, key.unwrap_or(b.key));
        rig.try_post(&a, 1, opcode, target, &[a.sge(0, 16)]).unwrap();
        let mut errors = [b.results(), a.results()].concat();
        errors.retain(|&(_, status)| status != FLUSHED);
        let explained = rig.traced().into_iter().filter_map(|event| match event {
            Traced::Cause { wr_id, status, reason, .. } if reason.as_str().contains(words) => {
                Some((wr_id, WcStatus(status)))
            }
            _ => None,
        });
        assert_eq!(explained.collect::<Vec<_>>(), errors, "{}", rig.cause());
    }
}

#[test]
fn a_message_that_vanishes_or_waits_for_ever_is_traced_once_with_its_reason() {
    let cases = [
        (QpType::UD, None, "the peer's QP 2 has no receive posted"),
        (QpType::UD, Some(3000), "40 bytes for the GRH it needs 3040, but the receive has 3000"),
        (QpType::UC, Some(8), "a message of 3000 bytes met a receive of 8 bytes"),
        (QpType::RC, None, "the peer's QP 2 has no receive posted"),
    ];
    for (kind, room, words) in cases {
        let (mut rig, a, b) = connected(kind);
        // A rule that never matches still makes the message move packet by packet.
        rig.add_fault("drop rx opcode=rd");
        room.into_iter().for_each(|room| b.receive(9, b.sge(0, room)));
        rig.post(1, WrOpcode::SEND, &a, &b, 3000);
        rig.host.now += Duration::from_secs(1);
        rig.settle();
        let mut events = rig.traced();
        events.retain(|event| event.name() == "undelivered");
        let [Traced::Undelivered { wr_id: 1, reason, .. }] = events[..] else {
            panic!("{events:?}")
        };
        assert!(reason.as_str().ends_with(words), "{kind:?}: {}", reason.as_str());
    }
}

#[test]
fn a_bad_buffer_is_not_blamed_on_an_earlier_request_whose_acknowledgement_was_lost() {
    for loses_key in [false, true] {
        let (mut rig, a, b) = connected(QpType::RC);
        let unmapped = Region { address: 1 << 40, ..rig.host.regions.get(a.key).unwrap().clone() };
        let key = rig.host.regions.insert(unmapped);
        rig.add_fault("drop opcode=rc_ack times=1");
        rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, 8);
        let to = target(WrOpcode::RDMA_WRITE, GUARD, b.key);
        let sge = Sge { addr: 1 << 40, length: 8, lkey: key.0 };
        rig.try_post(&a, 2, WrOpcode::RDMA_WRITE, to, &[sge]).unwrap();
        if loses_key {
            rig.host.regions.remove(key);
        }
        rig.finish();
        assert_eq!(a.results(), [(1, OK), (2, WcStatus::LOC_PROT_ERR)]);
    }
}
