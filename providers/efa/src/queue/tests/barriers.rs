//! The order of stores, fences and doorbells, which ordinary memory can't show.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Break, Continue};

use ferrule_abi::efa::io::Op;
use proptest::prelude::*;

use super::rig::{Access, Cq, Qp, Recorder, completion, memory, open_ids};
use crate::queue::completion::{Glance, LOOK_AHEAD, ReadBarrier, Taken};
use crate::queue::cqe::Queue;
use crate::queue::entry::Entry;
use crate::queue::send::SendQueue;
use crate::queue::table::QpTable;
use crate::queue::wqe::Wqe;

/// One letter for each access: store, fence, fence after or in place of a lock, or the doorbell's value.
fn post<const WIDE: bool, const LOCKED: bool>(count: u64, max_batch: u32) -> String {
    let port = Recorder::default();
    let mut queue = SendQueue::new(port.clone(), open_ids(64).0, max_batch);
    if !LOCKED {
        queue.fence_in_place_of_lock();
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
        Access::FenceInPlaceOfLock => "P".into(),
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
    assert_eq!(post::<false, false>(1, 16), "PLsF<1>");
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

const DEPTH: u32 = 128;

thread_local! {
    static ENTRIES: &'static [Entry] = memory(DEPTH).leak();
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

/// A CQ whose entries can be read only after a [`Reveal`].
struct Hidden {
    cq: Cq<'static>,
    qp: Qp<'static>,
    sent: u64,
}

impl Hidden {
    fn new() -> Self {
        let entries = ENTRIES.with(|entries| *entries);
        entries.iter().for_each(|entry| entry.store([0; 4]));
        BARRIERS.set(0);
        let table = Box::leak(Box::new(QpTable::new(4, 2).unwrap()));
        let cq = Cq::new(table, entries, 1);
        Self { qp: Qp::new(table, &cq, 3, DEPTH, memory(4).leak(), 1), cq, sent: 0 }
    }

    /// Completes `count` sends, whose `wr_id`s count up from 0.
    fn complete(&mut self, count: usize) {
        for _ in 0..count {
            let id = self.qp.post(Queue::Send, self.sent, 0).unwrap();
            self.cq.produce(0, [0, 0, 0, completion(3, Queue::Send, id, 0)[0]]);
            self.sent += 1;
        }
    }

    fn glance(&self) -> Glance {
        self.cq.lanes.quick.glance::<Reveal>(self.cq.lanes.quick.cursor())
    }

    fn take_one(&mut self) -> Option<u64> {
        self.cq.take_at_a_glance::<Reveal>(&mut MaybeUninit::uninit())
    }

    fn take_run(&mut self, room: usize) -> ControlFlow<usize, usize> {
        let mut wcs = vec![MaybeUninit::uninit(); room];
        self.cq.lanes.quick.poll_successes::<Reveal>(&mut self.cq.reader, &mut wcs)
    }
}

#[test]
fn one_barrier_stands_between_a_runs_phases_and_its_bodies() {
    let mut hidden = Hidden::new();
    hidden.complete(3);
    assert_eq!((hidden.take_run(4), BARRIERS.get()), (Break(3), 1));

    hidden.complete(1);
    let Cq { lanes, reader, .. } = &mut hidden.cq;
    assert!(matches!(lanes.take::<Reveal>(reader), Taken::Completion(_, 3)));
}

#[test]
fn a_lone_completion_has_a_barrier_of_its_own_and_an_empty_poll_has_none() {
    let mut hidden = Hidden::new();
    for wr_id in 0..3 * u64::from(DEPTH) {
        assert_eq!(hidden.glance(), Glance::Empty);
        hidden.complete(1);
        assert_eq!(hidden.take_one(), Some(wr_id));
    }
    assert_eq!(BARRIERS.get(), 3 * DEPTH);
}

#[test]
fn a_backlog_polled_one_at_a_time_shares_a_barrier_up_to_the_look_ahead() {
    let mut hidden = Hidden::new();
    hidden.complete(LOOK_AHEAD + 2);
    assert_eq!((hidden.glance(), hidden.take_run(1)), (Glance::Unclear, Break(1)));
    (1..LOOK_AHEAD as u64).for_each(|wr_id| assert_eq!(hidden.take_one(), Some(wr_id)));
    assert_eq!((hidden.glance(), BARRIERS.get()), (Glance::Unclear, 1));
}

#[test]
fn a_poll_with_more_room_than_is_ready_finds_what_has_come_since() {
    let mut hidden = Hidden::new();
    hidden.complete(3);
    assert_eq!(hidden.take_run(1), Break(1));
    hidden.complete(2);
    assert_eq!((hidden.take_run(8), BARRIERS.get()), (Break(4), 2));
}

proptest! {
    #![proptest_config(super::config())]

    /// An entry that is read too early ends no request, and so stops the poll.
    #[test]
    fn no_mix_of_polls_reads_an_entry_ahead_of_its_barrier(
        steps in prop::collection::vec((prop_oneof![0..3usize, 0..100usize], 0..20usize), 1..60),
    ) {
        let (mut hidden, mut waiting, mut to_end) = (Hidden::new(), 0, DEPTH as usize);
        for (arriving, room) in steps {
            let arriving = arriving.min(DEPTH as usize - waiting);
            hidden.complete(arriving);
            waiting += arriving;
            let taken = if room == 0 {
                let glance = hidden.glance();
                prop_assert_eq!(glance == Glance::Empty, waiting == 0);
                prop_assert!(glance != Glance::Lone || waiting == 1);
                let expected = matches!(glance, Glance::Lone | Glance::Ready);
                prop_assert_eq!(hidden.take_one(), expected.then_some(hidden.sent - waiting as u64));
                usize::from(expected)
            } else {
                let (Break(taken) | Continue(taken)) = hidden.take_run(room);
                prop_assert_eq!(taken, room.min(waiting).min(to_end));
                taken
            };
            waiting -= taken;
            to_end = if taken == to_end { DEPTH as usize } else { to_end - taken };
        }
    }
}
