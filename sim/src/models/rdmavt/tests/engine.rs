//! A stalled send engine.

use std::time::Duration;

use ferrule_abi::verbs::{QpState, QpType, WcStatus, WrOpcode};
use ferrule_trace::Event;

use super::connected;
use super::rig::{OK, Rig};
use crate::transport::engine::{DESCRIPTORS, WAIT};

/// As many bytes as fill the ring at the rig's MTU.
const RING_BYTES: u32 = DESCRIPTORS as u32 * 1024;

fn waits(rig: &Rig) -> Vec<Event> {
    rig.traced().into_iter().filter(|event| event.name().starts_with("usdma")).collect()
}

#[test]
fn a_sender_defers_times_out_rejoins_and_recovers() {
    let (mut rig, a, b) = connected(QpType::RC);
    rig.add_fault("stall");
    rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, RING_BYTES);
    for id in 2..=3 {
        rig.post(id, WrOpcode::RDMA_WRITE, &a, &b, 8);
        rig.settle();
    }
    rig.host.now += WAIT;
    rig.settle();
    assert_eq!(a.results(), []);
    rig.host.now += Duration::from_millis(250);
    rig.clear_faults();
    rig.finish();

    assert_eq!(a.results(), [(1, OK), (2, OK), (3, OK)]);
    assert_eq!([rig.counter(0, "DmaWait"), rig.counter(0, "RcTimeOut")], [3, 0]);
    let queue = a.qp.0.into();
    let defer = |joined| Event::UsdmaDefer { queue, engine: 0, joined };
    let expected = [
        defer(true),
        defer(false),
        Event::UsdmaWe { queue, state: 1, result: 0 },
        defer(true),
        Event::UsdmaActivate { queue, reason: 0 },
        Event::UsdmaWe { queue, state: 0, result: 750 },
    ];
    assert_eq!(waits(&rig), expected);
}

#[test]
fn a_qp_that_fails_or_goes_gives_back_its_descriptors_and_its_place() {
    let mut rig = Rig::new("hfi1");
    let [(a, b), (c, d), (e, f)] = [(); 3].map(|()| rig.pair(QpType::RC));
    rig.add_fault("stall");
    rig.post(1, WrOpcode::RDMA_WRITE, &a, &b, RING_BYTES);
    rig.post(2, WrOpcode::RDMA_WRITE, &c, &d, 8);
    rig.set_state(&a, QpState::ERR);
    rig.call(&c, |driver, call| driver.destroy_qp(call, c.qp));
    rig.post(3, WrOpcode::RDMA_WRITE, &e, &f, RING_BYTES);
    rig.settle();
    assert_eq!(a.results(), [(1, WcStatus::WR_FLUSH_ERR)]);
    rig.clear_faults();
    rig.finish();
    assert_eq!(e.results(), [(3, OK)]);
    assert_eq!(waits(&rig), [Event::UsdmaDefer { queue: c.qp.0.into(), engine: 0, joined: true }]);
}
