//! The receiving half of a connected QP: checks sequence, keys and rights, and moves the bytes.
//!
//! Keys are checked again for each run, so a region that is deregistered in the middle of a message
//! is not touched again. rdmavt has separate code for messages within one port, and the few places
//! where that behaves differently test [`Run::loopback`].

use ferrule_abi::rdmavt::Transport;
use ferrule_abi::verbs::{Access, EventType, Wc, WcOpcode, WcStatus, WrOpcode};

use super::packet::{Answer, Loss, Outcome, Psn, Run};
use super::qp::Qp;
use super::scope::Scope;
use crate::base::host::Subject;
use crate::base::memory::{self, CopyFault, MemoryFault, Span, total_len};
use crate::base::region::Key;
use crate::kernel::driver::Target;
use crate::transport::qp_state::QpState;

/// The state of the receiving half.
#[derive(Debug, Default)]
pub struct Responder {
    /// The PSN that comes next.
    pub expected: Psn,
    /// How many packets of the present message have arrived.
    received: u32,
    /// Whether the requester has been told to go back, so that later packets need no answer.
    has_objected: bool,
    /// The latest atomic and what it found. A repeat of it must not run again.
    last_atomic: Option<(Psn, u64)>,
    /// The latest sender from this port.
    origin: Option<u64>,
    has_heard_peer: bool,
}

/// Why a run was not executed.
#[derive(Debug)]
pub enum Failure {
    /// No receive is posted.
    NoReceive,
    /// The receive's own buffers are bad. It has completed.
    BadReceive(String),
    /// The request makes no sense for this QP or this receive.
    Invalid(String),
    /// The remote key does not allow it.
    Denied(String),
    /// Copying failed.
    Memory(CopyFault),
}

impl Qp {
    /// Takes a run from a connected QP.
    pub fn respond(&mut self, scope: &mut Scope, run: &Run) -> Outcome {
        if let Err(loss) = self.admit(scope, run) {
            scope.port.counters.drops += u64::from(run.count);
            return Outcome::Lost(loss);
        }
        if let Some(outcome) = self.check_sequence(scope, run) {
            return outcome;
        }
        let answer = match self.execute(scope, run) {
            Ok(answer) => answer,
            Err(failure) => return self.reject(scope, run, failure),
        };
        let end = run.psn.plus(run.count.into());
        if self.transport == Transport::Uc || end.since(self.responder.expected) > 0 {
            self.responder.expected = end;
            self.responder.has_objected = false;
            let is_over = run.is_last() || run.message.fetches();
            self.responder.received = if is_over { 0 } else { run.index + run.count };
            match run.loopback {
                Some(_) => scope.port.counters.looped += u64::from(run.is_last()),
                None => self.attr.rq_psn = end.get(),
            }
        }
        answer.map_or_else(|| self.acknowledgement(run), Outcome::Answered)
    }

    fn acknowledgement(&self, run: &Run) -> Outcome {
        if self.transport == Transport::Rc && run.wants_ack {
            Outcome::Answered(Answer::Ack(self.responder.expected))
        } else {
            Outcome::Taken
        }
    }

    /// Checks that the run is for this QP, and that the QP is listening.
    pub fn admit(&mut self, scope: &mut Scope, run: &Run) -> Result<(), Loss> {
        if !self.is_receiving() {
            return Err(Loss::NotReceiving(self.number, self.attr.qp_state));
        }
        if run.transport != self.transport {
            return Err(Loss::WrongTransport(self.number));
        }
        if self.transport == Transport::Ud {
            return Ok(());
        }
        let responder = &mut self.responder;
        match run.loopback {
            Some(origin) if responder.origin != Some(origin.connection) => {
                *responder = Responder {
                    expected: origin.oldest,
                    origin: Some(origin.connection),
                    ..Responder::default()
                };
            }
            Some(_) => {}
            None if run.slid != self.attr.ah_attr.dlid => {
                return Err(Loss::WrongSource(self.attr.ah_attr.dlid));
            }
            None => {
                let is_first = !std::mem::replace(&mut responder.has_heard_peer, true);
                if is_first && self.attr.qp_state == QpState::Rtr {
                    scope.raise(Subject::Qp(self.number), EventType::COMM_EST);
                }
            }
        }
        Ok(())
    }

