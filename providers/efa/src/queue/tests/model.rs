//! Random histories against a reference model: every accepted request completes exactly once with
//! its own `wr_id`, unless RESET or destruction discards it, and nothing else ever does.

use std::collections::HashMap;

use ferrule_abi::verbs::{Wc, WcOpcode};
use proptest::prelude::*;
use proptest::sample::Index;
use zerocopy::IntoBytes;

use super::rig::{Cq, Qp, completion, memory};
use crate::queue::cqe::Queue;
use crate::queue::table::{QpTable, Unavailable};

/// The second shares no place with the first, but the table is shorter than its number.
const NUMBERS: [u16; 2] = [1, 0x8002];
const DEPTH: u32 = 4;
const DESCRIPTORS: u32 = 16;
const BUFFERS: u32 = 3;
const LANE_DEPTH: u32 = 32;

#[derive(Clone, Debug)]
enum Step {
    Post { qp: usize, queue: Queue, buffers: usize },
    Complete { which: Index, lane: usize, status: u8 },
    Poll(usize),
    Reset(usize),
    Recreate(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let queue = prop_oneof![Just(Queue::Send), Just(Queue::Receive)];
    let status = prop_oneof![4 => Just(0), 1 => any::<u8>()];
    prop_oneof![
        20 => (0..2usize, queue, 0..=BUFFERS as usize)
            .prop_map(|(qp, queue, buffers)| Step::Post { qp, queue, buffers }),
        16 => (any::<Index>(), 0..4usize, status)
            .prop_map(|(which, lane, status)| Step::Complete { which, lane, status }),
        8 => (0..6usize).prop_map(Step::Poll),
        1 => (0..2usize).prop_map(Step::Reset),
        1 => (0..2usize).prop_map(Step::Recreate),
    ]
}

/// The requests that are owed a completion, by `wr_id`, with the status once the device has one.
#[derive(Default)]
struct Model(HashMap<u64, (u16, Queue, Option<u8>)>);

impl Model {
    fn outstanding(&self, number: u16, queue: Queue) -> u32 {
        self.0.values().filter(|request| (request.0, request.1) == (number, queue)).count() as u32
    }

    fn discard(&mut self, number: u16) {
        self.0.retain(|_, request| request.0 != number);
    }

    fn deliver(&mut self, wc: &Wc) {
        let queue = if wc.opcode.0 < WcOpcode::RECV.0 { Queue::Send } else { Queue::Receive };
        let reported = (wc.qp_num as u16, queue, Some(wc.vendor_err as u8));
        assert_eq!(self.0.remove(&wc.wr_id), Some(reported), "wr_id {}", wc.wr_id);
    }

