//! Two connections, their programs and their devices, moved one step at a time.

use std::time::Duration;

use ferrule_abi::verbs::{
    Access, QpAttr, QpAttrMask as Mask, QpCap, QpState, SendFlags, Sge, WcStatus, WrOpcode,
};

use super::model::{MOST_REQUESTS, Posted, Program, REGION, Requests, STRIDE, key};
use super::network::{Device, PACKET, Task};
use crate::{Connection, Delivery, Host, Link, Request, Setup};

/// As if every connection had the same PSNs.
const QKEY: u32 = 7;
pub const ALL_RIGHTS: Access = Access(0xe);

/// How an end is set up.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub transfers: Access,
    pub rights: Access,
    pub rnr_retry: u8,
    /// How far its counters start from wrapping.
    pub headroom: u32,
}

impl Traits {
    pub const PLAIN: Self =
        Self { transfers: Access(6), rights: ALL_RIGHTS, rnr_retry: 7, headroom: 9 };
}

/// A request to post.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub opcode: WrOpcode,
    pub flags: SendFlags,
    pub length: u32,
    /// Where its first SGE ends, where it is at the peer, and where it lands, each modulo what fits.
    pub places: [u32; 3],
    pub rkey: u32,
    pub has_bad_lkey: bool,
}

impl Work {
    pub fn new(opcode: WrOpcode, length: u32) -> Self {
        Self {
            opcode,
            flags: SendFlags::SIGNALED,
            length,
            places: [0; 3],
            rkey: key::TARGET,
            has_bad_lkey: false,
        }
    }
}

pub struct End {
    pub connection: Connection,
    pub program: Program,
    pub device: Device,
    pub traits: Traits,
    /// The peer's target region and this end's sink, if every request has executed.
    pub expected: [Vec<u8>; 2],
    deadline: Option<Duration>,
}

pub struct World {
    pub ends: [End; 2],
    pub now: Duration,
    pub link_is_up: bool,
    epochs: u64,
}

impl End {
    fn new(traits: Traits, own: &Requests, peers: &Requests) -> Self {
        let cap = QpCap {
            max_send_wr: 48,
            max_recv_wr: 64,
            max_send_sge: 3,
            max_recv_sge: 2,
            max_inline_data: 100,
        };
        let setup = Setup {
            cap,
            signal_all: false,
            has_srq: false,
            transfers: traits.transfers,
            longest_transfer: 12_000,
        };
        let program = Program::new(own.clone(), peers.clone());
        let expected = [program.target.clone(), program.sink.clone()];
        let connection = Connection::new(setup).unwrap();
        Self { connection, program, device: Device::new(), traits, expected, deadline: None }
    }

    pub fn run(&mut self) {
        self.connection.run(&mut self.device, &mut self.program);
        assert!(!self.program.has_failed || self.device.qkey.is_none(), "7: flushed while running");
    }

    pub fn modify(&mut self, qp_state: QpState, mask: Mask) {
        let Traits { rights: qp_access_flags, rnr_retry, .. } = self.traits;
        let (timeout, retry_cnt, min_rnr_timer) = (14, 7, 12);
        let change = QpAttr {
            qp_state,
            qp_access_flags,
            rnr_retry,
            timeout,
            retry_cnt,
            min_rnr_timer,
            port_num: 1,
            path_mtu: 3,
            ..QpAttr::default()
        };
        let attr = self.connection.check(&change, Mask::STATE | mask).unwrap();
        self.connection.modify(attr, QKEY, &mut self.program);
        self.run();
    }

    pub fn post_receive(&mut self, length: u32) {
        let id = self.program.buffers.len();
        let (addr, first) = (id as u64 * STRIDE, length.min(5000));
        let sges = [(addr, first), (addr + u64::from(first), length - first)]
            .map(|(addr, length)| Sge { addr, length, lkey: key::RECEIVES });
        if self.connection.receive_queue().and_then(|queue| queue.push(id as u64, &sges)).is_some()
        {
            self.program.buffers.push(vec![0; length as usize]);
            self.program.unfinished_receives.push_back(id);
            self.run();
        }
    }

    /// Executes a request on the model's memory.
    fn predict(&mut self, it: &mut Posted) {
        let [target, sink] = &mut self.expected;
        let (request, remote) = (it.request, &mut target[it.remote..][..it.length as usize]);
        if it.is_write() {
            remote.copy_from_slice(&it.data());
            it.landed = vec![false; remote.len()];
        } else if request.opcode >= WrOpcode::RDMA_READ {
            it.result = remote.to_vec();
            sink[it.local..][..remote.len()].copy_from_slice(remote);
        }
        if request.opcode > WrOpcode::RDMA_READ {
            let found = u64::from_ne_bytes(remote.try_into().unwrap());
            let left = match request.opcode {
                WrOpcode::ATOMIC_FETCH_AND_ADD => found.wrapping_add(request.compare_add),
                _ if found == request.compare_add => request.swap,
                _ => found,
            };
            remote.copy_from_slice(&left.to_ne_bytes());
        }
    }

