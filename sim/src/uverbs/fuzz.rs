//! Fuzzes the command decoder, and both models behind it, with mutations of valid commands.
//!
//! `FERRULE_FUZZ_SECONDS` makes each test go on to further seeds for that long.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ferrule_abi::uverbs::Cmd;
use ferrule_abi::uverbs::ioctl::{self, Attr, AttrFlags, Header, Method, Object, invoke_write};
use zerocopy::IntoBytes;

use super::{Core, Outcome, Process, Request};
use crate::driver::{ContextId, NodeId};
use crate::fault::Faults;
use crate::memory::Memory;
use crate::refusal::Result;
use crate::settings::{DeviceKind, Settings};
use crate::shared::SharedMemory;
use crate::{refusal, require};

/// Places in the client's memory.
const COMMAND: u64 = 0x1000;
const REPLY: u32 = 0x2000;
const INPUTS: u64 = 0x4000;
const DATA: u32 = 0x1_0000;
const MEMORY_LEN: usize = 0x2_0000;

/// The handles that the first templates create.
const PD: u32 = 0;
const CQ: u32 = 1;
const QP: u32 = 2;
const MR: u32 = 3;
const AH: u32 = 4;
const SRQ: u32 = 5;
/// The first key of a fabric.
const KEY: u32 = 0x9e_3779;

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
}

/// A valid command in 32-bit words: its body, its driver's input, and the size of its reply.
type Template = (Cmd, Vec<u32>, Vec<u32>, usize);

/// Commands that succeed in this order, where the device has them. Destroys come last.
fn templates(is_efa: bool) -> Vec<Template> {
    let driver = |words: &[u32]| if is_efa { words.to_vec() } else { Vec::new() };
    let plain = |cmd, body: &[u32], reply| (cmd, body.to_vec(), Vec::new(), reply);
    let modify = |mask: u32, state: u32| {
        let fields = [QP, mask, 0x11, 0, 0, 0, 0, 0, state, 0, 1, 0];
        plain(Cmd::MODIFY_QP, &[&[0; 16][..], &fields].concat(), 0)
    };
    let send = [1, 0, 1, 2, 2, 0, AH, 2, 0x11, 0, 0, 0, 0, 0, DATA, 0, 8, KEY];
    let receive = [1, 0, 1, 0, DATA, 0, 64, KEY];
    let group = [0xff, 0, 0, 1, QP, 0xc001];
    vec![
        (Cmd::GET_CONTEXT, vec![REPLY, 0], driver(&[3, 0]), 8),
        plain(Cmd::ALLOC_PD, &[REPLY, 0], 4),
        (Cmd::CREATE_CQ, vec![REPLY, 0, 0, 0, 16, 0, !0, 0], driver(&[0, 32, 1, 0]), 8),
        (
            Cmd::CREATE_QP,
            vec![REPLY, 0, 0, 0, PD, CQ, CQ, 0, 16, 16, 1, 1, 0, 4 << 8],
            driver(&[0, 256, 1024, 0]),
            32,
        ),
        plain(Cmd::REG_MR, &[REPLY, 0, DATA, 0, 0x1000, 0, DATA, 0, PD, 7], 12),
        plain(Cmd::CREATE_AH, &[REPLY, 0, 0, 0, PD, 0, 0x80fe, 0, 0, 1, 0, 0, 1, 1 << 16], 4),
        plain(Cmd::CREATE_SRQ, &[REPLY, 0, 0, 0, PD, 16, 1, 0], 16),
        modify(0x71, 1),
        modify(1, 2),
        modify(0x1_0001, 3),
        plain(Cmd::POST_SEND, &[&[REPLY, 0, QP, 1, 1, 56][..], &send].concat(), 4),
        plain(Cmd::POST_RECV, &[&[REPLY, 0, QP, 1, 1, 16][..], &receive].concat(), 4),
        plain(Cmd::POST_SRQ_RECV, &[&[REPLY, 0, SRQ, 1, 1, 16][..], &receive].concat(), 4),
        plain(Cmd::QUERY_DEVICE, &[REPLY, 0], 176),
        plain(Cmd::EX_QUERY_DEVICE, &[0, 0], 304),
        plain(Cmd::QUERY_PORT, &[REPLY, 0, 1, 0], 40),
        plain(Cmd::QUERY_QP, &[REPLY, 0, QP, 1], 128),
        plain(Cmd::QUERY_SRQ, &[REPLY, 0, SRQ, 0], 16),
        (Cmd::MODIFY_SRQ, vec![SRQ, 3, 32, 4], vec![REPLY, 0], 0),
        plain(Cmd::RESIZE_CQ, &[REPLY, 0, CQ, 64], 8),
        plain(Cmd::REQ_NOTIFY_CQ, &[CQ, 0], 0),
        plain(Cmd::CREATE_COMP_CHANNEL, &[REPLY, 0], 4),
        (Cmd::EX_CREATE_CQ, vec![0, 0, 16, 0, !0, 0, 0, 0], driver(&[0, 32, 1, 0]), 16),
        (
            Cmd::EX_CREATE_QP,
            vec![0, 0, PD, CQ, CQ, 0, 16, 16, 1, 1, 0, 2 << 8, 0, 0, 0, 0],
            driver(&[0, 256, 1024, 0]),
            40,
        ),
        plain(Cmd::ATTACH_MCAST, &group, 0),
        plain(Cmd::DETACH_MCAST, &group, 0),
        plain(Cmd::DESTROY_QP, &[REPLY, 0, QP, 0], 4),
        plain(Cmd::DESTROY_SRQ, &[REPLY, 0, SRQ, 0], 4),
        plain(Cmd::DESTROY_AH, &[AH], 0),
        plain(Cmd::DEREG_MR, &[MR], 0),
        plain(Cmd::DESTROY_CQ, &[REPLY, 0, CQ, 0], 8),
        plain(Cmd::DEALLOC_PD, &[PD], 0),
    ]
}

