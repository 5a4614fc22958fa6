//! What the transport makes of injected faults.

use std::time::Duration;

use ferrule_abi::efa::io::Op;
use ferrule_abi::efa::status::{
    LOCAL_ERROR_INVALID_AH, LOCAL_ERROR_UNREACH_REMOTE, OK, REMOTE_ERROR_ABORT,
};

use super::rig::connected;
use crate::models::efa::device::Transport::{Srd, Ud};

#[test]
fn srd_delivers_every_byte_through_heavy_loss() {
    const LENGTH: usize = 200_000;
    for op in [Op::RdmaWrite, Op::RdmaRead] {
        let (mut rig, mut a, b) = connected(Srd, &[]);
        if op == Op::RdmaWrite { &a } else { &b }.fill();
        rig.faults.add("drop rx probability=20%").unwrap();
        a.post(a.rdma(1, op, &b, LENGTH as u32));
        assert_eq!(rig.completions(&mut a), [(1, OK)]);
        assert!(a.bytes(0, LENGTH) == b.bytes(0, LENGTH));
        let (sender, target) = (rig.statistics(&a), rig.statistics(&b));
        assert_eq!(sender.rx_bytes + target.rx_bytes, LENGTH as u64);
        assert_eq!(sender.retrans_timeout_events, sender.rx_drops + target.rx_drops);
        assert!(sender.retrans_timeout_events > 0);
    }
}

#[test]
fn a_lost_acknowledgement_does_not_deliver_twice() {
    let (mut rig, mut a, mut b) = connected(Srd, &[]);
    rig.faults.add("drop tx opcode=ack times=3").unwrap();
    b.post_receive(1, 8);
    b.post_receive(2, 8);
    a.post_send(3, 8);
    assert_eq!((rig.completions(&mut a), b.drain()), (vec![(3, OK)], vec![(1, OK)]));
    assert_eq!((rig.statistics(&a).retrans_pkts, rig.statistics(&a).retrans_bytes), (3, 24));
}

#[test]
fn a_lost_datagram_is_not_sent_again() {
    let (mut rig, mut a, mut b) = connected(Ud, &[]);
    rig.faults.add("drop rx times=1").unwrap();
    b.post_receive(1, 48);
    a.post_send(2, 8);
    assert_eq!((rig.completions(&mut a), b.drain()), (vec![(2, OK)], vec![]));
    assert_eq!(rig.statistics(&b).rx_drops, 1);
}

#[test]
fn total_loss_fails_everything_for_that_peer_after_one_series_of_retries() {
    let (mut rig, mut a, _b) = connected(Srd, &["retransmits=5"]);
    rig.faults.add("drop tx").unwrap();
    (0..3).for_each(|id| a.post_send(id, 8));
    assert_eq!(rig.completions(&mut a), [0, 1, 2].map(|id| (id, LOCAL_ERROR_UNREACH_REMOTE)));
    assert_eq!(
        (rig.statistics(&a).retrans_pkts, rig.statistics(&a).unresponsive_remote_events),
        (5, 1)
    );
}

#[test]
fn a_short_outage_of_the_link_loses_nothing() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    rig.adapter(&a).set_link(false);
    a.post(a.rdma(1, Op::RdmaRead, &b, 8));
    rig.run_for(Duration::from_millis(100));
    assert_eq!(a.drain(), []);
    rig.adapter(&a).set_link(true);
    assert_eq!(rig.completions(&mut a), [(1, OK)]);
}

#[test]
fn a_stalled_engine_sends_nothing_and_then_catches_up() {
    let (mut rig, mut a, b) = connected(Srd, &[]);
    rig.faults.add("stall").unwrap();
    a.post(a.rdma(1, Op::RdmaRead, &b, 8));
    assert_eq!((rig.completions(&mut a), rig.statistics(&a).tx_pkts), (vec![], 0));
    rig.faults.update(|state| state.engine.clear());
    assert_eq!(rig.completions(&mut a), [(1, OK)]);
}

#[test]
fn a_chosen_status_strikes_one_request_and_a_send_that_succeeds_has_landed() {
    let (mut rig, mut a, mut b) = connected(Srd, &[]);
    a.fill();
    rig.faults.add("status 4 send times=1").unwrap();
    rig.faults.add("status 8 recv times=1").unwrap();
    b.post_receive(7, 8);
    a.post_send(1, 8);
    a.post_send(2, 8);
    assert_eq!(rig.completions(&mut a), [(1, LOCAL_ERROR_INVALID_AH), (2, OK)]);
    assert_eq!((b.drain(), b.bytes(0, 1)), (vec![(7, REMOTE_ERROR_ABORT)], a.bytes(0, 1)));
}
