//! The link between the ports, and the turns in which QPs use it.
//!
//! The link has no delay: a run is delivered and answered before the next is made. Faults and a
//! downed link apply within one port too, where real hardware would bypass them, so that a fabric
//! of one device can be broken.

use std::time::Duration;

use ferrule_abi::rdmavt::Transport;

use super::adapter;
use super::device::Device;
use super::packet::{Answer, Loss, Outcome, Run};
use super::qp_attributes::MAX_QPN;
use super::requester::{Destination, MAX_RUN_BYTES};
use crate::base::fault::Direction;
use crate::base::host::Host;
use crate::base::ids::{NodeId, Qpn};
use crate::kernel::driver::Progress;
use crate::transport::qp_state::QpState;

/// A device's work in one step, in bytes.
const STEP_BUDGET: u64 = MAX_RUN_BYTES as u64;
/// What a run or a turn costs besides its payload: about what copying this many bytes does.
const OVERHEAD: u64 = 8 << 10;
/// How often to look whether a stall has ended.
const STALL_POLL: Duration = Duration::from_millis(2);
const MULTICAST_QP: Qpn = Qpn(MAX_QPN);

/// Every device of a fabric.
#[derive(Debug)]
pub struct Network {
    devices: Vec<Device>,
    /// False when the fabric only serves commands, for measuring providers.
    is_running: bool,
}

/// One end of a transmission.
type Endpoint = (NodeId, Qpn);

impl Network {
    /// Links `devices`, whose nodes are their positions.
    pub fn new(devices: Vec<Device>, is_running: bool) -> Self {
        Self { devices, is_running }
    }

    /// A device.
    pub fn device(&self, node: NodeId) -> &Device {
        &self.devices[usize::from(node.0)]
    }

