//! USDT probes, under the provider name `ferrule_rdmavt`.
//!
//! Each starts with the device's name and the request's id. Its arguments are worked out only
//! while a tracer is attached.

#![allow(unsafe_code, reason = "a probe is inline assembly")]

use ferrule_abi::verbs::{Sge, Wc, WrOpcode};
use ferrule_core::Provider;
use ferrule_core::boundary::{RecvWr, SendWr};
use ferrule_core::objects::Object;
use probe::probe_lazy;

use crate::completion_queue::Cq;
use crate::queue_pair::Qp;

/// `post_send(dev, wr_id, opcode, qp_num, length)`. Returns whether a tracer is attached.
#[inline(always)]
pub fn send<'a>(qp: &Qp, request: impl Fn() -> (u64, WrOpcode, &'a [Sge])) -> bool {
    let length = || request().2.iter().map(|sge| u64::from(sge.length)).sum::<u64>();
    let device = || qp.kernel().device_name_address();
    probe_lazy!(
        ferrule_rdmavt,
        post_send,
        device(),
        request().0,
        request().1.0,
        qp.number(),
        length()
    )
}

/// [`send`], for each of `requests`.
#[inline(always)]
pub fn sends<'a, P: Provider>(qp: &Qp, mut requests: impl Iterator<Item = SendWr<'a, P>>) {
    let _ = requests.all(|request| {
        send(qp, || (request.wr_id(), request.opcode(), request.sges(u32::MAX).unwrap_or_default()))
    });
}

/// `post_recv(dev, wr_id, qp_num, num_sge)`, for each of `requests`. For an SRQ, `qp_num` is 0.
#[inline(always)]
pub fn receives<'a, H, T>(
    queue: &Object<H, T>,
    qp_num: impl Fn() -> u32,
    mut requests: impl Iterator<Item = RecvWr<'a>>,
) {
    let _ = requests.all(|request| {
        probe_lazy!(
            ferrule_rdmavt,
            post_recv,
            queue.kernel().device_name_address(),
            request.wr_id(),
            qp_num(),
            request.num_sge()
        )
    });
}

/// `process_completion(dev, wr_id, status, opcode, qp_num, length)`, for each of `taken`.
#[inline(always)]
pub fn completions(cq: &Cq, taken: &[Wc]) {
    for wc in taken {
        let watched = probe_lazy!(
            ferrule_rdmavt,
            process_completion,
            cq.kernel().device_name_address(),
            wc.wr_id,
            wc.status.0,
            wc.opcode.0,
            wc.qp_num,
            wc.byte_len
        );
        if !watched {
            break;
        }
    }
}
