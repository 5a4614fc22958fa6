//! The receiving half of a UD QP. Every receive begins with room for a global route header.

use ferrule_abi::verbs::{Wc, WcFlags, WcOpcode};

use super::packet::{Loss, Outcome, Run};
use super::qp::Qp;
use super::requester::Destination;
use super::responder::Failure;
use super::scope::Scope;
use crate::base::memory::{self, CopyFault, total_len};
use crate::kernel::driver::GlobalRoute;

const GRH_BYTES: usize = 40;

impl Qp {
    /// Takes a datagram from the port whose GID is `sgid`.
    pub fn take_datagram(
        &mut self,
        scope: &mut Scope,
        run: &Run,
        to: &Destination,
        sgid: [u8; 16],
    ) -> Outcome {
        if let Err(loss) = self.admit(scope, run) {
            scope.port.counters.drops += 1;
            return Outcome::Lost(loss);
        }
        if to.qkey != self.attr.qkey {
            let counters = &mut scope.port.counters;
            counters.qkey_violations = counters.qkey_violations.saturating_add(1);
            counters.drops += 1;
            return Outcome::Lost(Loss::WrongQkey { expected: self.attr.qkey, sent: to.qkey });
        }
        match self.store_datagram(scope, run, to, sgid) {
            Ok(()) => Outcome::Taken,
            Err(failure) => self.reject(scope, run, failure),
        }
    }

    fn store_datagram(
        &mut self,
        scope: &mut Scope,
        run: &Run,
        to: &Destination,
        sgid: [u8; 16],
    ) -> Result<(), Failure> {
        let buffers = self.receive_buffers(scope)?;
        let byte_len = GRH_BYTES as u32 + run.message.length;
        // The receive stays held, for the next datagram.
        let room = total_len(&buffers);
        if u64::from(byte_len) > room {
            return Err(Failure::Invalid(format!(
                "with {GRH_BYTES} bytes for the GRH it needs {byte_len}, but the receive has {room}"
            )));
        }
        let mut flags = WcFlags::empty();
        if let Some(route) = &to.address.grh {
            flags |= WcFlags::GRH;
            memory::scatter(&buffers, 0, &route_header(route, sgid, run))
                .map_err(|fault| Failure::Memory(CopyFault::Destination(fault)))?;
        }
        memory::copy(&run.buffers, 0, &buffers, GRH_BYTES as u64, run.bytes())
            .map_err(Failure::Memory)?;
        scope.port.counters.looped += u64::from(run.loopback.is_some());
        let entry = Wc {
            opcode: WcOpcode::RECV,
            byte_len,
            src_qp: run.source.0,
            wc_flags: flags,
            slid: run.slid,
            sl: to.address.sl,
            ..Wc::default()
        };
        self.deliver(scope, run, entry);
        Ok(())
    }
}

fn route_header(route: &GlobalRoute, sgid: [u8; 16], run: &Run) -> [u8; GRH_BYTES] {
    const VERSION: u32 = 6;
    const NEXT_HEADER_IS_BTH: u8 = 0x1b;
    /// The transport and datagram headers, and the checksum.
    const OVERHEAD: u32 = 12 + 8 + 4;

    let flow = VERSION << 28 | u32::from(route.traffic_class) << 20 | route.flow_label & 0xf_ffff;
    let immediate = if run.message.has_immediate() { 4 } else { 0 };
    // A datagram that stays within its port is never made into a packet, and reports no length.
    let payload = match run.loopback {
        Some(_) => 0,
        None => OVERHEAD + immediate + run.message.length.next_multiple_of(4),
    };
    let mut header = [0; GRH_BYTES];
    header[..4].copy_from_slice(&flow.to_be_bytes());
    header[4..6].copy_from_slice(&(payload as u16).to_be_bytes());
    header[6..8].copy_from_slice(&[NEXT_HEADER_IS_BTH, route.hop_limit]);
    header[8..24].copy_from_slice(&sgid);
    header[24..].copy_from_slice(&route.dgid);
    header
}
