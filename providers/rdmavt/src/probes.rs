//! USDT probes, under the provider name `ferrule_rdmavt`.
//!
//! While a probe's semaphore is raised, the short cuts stand aside for the general paths.

#![allow(unsafe_code, reason = "a probe is inline assembly")]

use ferrule_abi::verbs::{Sge, Wc, WrOpcode};
use ferrule_core::boundary::RecvWr;
use ferrule_core::kernel::Kernel;
use ferrule_core::semaphore::Semaphore;

#[unsafe(link_section = ".probes")]
pub static POST_SEND: Semaphore = Semaphore::new();
#[unsafe(link_section = ".probes")]
pub static POST_RECV: Semaphore = Semaphore::new();
#[unsafe(link_section = ".probes")]
pub static COMPLETION: Semaphore = Semaphore::new();

/// A send request is about to go to the kernel.
#[cold]
#[inline(never)]
pub fn post_send(kernel: &Kernel, qp_num: u32, wr_id: u64, opcode: WrOpcode, sges: &[Sge]) {
    let device = kernel.device_name().as_ptr();
    let length: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
    probe::sdt!([sym "{}" POST_SEND], ferrule_rdmavt, post_send, device, wr_id, opcode.0, qp_num, length,);
}

/// A receive has been accepted. For an SRQ, `qp_num` is 0.
pub fn post_recv(kernel: &Kernel, qp_num: u32, request: RecvWr<'_>) {
    if POST_RECV.is_raised() {
        fire_post_recv(kernel, qp_num, request);
    }
}

#[cold]
#[inline(never)]
fn fire_post_recv(kernel: &Kernel, qp_num: u32, request: RecvWr<'_>) {
    let (device, wr_id, num_sge) =
        (kernel.device_name().as_ptr(), request.wr_id(), request.num_sge());
    probe::sdt!([sym "{}" POST_RECV], ferrule_rdmavt, post_recv, device, wr_id, qp_num, num_sge,);
}

/// A completion has been polled.
#[cold]
#[inline(never)]
pub fn process_completion(kernel: &Kernel, wc: &Wc) {
    let device = kernel.device_name().as_ptr();
    probe::sdt!(
        [sym "{}" COMPLETION], ferrule_rdmavt, process_completion,
        device, wc.wr_id, wc.status.0, wc.opcode.0, wc.qp_num, wc.byte_len,
    );
}
