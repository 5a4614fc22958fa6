//! Seeded property tests. `PROPTEST_CASES` runs more cases.

use ferrule_abi::verbs::{QpState, QpType, Sge, WcStatus, WrOpcode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::rig::{DEPTH, End, GUARD, OK, Rig, target};

/// The bytes of each end that one request has to itself.
const LANE: u32 = 8192;
const REGION: u64 = LANE as u64 * DEPTH as u64;

fn opcode() -> impl Strategy<Value = WrOpcode> {
    (0..=6_u32).prop_map(WrOpcode)
}

/// Addresses around the region's two ends, and around the end of the address space.
fn address() -> impl Strategy<Value = u64> {
    let near = |edge: u64| (-24..24_i64).prop_map(move |step| edge.wrapping_add_signed(step));
    prop_oneof![near(GUARD), near(GUARD + REGION), near(0), any::<u64>()]
}

fn length() -> impl Strategy<Value = u32> {
    let region = REGION as u32;
    prop_oneof![0..32_u32, region - 24..region + 24, u32::MAX - 24..=u32::MAX]
}

fn connected(rig: &mut Rig, kind: QpType, peer_node: u16, psn: u32) -> (End, End) {
    let (mut a, mut b) = (rig.end(0, kind, REGION), rig.end(peer_node, kind, REGION));
    (a.attr.sq_psn, b.attr.rq_psn) = (psn, psn);
    rig.connect(&a, &b, QpState::RTS);
    rig.connect(&b, &a, QpState::RTS);
    (a, b)
}

fn guards_are_intact(end: &End) -> bool {
    let mut guard = [1; GUARD as usize];
    [0, GUARD + REGION].into_iter().all(|start| {
        end.memory.read_bytes(start as usize, &mut guard);
        guard == [0; GUARD as usize]
    })
}

fn config() -> ProptestConfig {
    let default = ProptestConfig::default();
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { default.cases } else { 64 };
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..default }
}