    /// The outcome of a run that is not to be executed.
    fn check_sequence(&mut self, scope: &mut Scope, run: &Run) -> Option<Outcome> {
        let (responder, counters) = (&mut self.responder, &mut scope.port.counters);
        let expected = responder.expected;
        let ahead = run.psn.since(expected);
        let out_of_sequence = Loss::OutOfSequence { expected, sent: run.psn };
        if self.transport == Transport::Uc {
            // Any first packet starts afresh, and a message with a gap is dropped to its end.
            if run.index == 0 || (ahead == 0 && run.index == responder.received) {
                return None;
            }
            return Some(self.discard(scope, run, out_of_sequence));
        }
        if ahead == 0 {
            return None;
        }
        if ahead > 0 {
            if std::mem::replace(&mut responder.has_objected, true) {
                return Some(Outcome::Lost(out_of_sequence));
            }
            counters.gaps_reported += 1;
            return Some(Outcome::Answered(Answer::Gap(expected)));
        }
        counters.duplicates += 1;
        match (run.message.target, responder.last_atomic) {
            _ if run.message.opcode == WrOpcode::RDMA_READ => None,
            (Target::Atomic { .. }, Some((psn, found))) if psn == run.psn => {
                Some(Outcome::Answered(Answer::Original(found)))
            }
            (Target::Atomic { .. }, _) => Some(Outcome::Lost(out_of_sequence)),
            _ => Some(self.acknowledgement(run)),
        }
    }

    fn execute(&mut self, scope: &mut Scope, run: &Run) -> Result<Option<Answer>, Failure> {
        self.check_framing(run)?;
        match run.message.target {
            Target::Rdma { remote_addr, rkey } if run.message.fetches() => {
                self.read(scope, run, remote_addr, Key(rkey)).map(Some)
            }
            Target::Rdma { remote_addr, rkey } => {
                self.write(scope, run, remote_addr, Key(rkey)).map(|()| None)
            }
            Target::Atomic { remote_addr, rkey, compare_add, swap } => {
                let update = |found: u64| match run.message.opcode {
                    WrOpcode::ATOMIC_FETCH_AND_ADD => Some(found.wrapping_add(compare_add)),
                    _ => (found == compare_add).then_some(swap),
                };
                let found = self.atomic(scope, remote_addr, Key(rkey), update)?;
                self.responder.last_atomic = Some((run.psn, found));
                Ok(Some(Answer::Original(found)))
            }
            Target::Peer | Target::Datagram { .. } => self.send(scope, run).map(|()| None),
        }
    }

    fn check_framing(&self, run: &Run) -> Result<(), Failure> {
        let (message, mtu) = (&run.message, self.mtu());
        if self.transport == Transport::Rc
            && !message.fetches()
            && run.index != self.responder.received
        {
            return Err(Failure::Invalid(
                "a packet does not continue the message before it".into(),
            ));
        }
        let is_cut_alike = message.mtu == mtu || message.length <= message.mtu.min(mtu);
        if run.loopback.is_none() && !message.is_atomic() && !is_cut_alike {
            let theirs = message.mtu;
            let why = format!("the sender's path MTU is {theirs}, but the receiver's is {mtu}");
            return Err(Failure::Invalid(why));
        }
        Ok(())
    }

    fn send(&mut self, scope: &mut Scope, run: &Run) -> Result<(), Failure> {
        let buffers = self.receive_buffers(scope)?;
        let (length, room) = (run.message.length, total_len(&buffers));
        if u64::from(length) > room {
            let why = format!("a message of {length} bytes met a receive of {room} bytes");
            return Err(Failure::Invalid(why));
        }
        copy_payload(run, &buffers)?;
        if run.is_last() {
            self.deliver(scope, run, self.arrival(WcOpcode::RECV, run));
        }
        Ok(())
    }

    fn write(
        &mut self,
        scope: &mut Scope,
        run: &Run,
        address: u64,
        key: Key,
    ) -> Result<(), Failure> {
        self.require_right(Access::REMOTE_WRITE)?;
        let (length, notifies) = (run.message.length, run.message.has_immediate());
        // Within one port the receive is taken first, so a bad key fails it and does not flush it.
        if notifies && run.loopback.is_some() {
            self.hold_receive(scope, false)?;
        }
        let target =
            (length > 0).then(|| self.remote(scope, key, address, length, Access::REMOTE_WRITE));
        let target = target.transpose()?;
        if notifies && run.is_last() {
            self.hold_receive(scope, false)?;
        }
        copy_payload(run, target.as_slice())?;
        if notifies && run.is_last() {
            self.deliver(scope, run, self.arrival(WcOpcode::RECV_RDMA_WITH_IMM, run));
        }
        Ok(())
    }

    fn read(
        &mut self,
        scope: &mut Scope,
        run: &Run,
        address: u64,
        key: Key,
    ) -> Result<Answer, Failure> {
        self.require_right(Access::REMOTE_READ)?;
        let length = run.message.length;
        let mut source = Vec::new();
        if length > 0 || run.loopback.is_some() {
            source.push(self.remote(scope, key, address, length, Access::REMOTE_READ)?);
        }
        Ok(Answer::Data { source, packets: run.count, gap: false })
    }

