//! An RC QP: a connection, its link, and its view of what the context's QPs share.

use std::mem;
use std::time::Duration;

use ferrule_abi::verbs::{Access, AhAttr, EventType, Gid, QpAttr, QpState, Sge, Wc, WcStatus};
use ferrule_core::boundary::refused;
use ferrule_core::{Result, refuse};
use ferrule_efa_rc::{Connection, Host, Link, Reason, Receive, ReceiveQueue, Side};

use super::address::{peer_gid, qkey, srd_number};
use super::cq::{Channels, SoftCq};
use super::events::EventFile;
use super::link::{Report, SrdLink};
use super::native::Native;
use super::regions::Regions;
use super::table::Table;

pub struct SoftSrq {
    pub queue: ReceiveQueue,
    pub pd: u32,
    /// The limit, or 0 if it is not armed.
    pub limit: u32,
    pub users: u32,
    pub raised: u32,
}

/// What a context's QPs share. CQs and SRQs are by the program's pointers.
pub struct Shared {
    pub native: Native,
    pub regions: Regions,
    pub cqs: Table<SoftCq>,
    pub srqs: Table<SoftSrq>,
    pub channels: Channels,
    pub events: EventFile,
}

impl Shared {
    /// Sends the events that have been waiting for room, and says whether that was all of them.
    pub fn flush_events(&mut self) -> bool {
        let files = self.channels.replaced.values_mut().chain([&mut self.events]);
        files.map(EventFile::flush).filter(|&all| !all).count() == 0
    }
}

/// How a QP is tied to the program's objects.
pub struct Ties {
    /// The program's pointer to the QP.
    pub key: u64,
    pub number: u32,
    pub pd: u32,
    /// That of its receives, which differs if its SRQ's does.
    pub receives_pd: u32,
    /// By [`Side`].
    pub cqs: [u64; 2],
    pub srq: Option<u64>,
    /// Its asynchronous events so far.
    pub raised: u32,
    /// Whether a completion has been lost to an overrun, and the QP has yet to fail for it.
    pub has_overrun: bool,
}

struct View<'a>(&'a mut Shared, &'a mut Ties);

impl Host for View<'_> {
    fn locate(&self, range: Sge, access: Access) -> Option<u64> {
        self.0.regions.locate(self.1.pd, range, access)
    }

    #[inline(always)]
    fn read(&mut self, range: Sge, access: Access, bytes: &mut [u8]) -> Option<()> {
        self.0.regions.read(self.1.pd, range, access, bytes)
    }

    fn write(&mut self, range: Sge, access: Access, bytes: &[u8]) -> Option<()> {
        self.0.regions.write(self.1.pd, range, access, bytes)
    }

    #[inline(always)]
    fn fill_receive(&mut self, range: Sge, bytes: &[u8]) -> Option<()> {
        self.0.regions.write(self.1.receives_pd, range, Access::LOCAL_WRITE, bytes)
    }

    fn update(&mut self, range: Sge, change: impl Fn(u64) -> u64) -> Option<u64> {
        self.0.regions.update(self.1.pd, range, change)
    }

    #[inline(never)]
    fn take_shared(&mut self, receive: &mut Receive) -> Option<()> {
        let key = self.1.srq?;
        let srq = self.0.srqs.get_mut(&key)?;
        srq.queue.take(receive)?;
        if srq.queue.posted() < srq.limit {
            srq.limit = 0;
            self.0.events.raise(key, EventType::SRQ_LIMIT_REACHED, &mut srq.raised);
        }
        Some(())
    }

    #[inline(always)]
    fn complete(&mut self, side: Side, completion: Wc, solicited: bool) {
        let Self(Shared { cqs, channels, events, .. }, ties) = self;
        let completion = Wc { qp_num: ties.number, ..completion };
        let cq = cqs.get_mut(&ties.cqs[side as usize]);
        ties.has_overrun |=
            cq.and_then(|cq| cq.push(completion, solicited, channels, events)).is_none();
    }

    fn raise(&mut self, event: EventType) {
        self.0.events.raise(self.1.key, event, &mut self.1.raised);
    }

    fn explain(&mut self, reason: Reason) {
        let number = self.1.number;
        refused(self.0.native.kernel, "RC", refuse!(EIO, "QP {number}: {reason}"));
    }
}

pub struct RcQp {
    pub connection: Connection,
    pub link: SrdLink,
    pub ties: Ties,
    /// Which of the engine's CQs the link completes on.
    pub group: usize,
    /// Whether the engine has it on its list of QPs to run, and on that of QPs to time.
    pub is_ready: bool,
    pub is_timed: bool,
    /// Whether a process that is leaving still waits for it.
    pub lingers: bool,
    pub gid: Gid,
    /// The peer's GID, and its SRD QP's number.
    pub peer: (Gid, u32),
}

impl RcQp {
    /// Notes a completion of the link.
    pub fn note(&mut self, wc: &Wc, shared: &mut Shared) {
        match Report::of(wc) {
            Report::Received(slot, length, sender) if sender == self.peer.1 => {
                let host = &mut View(shared, &mut self.ties);
                self.connection.receive(slot, length, &mut self.link, host);
            }
            Report::Received(slot, ..) | Report::Spoiled(slot) => self.link.release(slot),
            Report::Sent(slot, delivery) => self.connection.sent(slot, delivery),
            Report::Transferred(tag, delivery) => self.connection.transferred(tag, delivery),
            Report::Broken(status) => self.connection.break_off(status),
        }
    }

    pub fn run(&mut self, shared: &mut Shared) {
        loop {
            self.connection.run(&mut self.link, &mut View(shared, &mut self.ties));
            let has_overrun = mem::take(&mut self.ties.has_overrun);
            if self.link.post().is_err() {
                self.connection.break_off(WcStatus::LOC_QP_OP_ERR);
            } else if has_overrun {
                self.connection.abort(WcStatus::LOC_QP_OP_ERR);
            } else {
                return;
            }
        }
    }

    /// Sends what has just been posted, or says that the QP must run.
    #[inline(always)]
    pub fn try_send(&mut self, shared: &mut Shared) -> bool {
        let is_done = self.connection.try_send(&mut self.link, &mut View(shared, &mut self.ties));
        if is_done && self.link.post().is_err() {
            self.connection.break_off(WcStatus::LOC_QP_OP_ERR);
            return false;
        }
        is_done
    }

    pub fn tick(&mut self, now: Duration, shared: &mut Shared) -> Option<Duration> {
        let deadline = self.connection.tick(now, &mut self.link, &mut View(shared, &mut self.ties));
        self.run(shared);
        deadline
    }

    /// Takes attributes that the connection has checked. `epoch` is for a QP that reaches RTR.
    pub fn modify(&mut self, attr: QpAttr, epoch: u64, shared: &mut Shared) -> Result<()> {
        let own = (self.gid, srd_number(self.ties.number));
        if attr.qp_state == QpState::RTR {
            let mut address = AhAttr { is_global: 1, ..attr.ah_attr };
            address.grh.dgid = peer_gid(&attr, shared.native.sysfs())?;
            self.peer = (address.grh.dgid, srd_number(attr.dest_qp_num));
            let qkey = self.connection.choose_qkey(qkey(own, self.peer, attr.rq_psn));
            self.link.start(&address, self.peer.1, qkey)?;
            self.connection.open(epoch, qkey);
        }
        let peer_qkey = qkey(self.peer, own, attr.sq_psn);
        self.connection.modify(attr, peer_qkey, &mut View(shared, &mut self.ties));
        Ok(())
    }
}
