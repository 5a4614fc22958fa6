//! All of a context's RC QPs, and the making of progress on them.
//!
//! Links complete on CQs of the engine's own, each with room for everything that its *group* of
//! links can have outstanding. Whoever holds the engine polls those: a post, a poll or the thread.

use std::mem::{self, MaybeUninit};
use std::time::Duration;

use ferrule_abi::verbs::{Wc, WcStatus};
use ferrule_core::heap::{self, out_of_memory};
use ferrule_core::objects::{Hold, Pd};
use ferrule_core::{Errno, Result, bail, refuse};
use ferrule_efa_rc::{Connection, SLOT_SIZE, Setup};

use super::address::rc_number;
use super::cq::{Arming, Signal, SoftCq};
use super::events::EventFile;
use super::link::{COMPLETIONS, SrdLink};
use super::native::{self, Channel, Native, Shape, Srd};
use super::qp::{RcQp, Shared, Ties};
use super::table::Table;
use crate::cq::Cq;
use crate::device::Efa;

/// The depth of a group's CQ.
const GROUP_DEPTH: u32 = 4096;

struct Group {
    cq: Hold<Cq>,
    members: u32,
}

/// What the program and its peers have done since the thread last looked.
#[derive(Default)]
pub struct Activity {
    /// A QP has run.
    pub ran: bool,
    /// The program has polled.
    pub polled: bool,
    /// The program may be waiting for something without polling.
    pub needs_thread: bool,
}

pub struct Engine {
    /// By the numbers of their SRD QPs.
    pub qps: Table<Box<RcQp>>,
    pub shared: Shared,
    groups: Vec<Group>,
    /// The domain of bells, which outlive the program's.
    pd: Option<Hold<Pd>>,
    /// That of the groups' CQs, if the device has events.
    pub channel: Option<heap::Shared<Channel>>,
    /// QPs that have something to act on, and QPs that need to know the time.
    ready: Vec<u64>,
    timed: Vec<u64>,
    pub activity: Activity,
    /// Whether this process is a fork of the one that the links belong to.
    pub is_inherited: bool,
}

/// What an RC QP is made with, in the engine's terms.
pub struct NewQp<'a> {
    pub key: u64,
    pub pd: &'a Pd,
    pub cqs: [u64; 2],
    pub srq: Option<u64>,
    pub setup: Setup,
}

#[cold]
fn inherited() -> Errno {
    refuse!(EPERM, "the QP belongs to the process that this one was forked from")
}

impl Engine {
    pub fn new(native: Native, events: EventFile) -> Self {
        let (regions, cqs, srqs, channels) = Default::default();
        let shared = Shared { native, regions, cqs, srqs, channels, events };
        let (qps, groups, pd, channel, ready, timed, activity) = Default::default();
        Self { qps, shared, groups, pd, channel, ready, timed, activity, is_inherited: false }
    }

    /// The CQ of each group. Groups last as long as the engine.
    pub fn group_cqs(&self) -> impl ExactSizeIterator<Item = &Cq> {
        self.groups.iter().map(|group| &*group.cq)
    }

    fn group_with_room(&mut self) -> Result<usize> {
        let has_room = |group: &Group| (group.members + 1) * COMPLETIONS <= GROUP_DEPTH;
        if let Some(index) = self.groups.iter().position(has_room) {
            return Ok(index);
        }
        self.groups.try_reserve(1).map_err(out_of_memory)?;
        let cq = self.shared.native.own_cq(GROUP_DEPTH, self.channel.as_deref())?;
        self.groups.push(Group { cq, members: 0 });
        Ok(self.groups.len() - 1)
    }

    pub fn add_cq(&mut self, mut cq: SoftCq) -> Result<()> {
        self.shared.cqs.reserve(1)?;
        if let Signal::Replaced(fd) = cq.signal {
            cq.engage()?;
            self.shared.channels.replace(fd)?;
        }
        self.shared.cqs.insert(cq.key(), cq);
        Ok(())
    }