    fn post(&mut self, work: Work, peers_rights: Access) {
        let id = self.program.own.borrow().len();
        let has_room = self.connection.send_queue().is_some_and(|queue| queue.room() > 0);
        if id == MOST_REQUESTS || !has_room {
            return;
        }
        let (opcode, is_atomic) = (work.opcode, work.opcode > WrOpcode::RDMA_READ);
        let length = if is_atomic { 8 } else { work.length };
        let [split, remote, local] = work.places;
        let (remote, local) = ((remote % (REGION - length)) & !7, local % (REGION - length));
        let word = &self.expected[0][remote as usize..].first_chunk().copied().unwrap_or_default();
        let request = Request {
            wr_id: id as u64,
            opcode,
            flags: work.flags,
            imm_data: 0x1000 + id as u32,
            rkey: work.rkey,
            remote_addr: u64::from(remote) + if work.rkey == key::ALIAS { STRIDE } else { 0 },
            compare_add: u64::from_ne_bytes(*word) ^ u64::from(split % 2),
            swap: split.into(),
        };
        let (addr, lkey) = if opcode >= WrOpcode::RDMA_READ {
            (local.into(), key::SINK)
        } else {
            (id as u64 * STRIDE, key::SOURCE)
        };
        let (split, lkey) =
            (split % (length + 1), if work.has_bad_lkey { key::UNKNOWN } else { lkey });
        let sges = [(addr, split), (0, 0), (addr + u64::from(split), length - split)]
            .map(|(addr, length)| Sge { addr, length, lkey });
        let is_inline =
            work.flags.contains(SendFlags::INLINE) && length <= 100 && opcode < WrOpcode::RDMA_READ;
        let right = match opcode {
            WrOpcode::SEND | WrOpcode::SEND_WITH_IMM => Access::empty(),
            WrOpcode::RDMA_READ => Access::REMOTE_READ,
            _ if is_atomic => Access::REMOTE_ATOMIC,
            _ => Access::REMOTE_WRITE,
        };
        let is_denied = work.rkey == key::UNKNOWN
            || work.rkey == key::READ_ONLY && right != Access::REMOTE_READ;
        let fault = [
            (work.has_bad_lkey && length > 0 && !is_inline, WcStatus::LOC_PROT_ERR),
            (!peers_rights.contains(right), WcStatus::REM_INV_REQ_ERR),
            (is_denied && length > 0 && !right.is_empty(), WcStatus::REM_ACCESS_ERR),
        ]
        .into_iter()
        .find_map(|(holds, status)| holds.then_some(status));
        let (remote, local, round) = (remote as usize, local as usize, self.program.round);
        let mut posted = Posted {
            request,
            length,
            remote,
            local,
            round,
            fault,
            result: vec![],
            landed: vec![],
            is_received: false,
        };
        self.predict(&mut posted);

        let queue = self.connection.send_queue().unwrap();
        queue.push(request).unwrap();
        if is_inline { queue.set_inline(posted.data().chunks(40)) } else { queue.set_sges(&sges) }
            .unwrap();
        self.program.own.borrow_mut().push(posted);
        self.program.unfinished_sends.push_back(id);
        if !self.connection.try_send(&mut self.device, &mut self.program) {
            self.run();
        }
    }
}

impl World {
    pub fn new(traits: [Traits; 2]) -> Self {
        let [first, second] = [Requests::default(), Requests::default()];
        let ends = [End::new(traits[0], &first, &second), End::new(traits[1], &second, &first)];
        Self { ends, now: Duration::ZERO, link_is_up: true, epochs: 0 }
    }

    pub fn connected(traits: [Traits; 2]) -> Self {
        let mut world = Self::new(traits);
        world.connect(0);
        world.connect(1);
        world
    }

    fn pair(&mut self, end: usize) -> [&mut End; 2] {
        let [first, second] = &mut self.ends;
        if end == 0 { [first, second] } else { [second, first] }
    }

    /// Takes an end from RESET to RTS.
    pub fn connect(&mut self, end: usize) {
        self.epochs += 1;
        let end = &mut self.ends[end];
        end.modify(QpState::INIT, Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS);
        let qkey = end.connection.choose_qkey(QKEY);
        end.device.start(qkey);
        end.connection.open((self.epochs << 33) - u64::from(end.traits.headroom), qkey);
        let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
        end.modify(QpState::RTR, path | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER);
        let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
        end.modify(QpState::RTS, retries | Mask::SQ_PSN | Mask::MAX_QP_RD_ATOMIC);
    }

