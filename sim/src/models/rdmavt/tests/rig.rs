//! A fabric of two devices with no process behind it, and a clock that jumps to each deadline.

use std::rc::Rc;

use ferrule_abi::rdmavt::{RING_ENTRIES, RING_HEAD, RING_TAIL, RecvEntry, recv_slot_bytes};
use ferrule_abi::uverbs::{ModifyQp, QpCap, QpDest, QueryQpResp};
use ferrule_abi::verbs::{
    Access, QpAttrMask as Mask, QpState, QpType, SendFlags, Sge, Wc, WcStatus, WrOpcode,
};
use ferrule_trace::{self as trace, Reader, RingFile, SharedRing};

use crate::base::fault::Faults;
use crate::base::host::Host;
use crate::base::ids::{Cqn, FileId, NodeId, Pdn, Qpn};
use crate::base::refusal::Result;
use crate::base::region::{Key, Region};
use crate::base::shared::SharedMemory;
use crate::kernel::driver::{Call, Caller, CqInit, Driver, Posted, Udata, read_padded};
use crate::kernel::mmap::Mappings;
use crate::transport::packet::{SendWr, Target};
use crate::transport::qp_state::QpInit;

/// The depth of each queue of an [`End`].
pub const DEPTH: u32 = 32;
/// An [`End`]'s region starts this far into its memory, and ends as far from its end.
pub const GUARD: u64 = 4096;
pub const QKEY: u32 = 0x1111;
pub const OK: WcStatus = WcStatus::SUCCESS;
const CQE: u32 = 255;
const MAX_SGE: u32 = 2;

pub struct Rig {
    pub driver: Box<dyn Driver>,
    pub host: Host,
    pub faults: Faults,
    trace: (SharedRing, RingFile),
}

/// A client with one QP, one CQ and one region.
pub struct End {
    caller: Caller,
    pub memory: SharedMemory,
    pub pd: Pdn,
    pub key: Key,
    pub qp: Qpn,
    pub cq: Cqn,
    pub cq_ring: SharedMemory,
    pub recv_ring: SharedMemory,
    pub kind: QpType,
    /// What [`Rig::connect`] sets.
    pub attr: ModifyQp,
}

impl Rig {
    pub fn new(kind: &str) -> Self {
        Self::seeded(kind, 1)
    }

    pub fn seeded(kind: &str, seed: u64) -> Self {
        let faults = Faults::new(seed);
        let trace = SharedRing::create(1 << 12).unwrap();
        faults.update(|state| state.sink.attach(trace.1.path())).unwrap();
        let settings = crate::models::settings(kind, Some(2), &[""; 0]).unwrap();
        let driver = crate::models::build(&settings, &faults).unwrap();
        Self { driver, host: Host::default(), faults, trace }
    }

    pub fn call<T>(&mut self, end: &End, verb: impl FnOnce(&mut dyn Driver, &mut Call) -> T) -> T {
        self.call_as(&end.caller, verb)
    }

    fn call_as<T>(
        &mut self,
        caller: &Caller,
        verb: impl FnOnce(&mut dyn Driver, &mut Call) -> T,
    ) -> T {
        let udata = Udata { output_len: 8, ..Udata::default() };
        verb(&mut *self.driver, &mut Call { host: &mut self.host, caller, udata })
    }

    fn create_mapped<T>(
        &mut self,
        caller: &Caller,
        verb: impl FnOnce(&mut dyn Driver, &mut Call) -> Result<T>,
    ) -> (T, SharedMemory) {
        self.call_as(caller, |driver, call| {
            let created = verb(driver, call).unwrap();
            (created, caller.mappings.map(read_padded(&call.udata.output), 1).unwrap())
        })
    }