    /// Readies one of the program's CQs for RC completions.
    fn engage(&mut self, key: u64) -> Result<()> {
        let (native, group) = (self.shared.native, self.group_with_room()?);
        let cqs = self.shared.cqs.len();
        let cq = self.shared.cqs.get_mut(&key).ok_or(Errno::EINVAL)?;
        cq.engage()?;
        if let Signal::Kernel(fd, bell @ None) = &mut cq.signal {
            self.shared.channels.reserve(*fd, 2 * cqs)?;
            let pd = self.pd.take().map_or_else(|| Pd::alloc::<Efa>(native.kernel), Ok)?;
            let (pd, recv_cq) = (self.pd.insert(pd), &self.groups[group].cq);
            let shape =
                Shape { pd, send_cq: &cq.native, recv_cq, sends: 16, receives: 16, bytes: 1 };
            *bell = Some((Srd::looped(native, &shape)?, group));
            self.groups[group].members += 1;
        }
        Ok(())
    }

    /// Also returns how many of the events that the layer wrote itself the program has read.
    pub fn remove_cq(&mut self, key: u64) -> Result<Option<(SoftCq, [u32; 2])>> {
        if self.shared.cqs.get(&key).is_some_and(|cq| cq.users > 0) {
            bail!(EBUSY, "RC QPs still use it; destroy them first");
        }
        let Some(mut cq) = self.shared.cqs.remove(&key) else { return Ok(None) };
        let ([completions, errors], mut read) = (mem::take(&mut cq.raised), 0);
        match &mut cq.signal {
            Signal::Kernel(_, bell) => {
                if let Some((mut bell, group)) = bell.take() {
                    // Its completions are passed over after a RESET, but are errors once it is gone.
                    bell.stop();
                    cq.absorb(&mut self.shared.channels);
                    self.progress();
                    self.groups[group].members -= 1;
                }
                self.shared.channels.pass_on(&cq, true, &self.shared.cqs);
            }
            Signal::Replaced(fd) => {
                let file = self.shared.channels.replaced.get_mut(fd);
                read = file.map_or(0, |file| file.retract(key, completions));
            }
            Signal::None => {}
        }
        Ok(Some((cq, [read, self.shared.events.retract(key, errors)])))
    }

    pub fn create_qp(&mut self, request: &NewQp<'_>) -> Result<&RcQp> {
        let (&NewQp { key, pd, cqs, srq, setup }, native) = (request, self.shared.native);
        let mtu = native.kernel.query_port(1)?.max_msg_sz;
        if (mtu as usize) < SLOT_SIZE {
            bail!(EOPNOTSUPP, "the device's MTU is {mtu}, and RC needs {SLOT_SIZE}");
        }
        self.qps.reserve(1)?;
        for list in [&mut self.ready, &mut self.timed] {
            list.try_reserve(self.qps.len() + 1).map_err(out_of_memory)?;
        }
        cqs.into_iter().try_for_each(|cq| self.engage(cq))?;
        let group = self.group_with_room()?;
        let link = SrdLink::new(native, pd, &self.groups[group].cq)?;
        let (gid, index, pd) = (native.gid()?, link.srd.qp.number(), pd.handle());
        let number = rc_number(gid, index);
        let receives_pd = srq.and_then(|srq| self.shared.srqs.get(&srq)).map_or(pd, |srq| srq.pd);
        let qp = heap::boxed(RcQp {
            connection: Connection::new(setup).map_err(out_of_memory)?,
            link,
            ties: Ties { key, number, pd, receives_pd, cqs, srq, raised: 0, has_overrun: false },
            group,
            is_ready: false,
            is_timed: false,
            lingers: false,
            gid,
            peer: Default::default(),
        })?;
        self.count_users(&qp, 1);
        Ok(self.qps.insert(index.into(), qp))
    }

    fn count_users(&mut self, qp: &RcQp, change: i32) {
        let add = |count: &mut u32| *count = count.wrapping_add_signed(change);
        add(&mut self.groups[qp.group].members);
        for cq in qp.ties.cqs {
            self.shared.cqs.get_mut(&cq).into_iter().for_each(|cq| add(&mut cq.users));
        }
        if let Some(srq) = qp.ties.srq.and_then(|srq| self.shared.srqs.get_mut(&srq)) {
            add(&mut srq.users);
        }
    }

    /// Returns how many of the QP's events the program has read.
    pub fn destroy_qp(&mut self, number: u64) -> u32 {
        let Some(qp) = self.qps.remove(&number) else { return 0 };
        self.count_users(&qp, -1);
        self.ready.retain(|&other| other != number);
        self.timed.retain(|&other| other != number);
        self.shared.events.retract(qp.ties.key, qp.ties.raised)
    }

