//! The receiving half of a QP: checks sequence, keys and rights, and moves the bytes.
//!
//! Keys are checked again for each run, so a region that is deregistered in the middle of a message
//! is not touched again. A receive is held from a message's first packet until it completes.

use ferrule_abi::verbs::{
    Access, EventType, QpState, QpType, SendFlags, Sge, Wc, WcFlags, WcOpcode, WcStatus, WrOpcode,
};

use super::context::Scope;
use super::grh::{GRH_BYTES, route_header};
use super::packet::{Answer, Loss, Outcome, Psn, Run, Target};
use super::port::Receives;
use crate::base::host::Subject;
use crate::base::memory::{self, CopyFault, MemoryFault, Span, total_len};
use crate::base::region::Key;

/// The state of the receiving half.
#[derive(Debug, Default)]
pub struct Responder {
    /// The PSN that comes next.
    pub(super) expected: Psn,
    /// How many packets of the present message have arrived.
    received: u32,
    /// Whether the requester has been told to go back, so that later packets need no answer.
    has_objected: bool,
    /// The latest atomic and what it found. A repeat of it must not run again.
    last_atomic: Option<(Psn, u64)>,
    /// The latest sender that copied within this port.
    origin: Option<u64>,
    has_heard_peer: bool,
}

/// Why a run was not executed.
#[derive(Debug)]
enum Failure {
    /// No receive is posted.
    NoReceive,
    /// The receive's own buffers are bad. It has completed.
    BadReceive(String),
    /// The request makes no sense for this QP, or for the receive, which gets this status.
    Invalid(WcStatus, String),
    /// The remote key does not allow it.
    Denied(String),
    /// Copying failed.
    Memory(CopyFault),
}

type Result<T> = std::result::Result<T, Failure>;

fn invalid<T>(why: String) -> Result<T> {
    Err(Failure::Invalid(WcStatus::LOC_QP_OP_ERR, why))
}

fn unmapped(fault: MemoryFault) -> Failure {
    Failure::Memory(CopyFault::Destination(fault))
}

impl Responder {
    /// Takes a run.
    pub(super) fn respond(&mut self, scope: &mut Scope, run: &Run) -> Outcome {
        if let Some(loss) = self.admit(scope, run) {
            scope.port.counters.drops += u64::from(run.count);
            return Outcome::Lost(loss);
        }
        if run.transport == QpType::UD {
            let stored = store_datagram(scope, run);
            return stored
                .map_or_else(|failure| self.reject(scope, run, failure), |()| Outcome::Taken);
        }
        if let Some(outcome) = self.check_sequence(scope, run) {
            return outcome;
        }
        let answer = match self.execute(scope, run) {
            Ok(answer) => answer,
            Err(failure) => return self.reject(scope, run, failure),
        };
        let end = run.psn.plus(run.count.into());
        if run.transport == QpType::UC || end.since(self.expected) > 0 {
            (self.expected, self.has_objected) = (end, false);
            let is_over = run.is_last() || run.message.fetches();
            self.received = if is_over { 0 } else { run.index + run.count };
            match run.loopback {
                Some(_) => scope.port.counters.looped += u64::from(run.is_last()),
                None => scope.qp.attr.rq_psn = end.get(),
            }
        }
        answer.map_or_else(|| self.acknowledgement(run), Outcome::Answered)
    }

    fn acknowledgement(&self, run: &Run) -> Outcome {
        if run.transport == QpType::RC && run.wants_ack {
            Outcome::Answered(Answer::Ack(self.expected))
        } else {
            Outcome::Taken
        }
    }

    /// Why the run is lost, if it is not for this QP or the QP is not listening.
    fn admit(&mut self, scope: &mut Scope, run: &Run) -> Option<Loss> {
        let (number, state, attr) = (scope.qp.number, scope.qp.state, &scope.qp.attr);
        if state != QpState::RTR && !scope.qp.is_sending() {
            return Some(Loss::NotReceiving(number, state));
        }
        if run.transport != scope.qp.transport {
            return Some(Loss::WrongTransport(number));
        }
        let own = scope.port.source(&attr.dest);
        let peer = own.peer(&attr.dest);
        match run.loopback {
            _ if run.transport == QpType::UD && run.qkey != attr.qkey => {
                let violations = &mut scope.port.counters.qkey_violations;
                *violations = violations.saturating_add(1);
                return Some(Loss::WrongQkey { expected: attr.qkey, sent: run.qkey });
            }
            _ if run.transport == QpType::UD => {}
            Some(origin) if self.origin == Some(origin.connection) => {}
            Some(origin) => {
                *self = Self::default();
                (self.expected, self.origin) = (origin.oldest, Some(origin.connection));
            }
            None if run.from != peer => return Some(Loss::WrongSource(peer)),
            None if run.from.peer(&run.path) != own => return Some(Loss::WrongDestination(own)),
            None => {
                let is_first = !std::mem::replace(&mut self.has_heard_peer, true);
                if is_first && state == QpState::RTR && !scope.port.quirks.hides_first_packet {
                    scope.raise(Subject::Qp(number), EventType::COMM_EST);
                }
            }
        }
        None
    }