    /// A QP in the reset state, with a region of `len` bytes that differ from other ends'.
    pub fn end(&mut self, node: u16, kind: QpType, len: u64) -> End {
        let node = NodeId(node);
        let memory = SharedMemory::new((len + 2 * GUARD) as usize).unwrap();
        let mappings = Mappings::new().unwrap();
        let caller =
            Caller { node, context: FileId(0), pid: 7, memory: Rc::new(memory.clone()), mappings };
        let pd = self.call_as(&caller, |driver, call| driver.alloc_pd(call)).unwrap();
        let region = Region {
            node,
            pid: caller.pid,
            pd,
            iova: GUARD,
            address: GUARD,
            len,
            access: Access(0xf),
            memory: Rc::clone(&caller.memory),
        };
        self.call_as(&caller, |driver, call| driver.reg_mr(call, &region)).unwrap();
        let key = self.host.regions.insert(region);
        let bytes: Vec<u8> = (0..len).map(|at| (at % 251 + u64::from(key.0)) as u8).collect();
        memory.write_bytes(GUARD as usize, &bytes);

        let init = CqInit { cqe: CQE, ..CqInit::default() };
        let ((cq, _), cq_ring) =
            self.create_mapped(&caller, |driver, call| driver.create_cq(call, &init));
        let init = qp_init(pd, cq, kind);
        let ((qp, _), recv_ring) =
            self.create_mapped(&caller, |driver, call| driver.create_qp(call, &init));
        let attr = ModifyQp {
            path_mtu: 3,
            qkey: QKEY,
            qp_access_flags: Access(0xe),
            max_rd_atomic: 1,
            min_rnr_timer: 12,
            port_num: 1,
            timeout: 14,
            retry_cnt: 7,
            rnr_retry: 7,
            ..ModifyQp::default()
        };
        End { caller, memory, pd, key, qp, cq, cq_ring, recv_ring, kind, attr }
    }

    /// Two connected ends with 64 KiB each, on different devices.
    pub fn pair(&mut self, kind: QpType) -> (End, End) {
        self.pair_with(kind, |_, _| {})
    }

    pub fn pair_with(
        &mut self,
        kind: QpType,
        change: impl FnOnce(&mut ModifyQp, &mut ModifyQp),
    ) -> (End, End) {
        let (mut a, mut b) = (self.end(0, kind, 1 << 16), self.end(1, kind, 1 << 16));
        change(&mut a.attr, &mut b.attr);
        self.connect(&a, &b, QpState::RTS);
        self.connect(&b, &a, QpState::RTS);
        (a, b)
    }

    /// Takes `end` from the reset state as far as `goal`.
    pub fn connect(&mut self, end: &End, peer: &End, goal: QpState) {
        let pick = |datagram, connected, reliable| match end.kind {
            QpType::UD => datagram,
            QpType::UC => connected,
            _ => connected | reliable,
        };
        let none = Mask::empty();
        let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
        let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
        let steps = [
            (
                QpState::INIT,
                Mask::PKEY_INDEX | Mask::PORT | pick(Mask::QKEY, Mask::ACCESS_FLAGS, none),
            ),
            (QpState::RTR, pick(none, path, Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER)),
            (QpState::RTS, Mask::SQ_PSN | pick(none, none, retries)),
        ];
        for (qp_state, mask) in steps.into_iter().take(goal.0 as usize) {
            let (attr_mask, dest_qp_num, dest) = (mask | Mask::STATE, peer.qp.0, peer.address());
            self.modify(end, qp_state, ModifyQp { attr_mask, dest_qp_num, dest, ..end.attr });
        }
    }

    fn modify(&mut self, end: &End, state: QpState, change: ModifyQp) {
        let change = ModifyQp { qp_state: state.0 as u8, ..change };
        self.call(end, |driver, call| driver.modify_qp(call, end.qp, &change)).unwrap();
    }

    pub fn set_state(&mut self, end: &End, state: QpState) {
        self.modify(end, state, ModifyQp { attr_mask: Mask::STATE, ..ModifyQp::default() });
    }

    pub fn query(&mut self, end: &End) -> QueryQpResp {
        self.call(end, |driver, call| driver.query_qp(call, end.qp, Mask::STATE)).unwrap()
    }

    pub fn try_post(
        &mut self,
        end: &End,
        wr_id: u64,
        opcode: WrOpcode,
        target: Target,
        sg_list: &[Sge],
    ) -> Posted {
        let send_flags = SendFlags::SIGNALED;
        let request =
            SendWr { wr_id, opcode, send_flags, imm_data: 0, target, sg_list, inline: None };
        self.call(end, |driver, call| driver.post_send(call, end.qp, &[request]))
    }

    /// Posts a request between the starts of two regions. An atomic adds 1.
    pub fn post(&mut self, wr_id: u64, opcode: WrOpcode, from: &End, to: &End, length: u32) {
        let target = match from.kind {
            QpType::UD => Target::Datagram {
                ah: self
                    .call(from, |driver, call| driver.create_ah(call, from.pd, &to.address()))
                    .unwrap(),
                remote_qpn: to.qp.0,
                remote_qkey: QKEY,
            },
            _ => target(opcode, GUARD, to.key),
        };
        self.try_post(from, wr_id, opcode, target, &[from.sge(0, length)]).unwrap();
    }