    /// A QP that this process may use.
    #[inline(always)]
    pub fn qp(&mut self, number: u64) -> Result<(&mut RcQp, &mut Shared)> {
        match self.qps.get_mut(&number).filter(|_| !self.is_inherited) {
            Some(qp) => Ok((qp, &mut self.shared)),
            None => Err(inherited()),
        }
    }

    /// Has the next progress run a QP.
    pub fn make_ready(&mut self, number: u64) {
        if self.qps.get_mut(&number).is_some_and(|qp| !mem::replace(&mut qp.is_ready, true)) {
            self.ready.push(number);
        }
    }

    /// Takes in all that the device has done, and does all that follows from it.
    pub fn progress(&mut self) {
        if self.is_inherited {
            return;
        }
        let mut room = [MaybeUninit::<Wc>::uninit(); 32];
        for group in 0..self.groups.len() {
            // This ends, because nothing is posted until the QPs run.
            loop {
                let polled = native::poll(&self.groups[group].cq, &mut room).unwrap_or_default();
                let mut rest = polled;
                while let [Wc { qp_num, .. }, others @ ..] = rest {
                    // A bell's receives belong to no RC QP.
                    let Some(qp) = self.qps.get_mut(&(*qp_num).into()) else {
                        rest = others;
                        continue;
                    };
                    while let Some((wc, others)) =
                        rest.split_first().filter(|(wc, _)| wc.qp_num == *qp_num)
                    {
                        qp.note(wc, &mut self.shared);
                        rest = others;
                    }
                    if !mem::replace(&mut qp.is_ready, true) {
                        self.ready.push((*qp_num).into());
                    }
                }
                if polled.len() < 32 {
                    break;
                }
            }
        }
        for &number in &self.ready {
            let Some(qp) = self.qps.get_mut(&number) else { continue };
            qp.is_ready = false;
            qp.run(&mut self.shared);
            if !qp.is_timed && qp.connection.is_waiting() {
                qp.is_timed = true;
                self.timed.push(number);
            }
            self.activity.ran = true;
            self.activity.needs_thread |= qp.connection.take_served_unseen();
        }
        self.ready.clear();
    }

    /// Runs the timers, and returns when they next need it.
    pub fn tick(&mut self, now: Duration) -> Option<Duration> {
        let mut earliest = None;
        self.timed.retain(|number| {
            let Some(qp) = self.qps.get_mut(number).filter(|_| !self.is_inherited) else {
                return false;
            };
            earliest = qp.tick(now, &mut self.shared).into_iter().chain(earliest).min();
            qp.is_timed = qp.connection.is_waiting();
            qp.is_timed
        });
        earliest
    }

    /// Whether each QP has been settled at some call since the `first`. Under a stream of requests,
    /// they may never be so all at once. A QP may also have to finish its own `requests`.
    pub fn have_all_settled(&mut self, first: bool, requests: bool) -> bool {
        for qp in self.qps.values_mut() {
            let is_busy = !qp.connection.is_settled() || requests && qp.connection.is_waiting();
            qp.lingers = (first || qp.lingers) && is_busy;
        }
        !self.qps.values_mut().any(|qp| qp.lingers)
    }

    pub fn has_timers(&self) -> bool {
        !self.timed.is_empty()
    }

    /// On a device with no events, looks for the native completions that the program is waiting
    /// for. Returns whether anything could come that only polling would find.
    pub fn watch(&mut self) -> bool {
        let Shared { cqs, channels, .. } = &mut self.shared;
        let mut is_awaited = false;
        for cq in cqs.values_mut().filter(|cq| cq.arming != Arming::Off) {
            cq.absorb(channels);
            is_awaited = true;
        }
        is_awaited || self.qps.len() > 0
    }

    /// Destroys every native object, for a context that is closing.
    pub fn clear(&mut self) {
        // A fork shares them with its parent.
        let kept = (
            mem::take(&mut self.qps),
            mem::take(&mut self.shared.cqs),
            mem::take(&mut self.shared.regions),
            mem::take(&mut self.groups),
            self.pd.take(),
            self.channel.take(),
        );
        if self.is_inherited {
            mem::forget(kept);
        }
    }

    /// The device is gone.
    pub fn abort(&mut self) {
        for qp in self.qps.values_mut().filter(|_| !self.is_inherited) {
            qp.connection.break_off(WcStatus::FATAL_ERR);
            qp.run(&mut self.shared);
        }
        self.shared.events.socket.hang_up();
        self.shared.channels.replaced.values_mut().for_each(|channel| channel.socket.hang_up());
    }
}