    /// The outcome of a run that is not to be executed.
    fn check_sequence(&mut self, scope: &mut Scope, run: &Run) -> Option<Outcome> {
        let (expected, ahead) = (self.expected, run.psn.since(self.expected));
        let out_of_sequence = Loss::OutOfSequence { expected, sent: run.psn };
        if run.transport == QpType::UC {
            // Any first packet starts afresh, and a message with a gap is dropped to its end.
            let follows = run.index == 0 || (ahead == 0 && run.index == self.received);
            return (!follows).then(|| self.discard(scope, run, out_of_sequence));
        }
        if ahead == 0 {
            return None;
        }
        if ahead > 0 {
            if std::mem::replace(&mut self.has_objected, true) {
                return Some(Outcome::Lost(out_of_sequence));
            }
            scope.port.counters.gaps_reported += 1;
            return Some(Outcome::Answered(Answer::Gap(expected)));
        }
        scope.port.counters.duplicates += 1;
        match (run.message.target, self.last_atomic) {
            _ if run.message.opcode == WrOpcode::RDMA_READ => None,
            (Target::Atomic { .. }, Some((psn, found))) if psn == run.psn => {
                Some(Outcome::Answered(Answer::Original(found)))
            }
            (Target::Atomic { .. }, _) => Some(Outcome::Lost(out_of_sequence)),
            _ => Some(self.acknowledgement(run)),
        }
    }

    fn execute(&mut self, scope: &mut Scope, run: &Run) -> Result<Option<Answer>> {
        let (message, mtu, theirs) = (&run.message, scope.qp.mtu(), run.message.mtu);
        if run.transport == QpType::RC && !message.fetches() && run.index != self.received {
            return invalid("a packet does not continue the message before it".into());
        }
        let is_cut_alike = theirs == mtu || message.length <= theirs.min(mtu);
        if run.loopback.is_none() && message.has_payload() && !is_cut_alike {
            return invalid(format!(
                "the sender's path MTU is {theirs}, but the receiver's is {mtu}"
            ));
        }
        let has_resource =
            scope.qp.attr.max_dest_rd_atomic > 0 || scope.port.quirks.ignores_responder_resources;
        if message.needs_resource() && !has_resource {
            return invalid(format!("the max_dest_rd_atomic of QP {} is 0", scope.qp.number.0));
        }
        match message.target {
            Target::Rdma { remote_addr: addr, rkey } => {
                let range = Sge { addr, length: message.length, lkey: rkey };
                if message.fetches() {
                    read(scope, run, range).map(Some)
                } else {
                    write(scope, run, range).map(|()| None)
                }
            }
            Target::Atomic { remote_addr: addr, rkey, compare_add, swap } => {
                let update = |found: u64| match message.opcode {
                    WrOpcode::ATOMIC_FETCH_AND_ADD => Some(found.wrapping_add(compare_add)),
                    _ => (found == compare_add).then_some(swap),
                };
                let found = atomic(scope, (addr, rkey), Access::REMOTE_ATOMIC, update)?;
                self.last_atomic = Some((run.psn, found));
                Ok(Some(Answer::Original(found)))
            }
            Target::AtomicWrite { remote_addr, rkey, value } => {
                atomic(scope, (remote_addr, rkey), Access::REMOTE_WRITE, |_| Some(value))
                    .map(|_| None)
            }
            // Writes are visible once they are acknowledged, so only the rights are left to check.
            Target::Flush { remote_addr, rkey: lkey, length, placement } => {
                require_right(scope, placement)?;
                let start = scope.host.regions.get(Key(lkey)).map_or(0, |region| region.iova);
                let (addr, length) = remote_addr.map_or((start, 0), |addr| (addr, length));
                remote(scope, Sge { addr, length, lkey }, placement).map(|_| None)
            }
            Target::Peer | Target::Datagram { .. } => send(scope, run).map(|()| None),
        }
    }

