//! The function driven through its registers, as a driver would, with no QEMU.
//!
//! Offsets and opcodes are written out as the driver's headers give them.

use ferrule_sim::base::shared::SharedMemory;
use ferrule_sim::models;
use ferrule_sim::models::efa::profile::Profile;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::function::Function;
use crate::pci::{DOORBELL_BAR, REGISTER_BAR};

const COMMANDS: usize = 0x1000;
const COMPLETIONS: usize = 0x2000;
const DEPTH: usize = 4;
const ALLOC_PD: u8 = 14;

struct Guest {
    function: Function,
    ram: SharedMemory,
    submitted: usize,
}

impl Guest {
    fn new() -> Self {
        let settings = models::settings("efa", None, &["max_qp=4", "max_pd=6"]).unwrap();
        let function = Function::new(Profile::new(&settings).unwrap()).unwrap();
        let ram = SharedMemory::new(0x1_0000).unwrap();
        function.guest.add(0, ram.clone());
        let mut guest = Self { function, ram, submitted: 0 };
        guest.start();
        guest
    }

    fn write(&mut self, register: u64, value: usize) {
        self.function.write_bar(REGISTER_BAR, register, &(value as u32).to_le_bytes());
    }

    /// Resets the device and sets up the admin queue.
    fn start(&mut self) {
        self.submitted = 0;
        for (register, value) in [
            (0x54, 1),
            (0x54, 0),
            (0x10, COMMANDS),
            (0x18, DEPTH),
            (0x20, COMPLETIONS),
            (0x28, DEPTH),
        ] {
            self.write(register, value);
        }
    }

    /// Returns the completion's id, status and flags, and the first byte of its reply.
    fn submit(&mut self, opcode: u8, body: &[u8]) -> [u8; 4] {
        let slot = self.submitted % DEPTH * 64;
        self.ram.write(COMMANDS + slot, &[self.submitted as u8, 0, opcode, 0]);
        self.ram.write_bytes(COMMANDS + slot + 4, body);
        self.submitted += 1;
        self.write(0x2c, self.submitted);
        let completion: [u8; 9] = self.ram.read(COMPLETIONS + slot);
        [completion[0], completion[2], completion[3], completion[8]]
    }
}

#[test]
fn completions_echo_the_id_flip_their_phase_and_report_a_full_table() {
    let mut guest = Guest::new();
    for id in 0..6 {
        assert_eq!(guest.submit(ALLOC_PD, &[]), [id, 0, u8::from(id < 4), id]);
    }
    assert_eq!(guest.submit(ALLOC_PD, &[]), [6, 1, 0, 0]);
    assert_eq!(guest.submit(21, &[]), [7, 3, 0, 0]);
}

#[test]
fn a_reset_frees_everything() {
    let mut guest = Guest::new();
    guest.submit(ALLOC_PD, &[]);
    guest.start();
    assert_eq!(guest.submit(ALLOC_PD, &[]), [0, 0, 1, 0]);
}

/// Mostly zeros and powers of two, which get further than random bytes.
fn plausible_byte() -> impl Strategy<Value = u8> {
    prop_oneof![12 => Just(0), 4 => (0..8).prop_map(|bit| 1u8 << bit), 1 => any::<u8>()]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_command_gets_its_completion_and_any_doorbell_is_survived(
        steps in vec((0..32u8, vec(plausible_byte(), 60), 0..0x5_0000u64, any::<u32>()), 1..50),
    ) {
        let mut guest = Guest::new();
        for (id, (opcode, body, doorbell, value)) in (0..).zip(steps) {
            prop_assert_eq!(guest.submit(opcode, &body)[0], id);
            guest.function.write_bar(DOORBELL_BAR, doorbell, &value.to_le_bytes());
            guest.function.step();
        }
    }
}
