//! The runs, and what must hold once each has come to rest.

use std::time::Duration;

use ferrule_abi::verbs::{
    Access, EventType, QpAttrMask as Mask, QpState, SendFlags, WcStatus, WrOpcode,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::model::{REGION, key};
use super::network::Task;
use super::world::{ALL_RIGHTS, Traits, Work, World};
use crate::timer::rnr_delay;
use crate::wire::{self, Body, SEGMENT};
use crate::{RECEIVE_SLOTS, Reason, SLOT_SIZE};

const LONGEST: u32 = 30_000;
const LONG_ENOUGH: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
enum Action {
    Post(Work),
    PostReceive,
    /// Device steps, as for [`World::step`].
    Step(Vec<usize>, Option<bool>),
    Pass(u64),
    Drain,
    Fail,
    Kill,
    Cut,
    Reconnect,
    /// Changes bytes of a message on its way, and perhaps its length.
    Corrupt(usize, Vec<(usize, u8)>, Option<usize>),
}

fn work(faulty: u32) -> impl Strategy<Value = Work> {
    let opcode = prop_oneof![3 => Just(0), 2 => Just(4), 6 => 0..7u32].prop_map(WrOpcode);
    let edges = select(vec![0, 1, SEGMENT, SEGMENT + 1, 4 * SEGMENT, 4 * SEGMENT + 1]);
    let length = prop_oneof![0..120u32, edges, 0..LONGEST, 4 * SEGMENT..5 * SEGMENT];
    let rkey = prop_oneof![60 => Just(key::TARGET), 15 => Just(key::ALIAS), faulty * 2 => select(vec![key::READ_ONLY, key::UNKNOWN])];
    let bad_lkey = prop_oneof![80 => Just(false), faulty => Just(true)];
    (opcode, (0..16u32).prop_map(SendFlags), length, any::<[u32; 3]>(), rkey, bad_lkey).prop_map(
        |(opcode, flags, length, places, rkey, has_bad_lkey)| Work {
            opcode,
            flags,
            length,
            places,
            rkey,
            has_bad_lkey,
        },
    )
}

/// What leaves a connection standing, unless it is `faulty`.
fn traffic(faulty: u32) -> impl Strategy<Value = Action> {
    prop_oneof![
        10 => work(faulty).prop_map(Action::Post),
        4 => Just(Action::PostReceive),
        14 => vec(0..1000usize, 1..12).prop_map(|picks| Action::Step(picks, None)),
        2 => (vec(0..1000usize, 1), any::<bool>()).prop_map(|(picks, lands)| Action::Step(picks, Some(lands))),
        3 => (0..2000u64).prop_map(Action::Pass),
        1 => Just(Action::Drain),
    ]
}

fn traits(rights: Vec<Access>, rnr_retry: Vec<u8>) -> impl Strategy<Value = [Traits; 2]> {
    let transfers = select(vec![Access(0), Access::REMOTE_READ, Access(6), Access(6), Access(6)]);
    prop::array::uniform2((transfers, select(rights), select(rnr_retry), 1..60u32).prop_map(
        |(transfers, rights, rnr_retry, headroom)| Traits {
            transfers,
            rights,
            rnr_retry,
            headroom,
        },
    ))
}

fn script(action: impl Strategy<Value = Action>) -> impl Strategy<Value = Vec<(usize, Action)>> {
    vec((0..2usize, action), 0..250)
}

fn act(world: &mut World, end: usize, action: Action) {
    let state = world.ends[end].connection.state();
    match action {
        Action::Post(work) => world.post(end, work),
        Action::PostReceive => world.ends[end].post_receive(LONGEST),
        Action::Step(picks, loss) => picks.into_iter().for_each(|pick| world.step(end, pick, loss)),
        Action::Pass(micros) => world.pass(Duration::from_micros(micros)),
        Action::Drain if state == QpState::RTS => {
            world.ends[end].modify(QpState::SQD, Mask::empty())
        }
        Action::Drain if state == QpState::SQD => {
            world.ends[end].modify(QpState::RTS, Mask::empty())
        }
        Action::Fail if state != QpState::RESET => {
            world.ends[end].modify(QpState::ERR, Mask::empty())
        }
        Action::Drain | Action::Fail => {}
        Action::Kill => world.kill(end),
        Action::Cut => world.link_is_up = false,
        Action::Reconnect => {
            world.reset(&[0, 1]);
            world.link_is_up = true;
            for end in [end, 1 - end] {
                world.ends[end].program.round += 1;
                world.connect(end);
            }
        }
        Action::Corrupt(pick, changes, length) => {
            let tasks = &mut world.ends[end].device.tasks;
            let index = pick % tasks.len().max(1);
            if let Some(Task::Send { bytes, .. }) = tasks.get_mut(index) {
                bytes.resize(length.unwrap_or(bytes.len()), 0);
                for (at, bits) in changes {
                    bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= bits);
                }
            }
        }
    }
}

