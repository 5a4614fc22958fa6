//! Random histories against a reference model: every accepted request completes exactly once with
//! its own `wr_id`, unless RESET or destruction discards it, and nothing else ever does.

use std::collections::HashMap;

use ferrule_abi::verbs::{Wc, WcOpcode};
use proptest::prelude::*;
use proptest::sample::Index;
use zerocopy::IntoBytes;

use super::rig::{Cq, Qp, with_status};
use crate::queue::cqe::Queue;
use crate::queue::sub_cq::Backlog;

/// They are on different pages of the QP table.
const NUMBERS: [u16; 2] = [1, 0x8001];
const SENDS: u32 = 4;
const RECEIVES: u32 = 5;
const SUB_CQ_DEPTH: u32 = 32;

#[derive(Clone, Debug)]
enum Step {
    Post { qp: usize, queue: Queue, buffers: usize },
    Complete { which: Index, sub_cq: usize, status: u8 },
    Poll(usize),
    Reset(usize),
    Recreate(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let queue = prop_oneof![Just(Queue::Send), Just(Queue::Receive)];
    let status = prop_oneof![4 => Just(0), 1 => any::<u8>()];
    prop_oneof![
        20 => (0..2usize, queue, 0..=3usize)
            .prop_map(|(qp, queue, buffers)| Step::Post { qp, queue, buffers }),
        16 => (any::<Index>(), 0..4usize, status)
            .prop_map(|(which, sub_cq, status)| Step::Complete { which, sub_cq, status }),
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

fn run(sub_cqs: usize, steps: Vec<Step>) {
    let mut cq = Cq::new(sub_cqs, SUB_CQ_DEPTH);
    let mut qps = NUMBERS.map(|number| Qp::new(&cq, number, SENDS, RECEIVES));
    let (mut model, mut in_device) = (Model::default(), vec![]);

    for (wr_id, step) in (u64::MAX - 1000..).zip(steps) {
        match step {
            Step::Post { qp, queue, buffers } => {
                let capacity = if queue == Queue::Send { SENDS } else { RECEIVES };
                let posted = qps[qp].post(queue, wr_id, buffers);
                assert_eq!(posted.is_some(), model.outstanding(NUMBERS[qp], queue) < capacity);
                if let Some(cqe) = posted {
                    model.0.insert(wr_id, (NUMBERS[qp], queue, None));
                    in_device.push((cqe, wr_id));
                }
            }
            Step::Complete { which, sub_cq, status } => {
                if !in_device.is_empty() && u32::from(cq.unread()) < SUB_CQ_DEPTH {
                    let (cqe, wr_id) = in_device.swap_remove(which.index(in_device.len()));
                    cq.produce(sub_cq, with_status(cqe, status));
                    model.0.entry(wr_id).and_modify(|request| request.2 = Some(status));
                }
            }
            Step::Poll(0) => cq.take_quickly().iter().for_each(|wc| model.deliver(wc)),
            Step::Poll(limit) => {
                let several_empty = cq.completions.sub_cqs.are_several_and_empty();
                assert_eq!(cq.peek() == Backlog::Empty || several_empty, cq.unread() == 0);
                let (wcs, _) = cq.poll(limit);
                wcs.iter().for_each(|wc| model.deliver(wc));
                assert!(wcs.len() == limit || !model.has_unpolled());
            }
            // The device is left to complete the old requests, late.
            Step::Reset(qp) => {
                qps[qp].reset(&cq);
                model.discard(NUMBERS[qp]);
            }
            // The successor comes before its predecessor has gone.
            Step::Recreate(qp) => {
                qps[qp] = Qp::new(&cq, NUMBERS[qp], SENDS, RECEIVES);
                model.discard(NUMBERS[qp]);
            }
        }
    }
    cq.poll(usize::MAX).0.iter().for_each(|wc| model.deliver(wc));
    assert!(!model.has_unpolled());
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn every_accepted_request_completes_exactly_once(
        sub_cqs in 1..=3usize,
        steps in prop::collection::vec(step(), 0..400),
    ) {
        run(sub_cqs, steps);
    }

    /// Random bytes would almost never name a QP, so most entries are real ones with a few bits
    /// changed, and many are duplicates.
    #[test]
    fn no_completion_bytes_duplicate_a_wr_id_or_lose_an_id(
        sub_cqs in 1..=2usize,
        noise in prop::collection::vec(
            (any::<Index>(), prop::collection::vec(0..256usize, 0..3), any::<Option<[u64; 4]>>()),
            0..100,
        ),
    ) {
        let mut cq = Cq::new(sub_cqs, 4);
        let mut qp = Qp::new(&cq, 1, 4, 4);
        let (mut owed, mut seen, mut wr_ids) = (HashMap::new(), vec![], 1..);
        for (which, flips, garbage) in noise {
            for queue in [Queue::Send, Queue::Receive] {
                for wr_id in wr_ids.by_ref() {
                    let Some(cqe) = qp.post(queue, wr_id, 1) else { break };
                    owed.insert(wr_id, cqe[0] as u16);
                    seen.push(cqe);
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
    let mut cq = Cq::new(1, 8);
    let mut qp = Qp::new(&cq, 1, 4, 4);
    for round in 0..22_000u64 {
        for queue in [Queue::Send, Queue::Receive] {
            let wr_ids = [round * 3, round * 3 + 1, round * 3 + 2];
            let cqes = wr_ids.map(|wr_id| qp.post(queue, wr_id, 1).unwrap());
            cqes.into_iter().rev().for_each(|cqe| cq.produce(0, cqe));
            assert!(cq.poll(4).0.iter().rev().map(|wc| wc.wr_id).eq(wr_ids));
        }
    }
    assert_eq!(cq.completions.sub_cqs.consumed(), (22_000 * 6) as u16);
}

#[test]
fn a_completion_on_one_cq_cannot_end_another_cqs_request() {
    let (own, mut other) = (Cq::new(1, 4), Cq::new(1, 4));
    let mut qp = Qp::new(&own, 1, 4, 4);
    other.produce(0, qp.post(Queue::Send, 5, 0).unwrap());
    assert_eq!(other.poll(1), (vec![], 1));
}

#[test]
fn a_qp_that_is_merely_dropped_is_out_of_the_pollers_reach() {
    let mut cq = Cq::new(1, 4);
    let cqe = Qp::new(&cq, 1, 4, 4).post(Queue::Send, 5, 0).unwrap();
    cq.produce(0, cqe);
    assert_eq!(cq.poll(1), (vec![], 1));
    assert!(cq.completions.is_untidy());
    cq.completions.tidy();
    assert!(!cq.completions.is_untidy());
}

/// At this depth a QP shares one id with its successor.
#[test]
fn a_qp_that_is_being_destroyed_does_not_get_its_successors_completion() {
    let mut cq = Cq::new(1, 4);
    let mut old = Qp::new(&cq, 1, 32768, 1);
    let cqes: Vec<_> = (0..32768).map(|_| old.post(Queue::Send, 5, 0).unwrap()).collect();
    cq.produce(0, cqes[0]);
    assert_eq!(cq.take_quickly().unwrap().wr_id, 5);
    old.rows[0].end();
    let mut new = Qp::new(&cq, 1, 32768, 1);
    cq.produce(0, new.post(Queue::Send, 6, 0).filter(|cqe| cqes.contains(cqe)).unwrap());
    assert_eq!(cq.take_quickly().unwrap().wr_id, 6);
}

/// Each generation leaves a completion in the CQ, so some have the very id of the last one's request.
#[test]
fn an_entry_left_in_the_cq_ends_no_later_request_however_often_its_id_comes_round() {
    for (sub_cqs, by_reset) in [(1, true), (1, false), (2, true), (2, false)] {
        let mut cq = Cq::new(sub_cqs, 8);
        let (mut qp, mut left) = (Qp::new(&cq, 1, 16384, 1), vec![]);
        for generation in 0..7 {
            left.push(qp.post(Queue::Send, generation, 0).unwrap());
            cq.produce(generation as usize, left[generation as usize]);
            if by_reset { qp.reset(&cq) } else { qp = Qp::new(&cq, 1, 16384, 1) }
        }
        let fresh = qp.post(Queue::Send, 77, 0).unwrap();
        assert!(left.contains(&fresh));
        assert_eq!(cq.poll(8), (vec![], if by_reset { 0 } else { 7 }));
        cq.produce(0, fresh);
        assert_eq!(cq.poll(8).0[0].wr_id, 77);
    }
}

#[test]
fn a_qp_of_any_depth_rejects_its_predecessors_late_completions() {
    let (mut cq, mut previous) = (Cq::new(1, 2), None);
    for depth in [128, 64, 1, 16384, 16384, 2, 16384, 16384, 4096, 32768, 32768, 32768] {
        let mut qp = Qp::new(&cq, 1, depth, 1);
        let cqes: Vec<_> =
            (0..depth.min(256)).map(|_| qp.post(Queue::Send, 1, 0).unwrap()).collect();
        for cqe in previous.replace(cqes).into_iter().flatten() {
            cq.produce(0, cqe);
            assert_eq!(cq.poll(1), (vec![], 1), "{cqe:x?} at depth {depth}");
        }
    }
}