    /// Applies a failure to this QP, and says what the sender sees of it.
    fn reject(&mut self, scope: &mut Scope, run: &Run, failure: Failure) -> Outcome {
        let is_reliable = run.transport == QpType::RC;
        let is_answered = is_reliable || run.transport == QpType::UC && run.loopback.is_some();
        let (local, remote, why) = match failure {
            Failure::NoReceive if is_reliable => {
                self.has_objected = true;
                scope.port.counters.rnr_naks_sent += 1;
                // The answer has five bits for it.
                return Outcome::Answered(Answer::NotReady(scope.qp.attr.min_rnr_timer & 31));
            }
            Failure::NoReceive => {
                return self.discard(scope, run, Loss::NoReceive(scope.qp.number));
            }
            Failure::Memory(CopyFault::Source(fault)) => return Outcome::Unreadable(fault),
            // Usually the owner has just died, and a dead host does not answer.
            Failure::Memory(CopyFault::Destination(fault)) => {
                scope.fail(WcStatus::LOC_PROT_ERR, &fault);
                return Outcome::Lost(Loss::PeerMemory(fault));
            }
            Failure::Invalid(_, why) | Failure::Denied(why) if !is_answered => {
                return self.discard(scope, run, Loss::Discarded(why));
            }
            Failure::BadReceive(why) => (WcStatus::LOC_QP_OP_ERR, WcStatus::REM_OP_ERR, why),
            Failure::Invalid(local, why) => (local, WcStatus::REM_INV_REQ_ERR, why),
            Failure::Denied(why) => {
                let local = scope.port.quirks.denied_receive_status;
                (local.unwrap_or(WcStatus::LOC_PROT_ERR), WcStatus::REM_ACCESS_ERR, why)
            }
        };
        scope.fail(local, &why);
        if is_answered {
            Outcome::Answered(Answer::Refused(remote, why))
        } else {
            Outcome::Lost(Loss::Discarded(why))
        }
    }

    /// Drops a run of an unreliable transport, and with it the rest of its message. A receive that
    /// is held stays so, for the next.
    fn discard(&mut self, scope: &mut Scope, run: &Run, loss: Loss) -> Outcome {
        self.received = 0;
        scope.port.counters.drops += u64::from(run.count);
        Outcome::Lost(loss)
    }
}

fn send(scope: &mut Scope, run: &Run) -> Result<()> {
    let buffers = hold_receive(scope, true)?;
    let (length, room) = (run.message.length, total_len(&buffers));
    if u64::from(length) > room {
        let why = format!("a message of {length} bytes met a receive of {room} bytes");
        return Err(Failure::Invalid(scope.port.quirks.short_receive_status, why));
    }
    copy_payload(run, &buffers)?;
    if run.is_last() {
        deliver(scope, run, arrival(scope, run, WcOpcode::RECV));
    }
    Ok(())
}

fn store_datagram(scope: &mut Scope, run: &Run) -> Result<()> {
    let buffers = hold_receive(scope, true)?;
    let (byte_len, room) = (GRH_BYTES as u32 + run.message.length, total_len(&buffers));
    if u64::from(byte_len) > room {
        return invalid(format!(
            "with {GRH_BYTES} bytes for the GRH it needs {byte_len}, but the receive has {room}"
        ));
    }
    let (src_qp, slid, sl) = (run.source.0, run.from.lid(), run.path.sl);
    let mut entry = Wc { opcode: WcOpcode::RECV, byte_len, src_qp, slid, sl, ..Wc::default() };
    if run.path.is_global != 0 {
        entry.wc_flags = WcFlags::GRH;
        memory::scatter(&buffers, 0, &route_header(run)).map_err(unmapped)?;
    }
    memory::copy(&run.buffers, 0, &buffers, GRH_BYTES as u64, run.bytes())
        .map_err(Failure::Memory)?;
    scope.port.counters.looped += u64::from(run.loopback.is_some());
    deliver(scope, run, entry);
    Ok(())
}

fn write(scope: &mut Scope, run: &Run, range: Sge) -> Result<()> {
    require_right(scope, Access::REMOTE_WRITE)?;
    let notifies = run.message.has_immediate();
    // A copy within the port takes the receive first, so a bad key fails it and does not flush it.
    let is_early = scope.port.quirks.denied_receive_status.is_some() && run.message.packets() == 1;
    if notifies && (run.loopback.is_some() || is_early) {
        hold_receive(scope, false)?;
    }
    let target =
        (range.length > 0).then(|| remote(scope, range, Access::REMOTE_WRITE)).transpose()?;
    if notifies && run.is_last() {
        hold_receive(scope, false)?;
    }
    copy_payload(run, target.as_slice())?;
    if notifies && run.is_last() {
        deliver(scope, run, arrival(scope, run, WcOpcode::RECV_RDMA_WITH_IMM));
    }
    Ok(())
}