/// Plays a script, posts all that its requests need, and waits.
fn play(world: &mut World, script: Vec<(usize, Action)>, seed: usize) {
    script.into_iter().for_each(|(end, action)| act(world, end, action));
    for end in 0..2 {
        if world.ends[end].connection.state() == QpState::SQD {
            act(world, end, Action::Drain);
        }
        (0..64).for_each(|_| act(world, end, Action::PostReceive));
    }
    world.settle(seed, LONG_ENOUGH);
}

fn assert_all_have_ended(world: &mut World) {
    for end in &mut world.ends {
        assert!(
            end.connection.send_queue().is_none_or(|queue| queue.is_empty()),
            "4, 5: a request hangs"
        );
        if end.connection.state() == QpState::ERR {
            assert!(end.program.unfinished_receives.is_empty(), "7: a receive was not flushed");
            assert!(end.device.qkey.is_none(), "7: the link runs in ERR");
        }
    }
}

fn config() -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(64, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn reordering_delay_and_loss_change_no_result(
        traits in traits(vec![ALL_RIGHTS], vec![7]), script in script(traffic(0)), seed: usize,
    ) {
        let mut world = World::connected(traits);
        play(&mut world, script, seed);
        assert_all_have_ended(&mut world);
        for (end, peer) in [(0, 1), (1, 0)].map(|(end, peer)| (&world.ends[end], &world.ends[peer])) {
            prop_assert_eq!((end.connection.state(), &end.program.reasons), (QpState::RTS, &vec![]));
            prop_assert!(end.expected[0] == peer.program.target && end.expected[1] == end.program.sink);
            prop_assert_eq!(end.device.posted.len(), RECEIVE_SLOTS);
        }
    }

    #[test]
    fn a_bad_request_fails_with_rcs_status_after_all_before_it_have_succeeded(
        traits in traits(vec![ALL_RIGHTS, ALL_RIGHTS, Access(0xc), Access(0xa), Access(6)], vec![7]),
        mut script in script(traffic(2)),
        seed: usize,
    ) {
        // A QP that has failed repeats nothing, so a refusal that is lost becomes a timeout.
        script.retain(|(end, action)| *end == 0 || !matches!(action, Action::Post(_) | Action::Step(_, Some(_))));
        let mut world = World::connected(traits);
        play(&mut world, script, seed);
        assert_all_have_ended(&mut world);
        let program = &world.ends[0].program;
        let first_fault = program.own.borrow().iter().enumerate().find_map(|(id, it)| Some((id, it.fault?)));
        prop_assert_eq!(program.send_error, first_fault);
        let is_remote = first_fault.is_some_and(|(_, status)| status != WcStatus::LOC_PROT_ERR);
        prop_assert_eq!(world.ends[1].connection.state() == QpState::ERR, is_remote);
    }

    #[test]
    fn errors_resets_and_lost_peers_end_every_request_and_spoil_no_later_connection(
        traits in traits(vec![ALL_RIGHTS], vec![0, 2, 7, 7, 7]),
        script in script(prop_oneof![
            100 => traffic(1),
            1 => select(vec![Action::Fail, Action::Kill, Action::Cut]),
            2 => Just(Action::Reconnect),
        ]),
        seed: usize,
    ) {
        let mut world = World::connected(traits);
        play(&mut world, script, seed);
        assert_all_have_ended(&mut world);
    }

    #[test]
    fn nonsense_from_the_peer_at_worst_fails_the_connection(
        traits in traits(vec![ALL_RIGHTS, Access::REMOTE_READ], vec![2]),
        script in script(prop_oneof![
            6 => traffic(0),
            1 => (any::<usize>(), vec((0..56usize, any::<u8>()), 0..3), prop::option::weighted(0.2, prop_oneof![0..70usize, 0..=SLOT_SIZE]))
                .prop_map(|(pick, changes, length)| Action::Corrupt(pick, changes, length)),
        ]),
    ) {
        let mut world = World::connected(traits);
        let untouched = world.ends[0].program.target.clone();
        world.ends.iter_mut().for_each(|end| end.program.peer_is_wild = true);
        script.into_iter().for_each(|(end, action)| act(&mut world, end, action));
        (0..2).for_each(|end| act(&mut world, end, Action::Fail));
        world.settle(1, LONG_ENOUGH);
        assert_all_have_ended(&mut world);
        for end in world.ends.iter().filter(|end| end.traits.rights == Access::REMOTE_READ) {
            prop_assert!(end.program.target == untouched);
        }
    }

    #[test]
    fn whatever_is_decoded_lies_within_its_message(
        messages in vec((vec(prop_oneof![3 => Just(0u8), 2 => 0..9u8, 1 => any::<u8>()], 0..80), 0..9u8, any::<bool>()), 200),
    ) {
        for (mut bytes, kind, is_full) in messages {
            bytes.splice(..0, [wire::VERSION, kind]);
            if is_full {
                bytes.resize(wire::REQUEST_PAYLOAD + SEGMENT as usize, 0);
            }
            match wire::decode(&bytes) {
                Some((_, Body::Reply(size))) => prop_assert_eq!(wire::REPLY_PAYLOAD + size as usize, bytes.len()),
                Some((_, Body::Request(part))) => {
                    prop_assert!(part.size <= SEGMENT);
                    prop_assert!(part.segment.offset.get() + part.size <= part.segment.length.get());
                    prop_assert!(kind > 4 || wire::REQUEST_PAYLOAD + part.size as usize == bytes.len());
                }
                Some(_) => {}
                None => prop_assert!(bytes.len() < wire::REPLY_PAYLOAD),
            }
        }
    }
}

