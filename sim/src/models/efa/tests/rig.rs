//! Two adapters, and clients that play the provider's part.

use std::rc::Rc;
use std::time::Duration;

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::io::{CqeHeader, Op, RxDescriptor, TxBuffer, TxMeta, WideRxCqe};
use ferrule_abi::verbs::{Access, QpState};
use ferrule_trace::Event;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::fault::Faults;
use crate::base::host::Host;
use crate::base::ids::{Cqn, NodeId, Pdn, Qpn};
use crate::base::memory::Span;
use crate::base::region::Region;
use crate::base::shared::SharedMemory;
use crate::models::efa::device::{
    Adapter, CqSpec, Network, QpChange, QpSpec, Statistics, Transport,
};
use crate::models::efa::profile::Profile;

pub const DEPTH: u32 = 16;
pub const CQ_DEPTH: u32 = 64;
pub const QKEY: u32 = 0x1234;
/// Where a client's region claims to start.
pub const IOVA: u64 = 0x7000_0000;
/// The bytes of a client's memory before and after its region.
pub const GUARD: usize = 4096;
pub const REGION: usize = 3 << 20;

pub fn profile(assignments: &[&str]) -> Result<Profile, String> {
    Profile::new(&crate::models::settings("efa", None, assignments)?)
}

/// A 64-byte WQE that lists buffers.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Wqe {
    pub meta: TxMeta,
    pub buffers: [TxBuffer; 2],
}

/// Two adapters with these settings, and a [pair](Rig::pair) of clients on them.
pub fn connected(transport: Transport, assignments: &[&str]) -> (Rig, Client, Client) {
    let mut rig = Rig::new(assignments);
    let (a, b) = rig.pair(transport);
    (rig, a, b)
}

pub struct Rig {
    pub network: Network,
    pub host: Host,
    pub faults: Faults,
}

/// A PD with one region, CQ and QP.
pub struct Client {
    pub node: NodeId,
    pub pd: Pdn,
    pub cq: Cqn,
    pub qpn: Qpn,
    pub key: u32,
    /// The region's bytes, with a guard on each side.
    pub memory: SharedMemory,
    pub send_ring: SharedMemory,
    pub recv_ring: SharedMemory,
    /// The send, receive and CQ doorbells, in that order.
    pub doorbells: SharedMemory,
    pub cq_rings: SharedMemory,
    /// The address handle and QP that requests go to.
    pub peer: (u16, u16),
    sent: u32,
    received: u32,
    polled: u32,
}

impl Rig {
    pub fn new(assignments: &[&str]) -> Self {
        Self::of([assignments, assignments])
    }

    /// Two adapters that may differ.
    pub fn of(assignments: [&[&str]; 2]) -> Self {
        let faults = Faults::new(1);
        let adapters = (0..).zip(assignments).map(|(node, assignments)| {
            let hooks = faults.device(&format!("efa_{node}"));
            Adapter::new(NodeId(node), profile(assignments).unwrap(), hooks)
        });
        Self { network: Network::new(adapters.collect()), host: Host::default(), faults }
    }

    pub fn adapter(&mut self, client: &Client) -> &mut Adapter {
        self.network.adapter_mut(client.node)
    }

    pub fn statistics(&self, client: &Client) -> Statistics {
        *self.network.adapter(client.node).statistics()
    }

