//! Names for the opcode in a packet's base transport header: three bits of transport, then five
//! of operation.

use std::fmt;

const OPERATION_BITS: u32 = 5;
const TRANSPORT_MASK: u8 = 0xe0;
const OPERATION_MASK: u8 = !TRANSPORT_MASK;

const TRANSPORTS: [&str; 4] = ["rc", "uc", "rd", "ud"];
const OPERATIONS: [&str; 24] = [
    "send_first",
    "send_middle",
    "send_last",
    "send_last_with_imm",
    "send_only",
    "send_only_with_imm",
    "write_first",
    "write_middle",
    "write_last",
    "write_last_with_imm",
    "write_only",
    "write_only_with_imm",
    "read_request",
    "read_response_first",
    "read_response_middle",
    "read_response_last",
    "read_response_only",
    "ack",
    "atomic_ack",
    "compare_swap",
    "fetch_add",
    "resync",
    "send_last_with_inv",
    "send_only_with_inv",
];

/// A packet's opcode. It displays as its name, such as `rc_send_only`, or else in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireOpcode(pub u8);

impl WireOpcode {
    /// The value and mask of a transport (`rc`), an operation (`ack`) or both (`rc_ack`).
    pub(super) fn pattern(name: &str) -> Option<(u8, u8)> {
        let find = |names: &[&str], name| Some(names.iter().position(|&it| it == name)? as u8);
        let transport = |name| Some(find(&TRANSPORTS, name)? << OPERATION_BITS);
        let both = || {
            let (prefix, operation) = name.split_once('_')?;
            Some((transport(prefix)? | find(&OPERATIONS, operation)?, u8::MAX))
        };
        transport(name)
            .map(|value| (value, TRANSPORT_MASK))
            .or_else(|| find(&OPERATIONS, name).map(|value| (value, OPERATION_MASK)))
            .or_else(both)
    }
}

impl fmt::Display for WireOpcode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = TRANSPORTS.get(usize::from(self.0 >> OPERATION_BITS));
        match transport.zip(OPERATIONS.get(usize::from(self.0 & OPERATION_MASK))) {
            Some((transport, operation)) => write!(formatter, "{transport}_{operation}"),
            None => write!(formatter, "{:#04x}", self.0),
        }
    }
}
