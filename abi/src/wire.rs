//! The opcode in a packet's base transport header: three bits of service, then five of operation.

use core::fmt::{self, Write};

c_enum! {
    /// A transport service, in the bits that it has in an opcode.
    Service: u8 { RC = 0x00, UC = 0x20, RD = 0x40, UD = 0x60 }

    /// What a packet does, and where it stands in its message.
    Operation: u8 {
        SEND_FIRST = 0x00, SEND_MIDDLE = 0x01, SEND_LAST = 0x02, SEND_LAST_WITH_IMM = 0x03,
        SEND_ONLY = 0x04, SEND_ONLY_WITH_IMM = 0x05,
        WRITE_FIRST = 0x06, WRITE_MIDDLE = 0x07, WRITE_LAST = 0x08, WRITE_LAST_WITH_IMM = 0x09,
        WRITE_ONLY = 0x0a, WRITE_ONLY_WITH_IMM = 0x0b,
        READ_REQUEST = 0x0c, READ_RESPONSE_FIRST = 0x0d, READ_RESPONSE_MIDDLE = 0x0e,
        READ_RESPONSE_LAST = 0x0f, READ_RESPONSE_ONLY = 0x10,
        ACK = 0x11, ATOMIC_ACK = 0x12, COMPARE_SWAP = 0x13, FETCH_ADD = 0x14, RESYNC = 0x15,
        SEND_LAST_WITH_INV = 0x16, SEND_ONLY_WITH_INV = 0x17, FLUSH = 0x1c, ATOMIC_WRITE = 0x1d,
    }
}

/// A packet's opcode. It displays as its name, such as `rc_send_only`, or else in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireOpcode(pub u8);

impl WireOpcode {
    /// The bits that hold the [`Service`]. The others hold the [`Operation`].
    pub const SERVICE_MASK: u8 = 0xe0;

    /// The opcode with these parts.
    pub const fn new(service: Service, operation: Operation) -> Self {
        Self(service.0 | operation.0)
    }
}

impl fmt::Display for WireOpcode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let service = Service(self.0 & Self::SERVICE_MASK).name();
        let Some((service, operation)) =
            service.zip(Operation(self.0 & !Self::SERVICE_MASK).name())
        else {
            return write!(formatter, "{:#04x}", self.0);
        };
        let mut letters = [service, "_", operation].into_iter().flat_map(str::chars);
        letters.try_for_each(|letter| formatter.write_char(letter.to_ascii_lowercase()))
    }
}
