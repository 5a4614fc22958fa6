//! The sending half of a QP: cuts requests into runs, and acts on what comes of each.
//!
//! RC keeps sending while acknowledgements are outstanding, and goes back to the oldest
//! unacknowledged packet after a gap, a timeout or a pause. A read or an atomic must be answered
//! before anything later is sent, so `IBV_SEND_FENCE` is always honoured.

use std::fmt::Display;
use std::time::Duration;

use ferrule_abi::verbs::{EventType, QpState, QpType, WcStatus};
use ferrule_trace::Event;

use super::context::{Scope, Wait};
use super::packet::{Answer, Loss, Origin, Outcome, Psn, Run, Target};
use super::send_queue::{SendQueue, Wqe};
use crate::base::host::Subject;
use crate::base::ids::Qpn;
use crate::base::memory::{self, CopyFault};

/// The most payload in one run, which bounds how long other work waits.
pub(super) const MAX_RUN_BYTES: u32 = 1 << 20;
/// RC pauses when this many packets are unacknowledged.
const WINDOW: u64 = 128;
/// A long message asks for an acknowledgement this often.
const ACK_INTERVAL: u32 = 16;
/// A copy within one port fails at once if its peer has departed. But a post takes far longer here,
/// so programs that end with sends to spare, as `ibv_srq_pingpong` does, would lose a race that they
/// win on a real driver. The failure therefore takes about as long as it does on the wire.
const DEPARTURE_DELAY: Duration = Duration::from_millis(500);
/// The `rnr_retry` that never gives up.
const RETRY_FOR_EVER: u8 = 7;
/// In a Q_Key, this bit means "use the QP's own".
const OWN_QKEY: u32 = 1 << 31;

/// The state of the sending half.
#[derive(Debug, Default)]
pub struct Requester {
    /// The requests.
    pub sq: SendQueue,
    /// Retries since a packet was last acknowledged.
    retries: u8,
    /// Pauses for the receiver since then.
    pauses: u8,
    /// The serial number after the latest read or atomic.
    barrier: u64,
    /// What last went wrong, to explain an eventual `RETRY_EXC_ERR`.
    last_loss: Option<Loss>,
    /// The first packet of the latest request that was traced as undelivered.
    reported: Option<u64>,
}