    /// A client whose QP is in RTS.
    pub fn client(&mut self, node: u16, transport: Transport) -> Client {
        let (node, page) = (NodeId(node), || SharedMemory::new(4096).unwrap());
        let adapter = self.network.adapter_mut(node);
        let (pd, sub_cqs) = (adapter.alloc_pd().unwrap(), adapter.profile().sub_cqs);
        let (doorbells, cq_rings) = (page(), page());
        let rings = Span { memory: Rc::new(cq_rings.clone()), address: 0, len: 4096 };
        let doorbell = doorbells.slice(8, 4);
        let spec = CqSpec {
            rings,
            depth: CQ_DEPTH,
            entry_size: 32,
            sub_cqs,
            doorbell,
            with_sgid: true,
            long_ids: true,
        };
        let mut client = Client {
            node,
            pd,
            cq: adapter.create_cq(spec).unwrap(),
            qpn: Qpn(0),
            key: 0,
            memory: SharedMemory::new(GUARD + REGION + GUARD).unwrap(),
            send_ring: page().slice(0, DEPTH as usize * 64).unwrap(),
            recv_ring: page().slice(0, DEPTH as usize * 16).unwrap(),
            doorbells,
            cq_rings,
            peer: (0, 0),
            sent: 0,
            received: 0,
            polled: 0,
        };
        client.qpn = adapter.create_qp(client.qp_spec(transport)).unwrap().qpn;
        let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ;
        access.set(Access::REMOTE_WRITE, adapter.profile().caps.contains(DeviceCaps::RDMA_WRITE));
        client.key = self.register(&client, access);
        self.enter(&client, QpState::RTS);
        client
    }

    /// Two clients on different adapters, each with an address handle for the other.
    pub fn pair(&mut self, transport: Transport) -> (Client, Client) {
        let (mut a, mut b) = (self.client(0, transport), self.client(1, transport));
        self.aim(&mut a, &b);
        self.aim(&mut b, &a);
        (a, b)
    }

    pub fn aim(&mut self, client: &mut Client, peer: &Client) {
        let gid = self.adapter(peer).gid();
        client.peer =
            (self.adapter(client).create_ah(client.pd, gid).unwrap().0 as u16, peer.qpn.0 as u16);
    }

    /// Another key for the client's region.
    pub fn register(&mut self, client: &Client, access: Access) -> u32 {
        let region = client.region(access);
        self.adapter(client).admit_region(&region).unwrap();
        self.host.regions.insert(region).0
    }

    pub fn modify(&mut self, client: &Client, change: QpChange) {
        self.adapter(client).modify_qp(client.qpn, change).unwrap();
    }

    pub fn enter(&mut self, client: &Client, state: QpState) {
        let change = QpChange { state: Some(state), qkey: Some(QKEY), ..QpChange::default() };
        self.modify(client, change);
    }

    pub fn state(&mut self, client: &Client) -> QpState {
        self.adapter(client).query_qp(client.qpn).unwrap().state
    }

    /// Steps until nothing is left to do within the next `span`.
    pub fn run_for(&mut self, span: Duration) {
        // Long enough for a sweep of every doorbell to be due.
        self.host.now += Duration::from_micros(10);
        let end = self.host.now + span;
        loop {
            let progress = self.network.step(&mut self.host);
            match progress.deadline {
                _ if progress.worked => {}
                Some(deadline) if deadline <= end => self.host.now = self.host.now.max(deadline),
                _ => return,
            }
        }
    }

    /// Runs for longer than any retry or timeout takes.
    pub fn settle(&mut self) {
        self.run_for(Duration::from_secs(1));
    }

    /// Settles, and [drains](Client::drain) the client's CQ.
    pub fn completions(&mut self, client: &mut Client) -> Vec<(u16, u8)> {
        self.settle();
        client.drain()
    }

    /// The reason given for the latest error completion.
    pub fn last_cause(&self) -> String {
        match self.faults.device("efa_0").recent_errors().pop() {
            Some(Event::Cause { reason, .. }) => reason.as_str().into(),
            other => panic!("expected a cause, found {other:?}"),
        }
    }
}

impl Client {
    pub fn qp_spec(&self, transport: Transport) -> QpSpec {
        QpSpec {
            pd: self.pd,
            transport,
            send_cq: self.cq,
            recv_cq: self.cq,
            send_depth: DEPTH,
            send_ring: self.send_ring.clone(),
            send_doorbell: self.doorbells.slice(0, 4).unwrap(),
            recv_depth: DEPTH,
            recv_ring: self.recv_ring.clone(),
            recv_doorbell: self.doorbells.slice(4, 4).unwrap(),
            service_level: 0,
            unsolicited_write_recv: false,
            long_ids: true,
        }
    }

