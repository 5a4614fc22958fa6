//! The request that hfi1 puts on an RC send queue for itself.

use ferrule_abi::rdmavt::OPFN_OPCODE;
use ferrule_abi::verbs::{QpState, QpType, WcStatus, WrOpcode};
use ferrule_trace::Event;

use super::connected;
use super::rig::{DEPTH, GUARD, OK, Rig, target};
use crate::base::region::Key;

/// The slot of each request that the driver finished, and whether the request was its own.
fn finished(rig: &Rig) -> Vec<(u32, bool)> {
    let slot = |event| match event {
        Event::SendCompletion { slot, opcode, .. } => Some((slot, opcode == OPFN_OPCODE)),
        _ => None,
    };
    rig.traced().into_iter().filter_map(slot).collect()
}

#[test]
fn only_hfi1_posts_one_and_only_on_rc() {
    for (kind, transport, expected) in
        [("hfi1", QpType::RC, 2), ("hfi1", QpType::UC, 0), ("qib", QpType::RC, 0)]
    {
        let mut rig = Rig::new(kind);
        rig.pair(transport);
        let is_reserved = |it: &Event| matches!(it, Event::Post { opcode: OPFN_OPCODE, .. });
        let posts = rig.traced().into_iter().filter(is_reserved);
        assert_eq!(posts.count(), expected, "{kind} {transport:?}");
    }
}

#[test]
fn its_success_and_the_reuse_of_its_slot_leave_the_users_completions_alone() {
    let (mut rig, a, b) = connected(QpType::RC);
    let ids = 1..=u64::from(DEPTH) + 2;
    ids.clone().for_each(|id| rig.post(id, WrOpcode::RDMA_WRITE, &a, &b, 8));
    assert_eq!(a.results(), ids.map(|id| (id, OK)).collect::<Vec<_>>());
    let finished = finished(&rig);
    assert_eq!((finished[0], finished[finished.len() - 1]), ((0, true), (0, false)));
}

#[test]
fn its_failure_is_not_reported_and_does_not_take_the_users_error() {
    let (mut rig, a, _b) = connected(QpType::RC);
    let bad = target(WrOpcode::RDMA_WRITE, GUARD, Key(1));
    rig.try_post(&a, 1, WrOpcode::RDMA_WRITE, bad, &[a.sge(0, 8)]).unwrap();
    assert_eq!(a.results(), [(1, WcStatus::REM_ACCESS_ERR)]);
    assert_eq!(finished(&rig), [(0, true), (1, false)]);
}

#[test]
fn its_flush_is_not_reported() {
    let (mut rig, a, _b) = connected(QpType::RC);
    rig.set_state(&a, QpState::ERR);
    rig.finish();
    assert_eq!((a.results(), finished(&rig)), (vec![], vec![(0, true)]));
}

#[test]
fn it_takes_none_of_the_users_depth_and_adds_none() {
    let (mut rig, a, b) = connected(QpType::RC);
    rig.set_state(&a, QpState::SQD);
    (0..DEPTH).for_each(|id| rig.post(id.into(), WrOpcode::SEND, &a, &b, 8));
    let extra = rig.try_post(&a, 99, WrOpcode::SEND, target(WrOpcode::SEND, 0, b.key), &[]);
    assert_eq!(extra.unwrap_err().refusal.errno, libc::ENOMEM);
    assert_eq!(finished(&rig), []);
}
