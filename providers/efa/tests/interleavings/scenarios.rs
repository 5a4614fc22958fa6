//! The scenarios. `super` is one compilation of the lock and the provider's queue modules.
//!
//! What threads share is leaked, so that a faulty model fails and does not crash.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use loom::cell::Cell;
use loom::sync::atomic::AtomicBool;
use loom::thread;

use super::completion::Completions;
use super::cqe::Queue;
use super::entry::Entry;
use super::ids::{self, FreeIds};
use super::lock::Lock;
use super::ring::Ring;
use super::sub_cq::{Backlog, ReadBarrier, SubCq, SubCqs};
use super::table::Row;
use crate::HAS_MEMBARRIER;

/// Loom has no devices: the one here is a thread, for which a CPU's fence is enough.
struct Fence;

impl ReadBarrier for Fence {
    fn order_reads() {
        super::atomic::fence(super::atomic::Ordering::Acquire);
    }
}

type Cq = &'static Completions<'static, Fence>;

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn wait_for(mut condition: impl FnMut() -> bool) {
    while !condition() {
        thread::yield_now();
    }
}

/// A CQ of two entries.
fn new_cq() -> (Cq, &'static [Entry; 2]) {
    cq_of()
}

fn cq_of<const N: usize>() -> (Cq, &'static [Entry; N]) {
    let entries = leak(std::array::from_fn(|_| Entry::default()));
    let sub_cqs = SubCqs::single(SubCq::new(Ring::over(entries).unwrap()));
    (leak(Completions::new(sub_cqs, |poller| super::Lock(Lock::new(poller))).unwrap()), entries)
}

/// Gives the CQ a send queue of QP 0.
fn create(cq: Cq, capacity: u32) -> (FreeIds, ManuallyDrop<Row>) {
    let (ids, row) = cq.prepare(0, Queue::Send, capacity, false).unwrap();
    cq.begin(&row);
    (ids, ManuallyDrop::new(row))
}

fn destroy(cq: Cq, row: ManuallyDrop<Row>) {
    drop(ManuallyDrop::into_inner(row));
    cq.tidy();
}

/// Writes a successful send's completion, as the device would.
fn produce(entry: &Entry, id: Option<u16>, phase: bool) {
    entry.store((2 | u64::from(phase)) << 24 | u64::from(id.unwrap()));
}

fn poll_one(cq: Cq) -> Option<u64> {
    let taken = cq.take(&mut cq.poller.lock().reader);
    taken.map_or(Some(u64::MAX), |taken| taken.map(|(_, wr_id)| wr_id))
}

/// Runs `work` between `ibv_start_poll` and `ibv_end_poll`.
fn walk(cq: Cq, work: impl FnOnce()) {
    let mut poller = ManuallyDrop::new(cq.poller.lock());
    work();
    if cq.is_untidy() {
        poller.reader.free_retired();
    }
    drop(ManuallyDrop::into_inner(poller));
}

fn biased_counter() -> &'static Lock<Cell<u32>> {
    HAS_MEMBARRIER.set(true);
    leak(Lock::new(Cell::new(0)))
}

/// Loom's cell fails unless each use is ordered after the last.
fn count(counter: &Lock<Cell<u32>>) -> u32 {
    let count = ManuallyDrop::new(counter.lock());
    let before = count.replace(count.get() + 1);
    drop(ManuallyDrop::into_inner(count));
    before + 1
}

pub fn an_owner_and_a_revoker_take_turns() {
    let counter = biased_counter();
    count(counter);
    let revoker = thread::spawn(|| count(counter));
    count(counter);
    revoker.join().unwrap();
    assert_eq!(count(counter), 4);
}

/// The owner begins a walk, and another thread ends it.
pub fn an_owner_sees_what_another_thread_did_in_its_walk() {
    // Nobody revokes the bias, so nobody fences the owner.
    crate::FLAW.set(crate::Flaw::NoMembarrier);
    let counter = biased_counter();
    let walk = ManuallyDrop::new(counter.lock());
    let other = thread::spawn(move || ManuallyDrop::into_inner(walk).set(1));
    assert_eq!(count(counter), 2);
    other.join().unwrap();
}

pub fn one_of_two_first_users_gets_the_bias() {
    let counter = biased_counter();
    let other = thread::spawn(|| counter.try_lock().map(|count| count.set(count.get() + 1)));
    count(counter);
    let counted = other.join().unwrap().map_or(0, |()| 1);
    assert_eq!(count(counter), 2 + counted);
}

/// The poller keeps trying each id, as it would for a device that completes at once.
pub fn each_id_brings_back_its_own_wr_id() {
    let (mut free, requests) = ids::new(1, 0).unwrap();
    let posts = [(0, 10), (1, 11)];
    let poller = thread::spawn(move || {
        for (id, wr_id) in posts {
            let is_right = |polled| assert!(polled == wr_id, "wrong wr_id: {polled}");
            wait_for(|| requests.get(id).unwrap().end().map(is_right).is_some());
        }
    });
    for (id, wr_id) in posts {
        wait_for(|| free.taker().take(wr_id).inspect(|&given| assert_eq!(u64::from(given), id)).is_some());
    }
    poller.join().unwrap();
}

/// Two threads each find a completion of one request.
pub fn a_repeated_completion_frees_its_id_once() {
    let (mut free, requests) = ids::new(2, 0).unwrap();
    let [_, id] = [10, 11].map(|wr_id| free.taker().take(wr_id).unwrap().into());
    let requests = leak(Lock::new(requests));
    let other = thread::spawn(move || requests.lock().get(id).unwrap().end());
    let outcomes = [requests.lock().get(id).unwrap().end()];
    assert!(outcomes[0].xor(other.join().unwrap()).is_some(), "completed twice");
    assert!(free.taker().take(12).is_some() && free.taker().take(13).is_none());
}

