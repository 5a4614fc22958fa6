//! WQEs that no provider would write. The scenarios in tests/suite cover the rest.

use std::mem::offset_of;
use std::rc::Rc;

use ferrule_abi::rxe::{
    BindTarget, CqResp, CreateQpResp, DmaInfo, QueueHeader, SendWqe, SendWr, Target,
};
use ferrule_abi::uverbs::{ModifyQp, QpCap, QpDest};
use ferrule_abi::verbs::{
    Access, MwType, QpAttrMask, QpState, QpType, SendFlags, Sge, Wc, WrOpcode,
    transition_attributes,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::base::fault::Faults;
use crate::base::host::Host;
use crate::base::ids::{FileId, NodeId};
use crate::base::region::Region;
use crate::base::shared::SharedMemory;
use crate::kernel::driver::{Call, Caller, CqInit, Udata, read_padded};
use crate::kernel::mmap::Mappings;
use crate::transport::qp_state::QpInit;

const DEPTH: u32 = 7;
const SLOTS: usize = size_of::<QueueHeader>();
/// The region is the middle one of three pages.
const PAGE: u64 = 4096;

/// A WQE's fields, of which `keys` choose among the region's, the window's and a wrong one.
#[derive(Clone, Debug)]
struct Scribble {
    opcode: u32,
    is_inline: bool,
    addresses: [u64; 2],
    lengths: [u32; 2],
    num_sge: u32,
    keys: [usize; 2],
}

fn scribble() -> impl Strategy<Value = Scribble> {
    let address = || select(&[PAGE, PAGE, PAGE, 2 * PAGE - 8, 2 * PAGE - 1, PAGE - 1, 0, !0][..]);
    let length = || select(&[8, 8, 8, 0, 16, 17, 4096, 4097, 1 << 31, !0][..]);
    let (counts, key) = (select(&[1, 1, 1, 0, 2, !0][..]), || select(&[0, 0, 0, 1, 2][..]));
    let fields = ([address(), address()], [length(), length()], counts, [key(), key()]);
    (0..17_u32, prop::bool::weighted(0.2), fields).prop_map(|(opcode, is_inline, rest)| {
        let (addresses, lengths, num_sge, keys) = rest;
        Scribble { opcode, is_inline, addresses, lengths, num_sge, keys }
    })
}

/// Has a QP that is connected to itself run the WQEs. Returns the ids that completed, and the memory.
fn run(qp_type: QpType, scribbles: &[Scribble]) -> (Vec<u64>, SharedMemory) {
    let settings = crate::models::settings("rxe", None, &[""; 0]).unwrap();
    let mut driver = crate::models::build(&settings, &Faults::default()).unwrap();
    let (node, shared) = (NodeId(0), SharedMemory::new(3 * PAGE as usize).unwrap());
    shared.write_bytes(PAGE as usize, &[0xaa; PAGE as usize]);
    let (memory, mappings) = (Rc::new(shared.clone()), Mappings::new().unwrap());
    let caller = &Caller { node, context: FileId(0), pid: 1, memory: memory.clone(), mappings };
    let udata = Udata { output_len: 32, ..Udata::default() };
    let call = &mut Call { host: &mut Host::default(), caller, udata };

    let (pd, access) = (driver.alloc_pd(call).unwrap(), Access::all());
    let region = Region { node, pid: 1, pd, iova: PAGE, len: PAGE, access, memory, address: PAGE };
    let window = driver.alloc_mw(call, pd, MwType::TYPE_2).unwrap();
    let keys = [call.host.regions.insert(region).0, window.0, 5];
    let (cq, _) = driver.create_cq(call, &CqInit { cqe: DEPTH, ..CqInit::default() }).unwrap();
    let completions = read_padded::<CqResp>(&call.udata.output).mi.offset;
    let cap = QpCap { max_send_wr: DEPTH, max_send_sge: 1, ..QpCap::default() };
    let (send_cq, recv_cq, sq_sig_all) = (cq, cq, true);
    let init =
        QpInit { pd, send_cq, recv_cq, srq: None, qp_type, cap, sq_sig_all, create_flags: 0 };
    let (qp, _) = driver.create_qp(call, &init).unwrap();
    let sends = read_padded::<CreateQpResp>(&call.udata.output).sq_mi.offset;
    let [completions, sends] = [completions, sends].map(|key| caller.mappings.map(key, 1).unwrap());

    let attr = ModifyQp {
        dest: QpDest { dgid: driver.identity(node).gids[0], is_global: 1, ..QpDest::default() },
        dest_qp_num: qp.0,
        qp_access_flags: super::checks::ACCESS,
        path_mtu: 1,
        timeout: 1,
        max_rd_atomic: 1,
        max_dest_rd_atomic: 1,
        ..ModifyQp::default()
    };
    for to in 1..=QpState::RTS.0 {
        let (needed, _) = transition_attributes(qp_type, QpState(to - 1), QpState(to)).unwrap();
        let change = ModifyQp { attr_mask: needed | QpAttrMask::STATE, qp_state: to as u8, ..attr };
        driver.modify_qp(call, qp, &change).unwrap();
    }

    for (index, it) in scribbles.iter().enumerate() {
        let ([local, remote], [length, total]) = (it.addresses, it.lengths);
        let ([lkey, rkey], opcode) = (it.keys.map(|choice| keys[choice]), WrOpcode(it.opcode));
        let (key, pair) = (u64::from(rkey), u64::from(rkey) << 32 | u64::from(rkey));
        let target = if opcode == WrOpcode::BIND_MW {
            let (addr, length, access) = (remote, total.into(), Access::REMOTE_WRITE);
            Target::new(&BindTarget {
                addr,
                length,
                mr_lkey: lkey,
                mw_rkey: window.0,
                rkey,
                access,
            })
        } else {
            Target::new(&[remote, pair, 1, key])
        };
        let send_flags = if it.is_inline { SendFlags::INLINE } else { SendFlags::empty() };
        let wr =
            SendWr { wr_id: index as u64, reserved: 0, opcode, send_flags, ex: rkey, wr: target };
        let dma = DmaInfo { length: total, num_sge: it.num_sge, ..DmaInfo::default() };
        let slot = SLOTS + (index << sends.load_u32(offset_of!(QueueHeader, log2_elem_size)));
        sends.write(slot, &SendWqe { wr, iova: remote, dma, ..SendWqe::default() });
        sends.write(slot + size_of::<SendWqe>(), &Sge { addr: local, length, lkey });
    }
    sends.store_u32(offset_of!(QueueHeader, producer_index), scribbles.len() as u32);
    driver.post_send(call, qp, &[]).unwrap();
    loop {
        let progress = driver.progress(call.host);
        match progress.deadline {
            _ if progress.worked => {}
            Some(deadline) => call.host.now = deadline,
            None => break,
        }
    }

    let QueueHeader { producer_index, consumer_index, .. } = sends.read(0);
    assert_eq!(consumer_index, producer_index, "every slot is free again");
    let QueueHeader { producer_index: count, log2_elem_size, .. } = completions.read(0);
    let id = |index: usize| completions.read::<Wc>(SLOTS + (index << log2_elem_size)).wr_id;
    ((0..count as usize).map(id).collect(), shared)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_wqes_complete_once_in_order_and_touch_only_their_region(
        qp_type in select(&[QpType::RC, QpType::RC, QpType::UC, QpType::UD][..]),
        scribbles in vec(scribble(), 1..=DEPTH as usize),
    ) {
        let (completed, memory) = run(qp_type, &scribbles);
        prop_assert!(completed.iter().copied().eq(0..scribbles.len() as u64), "{completed:?}");
        for guard in [0, 2 * PAGE as usize] {
            prop_assert!(memory.read::<[u8; PAGE as usize]>(guard) == [0; PAGE as usize]);
        }
    }
}
