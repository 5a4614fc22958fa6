//! A client that writes anything at all to its rings harms only itself.
//!
//! `PROPTEST_CASES` lengthens the run, and `PROPTEST_RNG_SEED` changes it.

use std::time::Duration;

use ferrule_abi::efa::io::{Op, TxMeta};
use ferrule_abi::efa::status::{self, OK};
use ferrule_abi::verbs::QpState;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::IntoBytes;

use super::rig::{Client, DEPTH, GUARD, IOVA, REGION, Wqe, connected};
use crate::models::efa::device::QpSpec;
use crate::models::efa::device::Transport::Srd;

const END: u64 = IOVA + REGION as u64;

fn config() -> ProptestConfig {
    let default = ProptestConfig::default();
    let rng_seed =
        if default.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { default.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..default }
}

/// A valid request, with a buffer moved to an edge and then some bytes overwritten. Wholly random
/// bytes would seldom get past the first check.
#[derive(Clone, Debug)]
struct Mutation {
    op: Op,
    length: u32,
    addresses: [u64; 2],
    bytes: Vec<(usize, u8)>,
}

fn mutation() -> impl Strategy<Value = Mutation> {
    let op = prop_oneof![Just(Op::Send), Just(Op::RdmaRead), Just(Op::RdmaWrite)];
    let length = prop_oneof![8 => 0..64u32, 1 => u32::MAX - 64.., 1 => any::<u32>()];
    let address = || prop_oneof![IOVA - 8..IOVA + 64, END - 96..END + 8, u64::MAX - 64..];
    let bytes = vec((0..size_of::<Wqe>(), any::<u8>()), 0..3);
    (op, length, [address(), address()], bytes)
        .prop_map(|(op, length, addresses, bytes)| Mutation { op, length, addresses, bytes })
}

impl Mutation {
    fn wqe(&self, a: &Client, b: &Client) -> Wqe {
        let mut wqe = if self.op == Op::Send {
            a.send(0, self.length)
        } else {
            a.rdma(0, self.op, b, self.length)
        };
        [wqe.buffers[0].address, wqe.buffers[1].address] = self.addresses;
        self.bytes.iter().for_each(|&(offset, byte)| wqe.as_mut_bytes()[offset] = byte);
        wqe
    }
}

/// Marks both edges of a region and what lies beyond them, so that a stray read shows as well.
fn mark_edges(client: &Client) {
    client.memory.write(0, &[0xff_u8; GUARD]);
    client.memory.write(GUARD, &[1_u8; 256]);
    client.memory.write(GUARD + REGION - 256, &[1_u8; 256]);
    client.memory.write(GUARD + REGION, &[0xff_u8; GUARD]);
}

fn guards_are_intact(client: &Client) -> bool {
    [0, GUARD + REGION]
        .iter()
        .all(|&offset| client.memory.read::<[u8; GUARD]>(offset) == [0xff; GUARD])
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_wqe_completes_once_and_stays_inside_the_regions(mutations in vec(mutation(), 1..40)) {
        let (mut rig, mut a, mut b) = connected(Srd, &["retransmits=1"]);
        [&a, &b].into_iter().for_each(mark_edges);
        b.post_receive(0, 64);
        for mutation in &mutations {
            let mut wqe = mutation.wqe(&a, &b);
            wqe.meta.ctrl2 |= TxMeta::CTRL2_COMPLETION;
            a.post(wqe);
            let completions = rig.completions(&mut a);
            prop_assert!(matches!(completions[..], [(id, code)] if id == wqe.meta.req_id && status::find(code).is_some()), "{completions:?}");
            if !b.drain().is_empty() {
                b.post_receive(0, 64);
            }
            rig.enter(&a, QpState::RTS);
        }
        prop_assert!(guards_are_intact(&a) && guards_are_intact(&b));
        let has_inline_data = mutations.iter().any(|one| one.bytes.iter().any(|&(offset, _)| offset == 2));
        let edges = [&a, &b].map(|client| [client.bytes(0, 256), client.bytes(REGION - 256, 256)].concat());
        prop_assert!(has_inline_data || !edges.concat().contains(&0xff), "a guard was read");
    }

    #[test]
    fn garbage_in_rings_and_doorbells_leaves_other_clients_alone(
        is_wide: bool,
        rounds in vec((vec(any::<u8>(), DEPTH as usize * 64), [0..40u32, 0..40u32], any::<u32>()), 1..4),
    ) {
        let (mut rig, mut a, mut b) = connected(Srd, &["min_sq_depth=0"]);
        let mut vandal = rig.client(1, Srd);
        if is_wide {
            rig.adapter(&vandal).destroy_qp(vandal.qpn).unwrap();
            let spec = QpSpec { send_depth: DEPTH / 2, ..vandal.qp_spec(Srd) };
            vandal.qpn = rig.adapter(&vandal).create_qp(spec).unwrap().qpn;
        }
        let mut caller = rig.client(0, Srd);
        rig.aim(&mut vandal, &a);
        rig.aim(&mut caller, &vandal);
        for (bytes, doorbells, cq_doorbell) in rounds {
            rig.enter(&vandal, QpState::RTS);
            vandal.send_ring.write_bytes(0, &bytes);
            vandal.recv_ring.write_bytes(0, &bytes[..vandal.recv_ring.len()]);
            vandal.doorbells.write(0, &[doorbells[0], doorbells[1], cq_doorbell]);
            caller.post_send(0, 8);
            b.post_receive(1, 8);
            a.post_send(2, 8);
            rig.run_for(Duration::from_millis(10));
            prop_assert_eq!((a.drain(), b.drain()), (vec![(2, OK)], vec![(1, OK)]));
        }
        prop_assert_eq!(rig.state(&caller), QpState::RTS);
    }
}
