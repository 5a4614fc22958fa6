//! Matches each completion to its post.
//!
//! Programs reuse ids and leave sends unsignalled, so a completion belongs to the oldest request
//! with its id that can have caused one. On every transport but SRD a queue completes in order, so
//! that also ends the requests before it.

use std::collections::{BTreeMap, VecDeque};

use ferrule_abi::verbs::{QpState, QpType, SendFlags, WcOpcode, WcStatus, WrOpcode};
use ferrule_trace::{DeviceName, Event, Record};

use self::Ending::{Completed, Outstanding, Unsignalled};

/// Deeper than any device's queue. It bounds memory when completions are not seen.
const MAX_OUTSTANDING: usize = 1 << 18;

/// A QP, or by its handle an SRQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    pub device: DeviceName,
    /// The QP's number.
    pub number: u32,
    /// The process that uses it.
    pub pid: u32,
}

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    /// Anything on the send queue.
    Send(WrOpcode),
    Recv,
    /// Not known, because only the completion was seen.
    Unknown,
}

impl std::fmt::Display for Operation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Send(opcode) => opcode.fmt(formatter),
            Self::Recv => formatter.pad("RECV"),
            Self::Unknown => formatter.pad("UNKNOWN"),
        }
    }
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With a completion.
    Completed(WcStatus),
    /// Without one, as a later request's completion shows.
    Unsignalled,
    /// Not at all, before its queue or the trace did.
    Outstanding,
}

/// A request from its post to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its QP. A receive that never left its SRQ has the number 0.
    pub queue: QueueId,
    pub operation: Operation,
    pub wr_id: u64,
    /// The bytes posted or, for a completed receive, received.
    pub length: u64,
    /// When it was posted, if that was seen.
    pub start: Option<u64>,
    pub end: u64,
    pub ending: Ending,
}

impl Span {
    /// Nanoseconds from the post to the poll that returned its completion.
    pub fn latency(&self) -> Option<u64> {
        let start = self.start.filter(|_| matches!(self.ending, Completed(_)))?;
        Some(self.end.saturating_sub(start))
    }
}

struct Posted {
    operation: Operation,
    wr_id: u64,
    length: u64,
    time: u64,
    signalled: bool,
}

impl Posted {
    fn new(operation: Operation, wr_id: u64, length: u64, time: u64) -> Self {
        Self { operation, wr_id, length, time, signalled: true }
    }

    fn ended(self, queue: QueueId, end: u64, ending: Ending) -> Span {
        let Self { operation, wr_id, length, time, .. } = self;
        Span { queue, operation, wr_id, length, start: Some(time), end, ending }
    }
}

/// Takes each request that ends.
type Emit<'a> = &'a mut dyn FnMut(Span);

#[derive(Default)]
struct Queue(VecDeque<Posted>);

impl Queue {
    fn push(&mut self, request: Posted, id: QueueId, emit: Emit) {
        if self.0.len() == MAX_OUTSTANDING {
            self.end_first(1, id, request.time, Outstanding, emit);
        }
        self.0.push_back(request);
    }

    /// An unsignalled request completes only in error, or on a QP that signals everything.
    fn find(&self, wr_id: u64, succeeded: bool) -> Option<usize> {
        let position =
            |any: bool| self.0.iter().position(|it| it.wr_id == wr_id && (any || it.signalled));
        position(!succeeded).or_else(|| position(true))
    }

    fn end_first(&mut self, count: usize, id: QueueId, time: u64, ending: Ending, emit: Emit) {
        let count = count.min(self.0.len());
        self.0.drain(..count).for_each(|request| emit(request.ended(id, time, ending)));
    }
}

#[derive(Default)]
struct Qp {
    sends: Queue,
    receives: Queue,
    srq: Option<u32>,
    reorders: bool,
}

impl Qp {
    fn abandon(&mut self, id: QueueId, time: u64, emit: Emit) {
        self.sends.end_first(usize::MAX, id, time, Outstanding, emit);
        self.receives.end_first(usize::MAX, id, time, Outstanding, emit);
    }
}

/// The requests that are outstanding.
#[derive(Default)]
pub struct Requests {
    qps: BTreeMap<QueueId, Qp>,
    srqs: BTreeMap<QueueId, Queue>,
}

impl Requests {
    /// Follows a record, and gives `emit` the requests that it ends. A completion's own is the last.
    pub fn track(&mut self, record: &Record, emit: Emit) {
        let &Record { time, pid, device, event } = record;
        let id = |number| QueueId { device, number, pid };
        let receive = |wr_id, length| Posted::new(Operation::Recv, wr_id, length, time);
        match event {
            Event::ModifyQp { qpn, qp_type, state, has_srq, srq } => {
                let qp = self.qps.entry(id(qpn)).or_default();
                (qp.srq, qp.reorders) = (has_srq.then_some(srq), QpType(qp_type) == QpType::DRIVER);
                if QpState(state) == QpState::RESET {
                    qp.abandon(id(qpn), time, emit);
                }
            }
            Event::DestroyQp { qpn } => {
                self.qps.remove(&id(qpn)).unwrap_or_default().abandon(id(qpn), time, emit)
            }
            Event::PostSend { qpn, wr_id, opcode, send_flags, length, .. } => {
                let mut request =
                    Posted::new(Operation::Send(WrOpcode(opcode)), wr_id, length, time);
                request.signalled = SendFlags(send_flags).contains(SendFlags::SIGNALED);
                self.qps.entry(id(qpn)).or_default().sends.push(request, id(qpn), emit);
            }
            Event::PostRecv { qpn, wr_id, length, .. } => {
                let queue = &mut self.qps.entry(id(qpn)).or_default().receives;
                queue.push(receive(wr_id, length), id(qpn), emit);
            }
            Event::PostSrqRecv { srq, wr_id, length, .. } => {
                self.srqs.entry(id(srq)).or_default().push(receive(wr_id, length), id(0), emit);
            }
            Event::Completion { qpn, wr_id, status, opcode, length, .. } => {
                let status = WcStatus(status);
                let is_receive =
                    (status == WcStatus::SUCCESS).then_some(WcOpcode(opcode) >= WcOpcode::RECV);
                let operation =
                    if is_receive == Some(true) { Operation::Recv } else { Operation::Unknown };
                let unseen = Posted::new(operation, wr_id, length.into(), time);
                let unmatched = unseen.ended(id(qpn), time, Completed(status));
                let span = self.complete(&unmatched, is_receive, emit);
                emit(span.unwrap_or(Span { start: None, ..unmatched }));
            }
            _ => {}
        }
    }

