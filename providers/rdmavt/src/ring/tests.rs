//! Both rings against a plain queue, with the test playing the kernel.

use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use std::collections::VecDeque;

use ferrule_abi::rdmavt::recv_slot_bytes;
use ferrule_abi::verbs::{self, Sge, Wc, WcStatus};
use ferrule_core::Errno;
use ferrule_core::boundary::RecvWr;
use ferrule_core::mapping::Mapping;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::memory::Ring;
use super::{CompletionRing, ReceiveRing};

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Enters a completion as the kernel does, unless the ring is full.
fn complete(ring: &Ring, wc: Wc) -> bool {
    let head = ring.indexes().head.load(Relaxed);
    let next = (head + 1) % ring.slots;
    let room = next != ring.indexes().tail.load(Relaxed);
    if room {
        // SAFETY: a slot of the ring.
        unsafe { ring.entries().cast::<Wc>().add(head as usize).write(wc) };
        ring.indexes().head.store(next, Relaxed);
    }
    room
}

/// Takes a receive as the kernel does.
fn consume(ring: &Ring, max_sge: u32) -> Option<(u64, Vec<Sge>)> {
    let tail = ring.indexes().tail.load(Relaxed);
    if tail == ring.indexes().head.load(Relaxed) {
        return None;
    }
    ring.indexes().tail.store((tail + 1) % ring.slots, Relaxed);
    // SAFETY: a slot of the ring: an id, a count at byte 8, and SGEs from byte 16.
    unsafe {
        let slot = ring.entries().add(tail as usize * recv_slot_bytes(max_sge));
        let sges = core::slice::from_raw_parts(slot.add(16).cast(), slot.add(8).read().into());
        Some((slot.cast::<u64>().read(), sges.to_vec()))
    }
}

fn sges(wr_id: u64, count: i32) -> Vec<Sge> {
    (0..count).map(|index| Sge { addr: wr_id << 8, length: index as u32, lkey: !0 }).collect()
}

/// Posts one receive for each count, with ids from `first_id`. Returns the refusal, if any.
fn post(ring: &mut ReceiveRing, first_id: u64, counts: &[i32]) -> Option<(Errno, u64)> {
    let mut buffers: Vec<_> =
        (first_id..).zip(counts).map(|(id, count)| sges(id, *count)).collect();
    let mut list: Vec<_> = (first_id..)
        .zip(counts.iter().zip(&mut buffers))
        .map(|(wr_id, (&num_sge, sges))| verbs::RecvWr {
            wr_id,
            next: ptr::null_mut(),
            sg_list: sges.as_mut_ptr(),
            num_sge,
        })
        .collect();
    let start = list.as_mut_ptr();
    // SAFETY: the list is linked within its own vector, and outlives the call.
    let first = unsafe {
        (1..counts.len()).for_each(|at| (*start.add(at - 1)).next = start.add(at));
        RecvWr::from_raw(NonNull::new(start).unwrap())
    };
    if ring.try_post(first) {
        return None;
    }
    ring.post(first, |_| ()).err().map(|rejected| (rejected.errno, rejected.request.wr_id()))
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn completions_come_out_once_and_in_order(
        depth in 1..9u32,
        steps in vec((vec(prop::bool::weighted(0.3), 0..10), 0..9u32, 0..10usize), 1..40),
    ) {
        let mut ring = CompletionRing::new(depth, Mapping::anonymous).unwrap();
        let (mut model, mut ids) = (VecDeque::new(), 0..);
        for (arrivals, keep, room) in steps {
            for (failed, wr_id) in arrivals.into_iter().zip(&mut ids) {
                let wc = Wc { wr_id, status: WcStatus(failed.into()), ..Wc::default() };
                prop_assert_eq!(complete(&ring.ring, wc), model.len() < depth as usize);
                model.push_back(wc);
                model.truncate(depth as usize);
            }
            let mut place = 0..;
            model.retain(|wc| place.next() < Some(keep) || wc.status == WcStatus::SUCCESS);
            let left = ring.remove(keep, |wc| wc.status != WcStatus::SUCCESS);
            prop_assert_eq!(left, Ok(model.len() as u32));
            let mut first = None;
            if ring.take_plain(|wc| first = Some(*wc)) {
                prop_assert_eq!(first.filter(|wc| wc.status == WcStatus::SUCCESS), model.pop_front());
            }
            let expected: Vec<_> = model.drain(..room.min(model.len())).collect();
            let mut out = vec![MaybeUninit::uninit(); room];
            let (taken, are_plain) = ring.take(&mut out).unwrap();
            prop_assert_eq!(are_plain, expected.iter().all(|wc| wc.status == WcStatus::SUCCESS));
            prop_assert_eq!(taken, expected);
        }
    }

    #[test]
    fn receives_are_accepted_until_the_first_bad_one_and_reach_the_kernel_in_order(
        depth in 0..9u32,
        steps in vec((vec(prop_oneof![3 => Just(1), 1 => -1..4i32], 1..6), 0..6usize, prop::bool::weighted(0.1)), 1..40),
    ) {
        let mut ring = ReceiveRing::new(depth, 2, Mapping::anonymous).unwrap();
        let (mut model, mut next_id) = (VecDeque::new(), 0);
        for (counts, consumed, clear) in steps {
            let expected = (next_id..).zip(&counts).find_map(|(id, &count)| match count {
                0..=2 if model.len() == depth as usize => Some((Errno::ENOMEM, id)),
                0..=2 => { model.push_back((id, sges(id, count))); None }
                _ => Some((Errno::EINVAL, id)),
            });
            prop_assert_eq!(post(&mut ring, next_id, &counts), expected);
            next_id += counts.len() as u64;
            prop_assert!(model.len() <= ring.most_pending() as usize);
            for _ in 0..consumed {
                prop_assert_eq!(consume(&ring.ring, 2), model.pop_front());
            }
            prop_assert!(ring.pending().unwrap().eq(model.iter().map(|(id, _)| *id)));
            if clear {
                ring.rewind();
                model.clear();
            }
        }
    }

    #[test]
    fn any_index_from_the_kernel_is_followed_or_refused(
        depth in 1..9u32,
        indexes in vec(prop_oneof![0..12u32, any::<u32>()], 1..20),
    ) {
        let mut completions = CompletionRing::new(depth, Mapping::anonymous).unwrap();
        let mut receives = ReceiveRing::new(depth, 1, Mapping::anonymous).unwrap();
        for index in indexes {
            for ring in [&completions.ring, &receives.ring] {
                ring.indexes().head.store(index, Relaxed);
                ring.indexes().tail.store(index, Relaxed);
            }
            let mut out = [MaybeUninit::uninit(); 16];
            prop_assert!(!completions.take_plain(|_| ()) || index <= depth);
            let taken = completions.take(&mut out).map(|(wcs, _)| wcs.len());
            prop_assert_eq!(taken.err(), (index > depth).then_some(Errno::EIO));
            prop_assert!(taken.unwrap_or(0) <= depth as usize);
            let full = if index > depth { Errno::EIO } else { Errno::ENOMEM };
            prop_assert_eq!(post(&mut receives, 0, &[1; 20]).map(|(errno, _)| errno), Some(full));
        }
    }
}

#[test]
fn a_depth_that_overflows_is_refused() {
    assert_eq!(CompletionRing::new(u32::MAX, Mapping::anonymous).err(), Some(Errno::EPROTO));
    let huge = ReceiveRing::new(u32::MAX - 1, u32::MAX, Mapping::anonymous);
    assert_eq!(huge.err(), Some(Errno::EPROTO));
}
