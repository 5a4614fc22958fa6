//! The order of stores, fences and doorbells, which ordinary memory can't show.

use std::cell::Cell;

use ferrule_abi::efa::io::Op;
use proptest::prelude::*;

use super::rig::{Access, Cq, Qp, memory, send_queue, stage};
use crate::queue::cqe::Queue;
use crate::queue::entry::Entry;
use crate::queue::sub_cq::{Backlog, LOOK_AHEAD, ReadBarrier};
use crate::queue::wqe::Wqe;

/// One letter for each access: store, fence, fence after a lock, or the doorbell's value.
/// A list and a batch of `ibv_wr_*` calls must make the same.
fn post(is_wide: bool, count: u64, max_batch: u32) -> String {
    let (mut queue, port, _) = send_queue(64, is_wide, max_batch);
    let mut batch = queue.batch();
    (0..count).for_each(|wr_id| {
        batch.push(wr_id, || Wqe::new(Op::Send), is_wide.then_some(&[0; 8])).unwrap()
    });
    drop(batch);
    let accesses = port.take();

    let (mut queue, port, _) = send_queue(64, is_wide, max_batch);
    let staging = stage(&mut queue, is_wide, 0..count);
    queue.send_staged(&staging);
    assert_eq!(port.take(), accesses);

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
    accesses.into_iter().map(letter).collect()
}

#[test]
fn a_fence_stands_on_each_side_of_the_stores() {
    assert_eq!(post(false, 2, 16), "LssF<2>");
}

#[test]
fn a_lone_request_has_the_same_fences() {
    let (mut queue, port, _) = send_queue(4, false, 1);
    queue.send_one(1, || Wqe::new(Op::Send)).unwrap();
    assert!(matches!(
        port.take()[..],
        [Access::FenceAfterLock, Access::Store(0, _), Access::Fence, Access::Doorbell(1)]
    ));
}

#[test]
fn a_full_batch_is_rung_and_fenced_before_the_next_store() {
    assert_eq!(post(false, 5, 2), "LssF<2>FssF<4>FsF<5>");
}

#[test]
fn only_whole_wide_wqes_precede_a_doorbell() {
    assert_eq!(post(true, 3, 2), "LssssF<2>FssF<3>");
}

#[test]
fn an_empty_batch_rings_nothing() {
    assert_eq!(post(false, 0, 2), "L");
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn no_doorbell_covers_more_than_the_batch_limit(count in 1..64u64, limit in 1..20u32) {
        let accesses = post(false, count, limit);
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
    static ENTRIES: &'static [Entry] = memory(DEPTH);
    static BARRIERS: Cell<u32> = const { Cell::new(0) };
}

/// A CPU that sees nothing of an entry but its phase until the barrier.
struct Reveal;

impl ReadBarrier for Reveal {
    fn order_reads() {
        BARRIERS.set(BARRIERS.get() + 1);
        for entry in ENTRIES.with(|entries| *entries) {
            let [first, _, _, hidden]: [u64; 4] = zerocopy::transmute!(*entry.cqe());
            entry.store([first | hidden, 0, 0, hidden]);
        }
    }
}

/// A CQ whose entries can be read only after a [`Reveal`].
struct Hidden {
    cq: Cq<Reveal>,
    qp: Qp,
    sent: u64,
}

impl Hidden {
    fn new() -> Self {
        let entries = ENTRIES.with(|entries| *entries);
        entries.iter().for_each(|entry| entry.store([0; 4]));
        let cq = Cq::over(vec![entries]);
        BARRIERS.set(0);
        Self { qp: Qp::new(&cq, 3, DEPTH, 1), cq, sent: 0 }
    }

    /// Completes `count` sends, whose `wr_id`s count up.
    fn complete(&mut self, count: usize) {
        for _ in 0..count {
            let cqe = self.qp.post(Queue::Send, self.sent, 0).unwrap();
            self.cq.produce(0, [0, 0, 0, cqe[0]]);
            self.sent += 1;
        }
    }

    fn take_one(&self) -> Option<u64> {
        self.cq.take_quickly().map(|wc| wc.wr_id)
    }

    /// An entry that is read too early ends no request, and so is stale.
    fn poll(&self, room: usize) -> usize {
        let (wcs, stale) = self.cq.poll(room);
        assert_eq!(stale, 0);
        wcs.len()
    }
}

#[test]
fn a_lone_completion_has_a_barrier_of_its_own_and_an_empty_poll_has_none() {
    let mut hidden = Hidden::new();
    for wr_id in 0..3 * u64::from(DEPTH) {
        assert_eq!((hidden.cq.peek(), hidden.poll(1)), (Backlog::Empty, 0));
        hidden.complete(1);
        // The last entry of a lap is left to the general path.
        let ends_lap = (wr_id + 1) % u64::from(DEPTH) == 0;
        assert_eq!(hidden.take_one(), (!ends_lap).then_some(wr_id));
        assert_eq!(hidden.poll(1), usize::from(ends_lap));
    }
    assert_eq!(BARRIERS.get(), 3 * DEPTH);
}

#[test]
fn a_backlog_polled_one_at_a_time_shares_a_barrier_up_to_the_look_ahead() {
    let mut hidden = Hidden::new();
    hidden.complete(LOOK_AHEAD + 2);
    assert_eq!((hidden.cq.peek(), hidden.poll(1)), (Backlog::Unknown, 1));
    (1..LOOK_AHEAD as u64).for_each(|wr_id| assert_eq!(hidden.take_one(), Some(wr_id)));
    assert_eq!((hidden.cq.peek(), BARRIERS.get()), (Backlog::Unknown, 1));
}

#[test]
fn a_poll_with_more_room_than_is_ready_finds_what_has_come_since() {
    let mut hidden = Hidden::new();
    hidden.complete(3);
    assert_eq!(hidden.poll(1), 1);
    hidden.complete(2);
    assert_eq!((hidden.poll(8), BARRIERS.get()), (4, 2));
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn no_mix_of_polls_reads_an_entry_ahead_of_its_barrier(
        steps in prop::collection::vec((prop_oneof![0..3usize, 0..100usize], 0..20usize), 1..60),
    ) {
        let (mut hidden, mut waiting) = (Hidden::new(), 0);
        for (arriving, room) in steps {
            let arriving = arriving.min(DEPTH as usize - waiting);
            hidden.complete(arriving);
            waiting += arriving;
            if room == 0 {
                let backlog = hidden.cq.peek();
                prop_assert_eq!(backlog == Backlog::Empty, waiting == 0);
                prop_assert!(backlog != Backlog::One || waiting == 1);
                let expected = matches!(backlog, Backlog::One | Backlog::Ready);
                prop_assert_eq!(hidden.take_one(), expected.then_some(hidden.sent - waiting as u64));
                waiting -= usize::from(expected);
            } else {
                prop_assert_eq!(hidden.poll(room), room.min(waiting));
                waiting -= room.min(waiting);
            }
        }
    }
}