    /// A device.
    pub fn device_mut(&mut self, node: NodeId) -> &mut Device {
        &mut self.devices[usize::from(node.0)]
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.devices.len() as u16).map(NodeId)
    }

    /// Fires timers, then gives turns to the QPs that want one.
    pub fn step(&mut self, host: &mut Host) -> Progress {
        if !self.is_running {
            return Progress::default();
        }
        let mut worked = false;
        for node in self.nodes() {
            self.device_mut(node).wake(host);
            let mut budget = STEP_BUDGET;
            while budget > 0 {
                let Some(qp) = self.device_mut(node).next_ready() else { break };
                self.turn(host, (node, qp), &mut budget);
                worked = true;
            }
        }
        let deadlines = self.devices.iter().flat_map(|device| {
            let stall = device.port.engine.has_backlog().then(|| host.now + STALL_POLL);
            stall.into_iter().chain(device.port.timers.first().map(|&(end, _)| end))
        });
        Progress { worked, deadline: deadlines.min(), doorbells: 0 }
    }

    /// Gives a QP a turn at once, as rdmavt does for a lone request on an idle queue.
    pub fn send_now(&mut self, host: &mut Host, sender: Endpoint) {
        if self.is_running {
            self.turn(host, sender, &mut { STEP_BUDGET });
        }
    }

    fn turn(&mut self, host: &mut Host, sender @ (node, number): Endpoint, budget: &mut u64) {
        let lossy = self.device(node).port.hooks.drops_packets();
        *budget = budget.saturating_sub(OVERHEAD);
        let mut goes_on = true;
        while goes_on {
            let Some((to, run)) = self.next_run(host, sender, lossy) else { break };
            let outcome = self.transmit(host, sender, &to, &run);
            let (qp, scope) = &mut self.device_mut(node).qp(host, number);
            goes_on = qp.conclude(scope, &run, outcome);
            *budget = budget.saturating_sub(OVERHEAD + run.bytes());
            if goes_on && *budget == 0 {
                qp.schedule(scope);
                break;
            }
        }
        let (qp, scope) = &mut self.device_mut(node).qp(host, number);
        qp.await_ack(scope);
    }

    fn next_run(
        &mut self,
        host: &mut Host,
        (node, number): Endpoint,
        lossy: bool,
    ) -> Option<(Destination, Run)> {
        let (qp, scope) = &mut self.device_mut(node).qp(host, number);
        if qp.attr.qp_state == QpState::Err {
            qp.flush_sends(scope);
        }
        qp.sendable()?;
        let port = &mut *scope.port;
        if port.hooks.engine_stalled() {
            let unsent = qp.sq.posted - qp.sq.next;
            let must_wait = port.engine.submit(&port.hooks, scope.host.now, number, unsent);
            port.counters.engine_waits += u64::from(must_wait);
            return None;
        }
        qp.next_run(scope, lossy)
    }

    fn transmit(
        &mut self,
        host: &mut Host,
        sender: Endpoint,
        to: &Destination,
        run: &Run,
    ) -> Outcome {
        if !self.device(sender.0).port.link_up {
            return Outcome::Lost(Loss::LinkDown(run.slid));
        }
        let opcode = run.wire_opcode();
        let is_spoiled = self.drops(sender, Direction::Tx, opcode);
        let dlid = to.address.dlid;
        let is_multicast = run.transport == Transport::Ud && to.qp == MULTICAST_QP;
        let receivers = if is_multicast {
            let gid = to.address.grh.unwrap_or_default().dgid;
            let members = |node| {
                self.device(node).groups.members(gid, dlid).iter().map(move |&qp| (node, qp))
            };
            self.nodes().flat_map(members).collect()
        } else {
            Vec::from_iter(
                self.nodes().find(|&node| adapter::lid(node) == dlid).map(|node| (node, to.qp)),
            )
        };

        let mut outcome =
            Outcome::Lost(if is_multicast { Loss::NoMembers } else { Loss::NoPort(dlid) });
        for receiver in receivers {
            outcome = match self.arrive(receiver, opcode, is_spoiled) {
                Ok(()) => self.device_mut(receiver.0).receive(host, receiver.1, run, to, sender.0),
                Err(loss) => Outcome::Lost(loss),
            };
            match outcome {
                Outcome::Answered(answer) if run.transport == Transport::Rc => {
                    return self.carry_answer(receiver, sender, answer);
                }
                Outcome::Unreadable(_) => break,
                _ => {}
            }
        }
        outcome
    }

    fn drops(&self, (node, qp): Endpoint, direction: Direction, opcode: u8) -> bool {
        self.device(node).port.hooks.drop_packet(direction, opcode, qp.0)
    }

    /// Takes a packet off the link. One that its sender spoiled still arrives, to be discarded.
    fn arrive(&mut self, receiver: Endpoint, opcode: u8, is_spoiled: bool) -> Result<(), Loss> {
        if !self.device(receiver.0).port.link_up {
            return Err(Loss::LinkDown(adapter::lid(receiver.0)));
        }
        if is_spoiled || self.drops(receiver, Direction::Rx, opcode) {
            let port = &mut self.device_mut(receiver.0).port;
            port.counters.drops += u64::from(!port.hooks.suppresses_errors());
            return Err(Loss::Injected);
        }
        Ok(())
    }

    fn carry_answer(&mut self, from: Endpoint, to: Endpoint, answer: Answer) -> Outcome {
        if !self.device(from.0).port.hooks.drops_packets() {
            return Outcome::Answered(answer);
        }
        let mut survives = |index| {
            let opcode = answer.wire_opcode(index);
            let is_spoiled = self.drops(from, Direction::Tx, opcode);
            self.arrive(to, opcode, is_spoiled).is_ok()
        };
        let count = if let Answer::Data { packets, .. } = answer { packets } else { 1 };
        let packets = (0..count).take_while(|&index| survives(index)).count() as u32;
        let gap = (packets + 1..count).any(survives);
        match answer {
            _ if packets == 0 && !gap => Outcome::Lost(Loss::Injected),
            Answer::Data { source, .. } => Outcome::Answered(Answer::Data { source, packets, gap }),
            _ => Outcome::Answered(answer),
        }
    }
}