    /// Works until nothing can happen without time passing.
    pub fn settle(&mut self) -> Option<std::time::Duration> {
        loop {
            let progress = self.driver.progress(&mut self.host);
            if !progress.worked {
                return progress.deadline;
            }
        }
    }

    /// Works, and lets time pass, until nothing can happen at all.
    pub fn finish(&mut self) {
        for _ in 0..100_000 {
            let Some(deadline) = self.settle() else { return };
            self.host.now = deadline;
        }
        panic!("the fabric never came to rest");
    }

    pub fn add_fault(&self, rule: &str) {
        self.faults.add(rule).unwrap();
    }

    pub fn clear_faults(&self) {
        self.faults.update(|state| state.engine.clear());
    }

    pub fn counter(&self, node: u16, name: &str) -> u64 {
        let counters = self.driver.counters(NodeId(node), self.host.now);
        counters.port.iter().find(|(it, _)| *it == name).expect(name).1
    }

    /// Everything that was traced. Call it once.
    pub fn traced(&self) -> Vec<trace::Event> {
        Reader::new(self.trace.0.ring()).map(|record| record.event).collect()
    }

    /// The reason given for the latest error completion.
    pub fn cause(&self) -> String {
        let errors = self.faults.device("").recent_errors();
        let Some(trace::Event::Cause { reason, .. }) = errors.last() else { panic!("no cause") };
        reason.as_str().to_owned()
    }
}

pub fn qp_init(pd: Pdn, cq: Cqn, qp_type: QpType) -> QpInit {
    let cap = QpCap {
        max_send_wr: DEPTH,
        max_recv_wr: DEPTH,
        max_send_sge: MAX_SGE,
        max_recv_sge: MAX_SGE,
        max_inline_data: 0,
    };
    QpInit {
        pd,
        send_cq: cq,
        recv_cq: cq,
        srq: None,
        qp_type,
        cap,
        sq_sig_all: false,
        create_flags: 0,
    }
}

/// What a request on a connected QP is aimed at. An atomic adds 1.
pub fn target(opcode: WrOpcode, remote_addr: u64, Key(rkey): Key) -> Target {
    match opcode {
        WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM | WrOpcode::RDMA_READ => {
            Target::Rdma { remote_addr, rkey }
        }
        WrOpcode::ATOMIC_FETCH_AND_ADD | WrOpcode::ATOMIC_CMP_AND_SWP => {
            Target::Atomic { remote_addr, rkey, compare_add: 1, swap: 0 }
        }
        _ => Target::Peer,
    }
}

impl End {
    pub fn address(&self) -> QpDest {
        QpDest { dlid: self.caller.node.0 + 1, port_num: 1, ..QpDest::default() }
    }

    pub fn sge(&self, offset: u64, length: u32) -> Sge {
        Sge { addr: GUARD + offset, length, lkey: self.key.0 }
    }

    pub fn bytes(&self, offset: u64, len: u32) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.memory.read_bytes((GUARD + offset) as usize, &mut bytes);
        bytes
    }

    /// Posts a receive as a provider does.
    pub fn receive(&self, wr_id: u64, sge: Sge) {
        let head = self.recv_ring.load_u32(RING_HEAD) % (DEPTH + 1);
        let slot = RING_ENTRIES + head as usize * recv_slot_bytes(MAX_SGE);
        self.recv_ring.write(slot, &RecvEntry { wr_id, num_sge: 1, padding: [0; 7] });
        self.recv_ring.write(slot + size_of::<RecvEntry>(), &sge);
        self.recv_ring.store_u32(RING_HEAD, (head + 1) % (DEPTH + 1));
    }

    /// Takes every completion, as a provider does.
    pub fn poll(&self) -> Vec<Wc> {
        let (mut entries, mut tail) = (Vec::new(), self.cq_ring.load_u32(RING_TAIL));
        while tail != self.cq_ring.load_u32(RING_HEAD) {
            entries.push(self.cq_ring.read(RING_ENTRIES + tail as usize * size_of::<Wc>()));
            tail = (tail + 1) % (CQE + 1);
        }
        self.cq_ring.store_u32(RING_TAIL, tail);
        entries
    }

    /// Takes every completion, and gives its id and status.
    pub fn results(&self) -> Vec<(u64, WcStatus)> {
        self.poll().iter().map(|entry| (entry.wr_id, entry.status)).collect()
    }
}