    pub fn region(&self, access: Access) -> Region {
        let (node, pd, memory) = (self.node, self.pd, Rc::new(self.memory.clone()));
        let (len, address) = (REGION as u64, GUARD as u64);
        Region { node, pid: 0, pd, iova: IOVA, len, access, memory, address }
    }

    /// Fills the region with bytes that are never zero and repeat at no power of two.
    pub fn fill(&self) {
        let pattern: Vec<u8> = (1..=251).collect();
        self.memory.write_bytes(GUARD, &pattern.repeat(REGION / 251 + 1)[..REGION]);
    }

    pub fn bytes(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.memory.read_bytes(GUARD + offset, &mut bytes);
        bytes
    }

    pub fn buffer(&self, offset: u64, length: u32) -> TxBuffer {
        TxBuffer { length, key: self.key, address: IOVA + offset }
    }

    fn wqe(&self, id: u16, op: Op, buffers: [TxBuffer; 2]) -> Wqe {
        let meta = TxMeta {
            req_id: id,
            ctrl1: TxMeta::CTRL1_META | op as u8,
            ctrl2: TxMeta::CTRL2_FIRST | TxMeta::CTRL2_LAST | TxMeta::CTRL2_COMPLETION,
            length: 1,
            ah: self.peer.0,
            dest_qp_num: self.peer.1,
            qkey: QKEY,
            ..TxMeta::default()
        };
        Wqe { meta, buffers }
    }

    /// A send of the region's first bytes.
    pub fn send(&self, id: u16, length: u32) -> Wqe {
        self.wqe(id, Op::Send, [self.buffer(0, length), TxBuffer::default()])
    }

    /// A read or write between the first bytes of the two regions.
    pub fn rdma(&self, id: u16, op: Op, peer: &Self, length: u32) -> Wqe {
        self.wqe(id, op, [peer.buffer(0, length), self.buffer(0, length)])
    }

    /// Writes a WQE, flipping its phase on odd laps, and rings the doorbell.
    pub fn post(&mut self, mut wqe: Wqe) {
        wqe.meta.ctrl2 ^= (self.sent / DEPTH % 2) as u8;
        self.send_ring.write((self.sent % DEPTH) as usize * 64, &wqe);
        self.sent += 1;
        self.doorbells.store_u32(0, self.sent & 0xffff);
    }

    pub fn post_send(&mut self, id: u16, length: u32) {
        self.post(self.send(id, length));
    }

    pub fn post_scatter(&mut self, id: u16, buffers: &[TxBuffer]) {
        for (index, buffer) in buffers.iter().enumerate() {
            let first = if index == 0 { RxDescriptor::FIRST } else { 0 };
            let last = if index == buffers.len() - 1 { RxDescriptor::LAST } else { 0 };
            let (TxBuffer { address, key, .. }, length) = (*buffer, buffer.length as u16);
            let descriptor =
                RxDescriptor { address, req_id: id, length, lkey_ctrl: key | first | last };
            self.recv_ring.write((self.received % DEPTH) as usize * 16, &descriptor);
            self.received += 1;
        }
        self.doorbells.store_u32(4, self.received & 0xffff);
    }

    pub fn post_receive(&mut self, id: u16, length: u32) {
        self.post_scatter(id, &[self.buffer(0, length)]);
    }

    /// The next entry of the first sub-CQ.
    pub fn poll(&mut self) -> Option<WideRxCqe> {
        let entry: WideRxCqe = self.cq_rings.read((self.polled % CQ_DEPTH) as usize * 32);
        let is_new =
            (entry.base.header.flags & CqeHeader::PHASE != 0) == (self.polled / CQ_DEPTH % 2 == 0);
        self.polled += u32::from(is_new);
        is_new.then_some(entry)
    }

    /// The id and status of every completion that is waiting.
    pub fn drain(&mut self) -> Vec<(u16, u8)> {
        let entries = std::iter::from_fn(|| self.poll());
        entries.map(|entry| (entry.base.header.req_id, entry.base.header.status)).collect()
    }
}
