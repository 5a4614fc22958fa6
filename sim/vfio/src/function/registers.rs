//! BAR 0: reset, the admin queues' set-up and doorbells, and keep-alives.
//!
//! The driver never reads the BAR. It writes a request, and the device answers by DMA.

use ferrule_sim::base::memory::Memory;
use zerocopy::IntoBytes;

use super::Function;
use crate::event_ring::EventRing;

const VERSION: u16 = 0x00;
const CONTROLLER_VERSION: u16 = 0x04;
const CAPS: u16 = 0x08;
const AQ_BASE_LOW: u16 = 0x10;
const AQ_BASE_HIGH: u16 = 0x14;
const AQ_CAPS: u16 = 0x18;
const ACQ_BASE_LOW: u16 = 0x20;
const ACQ_BASE_HIGH: u16 = 0x24;
const ACQ_CAPS: u16 = 0x28;
const AQ_PRODUCER: u16 = 0x2c;
const AENQ_CAPS: u16 = 0x34;
const AENQ_BASE_LOW: u16 = 0x38;
const AENQ_BASE_HIGH: u16 = 0x3c;
const AENQ_CONSUMER: u16 = 0x40;
const INTERRUPT_MASK: u16 = 0x4c;
const CONTROL: u16 = 0x54;
const STATUS: u16 = 0x58;
const READ_REQUEST: u16 = 0x5c;
const READ_RESPONSE_LOW: u16 = 0x60;
const READ_RESPONSE_HIGH: u16 = 0x64;
const EQ_DOORBELL: u16 = 0x68;

/// Admin API 0.1 and controller 0.0.1: entries of 64 bytes with no checksum, as all drivers know.
const OLDEST_VERSION: u32 = 1;
/// The longest reset timeout, 64-bit DMA, and the driver's own admin timeout.
const DEVICE_CAPS: u32 = 0x1f << 1 | 64 << 8;
const CONTROL_RESET: u32 = 1 << 0;
const STATUS_READY: u32 = 1 << 0;
const STATUS_RESETTING: u32 = 1 << 3;
const EQ_ARM: u32 = 1 << 31;

/// The size of an entry in each of the three admin rings.
pub const ENTRY_SIZE: usize = 64;
/// The group of asynchronous events that holds keep-alives.
const KEEP_ALIVE_GROUP: u8 = 4;
const AENQ_PHASE_AT: usize = 4;
const ACQ_PHASE_AT: usize = 3;

/// Everything in the registers that a reset clears.
#[derive(Default)]
pub struct Registers {
    resetting: bool,
    interrupts_masked: bool,
    read_response: u64,
    commands_base: u64,
    commands_depth: u16,
    commands_consumed: u16,
    completions: EventRing,
    completions_vector: u8,
    events: EventRing,
    events_vector: u8,
    events_consumed: u16,
    /// A bit for each group of asynchronous events that the driver wants.
    pub event_groups: u32,
}

fn set_low(address: &mut u64, value: u32) {
    *address = *address >> 32 << 32 | u64::from(value);
}

fn set_high(address: &mut u64, value: u32) {
    *address = u64::from(value) << 32 | u64::from(*address as u32);
}

impl Function {
    pub fn write_register(&mut self, offset: u16, value: u32) {
        let registers = &mut self.registers;
        let (low_half, top_byte) = (value as u16, (value >> 24) as u8);
        match offset {
            AQ_BASE_LOW => set_low(&mut registers.commands_base, value),
            AQ_BASE_HIGH => set_high(&mut registers.commands_base, value),
            AQ_CAPS => registers.commands_depth = low_half,
            ACQ_BASE_LOW => set_low(&mut registers.completions.base, value),
            ACQ_BASE_HIGH => set_high(&mut registers.completions.base, value),
            ACQ_CAPS => {
                (registers.completions.depth, registers.completions_vector) = (low_half, top_byte)
            }
            AENQ_BASE_LOW => set_low(&mut registers.events.base, value),
            AENQ_BASE_HIGH => set_high(&mut registers.events.base, value),
            AENQ_CAPS => (registers.events.depth, registers.events_vector) = (low_half, top_byte),
            AENQ_CONSUMER => registers.events_consumed = low_half,
            READ_RESPONSE_LOW => set_low(&mut registers.read_response, value),
            READ_RESPONSE_HIGH => set_high(&mut registers.read_response, value),
            INTERRUPT_MASK => registers.interrupts_masked = value & 1 != 0,
            CONTROL if value & CONTROL_RESET != 0 => {
                self.reset();
                self.registers.resetting = true;
            }
            CONTROL => registers.resetting = false,
            READ_REQUEST => self.answer_read(low_half, (value >> 16) as u16),
            AQ_PRODUCER => self.run_commands(low_half),
            EQ_DOORBELL if value & EQ_ARM != 0 => self.arm_event_queue(low_half),
            _ => {}
        }
    }

    fn answer_read(&self, id: u16, offset: u16) {
        let value = match offset {
            VERSION | CONTROLLER_VERSION => OLDEST_VERSION,
            CAPS => DEVICE_CAPS,
            STATUS if self.registers.resetting => STATUS_RESETTING,
            STATUS => STATUS_READY,
            _ => 0,
        };
        // The driver spins on the id, so that goes last.
        let address = self.registers.read_response;
        let _ = self
            .guest
            .write(address.wrapping_add(2), [offset, value as u16, (value >> 16) as u16].as_bytes())
            .and_then(|()| self.guest.write(address, id.as_bytes()));
    }

    fn run_commands(&mut self, producer: u16) {
        let Registers { commands_base: base, commands_depth: depth, commands_consumed, .. } =
            self.registers;
        for _ in 0..producer.wrapping_sub(commands_consumed).min(depth) {
            let slot = self.registers.commands_consumed % depth;
            self.registers.commands_consumed = self.registers.commands_consumed.wrapping_add(1);
            let mut command = [0; ENTRY_SIZE];
            // An unreadable command stays zero, which is no opcode.
            let _ = self
                .guest
                .read(base.wrapping_add(u64::from(slot) * ENTRY_SIZE as u64), &mut command);
            let mut completion = self.execute(&command, self.registers.commands_consumed);
            self.registers.completions.push(&self.guest, &mut completion, ACQ_PHASE_AT);
        }
        self.interrupt_for_admin(self.registers.completions_vector);
    }

    /// Tells the driver that the device is alive, if it has asked and has left room.
    pub fn send_keep_alive(&mut self) {
        let Registers { events, events_consumed, event_groups, .. } = &mut self.registers;
        let has_room = (events.produced as u16).wrapping_sub(*events_consumed) < events.depth;
        if has_room && *event_groups & 1 << KEEP_ALIVE_GROUP != 0 {
            let mut entry = [0; ENTRY_SIZE];
            entry[0] = KEEP_ALIVE_GROUP;
            events.push(&self.guest, &mut entry, AENQ_PHASE_AT);
            self.interrupt_for_admin(self.registers.events_vector);
        }
    }

    fn interrupt_for_admin(&self, vector: u8) {
        if !self.registers.interrupts_masked {
            self.interrupts.raise(vector);
        }
    }
}