/// Posts one request on the first end, waits, and returns its error.
fn outcome(world: &mut World, opcode: WrOpcode, length: u32) -> Option<WcStatus> {
    world.post(0, Work::new(opcode, length));
    world.settle(1, LONG_ENOUGH);
    assert!(world.ends[0].program.unfinished_sends.is_empty());
    world.ends[0].program.send_error.map(|(_, status)| status)
}

#[test]
fn a_peer_that_is_not_ready_is_tried_for_as_long_as_the_attributes_say() {
    let mut world = World::new([Traits::PLAIN; 2]);
    world.connect(0);
    world.post(0, Work::new(WrOpcode::RDMA_WRITE, 8));
    world.settle(1, Duration::from_millis(450));
    world.connect(1);
    assert_eq!(outcome(&mut world, WrOpcode::RDMA_READ, 8), None);

    let mut world = World::new([Traits::PLAIN; 2]);
    world.connect(0);
    assert_eq!(outcome(&mut world, WrOpcode::SEND, 8), Some(WcStatus::RETRY_EXC_ERR));
    assert_eq!(world.ends[0].program.reasons, [Reason::NeverAnswered]);
    // Eight timeouts of 67 ms, and then no more than a pause.
    assert!((537..800).contains(&world.now.as_millis()), "{:?}", world.now);
}

#[test]
fn a_peer_whose_process_is_stopped_gets_ten_seconds() {
    let mut world = World::connected([Traits::PLAIN; 2]);
    assert_eq!(outcome(&mut world, WrOpcode::RDMA_WRITE, 8), None);
    world.post(0, Work::new(WrOpcode::RDMA_WRITE, 8));
    while world.ends[0].program.send_error.is_none() {
        world.step(0, 1, None);
        world.pass(Duration::from_millis(1));
    }
    assert_eq!(world.ends[0].program.reasons, [Reason::Silent]);
    assert_eq!(world.now.as_secs(), 10);
}

#[test]
fn a_send_that_ran_out_of_rnr_retries_never_arrives() {
    let mut world = World::connected([Traits { rnr_retry: 3, ..Traits::PLAIN }; 2]);
    assert_eq!(outcome(&mut world, WrOpcode::SEND, 8), Some(WcStatus::RNR_RETRY_EXC_ERR));
    assert_eq!(world.now, 3 * Duration::from_micros(640));
    world.ends[1].post_receive(8);
    world.settle(1, LONG_ENOUGH);
    assert_eq!(world.ends[1].program.unfinished_receives, [0]);
    assert_eq!(world.ends[1].connection.state(), QpState::RTS);
}

#[test]
fn rnr_delays_are_infinibands() {
    let micros = [(0, 655_360), (9, 240), (10, 320), (13, 960), (14, 1280), (31, 491_520)];
    for (code, delay) in micros {
        assert_eq!(rnr_delay(code), Duration::from_micros(delay), "{code}");
    }
}