proptest! {
    #![proptest_config(config())]

    /// Requests complete once and in order. Those that succeed took effect exactly once, and only
    /// an exhausted retry count ends the run of successes.
    #[test]
    fn rc_is_reliable_under_loss(
        seed: u64,
        peer_node in 0..2_u16,
        psn in 0xff_ffc0..0x100_0000_u32,
        percent in 0..25_u32,
        drops in 1..60_u32,
        requests in vec((opcode(), 0..=LANE, any::<bool>()), 1..DEPTH as usize),
    ) {
        let mut rig = Rig::seeded("hfi1", seed);
        let (a, b) = connected(&mut rig, QpType::RC, peer_node, psn);
        // Once the rule is spent, a message that was begun packet by packet goes on in runs.
        rig.add_fault(&format!("drop rx probability={percent}% times={drops}"));
        let mut expected = Vec::new();
        for (id, &(opcode, length, waits)) in (0..).zip(&requests) {
            let lane = id * u64::from(LANE);
            let target = target(opcode, GUARD + lane, b.key);
            let (ours, theirs) = (a.bytes(lane, length), b.bytes(lane, length));
            let word: u64 = b.memory.read((GUARD + lane) as usize);
            let (length, ours, theirs) = match opcode {
                WrOpcode::RDMA_READ => (length, theirs.clone(), theirs),
                WrOpcode::ATOMIC_FETCH_AND_ADD => (8, word.to_ne_bytes().into(), word.wrapping_add(1).to_ne_bytes().into()),
                WrOpcode::ATOMIC_CMP_AND_SWP => (8, word.to_ne_bytes().into(), word.to_ne_bytes().into()),
                _ => (length, ours.clone(), ours),
            };
            let receives = (WrOpcode::RDMA_WRITE_WITH_IMM..=WrOpcode::SEND_WITH_IMM).contains(&opcode);
            expected.push((lane, length, ours, theirs, receives));
            rig.try_post(&a, id, opcode, target, &[a.sge(lane, length)]).unwrap();
            if waits {
                rig.host.now = rig.settle().unwrap_or(rig.host.now);
            }
            if receives {
                b.receive(id, b.sge(lane, LANE));
            }
        }
        rig.finish();

        let results = a.results();
        let done = results.iter().take_while(|&&(_, status)| status == OK).count() as u64;
        let status = |id: u64| match id.cmp(&done) {
            std::cmp::Ordering::Less => OK,
            std::cmp::Ordering::Equal => WcStatus::RETRY_EXC_ERR,
            std::cmp::Ordering::Greater => WcStatus::WR_FLUSH_ERR,
        };
        prop_assert_eq!(results, (0..requests.len() as u64).map(|id| (id, status(id))).collect::<Vec<_>>());
        prop_assert!((percent > 3 && drops > 7) || done == requests.len() as u64);
        let mut arrivals = b.results().into_iter();
        for (id, (lane, length, ours, theirs, receives)) in (0..done).zip(expected) {
            prop_assert!(a.bytes(lane, length) == ours && b.bytes(lane, length) == theirs, "request {}", id);
            if receives {
                prop_assert_eq!(arrivals.next(), Some((id, OK)));
            }
        }
    }

    #[test]
    fn no_request_reaches_outside_a_region(
        attempts in vec((opcode(), address(), length(), address(), length()), 16),
        reliable: bool,
        peer_node in 0..2_u16,
    ) {
        let mut rig = Rig::new("hfi1");
        let (a, b) = connected(&mut rig, if reliable { QpType::RC } else { QpType::UC }, peer_node, 0);
        let is_inside = |address: u64, length: u32| {
            length == 0 || address >= GUARD && u128::from(address) + u128::from(length) <= u128::from(GUARD + REGION)
        };
        for (opcode, local, length, remote, room) in attempts {
            b.receive(2, Sge { addr: remote, length: room, lkey: b.key.0 });
            let sge = Sge { addr: local, length, lkey: a.key.0 };
            let posted = rig.try_post(&a, 1, opcode, target(opcode, remote, b.key), &[sge]);
            prop_assert!(posted.is_err() || is_inside(local, length));
            rig.finish();
            if reliable && a.results() == [(1, OK)] && matches!(opcode, WrOpcode::RDMA_WRITE | WrOpcode::RDMA_READ) {
                prop_assert!(is_inside(remote, length));
            }
            prop_assert!(guards_are_intact(&a) && guards_are_intact(&b));
            for (end, peer) in [(&a, &b), (&b, &a)] {
                rig.set_state(end, QpState::ERR);
                rig.set_state(end, QpState::RESET);
                rig.connect(end, peer, QpState::RTS);
            }
        }
    }

    #[test]
    fn scribbled_rings_harm_only_their_owner(
        rounds in vec((vec((any::<bool>(), 0..48_usize, prop_oneof![0..40_u32, any::<u32>()]), 8), opcode()), 12),
    ) {
        let mut rig = Rig::new("hfi1");
        let (peer, scribbler) = connected(&mut rig, QpType::RC, 0, 0);
        let (a, b) = connected(&mut rig, QpType::RC, 0, 0);
        let untouched = b.bytes(8, REGION as u32 - 8);
        for (stores, opcode) in rounds {
            scribbler.receive(1, scribbler.sge(0, 8));
            for (in_cq, word, value) in stores {
                // Half of the stores go to the head and the tail.
                let word = if word < 24 { word % 2 } else { word - 22 };
                (if in_cq { &scribbler.cq_ring } else { &scribbler.recv_ring }).store_u32(4 * word, value);
            }
            rig.post(2, opcode, &peer, &scribbler, 8);
            rig.post(3, WrOpcode::RDMA_READ, &scribbler, &peer, 8);
            b.receive(4, b.sge(0, 8));
            rig.post(5, WrOpcode::SEND, &a, &b, 8);
            rig.settle();
            prop_assert_eq!((a.results(), b.results()), (vec![(5, OK)], vec![(4, OK)]));
            for (end, other) in [(&peer, &scribbler), (&scribbler, &peer)] {
                rig.set_state(end, QpState::ERR);
                rig.settle();
                rig.set_state(end, QpState::RESET);
                rig.connect(end, other, QpState::RTS);
            }
            prop_assert_eq!(peer.results().len(), 1);
        }
        let resized = rig.call(&scribbler, |driver, call| driver.resize_cq(call, scribbler.cq, 300));
        prop_assert_eq!(resized, Ok(300));
        prop_assert!(guards_are_intact(&scribbler) && b.bytes(8, REGION as u32 - 8) == untouched);
    }
}
