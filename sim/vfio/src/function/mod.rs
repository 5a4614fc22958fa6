//! The PCI function: one adapter, the BARs and guest memory that it works on, and its interrupts.

pub mod registers;

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::rc::Rc;

use ferrule_sim::base::fault::Hooks;
use ferrule_sim::base::host::{Event, Host, Time, monotonic_now};
use ferrule_sim::base::ids::{Cqn, NodeId};
use ferrule_sim::base::shared::SharedMemory;
use ferrule_sim::models::efa::device::{Adapter, Network};
use ferrule_sim::models::efa::profile::{EVENT_QUEUES, KEEP_ALIVE_INTERVAL, Profile};

use self::registers::Registers;
use crate::event_ring::EventRing;
use crate::guest_memory::GuestMemory;
use crate::pci::{self, ConfigSpace, Doorbell};

/// The only adapter of the network. It can reach itself.
pub const NODE: NodeId = NodeId(0);

/// The size of an event queue's entries.
pub const EQ_ENTRY_SIZE: usize = 16;
const EQ_PHASE_AT: usize = 0;
const EQ_CQ_NUMBER_AT: usize = 8;

/// The eventfd of each MSI-X vector that the guest has set up.
#[derive(Default)]
pub struct Interrupts(pub [Option<File>; pci::VECTORS as usize]);

impl Interrupts {
    pub fn raise(&self, vector: u8) {
        if let Some(mut eventfd) = self.0.get(usize::from(vector)).and_then(Option::as_ref) {
            // It fails only when QEMU has gone, which the server is about to notice.
            let _ = eventfd.write_all(&1u64.to_ne_bytes());
        }
    }
}

/// The completion events of some CQs. It interrupts once, and must then be armed again.
pub struct EventQueue {
    pub ring: EventRing,
    pub vector: u8,
    pub armed: bool,
    /// Whether entries have been written since the last interrupt.
    pub pending: bool,
}

impl EventQueue {
    fn interrupt_if_due(&mut self, interrupts: &Interrupts) {
        if self.armed && self.pending {
            (self.armed, self.pending) = (false, false);
            interrupts.raise(self.vector);
        }
    }
}

pub struct Function {
    pub profile: Profile,
    pub config: ConfigSpace,
    pub guest: Rc<GuestMemory>,
    pub interrupts: Interrupts,
    pub llq: SharedMemory,
    doorbells: SharedMemory,
    next_keep_alive: Time,

    // A reset clears the rest.
    pub registers: Registers,
    pub network: Network,
    pub host: Host,
    pub event_queues: [Option<EventQueue>; EVENT_QUEUES as usize],
    /// The event queue of each CQ that has one.
    pub routes: HashMap<Cqn, u16>,
}

impl Function {
    pub fn new(profile: Profile) -> Result<Self, Box<dyn Error>> {
        let llq_size = pci::llq_stride(&profile) * profile.max_qp.next_power_of_two() as usize;
        if llq_size > 1 << 32 {
            return Err(
                "the send rings need a BAR above 4 GiB: lower max_qp or max_sq_depth".into()
            );
        }
        Ok(Self {
            config: ConfigSpace::new(profile.pci_device),
            guest: Rc::default(),
            interrupts: Interrupts::default(),
            llq: SharedMemory::new(llq_size)?,
            doorbells: SharedMemory::new(pci::DOORBELL_BAR_SIZE)?,
            next_keep_alive: Time::ZERO,
            registers: Registers::default(),
            network: Network::new(vec![Adapter::new(NODE, profile.clone(), Hooks::default())]),
            host: Host::default(),
            event_queues: Default::default(),
            routes: HashMap::new(),
            profile,
        })
    }

    pub fn reset(&mut self) {
        self.registers = Registers::default();
        *self.adapter() = Adapter::new(NODE, self.profile.clone(), Hooks::default());
        self.host = Host::default();
        self.event_queues = Default::default();
        self.routes.clear();
    }

    pub fn adapter(&mut self) -> &mut Adapter {
        self.network.adapter_mut(NODE)
    }

    /// Zeroes a doorbell for a new queue.
    pub fn fresh_doorbell(&self, doorbell: Doorbell) -> SharedMemory {
        let register = self.doorbells.slice(doorbell.offset() as usize, size_of::<u32>());
        let register = register.expect("the BAR has doorbells for the most QPs and CQs");
        register.store_u32(0, 0);
        register
    }

    /// A write by the guest to a BAR that it has not mapped. Registers are aligned words.
    pub fn write_bar(&mut self, bar: u32, offset: u64, bytes: &[u8]) {
        self.host.now = monotonic_now();
        let word = bytes.try_into().ok().filter(|_| offset % 4 == 0).map(u32::from_le_bytes);
        match (bar, word) {
            (pci::REGISTER_BAR, Some(value)) => self.write_register(offset as u16, value),
            (pci::DOORBELL_BAR, Some(value)) if self.doorbells.contains(offset as usize, 4) => {
                self.doorbells.store_u32(offset as usize, value);
                let adapter = self.network.adapter_mut(NODE);
                match Doorbell::at(offset as u32) {
                    Doorbell::Send(qp) => adapter.send_doorbell_written(self.host.now, qp),
                    Doorbell::Cq(cq) => adapter.cq_doorbell_written(&mut self.host, Cqn(cq)),
                    Doorbell::Receive(_) => {}
                }
            }
            (pci::LLQ_BAR, _) if self.llq.contains(offset as usize, bytes.len()) => {
                self.llq.write_bytes(offset as usize, bytes);
            }
            _ => {}
        }
    }

    pub fn arm_event_queue(&mut self, number: u16) {
        if let Some(Some(queue)) = self.event_queues.get_mut(usize::from(number)) {
            queue.armed = true;
            queue.interrupt_if_due(&self.interrupts);
        }
    }

    /// Lets the device work, and returns when it next needs to.
    pub fn step(&mut self) -> Time {
        let now = monotonic_now();
        self.host.now = now;
        let progress = self.network.step(&mut self.host);
        for event in std::mem::take(&mut self.host.events) {
            if let Event::Completion(_, cq) = event {
                self.announce(cq);
            }
        }
        if now >= self.next_keep_alive {
            self.next_keep_alive = now + KEEP_ALIVE_INTERVAL;
            self.send_keep_alive();
        }
        let due = if progress.worked { Some(now) } else { progress.deadline };
        due.map_or(self.next_keep_alive, |due| due.min(self.next_keep_alive))
    }

    fn announce(&mut self, cq: Cqn) {
        let Some(&number) = self.routes.get(&cq) else { return };
        let Some(queue) = &mut self.event_queues[usize::from(number)] else { return };
        let mut entry = [0; EQ_ENTRY_SIZE];
        entry[EQ_CQ_NUMBER_AT..][..2].copy_from_slice(&(cq.0 as u16).to_le_bytes());
        queue.ring.push(&self.guest, &mut entry, EQ_PHASE_AT);
        queue.pending = true;
        queue.interrupt_if_due(&self.interrupts);
    }
}