    /// Moves ends to RESET, and waits as `ibv_modify_qp` does.
    pub fn reset(&mut self, ends: &[usize]) {
        ends.iter().for_each(|&end| self.ends[end].modify(QpState::RESET, Mask::empty()));
        for pick in 0.. {
            if ends.iter().all(|&end| self.ends[end].connection.is_settled()) {
                break;
            }
            self.step(pick % 2, pick * 7, None);
            self.pass(Duration::from_millis(1));
        }
        for &end in ends {
            let [this, peer] = self.pair(end);
            assert!(this.device.qkey.is_none(), "7: RESET left the link running");
            this.program.unfinished_sends.clear();
            this.program.unfinished_receives.clear();
            (this.program.has_failed, this.program.send_error) = (false, None);
            this.expected = [peer.program.target.clone(), this.program.sink.clone()];
        }
    }

    pub fn post(&mut self, end: usize, work: Work) {
        let [this, peer] = self.pair(end);
        this.post(work, peer.traits.rights);
    }

    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        for end in &mut self.ends {
            end.deadline = end.connection.tick(self.now, &mut end.device, &mut end.program);
            end.run();
        }
    }

    /// Does one of a device's tasks. With a `loss`, it fails, and that says whether it has its effect.
    pub fn step(&mut self, end: usize, pick: usize, loss: Option<bool>) {
        let link_is_up = self.link_is_up;
        let [this, peer] = self.pair(end);
        let Some(index) = pick.checked_rem(this.device.tasks.len()) else { return };
        let delivery = if loss.is_some() { Delivery::Failed } else { Delivery::Done };
        let reaches = |qkey| link_is_up && peer.device.qkey == Some(qkey) && loss != Some(false);
        let next = match this.device.tasks.remove(index) {
            Task::Send { slot, qkey, .. } if !reaches(qkey) => {
                slot.map(|slot| Task::Sent { slot, delivery: Delivery::Failed })
            }
            Task::Send { slot, bytes, qkey } => match peer.device.take(&bytes) {
                Some(()) => slot.map(|slot| Task::Sent { slot, delivery }),
                None => Some(Task::Send { slot, bytes, qkey }),
            },
            Task::Move { tag, qkey, .. } if !reaches(qkey) => {
                Some(Task::Moved { tag, delivery: Delivery::Failed })
            }
            Task::Move { tag, whole, mut pieces, qkey } => {
                let offset = pieces.swap_remove(pick % pieces.len());
                let mut bytes = vec![0; (whole.local.length - offset).min(PACKET) as usize];
                let [local, remote] = [whole.local, whole.remote].map(|it| Sge {
                    addr: it.addr + u64::from(offset),
                    length: bytes.len() as u32,
                    ..it
                });
                let moved = if whole.is_write {
                    this.program.read(local, Access::empty(), &mut bytes).unwrap();
                    peer.program.write(remote, Access::REMOTE_WRITE, &bytes)
                } else {
                    let read = peer.program.read(remote, Access::REMOTE_READ, &mut bytes);
                    read.map(|()| this.program.write(local, Access::LOCAL_WRITE, &bytes).unwrap())
                };
                Some(match moved {
                    None => Task::Moved { tag, delivery: Delivery::Failed },
                    Some(()) if pieces.is_empty() || loss.is_some() => {
                        Task::Moved { tag, delivery }
                    }
                    Some(()) => Task::Move { tag, whole, pieces, qkey },
                })
            }
            Task::Arrived { slot, length } => {
                this.connection.receive(slot, length, &mut this.device, &mut this.program);
                None
            }
            Task::Sent { slot, delivery } => {
                this.connection.sent(slot, delivery);
                None
            }
            Task::Moved { tag, delivery } => {
                this.connection.transferred(tag, delivery);
                None
            }
        };
        match next {
            Some(task) => this.device.tasks.push(task),
            // Several things often come in before a connection runs.
            None if pick % 3 == 0 && !this.device.tasks.is_empty() => {}
            None => this.run(),
        }
    }

    /// Lets devices and timers work, with no call from a program, until nothing is left or for `limit`.
    pub fn settle(&mut self, seed: usize, limit: Duration) {
        let end_of_time = self.now + limit;
        for turn in 0..200_000 {
            if self.ends.iter().any(|end| !end.device.tasks.is_empty()) {
                self.step(turn % 2, turn.wrapping_mul(seed) >> 3, None);
                continue;
            }
            self.ends.iter_mut().for_each(End::run);
            self.pass(Duration::ZERO);
            if self.ends.iter().all(|end| end.device.tasks.is_empty()) {
                match self.ends.iter().filter_map(|end| end.deadline).min() {
                    Some(then) if then <= end_of_time => self.pass(then - self.now),
                    _ => return,
                }
            }
        }
        panic!("5: the ends never come to rest");
    }

    /// The process dies.
    pub fn kill(&mut self, end: usize) {
        let end = &mut self.ends[end];
        end.device.halt();
        end.connection =
            End::new(end.traits, &Requests::default(), &Requests::default()).connection;
        end.program.unfinished_sends.clear();
        end.program.unfinished_receives.clear();
    }
}