/// While one thread consumes an entry and the device reuses it, another entry is waiting all along.
fn while_an_entry_is_reused(look: impl FnOnce(&SubCq<'_, Fence>)) {
    let ((cq, entries), reused) = (new_cq(), leak(AtomicBool::new(false)));
    let (mut ids, _row) = create(cq, 2);
    produce(&entries[0], ids.taker().take(10), true);
    produce(&entries[1], ids.taker().take(11), true);

    let poller = thread::spawn(move || poll_one(cq));
    let device = thread::spawn(move || {
        if let id @ Some(_) = ids.taker().take(12) {
            produce(&entries[0], id, false);
            reused.store(true, Relaxed);
        }
    });
    // This orders nothing, so each of the loads that follow may still see any earlier moment.
    if reused.load(Relaxed) {
        look(&cq.sub_cqs.only);
    }
    assert_eq!(poller.join().unwrap(), Some(10));
    device.join().unwrap();
}

pub fn a_cq_with_entries_never_looks_empty() {
    while_an_entry_is_reused(|cq| assert!(cq.peek(cq.head()) != Backlog::Empty, "looked empty"));
}

pub fn a_new_queue_disowns_every_earlier_entry() {
    while_an_entry_is_reused(|cq| assert!(cq.written_end() >= 2 * size_of::<Entry>(), "stopped short"));
}

/// One thread looks ahead under the lock while another peeks without it, as entries arrive.
pub fn two_pollers_take_each_entry_once() {
    let (cq, entries) = cq_of::<4>();
    let (mut ids, _row) = create(cq, 2);
    produce(&entries[0], ids.taker().take(9), true);
    assert_eq!(poll_one(cq), Some(9));
    produce(&entries[1], ids.taker().take(10), true);

    let peeker = thread::spawn(move || {
        let (sub_cq, head) = (&cq.sub_cqs.only, cq.sub_cqs.only.head());
        matches!(sub_cq.peek(head), Backlog::One | Backlog::Ready).then_some(())?;
        let reader = &mut cq.poller.lock_at_once().filter(|_| sub_cq.head() == head)?.reader;
        Some(cq.take_success(reader, sub_cq.entry(head), |_, _, _| ()).unwrap_or(u64::MAX))
    });
    produce(&entries[2], ids.taker().take(11), true);
    let mut polled = Vec::from_iter(poll_one(cq));
    polled.extend(peeker.join().unwrap());
    polled.extend(poll_one(cq));
    polled.sort_unstable();
    assert_eq!(polled, [10, 11], "not once each");
}

/// A destroyed QP has left an entry with the very id that its successor's first request gets.
pub fn a_poll_under_way_gives_no_old_entry_to_a_new_queue() {
    let (cq, entries) = new_cq();
    produce(&entries[0], Some(0), true);
    // With the table's page there already, a poll goes on to the queue's own slot.
    cq.prepare(1, Queue::Send, 1, false).unwrap();
    let creator = thread::spawn(move || create(cq, 1).0.taker().take(20));
    assert_ne!(poll_one(cq), Some(20), "an old entry ended a new request");
    assert_eq!(creator.join().unwrap(), Some(0));
}

/// A QP is destroyed as a walk ends, and the CQ is then polled again.
pub fn polling_never_reaches_a_freed_queue() {
    let (cq, _) = new_cq();
    let (_ids, row) = create(cq, 1);
    let walker = thread::spawn(move || {
        let mut poller = ManuallyDrop::new(cq.poller.lock());
        if cq.is_untidy() {
            poller.reader.free_retired();
            let found = poller.reader.work_queue(0, Queue::Send).is_some();
            assert!(!found, "found a queue that was freed");
        }
    });
    drop(ManuallyDrop::into_inner(row));
    walker.join().unwrap();
}

/// The kernel has given the number out again, and the walker goes on to wait for the destroyer.
pub fn a_walker_reuses_the_number_of_a_qp_that_is_being_destroyed() {
    HAS_MEMBARRIER.set(true);
    let (cq, entries) = new_cq();
    let (mut old_ids, old_row) = create(cq, 1);
    produce(&entries[0], old_ids.taker().take(10), true);
    walk(cq, || {
        let destroyer = thread::spawn(move || destroy(cq, old_row));
        produce(&entries[1], create(cq, 1).0.taker().take(20), true);
        destroyer.join().unwrap();
    });
    assert!(!cq.is_untidy());
    assert_eq!([poll_one(cq), poll_one(cq)], [Some(u64::MAX), Some(20)]);
}

pub fn two_walkers_each_destroy_a_qp_on_both_cqs() {
    HAS_MEMBARRIER.set(true);
    let (cqs, walking) = ([new_cq().0, new_cq().0], leak([AtomicBool::new(false), AtomicBool::new(false)]));
    let walker = |own: usize| {
        let rows = cqs.map(|cq| (cq, create(cq, 1).1));
        move || {
            walk(cqs[own], || {
                walking[own].store(true, std::sync::atomic::Ordering::Release);
                wait_for(|| walking[1 - own].load(Acquire));
                rows.into_iter().for_each(|(cq, row)| destroy(cq, row));
            });
        }
    };
    let (first, second) = (walker(0), walker(1));
    let other = thread::spawn(second);
    first();
    other.join().unwrap();
}
