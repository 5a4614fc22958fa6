//! An RC QP: its state, and how it fails.
//!
//! A QP that fails or is stopped first *closes*: it executes nothing more, but lets its last
//! answers leave. Only then is the link halted and are the queues flushed.

use std::collections::TryReserveError;
use std::mem;
use std::time::Duration;

use ferrule_abi::verbs::{
    Access, EventType, QpAttr, QpAttrMask, QpCap, QpState, Wc, WcOpcode, WcStatus,
};

use crate::attributes::{self, BadChange};
use crate::io::{Delivery, Host, Link, Side};
use crate::queue::{ReceiveQueue, SendQueue};
use crate::reason::Reason;
use crate::requester::{Leave, Requester};
use crate::responder::{Hindrance, Responder};
use crate::session::{SECOND_QKEY, Sender, Session};
use crate::timer::Verdict;
use crate::wire::{self, Body, Header, Nonsense, Status, VERSION, flag};

/// The longest that a QP waits for its last answers to leave.
const LINGER: Duration = Duration::from_secs(2);

/// What a QP is made with.
#[derive(Clone, Copy)]
pub struct Setup {
    /// Its capacities.
    pub cap: QpCap,
    /// Whether every request completes, signalled or not.
    pub signal_all: bool,
    /// Whether its receives come from an SRQ.
    pub has_srq: bool,
    /// Which of `REMOTE_READ` and `REMOTE_WRITE` the device has.
    pub transfers: Access,
    /// The most bytes in one of those.
    pub longest_transfer: u32,
}

/// The way from a failure to the flush.
#[derive(Default)]
struct Closing {
    /// The status of the oldest send request, if it is to blame.
    culprit: Option<WcStatus>,
    /// The status that the peer is told for its next request.
    refusal: Option<WcStatus>,
    event: Option<EventType>,
    deadline: Option<Duration>,
}

/// An RC QP.
///
/// Every call that takes something in only notes it. [`run`](Self::run) acts on all of that.
pub struct Connection {
    setup: Setup,
    attr: QpAttr,
    requester: Requester,
    responder: Responder,
    session: Option<Session>,
    /// Only while there is a session.
    closing: Option<Closing>,
    /// The last Q_Key that a peer has been told.
    spent_qkey: Option<u32>,
}

impl Connection {
    /// A QP in RESET.
    pub fn new(setup: Setup) -> Result<Self, TryReserveError> {
        let cap = setup.cap;
        let receives =
            (!setup.has_srq).then(|| ReceiveQueue::new(cap.max_recv_wr, cap.max_recv_sge));
        Ok(Self {
            setup,
            attr: QpAttr { cap, path_mtu: 1, ..QpAttr::default() },
            requester: Requester::new(SendQueue::new(cap)?, setup.signal_all)?,
            responder: Responder::new(receives.transpose()?),
            session: None,
            closing: None,
            spent_qkey: None,
        })
    }

    /// The QP's state.
    pub fn state(&self) -> QpState {
        self.attr.qp_state
    }

    /// What `ibv_query_qp` returns.
    pub fn attributes(&self) -> QpAttr {
        let is_draining = self.state() == QpState::SQD && self.requester.is_under_way();
        QpAttr { cur_qp_state: self.state(), sq_draining: is_draining.into(), ..self.attr }
    }

    /// The send queue, in the states that take requests.
    pub fn send_queue(&mut self) -> Option<&mut SendQueue> {
        matches!(self.state(), QpState::RTS | QpState::SQD | QpState::ERR)
            .then_some(&mut self.requester.queue)
    }

    /// The receive queue, unless the QP is in RESET or has an SRQ.
    pub fn receive_queue(&mut self) -> Option<&mut ReceiveQueue> {
        self.responder.receives.as_mut().filter(|_| self.attr.qp_state != QpState::RESET)
    }

    /// The attributes that a change would leave.
    pub fn check(&self, change: &QpAttr, mask: QpAttrMask) -> Result<QpAttr, BadChange> {
        attributes::apply(&self.attr, change, mask)
    }

    /// The Q_Key at which to listen. `first` is what the attributes give, and is below 2^30.
    pub fn choose_qkey(&self, first: u32) -> u32 {
        if self.spent_qkey == Some(first) { first | SECOND_QKEY } else { first }
    }

