//! The USDT probes of a provider whose C counterpart sets no pattern for them.

/// Defines the module `probes`, under the given provider name. The crate must depend on `probe`.
///
/// While a probe's semaphore is raised, the short cuts stand aside for the general paths.
#[macro_export]
macro_rules! probes {
    ($provider:ident) => {
        #[allow(unsafe_code, reason = "a probe is inline assembly")]
        mod probes {
            use ferrule_abi::verbs::{Wc, WrOpcode};
            use $crate::boundary::RecvWr;
            use $crate::kernel::Kernel;
            use $crate::semaphore::Semaphore;

            #[unsafe(link_section = ".probes")]
            pub static POST_SEND: Semaphore = Semaphore::new();
            #[unsafe(link_section = ".probes")]
            pub static POST_RECV: Semaphore = Semaphore::new();
            #[unsafe(link_section = ".probes")]
            pub static COMPLETION: Semaphore = Semaphore::new();

            /// A send request is about to go to the kernel.
            #[cold]
            #[inline(never)]
            pub fn post_send(kernel: &Kernel, qp_num: u32, wr_id: u64, opcode: WrOpcode, length: u64) {
                let device = kernel.device_name().as_ptr();
                probe::sdt!([sym "{}" POST_SEND], $provider, post_send, device, wr_id, opcode.0, qp_num, length,);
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
                probe::sdt!([sym "{}" POST_RECV], $provider, post_recv, device, wr_id, qp_num, num_sge,);
            }

            /// A completion has been polled.
            #[cold]
            #[inline(never)]
            pub fn process_completion(kernel: &Kernel, wc: &Wc) {
                let device = kernel.device_name().as_ptr();
                probe::sdt!(
                    [sym "{}" COMPLETION], $provider, process_completion,
                    device, wc.wr_id, wc.status.0, wc.opcode.0, wc.qp_num, wc.byte_len,
                );
            }
        }
    };
}
