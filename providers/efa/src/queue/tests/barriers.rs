//! The order of stores, fences and doorbells, which ordinary memory can't show.

use std::cell::Cell;

use ferrule_abi::efa::io::Op;
use proptest::prelude::*;

use super::rig::{Access, Cq, Qp, Recorder, completion, memory, open_ids};
use crate::queue::completion::{ReadBarrier, Taken};
use crate::queue::cqe::Queue;
use crate::queue::entry::Entry;
use crate::queue::send::SendQueue;
use crate::queue::table::QpTable;
use crate::queue::wqe::Wqe;

/// One letter for each access: store, fence, fence after a lock, or the doorbell's value.
fn post<const WIDE: bool, const LOCKED: bool>(count: u64, max_batch: u32) -> String {
    let port = Recorder::default();
    let mut queue = SendQueue::new(port.clone(), open_ids(64).0, max_batch);
    if !LOCKED {
        queue.fence();
    }
    let mut batch = queue.batch();
    for wr_id in 0..count {
        batch.push::<WIDE>(|| wr_id, || Wqe::new(Op::Send)).unwrap();
    }
    drop(batch);
    let mut next = 0..;
    let letter = |access| match access {
        Access::Store(position, _) => {
            assert_eq!(Some(position), next.next(), "stores ascend");
            "s".into()
        }
        Access::Fence => "F".into(),
        Access::FenceAfterLock => "L".into(),
        Access::Doorbell(posted) => format!("<{posted}>"),
    };
    port.take().into_iter().map(letter).collect()
}

#[test]
fn a_fence_stands_on_each_side_of_the_stores() {
    assert_eq!(post::<false, true>(2, 16), "LssF<2>");
}

#[test]
fn a_lone_request_has_the_same_fences() {
    let port = Recorder::default();
    let mut queue = SendQueue::new(port.clone(), open_ids(4).0, 1);
    queue.send_one::<false>(|| 1, || Wqe::new(Op::Send)).unwrap();
    assert!(matches!(
        port.take()[..],
        [Access::FenceAfterLock, Access::Store(0, _), Access::Fence, Access::Doorbell(1)]
    ));
}

#[test]
fn a_queue_without_a_lock_keeps_its_leading_fence() {
    assert_eq!(post::<false, false>(1, 16), "FLsF<1>");
}

#[test]
fn a_full_batch_is_rung_and_fenced_before_the_next_store() {
    assert_eq!(post::<false, true>(5, 2), "LssF<2>FssF<4>FsF<5>");
}

#[test]
fn only_whole_wide_wqes_precede_a_doorbell() {
    assert_eq!(post::<true, true>(3, 2), "LssssF<2>FssF<3>");
}

#[test]
fn a_batch_limit_that_rounds_to_zero_still_makes_progress() {
    assert_eq!(post::<true, true>(2, 0), "LssF<1>FssF<2>");
}

#[test]
fn an_empty_batch_rings_nothing() {
    assert_eq!(post::<false, true>(0, 2), "L");
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn no_doorbell_covers_more_than_the_batch_limit(count in 1..64u64, limit in 1..20u32) {
        let accesses = post::<false, true>(count, limit);
        let last = format!("sF<{count}>");
        prop_assert!(accesses.ends_with(&last));
        prop_assert!(!accesses.contains("s<") && !accesses.contains(">s"));
        for batch in accesses.split('<') {
            prop_assert!(batch.matches('s').count() <= limit as usize);
        }
    }
}

thread_local! {
    static ENTRIES: &'static [Entry] = memory(4).leak();
    static BARRIERS: Cell<u32> = const { Cell::new(0) };
}

/// A CPU that sees nothing of an entry but its phase until the barrier.
struct Reveal;

impl ReadBarrier for Reveal {
    fn order_reads() {
        BARRIERS.set(BARRIERS.get() + 1);
        for entry in ENTRIES.with(|entries| *entries) {
            let hidden = entry.load::<u64, 24>();
            entry.store([entry.load::<u64, 0>() | hidden, 0, 0, hidden]);
        }
    }
}

#[test]
fn one_barrier_stands_between_a_runs_phases_and_its_bodies() {
    let (table, descriptors) = (QpTable::new(4, 2).unwrap(), memory(4));
    let mut cq = Cq::new(&table, ENTRIES.with(|entries| *entries), 1);
    let mut qp = Qp::new(&table, &cq, 3, 4, &descriptors, 1);
    let mut hide = |cq: &mut Cq<'_>, wr_id| {
        let [head, ..] = completion(3, Queue::Send, qp.post(Queue::Send, wr_id, 0).unwrap(), 0);
        cq.produce(0, [0, 0, 0, head]);
    };

    (0..3).for_each(|wr_id| hide(&mut cq, wr_id));
    let mut wcs = [std::mem::MaybeUninit::uninit(); 4];
    assert_eq!(cq.lanes.quick.poll_successes::<Reveal>(&mut cq.reader, &mut wcs), (3, true));
    assert_eq!(BARRIERS.get(), 1);

    hide(&mut cq, 9);
    assert!(matches!(cq.lanes.take::<Reveal>(&mut cq.reader), Taken::Completion(_, 9)));
}