    /// Begins a connection, on the way to RTR. The link is up, and listens at `qkey`.
    pub fn open(&mut self, epoch: u64, qkey: u32) {
        self.requester.restart(epoch as u32);
        self.responder.restart(drop);
        self.session = Some(Session::new(epoch, qkey));
    }

    /// Takes attributes that [`check`](Self::check) gave, by which `peer_qkey` is the peer's first.
    ///
    /// ERR and RESET are reached only once the connection [is settled](Self::is_settled).
    pub fn modify(&mut self, attr: QpAttr, peer_qkey: u32, host: &mut impl Host) {
        let before = mem::replace(&mut self.attr, attr);
        if let Some(session) = &mut self.session {
            session.peer_qkey = peer_qkey;
            session.status_is_due |=
                before.qp_access_flags != attr.qp_access_flags && session.outbox.peer != 0;
            if matches!(attr.qp_state, QpState::ERR | QpState::RESET) {
                self.closing.get_or_insert_default();
            }
        } else if self.setup.has_srq
            && (before.qp_state, attr.qp_state) == (QpState::INIT, QpState::ERR)
        {
            host.raise(EventType::QP_LAST_WQE_REACHED);
        }
    }

    /// Whether the peer has been told all that it is owed, and no close is under way.
    pub fn is_settled(&self) -> bool {
        self.closing.is_none() && !self.session.as_ref().is_some_and(Session::owes)
    }

    /// Whether [`tick`](Self::tick) has anything to time.
    pub fn is_waiting(&self) -> bool {
        self.closing.is_some() || self.session.is_some() && !self.requester.queue.is_empty()
    }

    /// Whether the peer has, since the last call, done something that gives no completion.
    pub fn take_served_unseen(&mut self) -> bool {
        mem::take(&mut self.responder.served_unseen)
    }

    /// Fails the QP for a cause of this end's own.
    pub fn abort(&mut self, status: WcStatus) {
        let event = Some(EventType::QP_FATAL);
        self.fail(Closing { culprit: Some(status), event, ..Closing::default() });
    }

    /// Fails the QP because its link can send nothing more.
    pub fn break_off(&mut self, status: WcStatus) {
        self.abort(status);
        self.session.iter_mut().for_each(Session::give_up);
    }

    fn fail(&mut self, closing: Closing) {
        if let (Some(session), None) = (&mut self.session, &self.closing) {
            session.status_is_due |= closing.refusal.is_some();
            self.closing = Some(closing);
            self.attr.qp_state = QpState::ERR;
        }
    }

    fn fail_request(&mut self, status: WcStatus, reason: Reason, host: &mut impl Host) {
        host.explain(reason);
        self.fail(Closing { culprit: Some(status), ..Closing::default() });
    }

    /// The device has finished with a send buffer.
    pub fn sent(&mut self, slot: u8, delivery: Delivery) {
        let Some(session) = &mut self.session else { return };
        session.has_failed |= session.outbox.take_back(slot, delivery == Delivery::Done);
        if let Delivery::Broken(status) = delivery {
            self.break_off(status);
        }
    }

    /// The device has finished a transfer.
    pub fn transferred(&mut self, tag: u8, delivery: Delivery) {
        self.requester.transferred(tag, delivery);
        if let Delivery::Broken(status) = delivery {
            self.break_off(status);
        }
    }

    /// A message of `length` bytes has come from the peer's QP number.
    pub fn receive(&mut self, slot: u8, length: usize, link: &mut impl Link, host: &mut impl Host) {
        let kept = match link.incoming(slot).get(..length).and_then(wire::decode) {
            Some((header, body)) => self.take(&header, body, slot, link, host),
            None => Ok(false),
        };
        if kept != Ok(true) {
            link.release(slot);
        }
        if kept == Err(Nonsense) {
            host.explain(Reason::Nonsense);
            self.fail(Closing {
                culprit: Some(WcStatus::BAD_RESP_ERR),
                refusal: Some(WcStatus::REM_INV_REQ_ERR),
                event: Some(EventType::QP_FATAL),
                deadline: None,
            });
        }
    }

