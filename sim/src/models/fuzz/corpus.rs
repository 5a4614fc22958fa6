//! The valid commands from which the fuzzer starts.

use ferrule_abi::uverbs::Cmd;
use ferrule_abi::uverbs::ioctl::{self, Method, Object};

use super::{DATA, REPLY};

/// The handles that the first templates create.
const PD: u32 = 0;
const CQ: u32 = 1;
const QP: u32 = 2;
const MR: u32 = 3;
const AH: u32 = 4;
const SRQ: u32 = 5;
/// The first key of a fabric.
const KEY: u32 = 0x9e_3779;

/// A valid command in 32-bit words: its body, its driver's input, and the size of its reply.
pub type Template = (Cmd, Vec<u32>, Vec<u32>, usize);

/// Commands that succeed in this order, where the device has them. Destroys come last.
pub fn templates(kind: &str) -> Vec<Template> {
    let driver = |words: &[u32]| if kind == "efa" { words.to_vec() } else { Vec::new() };
    let plain = |cmd, body: &[u32], reply| (cmd, body.to_vec(), Vec::new(), reply);
    let modify = |mask: u32, state: u32| {
        let fields = [QP, mask, 0x11, 0, 0, 0, 0, 0, state, 0, 1, 0];
        plain(Cmd::MODIFY_QP, &[&[0; 16][..], &fields].concat(), 0)
    };
    let send = [1, 0, 1, 2, 2, 0, AH, 2, 0x11, 0, 0, 0, 0, 0, DATA, 0, 8, KEY];
    let receive = [1, 0, 1, 0, DATA, 0, 64, KEY];
    // By the first device's link-local GID on Ethernet, and otherwise by LID.
    let address = match kind {
        "rxe" => [0x80fe, 0, 0xff00_0000, 0x0100_00fe, 0, 0, 0, 1 << 16 | 1 << 8],
        _ => [0x80fe, 0, 0, 1, 0, 0, 1, 1 << 16],
    };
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
        plain(Cmd::CREATE_AH, &[&[REPLY, 0, 0, 0, PD, 0][..], &address].concat(), 4),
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
        plain(Cmd::ALLOC_MW, &[REPLY, 0, PD, 2], 8),
        plain(Cmd::DEALLOC_MW, &[SRQ + 1], 0),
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
pub const SETTING_UP: usize = 10;

/// An ioctl attribute before it is laid out.
pub enum Argument {
    Absent,
    Handle(u32),
    In(Vec<u32>),
    Out(u16),
}

/// A method with its core attributes, whose ids count from 0, and the driver's, from 0x1000.
pub type Ioctl = (Method, Vec<Argument>, Vec<Argument>);

#[rustfmt::skip]
pub fn methods(is_efa: bool) -> Vec<Ioctl> {
    use Argument::{Absent, Handle, In, Out};
    let (word, long) = (|value| In(vec![value]), |value| In(vec![value, 0]));
    let driver = |words: &[u32]| vec![In(if is_efa { words.to_vec() } else { vec![] }), Out(64)];
    let buffer = |address| In(vec![1, 0, 0, 0, address, 0, 8, 0]);
    let plain = |method, core| (method, core, vec![]);
    vec![
        plain(ioctl::query_port::METHOD, vec![long(1), Out(48)]),
        plain(ioctl::query_port_speed::METHOD, vec![word(1), Out(8)]),
        plain(ioctl::query_gid_table::METHOD, vec![long(32), word(0), Out(64), Out(8)]),
        plain(ioctl::query_gid_entry::METHOD, vec![long(1), long(0), word(0), Out(32)]),
        plain(ioctl::alloc_async_event::METHOD, vec![Handle(0)]),
        (ioctl::create_cq::METHOD,
            vec![Handle(0), word(16), long(0), Absent, word(0), Absent, Out(4)],
            driver(&[0, 32, 1, 0])),
        (ioctl::create_qp::METHOD,
            vec![Handle(0), Absent, Handle(PD), Absent, Handle(CQ), Handle(CQ), Absent, long(0),
                In(vec![16, 16, 1, 1, 0]), long(4), Absent, Absent, Absent, Out(20), Out(4)],
            driver(&[0, 256, 1024, 0])),
        (ioctl::create_srq::METHOD,
            vec![Handle(0), Handle(PD), Absent, Absent, long(0), word(8), word(1), word(0), Absent,
                long(0), Absent, Out(4), Out(4)],
            vec![Absent, Out(64)]),
        plain(ioctl::reg_mr::METHOD, vec![Handle(0), Handle(PD), Absent, long(DATA), long(DATA),
            long(64), word(0x41), Absent, Absent, Out(4), Out(4)]),
        plain(ioctl::reg_dmabuf_mr::METHOD, vec![Handle(0), Handle(PD), long(0), long(64), long(0),
            word(3), word(1), Out(4), Out(4)]),
        plain(ioctl::advise_mr::METHOD,
            vec![Handle(PD), long(0), word(1), In(vec![DATA, 0, 8, KEY * 2 % (1 << 24)])]),
        plain(ioctl::query_mr::METHOD, vec![Handle(MR), Out(4), Absent, Out(8)]),
        (Method { object: Object::MR, id: 0x1000 }, vec![],
            vec![Handle(MR), Out(2), Out(2), Out(2), Out(2)]),
        (ioctl::create_comp_cntr::METHOD, vec![Handle(0)], vec![buffer(DATA), buffer(DATA + 8)]),
        plain(ioctl::attach_comp_cntr::METHOD, vec![Handle(QP), Handle(5), word(1)]),
        plain(ioctl::modify_comp_cntr::METHOD, vec![Handle(5), long(0), long(1), long(1)]),
        plain(ioctl::destroy_comp_cntr::METHOD, vec![Handle(5)]),
        plain(ioctl::destroy_qp::METHOD, vec![Handle(QP), Out(4)]),
        plain(ioctl::destroy_cq::METHOD, vec![Handle(6), Out(8)]),
    ]
}
