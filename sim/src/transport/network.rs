//! The link between the ports, and the turns in which QPs use it.
//!
//! The link has no delay: a run is delivered and answered before the next is made. Faults and a
//! downed link apply within one port too, where real hardware would bypass them, so that a fabric
//! of one device can be broken.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use ferrule_abi::uverbs::QpDest;
use ferrule_abi::verbs::{EventType, QpType};
use ferrule_abi::wire::WireOpcode;

use super::device::Device;
use super::packet::{Answer, Loss, MAX_QPN, Outcome, Run};
use super::port::WorkQueues;
use super::queue_pair::Qp;
use super::requester::MAX_RUN_BYTES;
use crate::base::fault::Direction;
use crate::base::host::{Event, Host, Progress, Subject};
use crate::base::ids::{NodeId, Qpn};

/// A device's work in one step, in bytes.
const STEP_BUDGET: u64 = MAX_RUN_BYTES as u64;
/// What a run or a turn costs besides its payload: about what copying this many bytes does.
const OVERHEAD: u64 = 8 << 10;
/// How often to look whether a stall has ended.
const STALL_POLL: Duration = Duration::from_millis(2);
const MULTICAST_QP: Qpn = Qpn(MAX_QPN);

/// Every device of a fabric, indexed by node.
pub struct Network<Q> {
    devices: Vec<Device<Q>>,
    /// False when the fabric only serves commands, for measuring providers.
    is_running: bool,
}

/// One end of a transmission.
type Endpoint = (NodeId, Qpn);

impl<Q> Index<NodeId> for Network<Q> {
    type Output = Device<Q>;

    fn index(&self, node: NodeId) -> &Device<Q> {
        &self.devices[usize::from(node.0)]
    }
}

impl<Q> IndexMut<NodeId> for Network<Q> {
    fn index_mut(&mut self, node: NodeId) -> &mut Device<Q> {
        &mut self.devices[usize::from(node.0)]
    }
}

impl<Q: WorkQueues> Network<Q> {
    /// Links `devices`, whose nodes are their positions.
    pub fn new(devices: Vec<Device<Q>>, is_running: bool) -> Self {
        Self { devices, is_running }
    }

    /// Every device.
    pub fn devices(&mut self) -> &mut [Device<Q>] {
        &mut self.devices
    }

    /// Takes a port's link down or brings it back, and tells its users.
    pub fn set_link(&mut self, host: &mut Host, node: NodeId, up: bool) {
        if std::mem::replace(&mut self[node].port.link_up, up) != up {
            self[node].port.counters.link_downs += u64::from(!up);
            let event = if up { EventType::PORT_ACTIVE } else { EventType::PORT_ERR };
            host.events.push(Event::Async(node, Subject::Port, event));
        }
    }

    /// Fires timers, then gives turns to the QPs that want one.
    pub fn step(&mut self, host: &mut Host) -> Progress {
        if !self.is_running {
            return Progress::default();
        }
        let mut worked = false;
        for node in (0..self.devices.len() as u16).map(NodeId) {
            self[node].wake(host);
            let mut budget = STEP_BUDGET;
            while budget > 0 {
                let Some(qp) = self[node].next_ready() else { break };
                self.turn(host, (node, qp), &mut budget);
                worked = true;
            }
        }
        let deadlines = self.devices.iter().flat_map(|Device { port, .. }| {
            let stall = port.engine.has_backlog().then(|| host.now + STALL_POLL);
            stall.into_iter().chain(port.timers.first().map(|&(end, _)| end))
        });
        Progress { worked, deadline: deadlines.min(), doorbells: 0 }
    }

    /// Starts what has just been posted to a QP: `at_once`, or else at its next turn.
    pub fn start_sends(&mut self, host: &mut Host, (node, qp): Endpoint, at_once: bool) {
        self[node].senders.insert(qp);
        if !at_once {
            self[node].qp(host, qp).scope.schedule();
        } else if self.is_running {
            self.turn(host, (node, qp), &mut { STEP_BUDGET });
        }
    }

