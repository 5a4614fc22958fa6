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
pub fn templates(is_efa: bool) -> Vec<Template> {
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
pub const SETTING_UP: usize = 10;

/// An ioctl attribute before it is laid out.
pub enum Argument {
    Handle(u32),
    In(Vec<u32>),
    Out(u16),
}

pub fn methods(is_efa: bool) -> Vec<(Method, Vec<(u16, Argument)>)> {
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
