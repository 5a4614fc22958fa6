//! Fuzzes the command decoder, and every model behind it, with mutations of valid commands.
//!
//! `FERRULE_FUZZ_SECONDS` makes each test go on to further seeds for that long.

mod connections;
mod corpus;
mod netlink;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ferrule_abi::uverbs::Cmd;
use ferrule_abi::uverbs::ioctl::{self, Attr, AttrFlags, Header, invoke_write};
use zerocopy::IntoBytes;

use self::corpus::{Argument, Ioctl, SETTING_UP, Template, methods, templates};
use crate::base::fault::Faults;
use crate::base::ids::{FileId, NodeId};
use crate::base::memory::Memory;
use crate::base::refusal::Result;
use crate::base::shared::SharedMemory;
use crate::kernel::driver::read_padded;
use crate::kernel::{Core, FileKind, Outcome, Process, Request};
use crate::{refusal, require};

/// Places in the client's memory.
const COMMAND: u64 = 0x1000;
const REPLY: u32 = 0x2000;
const INPUTS: u64 = 0x4000;
const DATA: u32 = 0x1_0000;
const MEMORY_LEN: usize = 0x2_0000;

struct FakeProcess(Rc<SharedMemory>);

impl Process for FakeProcess {
    fn pid(&self) -> u32 {
        1
    }
    fn memory(&self) -> Rc<dyn Memory> {
        self.0.clone()
    }
    fn check_mapped(&self, address: u64, len: u64, _: bool) -> Result<()> {
        require!(self.0.contains(address as usize, len as usize), EFAULT, "unmapped");
        Ok(())
    }
    fn pin(&self, _: u64) -> Result<Rc<dyn Memory>> {
        Ok(self.memory())
    }
    fn inode(&self, _: i32) -> Result<u64> {
        Err(refusal!(EBADF, "closed"))
    }
    fn dmabuf(&self, _: i32) -> Result<(Rc<dyn Memory>, u64)> {
        Ok((self.memory(), MEMORY_LEN as u64))
    }
    fn may_use_controlled_qkeys(&self) -> bool {
        false
    }
    fn may_bind_privileged_ports(&self) -> bool {
        false
    }
}

struct Fuzzer {
    core: Core,
    context: FileId,
    process: FakeProcess,
    random: u64,
    /// One word in this many is changed; none, if it is 0.
    rarity: u64,
}

impl Fuzzer {
    /// One with an open device, on which the seed decides how much has been made.
    fn with_objects(kind: &str, seed: u64) -> Self {
        let (settings, faults) =
            (super::settings(kind, None, &["odp=on"]).unwrap(), Faults::new(seed));
        let mut core = Core::new(super::build(&settings, &faults).unwrap(), &settings, &faults);
        let process = FakeProcess(Rc::new(SharedMemory::new(MEMORY_LEN).unwrap()));
        let context = core.open(FileKind::Uverbs(NodeId(0)), &process).unwrap();
        let mut fuzzer = Self { core, context, process, random: seed, rarity: 0 };
        for template in &templates(kind)[..SETTING_UP.min(seed as usize % 32)] {
            assert!(
                fuzzer.write(template) || template.0 == Cmd::CREATE_SRQ,
                "{} failed",
                template.0
            );
        }
        fuzzer
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.random =
            self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.random >> 32) % limit
    }

    fn mutate(&mut self, bytes: &mut [u8]) {
        for word in bytes.chunks_exact_mut(4) {
            if self.rarity != 0 && self.below(self.rarity) == 0 {
                let old = u32::from_ne_bytes(word.try_into().unwrap());
                let choices = [
                    0,
                    !0,
                    old ^ 1 << self.below(32),
                    self.below(10) as u32,
                    1 << self.below(32),
                    !0 >> self.below(32),
                    self.random as u32,
                ];
                word.copy_from_slice(choices[self.below(choices.len() as u64) as usize].as_bytes());
            }
        }
    }

    fn execute(&mut self, request: Request) -> bool {
        let result =
            self.core.execute(self.context, &self.process, request, &mut Outcome::default());
        self.core.host.now += Duration::from_millis(1);
        self.core.driver.progress(&mut self.core.host);
        result
            .inspect_err(|refusal| assert!(refusal.errno > 0 && !refusal.reason.is_empty()))
            .is_ok()
    }

    fn write(&mut self, (cmd, body, input, reply): &Template) -> bool {
        let halves = |low: usize, high: usize| (low | (high << 16)) as u32;
        let room = if *reply == 0 { 0 } else { 64 };
        let header = if cmd.is_extended() {
            vec![
                cmd.0,
                halves(body.len() / 2, reply / 8),
                REPLY,
                0,
                halves(input.len() / 2, room / 8),
                0,
            ]
        } else {
            vec![cmd.0, halves(2 + body.len() + input.len(), (reply + room) / 4)]
        };
        let mut bytes = [&header[..], body, input].concat().as_bytes().to_vec();
        self.mutate(&mut bytes);
        self.execute(Request::Write { address: COMMAND, len: bytes.len(), start: &bytes })
    }

    fn invoke_write(&mut self, (cmd, body, input, reply): &Template) -> bool {
        use Argument::{In, Out};
        let core = vec![In(body.clone()), Out(*reply as u16), In(vec![cmd.0, 0])];
        self.ioctl(&(invoke_write::METHOD, core, vec![In(input.clone()), Out(64)]))
    }

    fn ioctl(&mut self, (method, core, driver): &Ioctl) -> bool {
        let mut arguments: Vec<_> = (0..).zip(core).chain((ioctl::UHW_IN..).zip(driver)).collect();
        arguments.retain(|(_, argument)| !matches!(argument, Argument::Absent));
        let num_attrs = arguments.len() as u16;
        let driver_id = self.core.driver.identity(NodeId(0)).driver_id;
        let header = Header {
            length: 24 + 16 * num_attrs,
            object_id: method.object,
            method_id: method.id,
            num_attrs,
            driver_id,
            ..Default::default()
        };
        let mut bytes = header.as_bytes().to_vec();
        for (place, (attr_id, argument)) in (INPUTS..).step_by(0x200).zip(arguments) {
            let (len, data) = match argument {
                Argument::Absent => continue,
                Argument::Handle(handle) => (0, u64::from(*handle)),
                Argument::Out(len) => (*len, place),
                Argument::In(words) => {
                    let mut input = words.as_bytes().to_vec();
                    self.mutate(&mut input);
                    self.process.0.write_bytes(place as usize, &input);
                    (input.len() as u16, if input.len() <= 8 { read_padded(&input) } else { place })
                }
            };
            bytes.extend(
                Attr { attr_id, len, flags: AttrFlags::MANDATORY, attr_data: 0, data }.as_bytes(),
            );
        }
        if self.below(2) == 0 {
            self.mutate(&mut bytes);
        }
        self.process.0.write_bytes(COMMAND as usize, &bytes);
        self.execute(Request::Ioctl { address: COMMAND, start: &[] })
    }
}

