//! USDT probes, with the names and arguments of rdma-core's, so that the same scripts work.
//!
//! A tracer raises a probe's semaphore when it attaches. The data path tests that, and all else is
//! out of line. `probe_lazy!` hides its semaphore, which the short cuts must test too, so this uses
//! the macro beneath it.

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
pub fn post_send(kernel: &Kernel, qp_num: u32, wr_id: u64, wqe: &Wqe) {
    let (device, meta) = (kernel.device_name().as_ptr(), wqe.meta());
    probe::sdt!(
        [sym "{}" POST_SEND], rdma_core_efa, post_send,
        device, wr_id, wqe.op(), qp_num, meta.dest_qp_num, meta.ah, wqe.data_length(),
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
pub fn process_completion(kernel: &Kernel, cqe: &Cqe, wr_id: u64) {
    let (device, qp_num) = (kernel.device_name().as_ptr(), cqe.qp_num().into());
    let (source, destination, ah) = match cqe.queue() {
        Queue::Send => (qp_num, u32::MAX, u16::MAX),
        Queue::Receive => (cqe.src_qp(), qp_num, cqe.ah()),
    };
    probe::sdt!(
        [sym "{}" COMPLETION], rdma_core_efa, process_completion,
        device, wr_id, cqe.status().0, cqe.opcode().0, source, destination, ah, cqe.byte_len(),
    );
}