#[test]
fn a_short_receive_fails_both_ends_and_is_left_unwritten() {
    let mut world = World::connected([Traits::PLAIN; 2]);
    world.ends[1].post_receive(9000);
    assert_eq!(outcome(&mut world, WrOpcode::SEND, 9001), Some(WcStatus::REM_INV_REQ_ERR));
    assert!(world.ends[1].program.has_failed && world.ends[1].program.buffers[0] == [0; 9000]);
}

#[test]
fn large_requests_overlap_unless_their_ranges_do() {
    for opcode in [WrOpcode::RDMA_WRITE, WrOpcode::RDMA_READ] {
        for (second, at_once) in [(REGION / 2, 4), (8, 2)] {
            let mut world = World::connected([Traits::PLAIN; 2]);
            assert_eq!(outcome(&mut world, opcode, 8), None);
            for place in [0, second] {
                world.post(0, Work { places: [0, place, place], ..Work::new(opcode, 20_000) });
            }
            assert_eq!(world.ends[0].device.transfers_started, at_once, "{opcode}");
        }
    }
}

#[test]
fn one_end_can_be_reset_and_connected_again_while_the_other_stays() {
    let mut world = World::connected([Traits::PLAIN; 2]);
    for _ in 0..3 {
        world.post(1, Work::new(WrOpcode::RDMA_WRITE, 8));
        assert_eq!(outcome(&mut world, WrOpcode::RDMA_WRITE, 20_000), None);
        world.reset(&[0]);
        world.connect(0);
        assert_eq!(outcome(&mut world, WrOpcode::RDMA_READ, 8), None);
    }
    assert_eq!(world.ends[1].program.send_error, None);
}

#[test]
fn a_large_write_stays_out_of_a_later_connection_with_the_same_attributes() {
    for is_under_way in [false, true] {
        let mut world = World::connected([Traits::PLAIN; 2]);
        assert_eq!(outcome(&mut world, WrOpcode::RDMA_WRITE, 8), None);
        if is_under_way {
            world.post(0, Work::new(WrOpcode::RDMA_WRITE, 20_000));
        }
        for _ in 0..2 {
            world.reset(&[1]);
            world.ends[1].program.round += 1;
            world.connect(1);
        }
        let untouched = world.ends[1].program.target.clone();
        let status = outcome(&mut world, WrOpcode::RDMA_WRITE, 20_000);
        assert_eq!(status, Some(WcStatus::RETRY_EXC_ERR));
        assert!(world.ends[1].program.target == untouched);
    }
}

#[test]
fn a_right_that_is_taken_away_is_missed_by_large_requests_too() {
    let mut world = World::connected([Traits::PLAIN; 2]);
    assert_eq!(outcome(&mut world, WrOpcode::RDMA_WRITE, 20_000), None);
    world.ends[1].traits.rights = Access::REMOTE_READ;
    world.ends[1].modify(QpState::RTS, Mask::ACCESS_FLAGS);
    world.settle(1, LONG_ENOUGH);
    assert_eq!(outcome(&mut world, WrOpcode::RDMA_WRITE, 20_000), Some(WcStatus::REM_INV_REQ_ERR));
    assert_eq!(world.ends[1].program.events, [EventType::QP_REQ_ERR]);
}

/// Lets both devices work, and has `change` see every message that `end` sends.
fn tamper(world: &mut World, end: usize, change: impl Fn(&mut [u8])) {
    for turn in 0..100 {
        if let Some(Task::Send { bytes, .. }) = world.ends[end].device.tasks.first_mut() {
            change(bytes);
        }
        world.step(turn % 2, 0, None);
        world.ends[turn % 2].run();
    }
}

#[test]
fn a_peer_of_another_version_is_named() {
    let mut world = World::connected([Traits::PLAIN; 2]);
    world.post(0, Work::new(WrOpcode::RDMA_WRITE, 8));
    tamper(&mut world, 1, |message| message[0] = 9);
    assert_eq!(world.ends[0].program.send_error, Some((0, WcStatus::RETRY_EXC_ERR)));
    assert_eq!(world.ends[0].program.reasons, [Reason::Version(9)]);
}

#[test]
fn a_message_of_no_known_kind_fails_the_connection() {
    let mut world = World::connected([Traits::PLAIN; 2]);
    assert_eq!(outcome(&mut world, WrOpcode::RDMA_WRITE, 8), None);
    world.post(0, Work::new(WrOpcode::RDMA_WRITE, 8));
    tamper(&mut world, 0, |message| message[1] = 99);
    assert_eq!(world.ends[1].program.reasons, [Reason::Nonsense]);
    assert_eq!(world.ends[0].program.send_error, Some((1, WcStatus::REM_INV_REQ_ERR)));
}