/// Runs one session, and notes the kinds of command that succeeded.
fn session(kind: &str, seed: u64, succeeded: &mut BTreeSet<String>) {
    let mut fuzzer = Fuzzer::with_objects(kind, seed);
    let (templates, methods) = (templates(kind), methods(kind == "efa"));
    fuzzer.rarity = 4 << fuzzer.below(4);
    for _ in 0..100 {
        let template = &templates[fuzzer.below(templates.len() as u64) as usize];
        let call @ (method, ..) = &methods[fuzzer.below(methods.len() as u64) as usize];
        let (number, len) = (fuzzer.below(8), 1 << fuzzer.below(64));
        succeeded.extend(match fuzzer.below(12) {
            0 => fuzzer
                .execute(Request::Mmap { key: number << 12, len, is_shared: true })
                .then(|| "mmap".into()),
            1 => {
                fuzzer.execute(Request::Armed { cq_handle: number as u32 }).then(|| "armed".into())
            }
            2 => fuzzer
                .execute(Request::Invalidate { address: !0 >> (number * 8), len: len as u64 })
                .then(|| "invalidate".into()),
            3..6 => fuzzer.ioctl(call).then(|| format!("{method:?}")),
            6..9 => fuzzer.invoke_write(template).then(|| template.0.to_string()),
            _ => fuzzer.write(template).then(|| template.0.to_string()),
        });
    }
    let Fuzzer { mut core, context, process, .. } = fuzzer;
    core.close(context, &process);
    assert!(
        core.host.regions.iter().next().is_none() && !core.has_listeners(),
        "seed {seed} leaks"
    );
    assert_eq!(Rc::strong_count(&process.0), 1, "seed {seed} leaves the client's memory in use");
}

fn fuzz(kind: &str, session: fn(&str, u64, &mut BTreeSet<String>), kinds_of_command: usize) {
    let seconds =
        std::env::var("FERRULE_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (end, mut succeeded) = (Instant::now() + Duration::from_secs(seconds), BTreeSet::new());
    let mut sessions = 0;
    for seed in (0..).take_while(|&seed| seed < 300 || Instant::now() < end) {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            session(kind, seed, &mut succeeded)
        }));
        assert!(outcome.is_ok(), "with seed {seed}");
        sessions += 1;
    }
    println!("{kind}: {sessions} sessions");
    assert!(
        succeeded.len() >= kinds_of_command,
        "the fuzzer reaches only {} commands: {succeeded:?}",
        succeeded.len()
    );
}

#[test]
fn mutated_commands_neither_crash_nor_leak_on_efa() {
    fuzz("efa", session, 36);
}

#[test]
fn mutated_commands_neither_crash_nor_leak_on_hfi1() {
    fuzz("hfi1", session, 42);
}

#[test]
fn mutated_commands_neither_crash_nor_leak_on_rxe() {
    fuzz("rxe", session, 42);
}
