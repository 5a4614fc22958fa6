//! Sub-CQs, events and event counters.

use std::mem;
use std::rc::Rc;

use ferrule_abi::efa::doorbell::CqDoorbell;
use ferrule_abi::efa::io::{CqeHeader, Op};
use ferrule_abi::verbs::QpState;

use super::rig::{CQ_DEPTH, Client, Rig, connected};
use crate::base::memory::Span;
use crate::base::shared::SharedMemory;
use crate::models::efa::device::Transport::Srd;
use crate::models::efa::device::{COUNTER_MAX, CounterUpdate, QpEvents};

#[test]
fn work_queues_are_dealt_round_the_sub_cqs() {
    let (mut rig, mut a, mut b) = connected(Srd, &["sub_cqs=2"]);
    b.post_receive(5, 8);
    a.post_send(6, 8);
    assert_eq!((rig.completions(&mut a).len(), b.drain().len()), (1, 0));
    let second_ring: CqeHeader = b.cq_rings.read(CQ_DEPTH as usize * 32);
    assert_eq!(
        (second_ring.req_id, second_ring.flags),
        (5, CqeHeader::RECV_QUEUE | CqeHeader::PHASE)
    );
}

fn ring(client: &Client, consumed: u16, sequence: u8, arm: bool) {
    client.doorbells.store_u32(8, CqDoorbell { consumed, sequence, arm }.to_bits());
}

/// Completes `count` requests, and returns how many events were raised.
fn events_after(rig: &mut Rig, a: &mut Client, b: &Client, count: u16) -> usize {
    (0..count).for_each(|id| a.post(a.rdma(id, Op::RdmaRead, b, 8)));
    rig.settle();
    mem::take(&mut rig.host.events).len()
}

#[test]
fn an_arming_raises_one_event_and_at_once_if_entries_are_waiting() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    ring(&a, 0, 0, true);
    assert_eq!(events_after(&mut rig, &mut a, &b, 0), 0);
    assert_eq!(events_after(&mut rig, &mut a, &b, 2), 1);
    assert_eq!(events_after(&mut rig, &mut a, &b, 1), 0);
    ring(&a, 2, 1, true);
    assert_eq!(events_after(&mut rig, &mut a, &b, 0), 1);
}

#[test]
fn an_arming_that_is_both_seen_and_reported_counts_once() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    ring(&a, 0, 0, true);
    assert_eq!(events_after(&mut rig, &mut a, &b, 1), 1);
    rig.network.adapter_mut(a.node).arm_cq(&mut rig.host, a.cq);
    assert_eq!(events_after(&mut rig, &mut a, &b, 1), 0);
}

#[test]
fn a_reported_arming_holds_although_a_poll_overwrote_it() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    ring(&a, 0, 0, false);
    rig.network.adapter_mut(a.node).arm_cq(&mut rig.host, a.cq);
    assert_eq!(events_after(&mut rig, &mut a, &b, 1), 1);
}

#[test]
fn a_counter_counts_only_its_events_wraps_and_outlives_no_qp() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    let value = SharedMemory::new(8).unwrap();
    let counter = rig
        .adapter(&b)
        .create_counter(Span { memory: Rc::new(value.clone()), address: 0, len: 8 })
        .unwrap();
    rig.enter(&b, QpState::INIT);
    rig.adapter(&b).attach_counter(counter, b.qpn, QpEvents::REMOTE_WRITE).unwrap();
    rig.enter(&b, QpState::RTS);
    rig.adapter(&b).update_counter(counter, CounterUpdate::Set(COUNTER_MAX)).unwrap();
    for op in [Op::RdmaWrite, Op::RdmaRead, Op::RdmaWrite] {
        a.post(a.rdma(0, op, &b, 2 << 20));
    }
    rig.settle();
    assert_eq!(value.load_u64(0), 1);
    assert!(rig.adapter(&b).destroy_counter(counter).is_err());
    rig.adapter(&b).destroy_qp(b.qpn).unwrap();
    rig.adapter(&b).destroy_counter(counter).unwrap();
}
