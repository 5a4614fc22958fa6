//! USDT probes, with the names and arguments of rdma-core's, so that the same scripts work.
//!
//! A tracer raises a probe's semaphore when it attaches. The data path tests that once a call, and
//! all else is out of line. `probe_lazy!` hides its semaphore, so it could only be tested once a
//! request with the arguments' code inline; this uses the macro beneath it.

#![allow(unsafe_code)]

use ferrule_core::kernel::Kernel;
use ferrule_core::semaphore::Semaphore;

use crate::queue::cqe::{Cqe, Queue};
use crate::queue::wqe::Wqe;

/// The semaphore of [`post_send`].
#[unsafe(link_section = ".probes")]
pub static POST_SEND: Semaphore = Semaphore::new();
/// The semaphore of [`post_recv`].
#[unsafe(link_section = ".probes")]
pub static POST_RECV: Semaphore = Semaphore::new();
/// The semaphore of [`process_completion`].
#[unsafe(link_section = ".probes")]
pub static COMPLETION: Semaphore = Semaphore::new();

/// A send request has been accepted.
#[cold]
#[inline(never)]
pub fn post_send(kernel: &Kernel, qp_num: u32, wr_id: u64, wqe: Wqe) {
    let device = kernel.device_name().as_ptr();
    probe::sdt!(
        [sym "{}" POST_SEND], rdma_core_efa, post_send,
        device, wr_id, wqe.op(), qp_num, wqe.meta.dest_qp_num, wqe.meta.ah, wqe.data_length(),
    );
}

/// A receive request has been accepted.
#[cold]
#[inline(never)]
pub fn post_recv(kernel: &Kernel, qp_num: u32, wr_id: u64, num_sge: i32) {
    let device = kernel.device_name().as_ptr();
    probe::sdt!([sym "{}" POST_RECV], rdma_core_efa, post_recv, device, wr_id, qp_num, num_sge,);
}

/// A completion has been polled.
#[cold]
#[inline(never)]
pub fn process_completion(kernel: &Kernel, cqe: Cqe, wr_id: u64) {
    let (device, wc) = (kernel.device_name().as_ptr(), cqe.to_wc(wr_id));
    let (source, destination, ah, length) = match cqe.queue() {
        Queue::Send => (wc.qp_num, u32::MAX, u16::MAX, 0),
        Queue::Receive => (wc.src_qp, wc.qp_num, wc.slid, wc.byte_len),
    };
    probe::sdt!(
        [sym "{}" COMPLETION], rdma_core_efa, process_completion,
        device, wc.wr_id, wc.status.0, wc.opcode.0, source, destination, ah, length,
    );
}