    /// Returns whether the buffer is kept.
    fn take(
        &mut self,
        header: &Header,
        body: Body,
        slot: u8,
        link: &mut impl Link,
        host: &mut impl Host,
    ) -> Result<bool, Nonsense> {
        let (Some(session), None) = (&mut self.session, &self.closing) else { return Ok(false) };
        let (sequence, acknowledged) = (header.sequence.get(), header.acknowledged.get());
        if let Body::Status(status) = &body {
            match session.sender_of(header) {
                Sender::Stale => return Ok(false),
                Sender::Known => {}
                Sender::New if self.requester.is_under_way() => {
                    self.fail_request(WcStatus::RETRY_EXC_ERR, Reason::PeerReset, host);
                    return Ok(false);
                }
                Sender::New => {
                    if header.version != VERSION && header.flags & flag::ASK != 0 {
                        host.explain(Reason::Version(header.version));
                    }
                    self.requester.restart(session.outbox.epoch as u32);
                    self.responder.restart(|slot| link.release(slot));
                    self.spent_qkey = Some(session.qkey);
                }
            }
            session.greet(header, status);
        }
        if !session.hears(header, link) {
            return Ok(false);
        }
        if header.version != VERSION && matches!(body, Body::Status(_)) {
            self.fail_request(WcStatus::RETRY_EXC_ERR, Reason::Version(header.version), host);
            return Ok(false);
        }
        let window = &mut self.requester.window;
        window.acknowledge(acknowledged)?;
        match body {
            Body::Reply(size) => window.accept(sequence, slot, size),
            Body::Request(part) => {
                if !mem::replace(&mut session.is_established, true)
                    && self.attr.qp_state == QpState::RTR
                {
                    host.raise(EventType::COMM_EST);
                }
                self.responder.accept(session.outbox.expected, sequence, slot, part)
            }
            Body::Status(status) if session.peer.is_newest(sequence) => {
                self.responder.resume(status.resumptions.get())?;
                let stuck_at = window.is_next_at_peer(acknowledged).then_some(acknowledged);
                let verdict = session.peer.verdict(stuck_at, self.attr.rnr_retry)?;
                window.refusal = verdict.or(window.refusal);
                Ok(false)
            }
            Body::Ack | Body::Status(_) => Ok(false),
            Body::Nonsense => Err(Nonsense),
        }
    }

    /// Sends the requests that have just been posted, if they are small and there is room for all.
    /// If not, it says so, and [`run`](Self::run) must follow.
    #[inline(always)]
    pub fn try_send(&mut self, link: &mut impl Link, host: &mut impl Host) -> bool {
        let is_open =
            |session: &&mut Session| session.peer.knows_us && self.attr.qp_state == QpState::RTS;
        let session = self.session.as_mut().filter(is_open);
        session.is_some_and(|session| self.requester.try_send(&mut session.outbox, link, host))
    }

    /// Does all that can be done now.
    pub fn run(&mut self, link: &mut impl Link, host: &mut impl Host) {
        // As on an adapter, a request completes before any answer to it arrives.
        if self.session.is_some() && self.closing.is_none() {
            if let Err(status) = self.requester.finish(link, host) {
                self.fail_request(status, Reason::Request(status), host);
            }
        }
        self.respond(link, host);
        self.request(link, host);
        if let Some(session) = &mut self.session {
            let refusal = self.closing.as_ref().and_then(|closing| closing.refusal);
            session.speak(link, || Status {
                stalls: self.responder.stalls.into(),
                transfers: (self.attr.qp_access_flags & self.setup.transfers).0 as u8,
                rnr_timer: self.attr.min_rnr_timer,
                refusal: refusal.unwrap_or_default().0 as u8,
                ..Status::default()
            });
        }
        if matches!(self.state(), QpState::ERR | QpState::RESET) {
            self.close(link, host);
        }
    }

    fn respond(&mut self, link: &mut impl Link, host: &mut impl Host) {
        let (Some(session), None) = (&mut self.session, &self.closing) else { return };
        match self.responder.run(&self.attr, &mut session.outbox, link, host) {
            Ok(()) | Err(Hindrance::NoBuffer) => {}
            Err(Hindrance::NoReceive) => {
                self.responder.stalls = self.responder.stalls.wrapping_add(1);
                session.status_is_due = true;
            }
            Err(Hindrance::Refused(status)) => {
                // An error that a receive can report needs no event.
                let event = self.responder.receive_error.is_none().then_some(match status {
                    WcStatus::REM_ACCESS_ERR => EventType::QP_ACCESS_ERR,
                    _ => EventType::QP_REQ_ERR,
                });
                host.explain(Reason::Refused(status));
                self.fail(Closing { refusal: Some(status), event, ..Closing::default() });
            }
        }
    }