/// How many of the templates set the scene.
const SETTING_UP: usize = 10;

/// An ioctl attribute before it is laid out.
enum Argument {
    Handle(u32),
    In(Vec<u32>),
    Out(u16),
}

fn methods(is_efa: bool) -> Vec<(Method, Vec<(u16, Argument)>)> {
    use Argument::{Handle, In, Out};
    let word = |value| In(vec![value]);
    let long = |value| In(vec![value, 0]);
    let driver =
        |words: &[u32]| (ioctl::UHW_IN, In(if is_efa { words.to_vec() } else { Vec::new() }));
    let reply = || (ioctl::UHW_OUT, Out(64));
    let buffer = |address| In(vec![1, 0, 0, 0, address, 0, 8, 0]);
    vec![
        (ioctl::query_port::METHOD, vec![(0, long(1)), (1, Out(48))]),
        (ioctl::query_port_speed::METHOD, vec![(0, word(1)), (1, Out(8))]),
        (
            ioctl::query_gid_table::METHOD,
            vec![(0, long(32)), (1, word(0)), (2, Out(64)), (3, Out(8))],
        ),
        (
            ioctl::query_gid_entry::METHOD,
            vec![(0, long(1)), (1, long(0)), (2, word(0)), (3, Out(32))],
        ),
        (ioctl::alloc_async_event::METHOD, vec![(0, Handle(0))]),
        (
            ioctl::create_cq::METHOD,
            vec![
                (0, Handle(0)),
                (1, word(16)),
                (2, long(0)),
                (4, word(0)),
                (6, Out(4)),
                driver(&[0, 32, 1, 0]),
                reply(),
            ],
        ),
        (
            ioctl::create_qp::METHOD,
            vec![
                (0, Handle(0)),
                (2, Handle(PD)),
                (4, Handle(CQ)),
                (5, Handle(CQ)),
                (7, long(0)),
                (8, In(vec![16, 16, 1, 1, 0])),
                (9, long(4)),
                (13, Out(20)),
                (14, Out(4)),
                driver(&[0, 256, 1024, 0]),
                reply(),
            ],
        ),
        (
            ioctl::create_srq::METHOD,
            vec![
                (0, Handle(0)),
                (1, Handle(PD)),
                (4, long(0)),
                (5, word(8)),
                (6, word(1)),
                (7, word(0)),
                (9, long(0)),
                (11, Out(4)),
                (12, Out(4)),
                reply(),
            ],
        ),
        (
            ioctl::reg_mr::METHOD,
            vec![
                (0, Handle(0)),
                (1, Handle(PD)),
                (3, long(DATA)),
                (4, long(DATA)),
                (5, long(64)),
                (6, word(0x41)),
                (9, Out(4)),
                (10, Out(4)),
            ],
        ),
        (
            ioctl::reg_dmabuf_mr::METHOD,
            vec![
                (0, Handle(0)),
                (1, Handle(PD)),
                (2, long(0)),
                (3, long(64)),
                (4, long(0)),
                (5, word(3)),
                (6, word(1)),
                (7, Out(4)),
                (8, Out(4)),
            ],
        ),
        (
            ioctl::advise_mr::METHOD,
            vec![
                (0, Handle(PD)),
                (1, long(0)),
                (2, word(1)),
                (3, In(vec![DATA, 0, 8, KEY * 2 % (1 << 24)])),
            ],
        ),
        (ioctl::query_mr::METHOD, vec![(0, Handle(MR)), (1, Out(4)), (3, Out(8))]),
        (
            Method { object: Object::MR, id: 0x1000 },
            vec![
                (0x1000, Handle(MR)),
                (0x1001, Out(2)),
                (0x1002, Out(2)),
                (0x1003, Out(2)),
                (0x1004, Out(2)),
            ],
        ),
        (
            ioctl::create_comp_cntr::METHOD,
            vec![(0, Handle(0)), (0x1000, buffer(DATA)), (0x1001, buffer(DATA + 8))],
        ),
        (ioctl::attach_comp_cntr::METHOD, vec![(0, Handle(QP)), (1, Handle(5)), (2, word(1))]),
        (
            ioctl::modify_comp_cntr::METHOD,
            vec![(0, Handle(5)), (1, long(0)), (2, long(1)), (3, long(1))],
        ),
        (ioctl::destroy_comp_cntr::METHOD, vec![(0, Handle(5))]),
        (ioctl::destroy_qp::METHOD, vec![(0, Handle(QP)), (1, Out(4))]),
        (ioctl::destroy_cq::METHOD, vec![(0, Handle(6)), (1, Out(8))]),
    ]
}