fn read(scope: &Scope, run: &Run, range: Sge) -> Result<Answer> {
    require_right(scope, Access::REMOTE_READ)?;
    let checks_key = range.length > 0 || run.loopback.is_some();
    let source = checks_key.then(|| remote(scope, range, Access::REMOTE_READ)).transpose()?;
    Ok(Answer::Data { source: Vec::from_iter(source), packets: run.count, gap: false })
}

/// Atomic among all QPs of the fabric, which take turns, but not against the owner's own stores.
fn atomic(
    scope: &Scope,
    (addr, lkey): (u64, u32),
    right: Access,
    update: impl Fn(u64) -> Option<u64>,
) -> Result<u64> {
    require_right(scope, right)?;
    if addr % 8 != 0 {
        return invalid(format!("atomic address {addr:#x} is not aligned to 8"));
    }
    let (word, mut bytes) = ([remote(scope, Sge { addr, length: 8, lkey }, right)?], [0; 8]);
    memory::gather(&word, 0, &mut bytes).map_err(unmapped)?;
    let found = u64::from_ne_bytes(bytes);
    if let Some(new) = update(found) {
        memory::scatter(&word, 0, &new.to_ne_bytes()).map_err(unmapped)?;
    }
    Ok(found)
}

fn require_right(scope: &Scope, right: Access) -> Result<()> {
    if scope.qp.attr.qp_access_flags.contains(right) {
        return Ok(());
    }
    invalid(format!("the qp_access_flags of QP {} lack IBV_ACCESS_{right}", scope.qp.number.0))
}

fn remote(scope: &Scope, range: Sge, right: Access) -> Result<Span> {
    let span = scope.resolve_remote(range, right);
    span.map_err(|denied| Failure::Denied(format!("bad rkey: {denied}")))
}

fn copy_payload(run: &Run, target: &[Span]) -> Result<()> {
    let (part, length) = (run.offset()..run.offset() + run.bytes(), run.message.length.into());
    memory::copy_part(&run.buffers, target, part, length).map_err(Failure::Memory)
}

/// Takes a receive unless one is held, and returns where its buffers are. A write with immediate
/// data ignores the buffers and their keys.
fn hold_receive(scope: &mut Scope, uses_buffers: bool) -> Result<Vec<Span>> {
    let (is_new, queue) = (scope.qp.held.is_none(), scope.qp.receives);
    let receive = scope.qp.held.take().or_else(|| scope.queues.take_receive(queue));
    let receive = receive.ok_or(Failure::NoReceive)?;
    let buffers = match &receive.sges {
        _ if !uses_buffers => Ok(Vec::new()),
        None => Err("the receive has more SGEs than its queue allows".into()),
        Some(sges) => scope
            .resolve_local(receive.pd, sges, Access::LOCAL_WRITE)
            .map_err(|denied| format!("bad lkey in the receive: {denied}")),
    };
    let buffers = buffers.map_err(|why| {
        scope.explain(receive.wr_id, WcStatus::LOC_PROT_ERR, &why);
        scope.fail_receive(receive.wr_id, WcStatus::LOC_PROT_ERR);
        Failure::BadReceive(why)
    })?;
    scope.qp.held = Some(receive);
    if let (true, Receives::Shared(srq)) = (is_new && scope.queues.use_receive(queue), queue) {
        scope.raise(Subject::Srq(srq), EventType::SRQ_LIMIT_REACHED);
    }
    Ok(buffers)
}

fn arrival(scope: &Scope, run: &Run, opcode: WcOpcode) -> Wc {
    let (src_qp, path) = (scope.qp.attr.dest_qp_num, &scope.qp.attr.dest);
    Wc {
        opcode,
        byte_len: run.message.length,
        src_qp,
        slid: path.dlid,
        sl: path.sl,
        ..Wc::default()
    }
}

/// Completes the held receive, adding to `entry` what every transport reports alike.
fn deliver(scope: &mut Scope, run: &Run, mut entry: Wc) {
    let message = &run.message;
    let key = (message.opcode == WrOpcode::SEND_WITH_INV).then_some(Key(message.imm_data));
    let invalidated = match key.map_or(Ok(false), |key| scope.invalidate(key)) {
        Ok(invalidated) => invalidated,
        // The message has been accepted, so only this end learns of it.
        Err(why) => return scope.fail(WcStatus::REM_INV_REQ_ERR, &why),
    };
    let Some(receive) = scope.qp.held.take() else { return };
    (entry.wr_id, entry.port_num) = (receive.wr_id, 1);
    scope.port.counters.receives += 1;
    if invalidated || message.has_immediate() {
        entry.wc_flags |=
            if invalidated { scope.port.quirks.invalidated_flag } else { WcFlags::WITH_IMM };
        entry.imm_data = message.imm_data;
    }
    scope.complete(scope.qp.recv_cq, entry, message.flags.contains(SendFlags::SOLICITED));
}