    /// `is_receive` is `None` for an error, whose completion doesn't say.
    fn complete(&mut self, seen: &Span, is_receive: Option<bool>, emit: Emit) -> Option<Span> {
        let qp = self.qps.get_mut(&seen.queue)?;
        let is_send =
            is_receive.map_or_else(|| qp.sends.find(seen.wr_id, false).is_some(), |it| !it);
        let (queue, in_order) = match qp.srq {
            _ if is_send => (&mut qp.sends, !qp.reorders),
            Some(number) => (self.srqs.get_mut(&QueueId { number, ..seen.queue })?, false),
            None => (&mut qp.receives, !qp.reorders),
        };
        let index = queue.find(seen.wr_id, is_receive.is_some())?;
        let mut request = queue.0.remove(index)?;
        if in_order {
            queue.end_first(index, seen.queue, seen.end, Unsignalled, emit);
        }
        if !is_send {
            request.length = seen.length;
        }
        Some(request.ended(seen.queue, seen.end, seen.ending))
    }

    /// Gives `emit` every request that is still outstanding.
    pub fn abandon_all(&mut self, time: u64, emit: Emit) {
        self.qps.iter_mut().for_each(|(&id, qp)| qp.abandon(id, time, emit));
        for (&id, srq) in &mut self.srqs {
            srq.end_first(usize::MAX, QueueId { number: 0, ..id }, time, Outstanding, emit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DONE: Ending = Completed(WcStatus::SUCCESS);

    fn ready(QpType(qp_type): QpType) -> Event {
        Event::ModifyQp { qpn: 1, qp_type, state: QpState::RTS.0, has_srq: false, srq: 0 }
    }

    fn send(wr_id: u64, flags: SendFlags) -> Event {
        Event::PostSend { qpn: 1, wr_id, opcode: 2, send_flags: flags.0, length: 8, num_sge: 1 }
    }

    fn completion(wr_id: u64, status: WcStatus) -> Event {
        Event::Completion { qpn: 1, wr_id, status: status.0, opcode: 0, length: 0, vendor_err: 0 }
    }

    /// The start, end and ending of each request, where an event's time is its index.
    fn spans(events: &[Event]) -> Vec<(Option<u64>, u64, Ending)> {
        let (mut requests, mut spans) = (Requests::default(), Vec::new());
        let emit = &mut |span: Span| spans.push((span.start, span.end, span.ending));
        for (time, &event) in (0..).zip(events) {
            requests.track(&Record { time, pid: 1, device: DeviceName::new("d"), event }, emit);
        }
        requests.abandon_all(99, emit);
        spans
    }

    #[test]
    fn with_one_id_for_all_a_completion_is_the_signalled_sends_and_ends_those_before() {
        let (quiet, loud) = (send(7, SendFlags::empty()), send(7, SendFlags::SIGNALED));
        let events = [ready(QpType::RC), quiet, loud, quiet, completion(7, WcStatus::SUCCESS)];
        let expected = [(Some(1), 4, Unsignalled), (Some(2), 4, DONE), (Some(3), 99, Outstanding)];
        assert_eq!(spans(&events), expected);
    }

    #[test]
    fn an_srd_completion_ends_only_its_own_request() {
        let [first, second] = [1, 2].map(|id| send(id, SendFlags::SIGNALED));
        let done = |id| completion(id, WcStatus::SUCCESS);
        let events = [ready(QpType::DRIVER), first, second, done(2), done(1)];
        assert_eq!(spans(&events), [(Some(2), 3, DONE), (Some(1), 4, DONE)]);
    }

    #[test]
    fn a_flush_finds_its_receive_and_a_destroyed_qp_leaves_nothing_to_its_number() {
        let receive = |wr_id| Event::PostRecv { qpn: 1, wr_id, length: 8, num_sge: 1 };
        let flush = |wr_id| completion(wr_id, WcStatus::WR_FLUSH_ERR);
        let flushed = Completed(WcStatus::WR_FLUSH_ERR);
        let events = [
            receive(1),
            receive(2),
            flush(1),
            Event::DestroyQp { qpn: 1 },
            ready(QpType::RC),
            flush(2),
        ];
        assert_eq!(
            spans(&events),
            [(Some(0), 2, flushed), (Some(1), 3, Outstanding), (None, 5, flushed)]
        );
    }
}