    fn request(&mut self, link: &mut impl Link, host: &mut impl Host) {
        let (Some(session), None) = (&mut self.session, &self.closing) else { return };
        let is_sending = self.attr.qp_state == QpState::RTS && !self.requester.queue.is_empty();
        if is_sending && !session.peer.knows_us {
            session.call();
        } else if !self.requester.queue.is_empty() {
            let leave = Leave {
                requests: is_sending,
                transfers: self.setup.transfers & session.peer.transfers(),
                longest_transfer: self.setup.longest_transfer,
            };
            if let Err(status) = self.requester.run(leave, &mut session.outbox, link, host) {
                return self.fail_request(status, Reason::Request(status), host);
            }
        }
        if self.attr.en_sqd_async_notify != 0 && !self.requester.is_under_way() {
            self.attr.en_sqd_async_notify = 0;
            host.raise(EventType::SQ_DRAINED);
        }
    }

    /// Halts the link once the peer is owed nothing, and from then on keeps the queues empty.
    fn close(&mut self, link: &mut impl Link, host: &mut impl Host) {
        if self.session.as_ref().is_some_and(Session::owes) {
            return;
        }
        let closing = self.closing.take();
        if self.session.take().is_some() {
            link.halt();
        }
        if self.state() == QpState::RESET {
            self.requester.queue.clear();
            self.responder.flush(|_, _| {});
            (self.attr.rq_psn, self.attr.sq_psn, self.attr.dest_qp_num) = (0, 0, 0);
            self.attr.qp_access_flags = Access::empty();
            return;
        }
        // Whichever request is to blame completes before any that is flushed.
        let culprit = closing.as_ref().and_then(|closing| closing.culprit);
        if let Some(completion) = culprit.and_then(|status| self.requester.abandon(status)) {
            host.complete(Side::Send, completion, true);
        }
        self.responder.flush(|wr_id, status| {
            let completion = Wc { wr_id, status, opcode: WcOpcode::RECV, ..Wc::default() };
            host.complete(Side::Receive, completion, true);
        });
        while let Some(completion) = self.requester.abandon(WcStatus::WR_FLUSH_ERR) {
            host.complete(Side::Send, completion, true);
        }
        if let Some(Closing { event, .. }) = closing {
            let last = self.setup.has_srq.then_some(EventType::QP_LAST_WQE_REACHED);
            event.into_iter().chain(last).for_each(|event| host.raise(event));
        }
    }

    /// Tells the connection the time, and returns when it next needs to know. [`run`](Self::run)
    /// must follow. While it [is waiting](Self::is_waiting), it also needs to know soon after any
    /// other call.
    pub fn tick(
        &mut self,
        now: Duration,
        link: &mut impl Link,
        host: &mut impl Host,
    ) -> Option<Duration> {
        let session = self.session.as_mut()?;
        if let Some(closing) = &mut self.closing {
            let deadline = *closing.deadline.get_or_insert(now + LINGER);
            if now >= deadline {
                session.give_up();
            }
            return Some(deadline);
        }
        if let Some(Err(status)) =
            session.peer.is_stalled().then(|| self.requester.check_stalled(host))
        {
            self.fail_request(status, Reason::Request(status), host);
            return Some(now);
        }
        let is_calling = !session.peer.knows_us
            && self.attr.qp_state == QpState::RTS
            && !self.requester.queue.is_empty();
        let is_due = is_calling || self.requester.window.awaits_answer();
        match session.tick(now, is_due, &self.attr, link)? {
            Verdict::WaitUntil(then) | Verdict::TryAgain(then) => Some(then),
            Verdict::GiveUp => {
                session.give_up();
                let reason = if is_calling { Reason::NeverAnswered } else { Reason::Silent };
                self.fail_request(WcStatus::RETRY_EXC_ERR, reason, host);
                None
            }
        }
    }
}
