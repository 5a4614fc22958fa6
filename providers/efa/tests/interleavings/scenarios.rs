//! The scenarios. `super` is one compilation of the provider's queue modules.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ferrule_abi::verbs::Wc;
use loom::sync::Mutex;
use loom::sync::atomic::AtomicBool;
use loom::thread;

use super::completion::{Glance, Lane, ReadBarrier};
use super::cqe::{CqKey, Queue, Tag};
use super::entry::Entry;
use super::ids::RequestIds;
use super::ring::Ring;
use super::table::{Place, QpTable, Reader};

const QP: u16 = 1;

/// Loom has no devices: the one here is a thread, for which a CPU's fence is enough.
struct Fence;

impl ReadBarrier for Fence {
    fn order_reads() {
        loom::sync::atomic::fence(Acquire);
    }
}

fn leak<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}

fn wait_for(mut condition: impl FnMut() -> bool) {
    while !condition() {
        thread::yield_now();
    }
}

fn new_table() -> &'static QpTable {
    leak(QpTable::new(1, 2).unwrap())
}

/// Opens a send queue. Its ids are never freed, so that a faulty model fails and does not crash.
fn open(place: &Place<'_>, cq: CqKey, capacity: u32) -> &'static mut RequestIds {
    let ids = leak(RequestIds::new(capacity).unwrap());
    // SAFETY: the ids are leaked, and each scenario leaks the place or closes the queue.
    unsafe { place.open(Queue::Send, cq, ids) };
    ids
}

/// A CQ's reader, and the ids of a send queue on it.
fn new_queue(capacity: u32) -> (Reader<'static>, &'static mut RequestIds) {
    let table = new_table();
    let reader = table.reader().unwrap();
    let ids = open(leak(table.claim(QP).unwrap()), reader.key(), capacity);
    (reader, ids)
}

fn post(ids: &mut RequestIds, wr_id: u64) -> Option<u16> {
    ids.take(|| wr_id).map(|index| index as u16 + ids.first_id())
}

fn complete(reader: &mut Reader<'_>, id: u16) -> Option<u64> {
    let tag = Tag::new(reader.key(), QP, Queue::Send, id);
    reader.find(QP, Queue::Send, tag).map(|request| request.into_wr_id())
}

/// Writes a successful send's completion, as the device would.
fn produce(entry: &Entry, id: u16, phase: bool) {
    entry.store(u64::from(QP) << 32 | (2 | u64::from(phase)) << 24 | u64::from(id));
}

fn poll_one(lane: &Lane<'_>, reader: &mut Reader<'_>) -> Option<u64> {
    let mut wcs = [MaybeUninit::new(Wc::default())];
    // SAFETY: it began initialised.
    matches!(lane.poll_successes::<Fence>(reader, &mut wcs), Break(1) | Continue(1)).then(|| unsafe { wcs[0].assume_init() }.wr_id)
}

/// The poller keeps trying each id, as it would for a device that completes at once.
pub fn each_id_brings_back_its_own_wr_id() {
    let (mut reader, ids) = new_queue(1);
    let requests = [(0, 10), (1, 11)];
    let poller = thread::spawn(move || {
        for (id, wr_id) in requests {
            let is_right = |&polled: &u64| assert!(polled == wr_id, "wrong wr_id: {polled}");
            wait_for(|| complete(&mut reader, id).inspect(is_right).is_some());
        }
        reader
    });
    for (id, wr_id) in requests {
        wait_for(|| post(ids, wr_id).inspect(|&given| assert_eq!(given, id)).is_some());
    }
    poller.join().unwrap();
}

/// An id's stale link, from its last time in the queue, would lead to one that is in flight.
pub fn a_returned_id_is_never_given_out_twice() {
    let (mut reader, ids) = new_queue(2);
    let [first, second] = [10, 11].map(|wr_id| post(ids, wr_id).unwrap());
    let poller = thread::spawn(move || (complete(&mut reader, second), reader));
    wait_for(|| ids.has(1));
    let third = post(ids, 12).unwrap();
    assert!(third != first && post(ids, 13).is_none());
    let (polled, mut reader) = poller.join().unwrap();
    assert_eq!((polled, complete(&mut reader, first), complete(&mut reader, third)), (Some(11), Some(10), Some(12)));
}

/// While one thread consumes an entry and the device reuses it, another entry is waiting all along.
pub fn a_cq_with_entries_never_looks_empty() {
    let (mut reader, ids) = new_queue(2);
    let entries = &*leak([Entry::default(), Entry::default()]);
    let (lane, reused) = (&*leak(Lane::new(Ring::over(entries).unwrap())), &*leak(AtomicBool::new(false)));
    produce(&entries[0], post(ids, 10).unwrap(), true);
    produce(&entries[1], post(ids, 11).unwrap(), true);

    let poller = thread::spawn(move || (poll_one(lane, &mut reader), reader));
    let device = thread::spawn(move || {
        wait_for(|| ids.has(1));
        produce(&entries[0], post(ids, 12).unwrap(), false);
        reused.store(true, Relaxed);
    });
    // This orders nothing, so each of the loads that follow may still see any earlier moment.
    wait_for(|| reused.load(Relaxed));
    assert!(!lane.is_empty(), "looked empty");
    assert_eq!(poller.join().unwrap().0, Some(10));
    device.join().unwrap();
}

/// One thread looks ahead under the lock while another glances without it, as entries arrive.
pub fn two_pollers_take_each_entry_once() {
    let (reader, ids) = new_queue(2);
    let entries = &*leak([Entry::default(), Entry::default()]);
    let (lane, lock) = (&*leak(Lane::new(Ring::over(entries).unwrap())), &*leak(Mutex::new(reader)));
    let [first, second] = [10, 11].map(|wr_id| post(ids, wr_id).unwrap());
    produce(&entries[0], first, true);

    let device = thread::spawn(move || produce(&entries[1], second, true));
    let glancer = thread::spawn(move || {
        let position = lane.cursor();
        matches!(lane.glance::<Fence>(position), Glance::Lone | Glance::Ready).then_some(())?;
        let mut reader = lock.lock().unwrap();
        (lane.cursor() == position).then(|| {
            let taken = lane.take_success(&mut reader, lane.entry(position), &mut MaybeUninit::uninit());
            taken.expect("an entry was called ready before it was written")
        })
    });
    let mut polled = Vec::from_iter(poll_one(lane, &mut lock.lock().unwrap()));
    polled.extend(glancer.join().unwrap());
    device.join().unwrap();
    polled.extend(poll_one(lane, &mut lock.lock().unwrap()));
    polled.sort_unstable();
    assert_eq!(polled, [10, 11]);
}

/// A QP is created, with no lock, while its CQ is polled for an id that it will have.
pub fn a_new_qp_never_gets_its_predecessors_requests() {
    let table = new_table();
    let mut reader = table.reader().unwrap();
    let (key, place) = (reader.key(), table.claim(QP).unwrap());
    let old = post(open(&place, key, 1), 10).unwrap();
    place.close(Queue::Send, &mut reader);
    drop(place);

    let creator = thread::spawn(move || post(open(leak(table.claim(QP).unwrap()), key, 1), 20));
    let polled = complete(&mut reader, old + 2);
    assert_eq!(creator.join().unwrap(), Some(old + 2));
    assert!(polled.is_none_or(|wr_id| wr_id == 20), "reached the old QP");
}

/// A QP is destroyed with a completion pending, and a third thread reuses its number on another CQ.
pub fn polling_never_reaches_a_destroyed_qp_or_its_successor() {
    let (table, entries) = (new_table(), &*leak([Entry::default()]));
    let lane = &*leak(Lane::new(Ring::over(entries).unwrap()));
    let (reader, other_cq) = (table.reader().unwrap(), leak(table.reader().unwrap()).key());
    let place = table.claim(QP).unwrap();
    produce(&entries[0], post(open(&place, reader.key(), 1), 10).unwrap(), true);
    // The reader, and whether the QP's memory is gone.
    let lock = Arc::new(Mutex::new((reader, false)));

    let destroyer = thread::spawn({
        let lock = Arc::clone(&lock);
        move || {
            let (reader, is_freed) = &mut *lock.lock().unwrap();
            place.close(Queue::Send, reader);
            *is_freed = true;
            drop(place);
        }
    });
    let creator = thread::spawn(move || table.claim(QP).map(|place| post(open(leak(place), other_cq, 1), 20)).is_ok());
    assert!(!lane.is_empty());
    {
        let (reader, is_freed) = &mut *lock.lock().unwrap();
        assert_eq!(poll_one(lane, reader), (!*is_freed).then_some(10));
        assert_eq!(complete(reader, 2), None, "reached the other CQ's QP");
    }
    destroyer.join().unwrap();
    creator.join().unwrap();
}