struct Fuzzer {
    core: Core,
    context: ContextId,
    process: FakeProcess,
    random: u64,
    /// One word in this many is changed; none, if it is 0.
    rarity: u64,
}

impl Fuzzer {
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
        let room = if *reply == 0 { 0 } else { 64 };
        let header = if cmd.is_extended() {
            vec![
                cmd.0,
                (body.len() / 2 | reply / 8 << 16) as u32,
                REPLY,
                0,
                (input.len() / 2 | room / 8 << 16) as u32,
                0,
            ]
        } else {
            vec![cmd.0, (2 + body.len() + input.len() | (reply + room) / 4 << 16) as u32]
        };
        let mut bytes = [&header[..], body, input].concat().as_bytes().to_vec();
        self.mutate(&mut bytes);
        self.execute(Request::Write { address: COMMAND, len: bytes.len(), start: &bytes })
    }

    fn invoke_write(&mut self, (cmd, body, input, reply): &Template) -> bool {
        use Argument::{In, Out};
        let arguments = [
            (invoke_write::WRITE_CMD, In(vec![cmd.0, 0])),
            (invoke_write::CORE_IN, In(body.clone())),
            (invoke_write::CORE_OUT, Out(*reply as u16)),
            (ioctl::UHW_IN, In(input.clone())),
            (ioctl::UHW_OUT, Out(64)),
        ];
        self.ioctl(invoke_write::METHOD, &arguments)
    }

    fn ioctl(&mut self, method: Method, arguments: &[(u16, Argument)]) -> bool {
        let (num_attrs, driver_id) =
            (arguments.len() as u16, self.core.devices[0].identity.driver_id);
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
                Argument::Handle(handle) => (0, u64::from(*handle)),
                Argument::Out(len) => (*len, place),
                Argument::In(words) => {
                    let mut input = words.as_bytes().to_vec();
                    self.mutate(&mut input);
                    self.process.0.write_bytes(place as usize, &input);
                    (
                        input.len() as u16,
                        if input.len() <= 8 { crate::driver::read_padded(&input) } else { place },
                    )
                }
            };
            bytes.extend(
                Attr { attr_id: *attr_id, len, flags: AttrFlags::MANDATORY, attr_data: 0, data }
                    .as_bytes(),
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
fn session(kind: DeviceKind, seed: u64, succeeded: &mut BTreeSet<String>) {
    let mut core =
        Core::new(&Settings::parse(kind, None, &["odp=on"]).unwrap(), &Faults::new(seed)).unwrap();
    let process = FakeProcess(Rc::new(SharedMemory::new(MEMORY_LEN).unwrap()));
    let context = core.open(NodeId(0), &process).unwrap();
    let mut fuzzer = Fuzzer { core, context, process, random: seed, rarity: 0 };
    let (templates, methods) =
        (templates(kind == DeviceKind::Efa), methods(kind == DeviceKind::Efa));
    for template in &templates[..SETTING_UP.min(seed as usize % 32)] {
        assert!(fuzzer.write(template) || template.0 == Cmd::CREATE_SRQ, "{} failed", template.0);
    }
    fuzzer.rarity = 4 << fuzzer.below(4);
    for _ in 0..100 {
        let template = &templates[fuzzer.below(templates.len() as u64) as usize];
        let (method, arguments) = &methods[fuzzer.below(methods.len() as u64) as usize];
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
            3..6 => fuzzer.ioctl(*method, arguments).then(|| format!("{method:?}")),
            6..9 => fuzzer.invoke_write(template).then(|| template.0.to_string()),
            _ => fuzzer.write(template).then(|| template.0.to_string()),
        });
    }
    let Fuzzer { mut core, process, .. } = fuzzer;
    core.close(context, &process);
    assert!(
        core.host.regions.iter().next().is_none() && core.listeners.is_empty(),
        "seed {seed} leaks"
    );
    assert_eq!(Rc::strong_count(&process.0), 1, "seed {seed} leaves the client's memory in use");
}

fn fuzz(kind: DeviceKind, kinds_of_command: usize) {
    let seconds =
        std::env::var("FERRULE_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (end, mut succeeded) = (Instant::now() + Duration::from_secs(seconds), BTreeSet::new());
    for seed in (0..).take_while(|&seed| seed < 300 || Instant::now() < end) {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            session(kind, seed, &mut succeeded)
        }));
        assert!(outcome.is_ok(), "with seed {seed}");
    }
    assert!(
        succeeded.len() >= kinds_of_command,
        "the fuzzer reaches only {} commands: {succeeded:?}",
        succeeded.len()
    );
}

#[test]
fn mutated_commands_neither_crash_nor_leak_on_efa() {
    fuzz(DeviceKind::Efa, 36);
}

#[test]
fn mutated_commands_neither_crash_nor_leak_on_hfi1() {
    fuzz(DeviceKind::Hfi1, 42);
}
