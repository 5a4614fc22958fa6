//! Limits, and commands that no provider sends in the scenarios.

use ferrule_abi::uverbs::QpDest;
use ferrule_abi::verbs::{QpState, QpType, SrqAttr, WcStatus, WrOpcode};

use super::connected;
use super::rig::{OK, Rig, qp_init};
use crate::base::ids::NodeId;
use crate::kernel::driver::{Progress, RecvWr};
use crate::transport::qp_state::QpInit;

#[test]
fn qps_stop_at_the_limit_and_cost_nothing_while_idle() {
    let mut rig = Rig::new("qib");
    let (a, _b) = rig.pair(QpType::RC);
    let attr = SrqAttr { max_wr: 1, max_sge: 1, srq_limit: 0 };
    let (srq, _) = rig.call(&a, |driver, call| driver.create_srq(call, a.pd, &attr)).unwrap();
    let init = QpInit { srq: Some(srq), ..qp_init(a.pd, a.cq, QpType::RC) };
    let mut create = || rig.call(&a, |driver, call| driver.create_qp(call, &init));
    assert_eq!(std::iter::from_fn(|| create().ok()).count(), 16384 - 1);
    assert_eq!(create().unwrap_err().errno, libc::ENOMEM);
    assert_eq!(rig.driver.progress(&mut rig.host), Progress::default());

    rig.call(&a, |driver, call| driver.destroy_qp(call, a.qp));
    let (number, _) = rig.call(&a, |driver, call| driver.create_qp(call, &init)).unwrap();
    assert_ne!(number, a.qp, "a number that was just freed would catch its old peer's packets");
}

#[test]
fn a_group_takes_sixteen_qps_of_a_device() {
    let mut rig = Rig::new("hfi1");
    let mut join = || {
        let end = rig.end(0, QpType::UD, 8);
        rig.connect(&end, &end, QpState::INIT);
        rig.call(&end, |driver, call| driver.attach_mcast(call, end.qp, [0xff; 16], 0xc000))
    };
    (0..16).for_each(|_| join().unwrap());
    assert_eq!(join().unwrap_err().errno, libc::ENOMEM);
}

#[test]
fn service_levels_end_where_the_link_layers_do() {
    for (kind, levels) in [("hfi1", 32), ("qib", 16)] {
        let mut rig = Rig::new(kind);
        let end = rig.end(0, QpType::UD, 8);
        let mut create = |sl| {
            let address = QpDest { sl, ..end.address() };
            rig.call(&end, |driver, call| driver.create_ah(call, end.pd, &address))
        };
        create(levels - 1).unwrap();
        assert_eq!(create(levels).unwrap_err().errno, libc::EINVAL);
    }
}

#[test]
fn the_post_recv_command_flushes_in_error_and_corrupts_the_ring_otherwise() {
    let (mut rig, a, b) = connected(QpType::RC);
    let by_command = |rig: &mut Rig, wr_id| {
        let request = RecvWr { wr_id, sg_list: &[] };
        rig.call(&b, |driver, call| driver.post_recv(call, b.qp, &[request]))
    };
    b.receive(7, b.sge(0, 8));
    by_command(&mut rig, 8).unwrap();
    rig.post(1, WrOpcode::SEND, &a, &b, 0);
    rig.set_state(&b, QpState::ERR);
    by_command(&mut rig, 9).unwrap();
    assert_eq!(b.results(), [(8, OK), (9, WcStatus::WR_FLUSH_ERR)]);
    rig.set_state(&b, QpState::RESET);
    assert_eq!(by_command(&mut rig, 10).unwrap_err().refusal.errno, libc::EINVAL);
}

#[test]
fn a_long_message_does_not_hold_up_another_qp() {
    const LENGTH: u32 = 8 << 20;
    let mut rig = Rig::new("hfi1");
    let (long, short) = (rig.end(0, QpType::RC, LENGTH.into()), rig.end(0, QpType::RC, 8));
    rig.connect(&long, &long, QpState::RTS);
    rig.connect(&short, &short, QpState::RTS);
    rig.post(1, WrOpcode::RDMA_WRITE, &long, &long, LENGTH);
    rig.post(2, WrOpcode::SEND, &short, &short, 8);
    short.receive(3, short.sge(0, 8));
    rig.host.now += std::time::Duration::from_millis(1);
    for _ in 0..2 {
        rig.driver.progress(&mut rig.host);
    }
    assert_eq!((long.results(), short.results()), (vec![], vec![(3, OK), (2, OK)]));
    rig.finish();
    assert_eq!(long.results(), [(1, OK)]);
}

#[test]
fn counters_have_each_drivers_names() {
    let counters = |kind| Rig::new(kind).driver.counters(NodeId(0), Default::default());
    assert!(counters("hfi1").port.contains(&("RcTimeOut", 0)));
    assert!(counters("qib").port.contains(&("rc_timeouts", 0)));
}