    /// Atomic among all QPs of the fabric, which take turns, but not against the owner's own stores.
    fn atomic(
        &mut self,
        scope: &mut Scope,
        address: u64,
        key: Key,
        update: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, Failure> {
        self.require_right(Access::REMOTE_ATOMIC)?;
        if address % 8 != 0 {
            return Err(Failure::Invalid(format!(
                "atomic address {address:#x} is not aligned to 8"
            )));
        }
        let word = [self.remote(scope, key, address, 8, Access::REMOTE_ATOMIC)?];
        let unmapped = |fault: MemoryFault| Failure::Memory(CopyFault::Destination(fault));
        let mut bytes = [0; 8];
        memory::gather(&word, 0, &mut bytes).map_err(unmapped)?;
        let found = u64::from_ne_bytes(bytes);
        if let Some(new) = update(found) {
            memory::scatter(&word, 0, &new.to_ne_bytes()).map_err(unmapped)?;
        }
        Ok(found)
    }

    fn require_right(&self, right: Access) -> Result<(), Failure> {
        if self.attr.qp_access_flags.contains(right) {
            return Ok(());
        }
        let qp = self.number.0;
        Err(Failure::Invalid(format!("the qp_access_flags of QP {qp} lack IBV_ACCESS_{right}")))
    }

    fn remote(
        &self,
        scope: &Scope,
        key: Key,
        address: u64,
        length: u32,
        right: Access,
    ) -> Result<Span, Failure> {
        let span = scope.resolve(self.pd, key, address, length.into(), right);
        span.map_err(|denied| Failure::Denied(format!("bad rkey: {denied}")))
    }

    fn arrival(&self, opcode: WcOpcode, run: &Run) -> Wc {
        Wc {
            opcode,
            byte_len: run.message.length,
            src_qp: self.attr.dest_qp_num,
            slid: self.attr.ah_attr.dlid,
            sl: self.attr.ah_attr.sl,
            ..Wc::default()
        }
    }

    /// Applies a failure to this QP, and says what the sender sees of it.
    pub fn reject(&mut self, scope: &mut Scope, run: &Run, failure: Failure) -> Outcome {
        // Only RC answers on the wire, but within one port a UC sender learns of errors too.
        let is_answered = match self.transport {
            Transport::Rc => true,
            Transport::Uc => run.loopback.is_some(),
            Transport::Ud => false,
        };
        let (local, remote, why) = match failure {
            Failure::NoReceive if self.transport == Transport::Rc => {
                self.responder.has_objected = true;
                return Outcome::Answered(Answer::NotReady(self.attr.min_rnr_timer));
            }
            Failure::Memory(CopyFault::Source(fault)) => return Outcome::Unreadable(fault),
            // Usually the owner has just died, and a dead host does not answer.
            Failure::Memory(CopyFault::Destination(fault)) => {
                self.fail(scope, WcStatus::LOC_PROT_ERR, &fault);
                return Outcome::Lost(Loss::PeerMemory(fault));
            }
            Failure::BadReceive(why) => (WcStatus::LOC_QP_OP_ERR, WcStatus::REM_OP_ERR, why),
            Failure::Invalid(why) if is_answered => {
                (WcStatus::LOC_QP_OP_ERR, WcStatus::REM_INV_REQ_ERR, why)
            }
            Failure::Denied(why) if is_answered => {
                (WcStatus::LOC_PROT_ERR, WcStatus::REM_ACCESS_ERR, why)
            }
            Failure::NoReceive => return self.discard(scope, run, Loss::NoReceive(self.number)),
            Failure::Invalid(why) | Failure::Denied(why) => {
                return self.discard(scope, run, Loss::Discarded(why));
            }
        };
        self.fail(scope, local, &why);
        if is_answered {
            Outcome::Answered(Answer::Refused(remote, why))
        } else {
            Outcome::Lost(Loss::Discarded(why))
        }
    }

    /// Drops a run of an unreliable transport, and with it the rest of its message.
    fn discard(&mut self, scope: &mut Scope, run: &Run, loss: Loss) -> Outcome {
        self.responder.received = 0;
        scope.port.counters.drops += u64::from(run.count);
        Outcome::Lost(loss)
    }
}

fn copy_payload(run: &Run, target: &[Span]) -> Result<(), Failure> {
    let offset = run.offset();
    memory::copy(&run.buffers, offset, target, offset, run.bytes()).map_err(Failure::Memory)?;
    // The kernel destroys a process's QPs before anyone can see that it has died, so a write that
    // gets here before the daemon has noticed must not be acknowledged.
    match target.iter().find(|span| span.memory.is_gone()) {
        Some(&Span { address, .. }) => {
            Err(Failure::Memory(CopyFault::Destination(MemoryFault { address })))
        }
        None => Ok(()),
    }
}