    fn turn(&mut self, host: &mut Host, (node, number): Endpoint, budget: &mut u64) {
        *budget = budget.saturating_sub(OVERHEAD);
        let lossy = self[node].port.hooks.drops_packets();
        loop {
            let Qp { requester, scope, .. } = &mut self[node].qp(host, number);
            let Some(run) = requester.next_run(scope, lossy) else {
                return requester.end_turn(scope);
            };
            let outcome = self.transmit(host, (node, number), &run);
            let Qp { requester, scope, .. } = &mut self[node].qp(host, number);
            let goes_on = requester.conclude(scope, &run, outcome);
            *budget = budget.saturating_sub(OVERHEAD + run.bytes());
            if goes_on && *budget == 0 {
                scope.schedule();
            }
            if !goes_on || *budget == 0 {
                return requester.end_turn(scope);
            }
        }
    }

    fn transmit(&mut self, host: &mut Host, sender: Endpoint, run: &Run) -> Outcome {
        if !self[sender.0].port.link_up {
            return Outcome::Lost(Loss::LinkDown(run.from));
        }
        self[sender.0].port.counters.packets_sent += run.request_packets();
        let (opcode, to, devices) = (run.wire_opcode(), run.from.peer(&run.path), &self.devices);
        let is_spoiled = self.drops(sender, Direction::Tx, opcode);
        let (receivers, nobody): (Vec<_>, _) =
            if (run.transport, run.qp) == (QpType::UD, MULTICAST_QP) {
                let members = devices.iter().flat_map(|Device { groups, port, .. }| {
                    groups.members(run.path.dgid, run.path.dlid).iter().map(|&qp| (port.node, qp))
                });
                (members.collect(), Loss::NoMembers)
            } else {
                let found = devices.iter().find(|device| device.port.has(to));
                (Vec::from_iter(found.map(|device| (device.port.node, run.qp))), Loss::NoPort(to))
            };

        let mut outcome = Outcome::Lost(nobody);
        for receiver in receivers {
            outcome = match self.arrive(receiver, opcode, is_spoiled) {
                Ok(()) => {
                    self[receiver.0].port.counters.packets_received += run.request_packets();
                    self[receiver.0].receive(host, receiver.1, run)
                }
                Err(loss) => Outcome::Lost(loss),
            };
            match outcome {
                Outcome::Answered(answer) if run.transport == QpType::RC => {
                    self[receiver.0].port.counters.packets_sent += u64::from(answer.packets());
                    let outcome = self.carry_answer(receiver, sender, answer);
                    if let Outcome::Answered(answer) = &outcome {
                        let counters = &mut self[sender.0].port.counters;
                        counters.packets_received += u64::from(answer.packets());
                        counters.answers_received += u64::from(answer.packets());
                    }
                    return outcome;
                }
                Outcome::Unreadable(_) => break,
                _ => {}
            }
        }
        outcome
    }

    fn drops(&self, (node, qp): Endpoint, direction: Direction, opcode: WireOpcode) -> bool {
        self[node].port.hooks.drop_packet(direction, opcode.0, qp.0)
    }

    /// Takes a packet off the link. One that its sender spoiled still arrives, to be discarded.
    fn arrive(&mut self, at: Endpoint, opcode: WireOpcode, is_spoiled: bool) -> Result<(), Loss> {
        if !self[at.0].port.link_up {
            return Err(Loss::LinkDown(self[at.0].port.source(&QpDest::default())));
        }
        if is_spoiled || self.drops(at, Direction::Rx, opcode) {
            let port = &mut self[at.0].port;
            port.counters.drops += u64::from(!port.hooks.suppresses_errors());
            return Err(Loss::Injected);
        }
        Ok(())
    }

    fn carry_answer(&mut self, from: Endpoint, to: Endpoint, answer: Answer) -> Outcome {
        if !self[from.0].port.hooks.drops_packets() {
            return Outcome::Answered(answer);
        }
        let mut survives = |index| {
            let opcode = answer.wire_opcode(index);
            let is_spoiled = self.drops(from, Direction::Tx, opcode);
            self.arrive(to, opcode, is_spoiled).is_ok()
        };
        let count = answer.packets();
        let packets = (0..count).take_while(|&index| survives(index)).count() as u32;
        let gap = (packets + 1..count).any(survives);
        match answer {
            _ if packets == 0 && !gap => Outcome::Lost(Loss::Injected),
            Answer::Data { source, .. } => Outcome::Answered(Answer::Data { source, packets, gap }),
            _ => Outcome::Answered(answer),
        }
    }
}