/// The pause that a `min_rnr_timer` stands for. From code 2 on, the values alternate between 20
/// and 30 microseconds times a power of two, and code 0 continues the series after 31.
fn rnr_delay(code: u8) -> Duration {
    let micros = match if code == 0 { 32 } else { u32::from(code) } {
        1 => 10,
        code => (20 + 10 * u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(micros)
}

impl Requester {
    /// The request that has a packet to send now.
    fn sendable(&self, scope: &Scope) -> Option<&Wqe> {
        let (sq, state) = (&self.sq, scope.qp.state);
        let wqe = sq.wqe_of(sq.next)?;
        let allowed = state == QpState::RTS || state == QpState::SQD && wqe.first < sq.sent;
        let blocked = scope.qp.timer.is_some_and(|(_, wait)| wait != Wait::Ack)
            || sq.next - sq.acked >= WINDOW
            || sq.locals.front().is_some_and(|&after| after <= sq.next)
            || (sq.acked < self.barrier && self.barrier <= sq.next);
        (allowed && !blocked).then_some(wqe)
    }

    /// Whether a request before that of this packet awaits its acknowledgement. An error goes to the
    /// oldest request, so one whose own buffer is bad must wait until it is that.
    fn follows_unfinished(&self, serial: u64) -> bool {
        self.sq.wqe_of(serial).is_some_and(|wqe| self.sq.acked < wqe.first)
    }

    /// Makes the next run, of one packet if packets may be lost.
    pub(super) fn next_run(&mut self, scope: &mut Scope, lossy: bool) -> Option<Run> {
        self.sq.run_locals(scope);
        if scope.qp.state == QpState::ERR {
            self.sq.flush(scope);
        }
        let (wqe, sq) = (self.sendable(scope)?, &self.sq);
        let Scope { qp, port, host, .. } = scope;
        if port.hooks.engine_stalled() {
            let must_wait =
                port.engine.submit(&port.hooks, host.now, qp.number, sq.posted - sq.next);
            port.counters.engine_waits += u64::from(must_wait);
            return None;
        }
        let message = wqe.message;
        let (buffers, unusable) = match scope.resolve_send(message.opcode, &wqe.sges) {
            Ok(buffers) => (wqe.inline.clone().map_or(buffers, |inline| vec![inline]), None),
            Err(denied) if message.fetches() => (Vec::new(), Some(denied.to_string())),
            Err(_) if self.follows_unfinished(sq.next) => return None,
            Err(denied) => {
                self.fail_locally(scope, &denied);
                return None;
            }
        };
        let Scope { qp, port, .. } = scope;
        let (peer, qkey) = match message.target {
            Target::Datagram { remote_qpn, remote_qkey, .. } => (remote_qpn, remote_qkey),
            _ => (qp.attr.dest_qp_num, 0),
        };
        let (index, left) = ((sq.next - wqe.first) as u32, (wqe.end - sq.next) as u32);
        let most = if lossy && !message.fetches() { 1 } else { MAX_RUN_BYTES / message.mtu };
        let (count, path) = (left.min(most), wqe.address.unwrap_or(qp.attr.dest));
        let from = port.source(&path);
        let is_copied = port.quirks.copies_within_port && from.peer(&path) == from;
        let run = Run {
            transport: qp.transport,
            from,
            sgid: port.sgid(&path),
            source: qp.number,
            path,
            qp: Qpn(peer),
            qkey: if qkey & OWN_QKEY == 0 { qkey } else { qp.attr.qkey },
            loopback: is_copied
                .then(|| Origin { connection: qp.connection, oldest: sq.psn(sq.acked) }),
            message,
            buffers,
            unusable,
            psn: sq.psn(sq.next),
            index,
            count,
            wants_ack: count > 1 || count == left || (index + 1) % ACK_INTERVAL == 0,
        };
        self.sq.next += u64::from(count);
        self.sq.sent = self.sq.sent.max(self.sq.next);
        if message.fetches() {
            self.barrier = self.sq.next;
        }
        Some(run)
    }

    /// Acts on the outcome of the run just made. Returns whether the QP's turn goes on.
    pub(super) fn conclude(&mut self, scope: &mut Scope, run: &Run, outcome: Outcome) -> bool {
        let start = self.sq.next - u64::from(run.count);
        if matches!(outcome, Outcome::Unreadable(_)) && self.follows_unfinished(start) {
            self.sq.next = start;
            return false;
        }
        if run.transport == QpType::RC {
            self.conclude_reliable(scope, run, outcome);
            return true;
        }
        match &outcome {
            Outcome::Lost(loss) => self.report_undelivered(scope, loss),
            Outcome::Answered(Answer::Refused(WcStatus::REM_INV_REQ_ERR, why)) => {
                self.report_undelivered(scope, why);
            }
            _ => {}
        }
        // An error in a copy within one port stops a UC send queue until the next post.
        let stops = match &outcome {
            Outcome::Answered(Answer::Refused(..)) => true,
            Outcome::Lost(loss) => {
                run.transport == QpType::UC && run.loopback.is_some() && loss.is_absence()
            }
            _ => false,
        };
        match outcome {
            Outcome::Unreadable(fault) => self.fail_locally(scope, &fault),
            Outcome::Answered(Answer::Refused(status, why))
                if status != WcStatus::REM_INV_REQ_ERR =>
            {
                self.sq.fail_oldest(scope, status, &why);
            }
            _ if stops => {
                let end = self.sq.wqe_of(self.sq.acked).map_or(self.sq.next, |wqe| wqe.end);
                self.acknowledge(scope, end);
            }
            _ => self.acknowledge(scope, self.sq.next),
        }
        !stops
    }

    fn conclude_reliable(&mut self, scope: &mut Scope, run: &Run, outcome: Outcome) {
        let (end, start) = (self.sq.next, self.sq.next - u64::from(run.count));
        if let (Outcome::Answered(Answer::Original(_) | Answer::Data { .. }), Some(why)) =
            (&outcome, &run.unusable)
        {
            self.acknowledge(scope, start);
            return self.fail_locally(scope, why);
        }
        match outcome {
            Outcome::Taken => {}
            Outcome::Unreadable(fault) => self.fail_locally(scope, &fault),
            Outcome::Lost(loss @ (Loss::NoQp(_) | Loss::PeerMemory(_)))
                if run.loopback.is_some() =>
            {
                self.last_loss = Some(loss);
                scope.start_timer(Wait::Departed, DEPARTURE_DELAY);
            }
            Outcome::Lost(loss) if run.loopback.is_some() && loss.is_absence() => {
                self.abort(scope, WcStatus::RETRY_EXC_ERR, &loss);
            }
            Outcome::Lost(loss) => self.note_loss(loss),
            Outcome::Answered(Answer::Ack(psn)) => match self.serial_of(psn, self.sq.sent) {
                // An acknowledgement does not stand in for the answer to a later read.
                Some(serial) => self.acknowledge(scope, serial.min(end)),
                None => self.note_loss(Loss::OutOfSequence { expected: psn, sent: run.psn }),
            },
            Outcome::Answered(Answer::Gap(psn)) => {
                scope.port.counters.sequence_naks += 1;
                self.note_loss(Loss::OutOfSequence { expected: psn, sent: run.psn });
                if let Some(serial) = self.serial_of(psn, start) {
                    self.acknowledge(scope, serial);
                    self.retry(scope);
                }
            }
            Outcome::Answered(Answer::NotReady(code)) => {
                self.acknowledge(scope, start);
                self.pause(scope, code);
            }
            Outcome::Answered(Answer::Refused(status, why)) => {
                scope.port.counters.other_naks += u64::from(run.loopback.is_none());
                self.acknowledge(scope, start);
                self.abort(scope, status, &why);
            }
            Outcome::Answered(Answer::Original(value)) => {
                self.acknowledge(scope, start);
                match memory::scatter(&run.buffers, 0, &value.to_ne_bytes()) {
                    Ok(()) => self.acknowledge(scope, end),
                    Err(fault) => self.fail_locally(scope, &fault),
                }
            }
            Outcome::Answered(Answer::Data { source, packets, gap }) => {
                self.acknowledge(scope, start);
                if !scope.qp.is_sending() {
                    return;
                }
                let part = run.offset()..run.offset() + run.bytes_in(packets);
                match memory::copy_part(&source, &run.buffers, part, run.message.length.into()) {
                    Ok(()) => self.acknowledge(scope, start + u64::from(packets)),
                    Err(CopyFault::Destination(fault)) => return self.fail_locally(scope, &fault),
                    Err(CopyFault::Source(fault)) => {
                        let lost = Outcome::Lost(Loss::PeerMemory(fault));
                        return self.conclude_reliable(scope, run, lost);
                    }
                }
                if packets < run.count {
                    self.note_loss(Loss::Injected);
                }
                if gap {
                    scope.port.counters.read_gaps += 1;
                    self.retry(scope);
                }
            }
        }
    }

    /// Traces why the oldest request does not arrive, where no completion will say so. Only its
    /// first mishap is reported.
    fn report_undelivered(&mut self, scope: &Scope, why: &dyn Display) {
        let Some(wqe) = self.sq.wqe_of(self.sq.acked) else { return };
        if self.reported.replace(wqe.first) != Some(wqe.first) {
            scope.port.hooks.undelivered(scope.qp.number.0, wqe.wr_id, format_args!("{why}"));
        }
    }

    /// Keeps the first cause, since one loss brings others after it.
    fn note_loss(&mut self, loss: Loss) {
        self.last_loss.get_or_insert(loss);
    }

    /// The serial number of `psn`, if that is unacknowledged and no later than `most`.
    fn serial_of(&self, psn: Psn, most: u64) -> Option<u64> {
        let ahead = u64::try_from(psn.since(self.sq.psn(self.sq.acked))).ok()?;
        Some(self.sq.acked + ahead).filter(|&serial| serial <= most)
    }

    /// Notes that every packet before `serial` has arrived.
    fn acknowledge(&mut self, scope: &mut Scope, serial: u64) {
        if serial > self.sq.acked {
            self.sq.acked = serial;
            (self.retries, self.pauses, self.last_loss) = (0, 0, None);
            scope.stop_timer();
            self.sq.complete_acked(scope);
        }
    }

    /// Starts the timer if an acknowledgement is due, and reports a drained queue.
    pub(super) fn end_turn(&mut self, scope: &mut Scope) {
        let is_drained = self.sq.wqe_of(self.sq.acked).is_none_or(|wqe| wqe.first >= self.sq.sent);
        if is_drained && std::mem::take(&mut scope.qp.is_draining) && scope.qp.state == QpState::SQD
        {
            scope.raise(Subject::Qp(scope.qp.number), EventType::SQ_DRAINED);
        }
        let Scope { qp, port, .. } = scope;
        let (timeout, quirks) = (qp.attr.timeout.min(31), &port.quirks);
        let expires = timeout > 0 || quirks.zero_timeout_expires;
        if expires && qp.is_sending() && self.sq.acked < self.sq.next && qp.timer.is_none() {
            let delay = Duration::from_nanos(4096 << timeout).max(quirks.least_ack_wait);
            scope.start_timer(Wait::Ack, delay);
        }
    }

    /// Handles the expiry of the QP's timer.
    pub(super) fn time_out(&mut self, scope: &mut Scope) {
        match (scope.stop_timer(), self.last_loss.clone()) {
            (Some(Wait::Ack), _) => {
                scope.port.counters.timeouts += 1;
                let (qpn, psn) = (scope.qp.number.0, self.sq.psn(self.sq.acked).get());
                scope.port.hooks.trace(|| Event::RcTimeout { qpn, psn });
                self.retry(scope);
            }
            (Some(Wait::Departed), Some(loss)) => self.abort(scope, WcStatus::RETRY_EXC_ERR, &loss),
            _ => {}
        }
        scope.schedule();
    }

    fn retry(&mut self, scope: &mut Scope) {
        if !scope.qp.is_sending() {
            return;
        }
        let allowed = scope.qp.attr.retry_cnt;
        if self.retries >= allowed {
            let cause = self.last_loss.take().unwrap_or(Loss::Injected);
            let why = format!("no acknowledgement after {allowed} retries: {cause}");
            return self.abort(scope, WcStatus::RETRY_EXC_ERR, &why);
        }
        self.retries += 1;
        scope.port.counters.retries += 1;
        scope.port.counters.resends += self.sq.next - self.sq.acked;
        self.sq.next = self.sq.acked;
        scope.stop_timer();
    }

    fn pause(&mut self, scope: &mut Scope, code: u8) {
        if !scope.qp.is_sending() {
            return;
        }
        scope.port.counters.rnr_naks += 1;
        let allowed = scope.qp.attr.rnr_retry;
        if self.pauses >= allowed {
            let peer = scope.qp.attr.dest_qp_num;
            let why = format!("the peer's QP {peer} had no receive posted after {allowed} retries");
            return self.abort(scope, WcStatus::RNR_RETRY_EXC_ERR, &why);
        }
        if allowed == RETRY_FOR_EVER {
            self.report_undelivered(scope, &Loss::NoReceive(Qpn(scope.qp.attr.dest_qp_num)));
        } else {
            self.pauses += 1;
        }
        // The peer is there, so earlier losses no longer count against it.
        self.retries = 0;
        self.sq.next = self.sq.acked;
        scope.start_timer(Wait::Receiver, rnr_delay(code));
    }

    fn fail_locally(&mut self, scope: &mut Scope, why: &dyn Display) {
        self.abort(scope, WcStatus::LOC_PROT_ERR, &format_args!("the request's own buffer: {why}"));
    }

    fn abort(&mut self, scope: &mut Scope, status: WcStatus, why: &dyn Display) {
        self.sq.fail_oldest(scope, status, why);
        scope.flush();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_delays_are_those_of_the_specification() {
        let expected = [(0, 655_360), (1, 10), (2, 20), (5, 60), (12, 640), (31, 491_520)];
        for (code, micros) in expected {
            assert_eq!(rnr_delay(code), Duration::from_micros(micros), "code {code}");
        }
    }
}