    fn has_unpolled(&self) -> bool {
        self.0.values().any(|request| request.2.is_some())
    }
}

fn run(lanes: usize, steps: Vec<Step>) {
    let (table, entries) = (QpTable::new(4, 2).unwrap(), memory(LANE_DEPTH * lanes as u32));
    let descriptors = [memory(DESCRIPTORS), memory(DESCRIPTORS)];
    let mut cq = Cq::new(&table, &entries, lanes);
    let create = |cq: &_, qp: usize| {
        Some(Qp::new(&table, cq, NUMBERS[qp], DEPTH, &descriptors[qp], BUFFERS))
    };
    let mut qps = [create(&cq, 0), create(&cq, 1)];
    let mut model = Model::default();
    let mut in_device: Vec<(u16, Queue, u16, u64)> = vec![];
    let mut produced = 0u16;

    for (wr_id, step) in (u64::MAX - 1000..).zip(steps) {
        match step {
            Step::Post { qp, queue, buffers } => {
                let capacity = if queue == Queue::Send { DEPTH } else { DESCRIPTORS / BUFFERS };
                let posted = qps[qp].as_mut().unwrap().post(queue, wr_id, buffers);
                assert_eq!(posted.is_some(), model.outstanding(NUMBERS[qp], queue) < capacity);
                if let Some(id) = posted {
                    model.0.insert(wr_id, (NUMBERS[qp], queue, None));
                    in_device.push((NUMBERS[qp], queue, id, wr_id));
                }
            }
            Step::Complete { which, lane, status } => {
                let unread = produced.wrapping_sub(cq.lanes.consumed());
                if !in_device.is_empty() && u32::from(unread) < LANE_DEPTH {
                    let (number, queue, id, wr_id) =
                        in_device.swap_remove(which.index(in_device.len()));
                    cq.produce(lane, completion(number, queue, id, status));
                    produced += 1;
                    model.0.entry(wr_id).and_modify(|request| request.2 = Some(status));
                }
            }
            Step::Poll(limit) => {
                assert_eq!(cq.lanes.is_empty(), produced == cq.lanes.consumed());
                let (wcs, _) = cq.poll(limit);
                wcs.iter().for_each(|wc| model.deliver(wc));
                assert!(wcs.len() == limit || !model.has_unpolled());
            }
            // The device is left to complete the old requests, late.
            Step::Reset(qp) => {
                qps[qp].as_mut().unwrap().reset(&mut cq);
                model.discard(NUMBERS[qp]);
            }
            Step::Recreate(qp) => {
                qps[qp].take().unwrap().destroy(&mut cq);
                qps[qp] = create(&cq, qp);
                model.discard(NUMBERS[qp]);
            }
        }
    }
    cq.poll(entries.len()).0.iter().for_each(|wc| model.deliver(wc));
    assert!(!model.has_unpolled());
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn every_accepted_request_completes_exactly_once(
        lanes in 1..=3usize,
        steps in prop::collection::vec(step(), 0..400),
    ) {
        run(lanes, steps);
    }

    /// Random bytes would almost never name a QP, so most entries are real ones with a few bits
    /// changed, and many are duplicates.
    #[test]
    fn no_completion_bytes_duplicate_a_wr_id_or_lose_an_id(
        lanes in 1..=2usize,
        noise in prop::collection::vec(
            (any::<Index>(), prop::collection::vec(0..256usize, 0..3), any::<Option<[u64; 4]>>()),
            0..100,
        ),
    ) {
        let (table, entries, descriptors) = (QpTable::new(2, 2).unwrap(), memory(8), memory(4));
        let mut cq = Cq::new(&table, &entries, lanes);
        let mut qp = Qp::new(&table, &cq, 1, 4, &descriptors, 1);
        let (mut owed, mut seen, mut wr_ids) = (HashMap::new(), vec![], 1..);
        for (which, flips, garbage) in noise {
            for queue in [Queue::Send, Queue::Receive] {
                for wr_id in wr_ids.by_ref() {
                    let Some(id) = qp.post(queue, wr_id, 1) else { break };
                    owed.insert(wr_id, id);
                    seen.push(completion(1, queue, id, 0));
                }
            }
            prop_assert_eq!(owed.len(), 8);
            let mut words = garbage.filter(|words| words[3] % 4 == 0).unwrap_or(*which.get(&seen));
            flips.iter().for_each(|bit| words.as_mut_bytes()[bit / 8 % 8] ^= 1 << (bit % 8));
            cq.produce(which.index(2), words);
            for wc in cq.poll(2).0.iter().filter(|wc| wc.wr_id != 0) {
                prop_assert_eq!(owed.remove(&wc.wr_id), Some(words[0] as u16));
            }
        }
    }
}

#[test]
fn counters_wrap_at_sixteen_bits_with_completions_in_reverse() {
    let (table, entries, descriptors) = (QpTable::new(2, 2).unwrap(), memory(8), memory(4));
    let mut cq = Cq::new(&table, &entries, 1);
    let mut qp = Qp::new(&table, &cq, 1, 4, &descriptors, 1);
    for round in 0..22_000u64 {
        for queue in [Queue::Send, Queue::Receive] {
            let wr_ids = [round * 3, round * 3 + 1, round * 3 + 2];
            for id in wr_ids.map(|wr_id| qp.post(queue, wr_id, 1).unwrap()).into_iter().rev() {
                cq.produce(0, completion(1, queue, id, 0));
            }
            assert!(cq.poll(4).0.iter().rev().map(|wc| wc.wr_id).eq(wr_ids));
        }
    }
    assert_eq!(cq.lanes.consumed(), (22_000 * 6) as u16);
}

#[test]
fn a_completion_on_one_cq_cannot_end_another_cqs_request() {
    let (table, descriptors) = (QpTable::new(4, 2).unwrap(), memory(4));
    let entries = [memory(4), memory(4)];
    let (own, mut other) = (Cq::new(&table, &entries[0], 1), Cq::new(&table, &entries[1], 1));
    let mut qp = Qp::new(&table, &own, 1, 4, &descriptors, 1);
    other.produce(0, completion(1, Queue::Send, qp.post(Queue::Send, 5, 0).unwrap(), 0));
    assert_eq!(other.poll(1), (vec![], 1));
}

#[test]
fn a_place_is_held_until_its_qp_is_gone() {
    let table = QpTable::new(4, 2).unwrap();
    let place = table.claim(1).unwrap();
    assert_eq!(table.claim(5).err(), Some(Unavailable::InUse));
    place.set_leaving(true);
    assert_eq!(table.claim(1).err(), Some(Unavailable::Briefly));
    drop(place);
    assert!(table.claim(5).is_ok());
}

#[test]
fn a_cqs_key_is_reused_only_after_it_is_gone() {
    let table = QpTable::new(4, 100).unwrap();
    let mut readers: Vec<_> = std::iter::from_fn(|| table.reader()).collect();
    assert!(readers.len() >= 100);
    readers.swap_remove(70);
    readers.extend(table.reader());
    let keys: std::collections::HashSet<_> = readers.iter().map(|reader| reader.key()).collect();
    assert_eq!((keys.len(), table.reader().is_none()), (127, true));
}

#[test]
fn a_qp_of_any_depth_rejects_its_predecessors_completions() {
    let (table, entries, descriptors) = (QpTable::new(2, 2).unwrap(), memory(2), memory(1));
    let mut cq = Cq::new(&table, &entries, 1);
    let mut previous = None;
    for depth in [128, 64, 1, 16384, 16384, 2, 16384, 16384, 4096, 32768, 32768, 32768] {
        let mut qp = Qp::new(&table, &cq, 1, depth, &descriptors, 1);
        let ids: Vec<_> =
            (0..depth.min(256)).map(|_| qp.post(Queue::Send, 1, 0).unwrap()).collect();
        for id in previous.replace(ids).into_iter().flatten() {
            cq.produce(0, completion(1, Queue::Send, id, 0));
            assert_eq!(cq.poll(1), (vec![], 1), "id {id} at depth {depth}");
        }
        qp.destroy(&mut cq);
    }
}
