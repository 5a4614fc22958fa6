//! The events of a trace. Their names and field names are the JSON format's, so they never change.
//!
//! `status` is an `ibv_wc_status`. `opcode` is an `ibv_wr_opcode` in events about requests, an
//! `ibv_wc_opcode` in events about completions, and the wire's in events about packets.

use crate::text::{DeviceName, Reason, Text};

/// An event, with when and where it happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The process that made the call, or 0 for an event of the device.
    pub pid: u32,
    /// The device.
    pub device: DeviceName,
    /// What happened.
    pub event: Event,
}

/// One half of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    /// The send queue.
    Send,
    /// The receive queue.
    Recv,
}

/// A field of an event, for display.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A count, an index, an id or a code.
    Unsigned(u64),
    /// A result that may be negative.
    Signed(i64),
    /// Yes or no.
    Flag(bool),
    /// Words.
    Text(&'a str),
}

/// A type that an event can hold: it travels as whole 64-bit words.
trait Field: Sized {
    fn encode(&self, put: &mut impl FnMut(u64));
    fn decode(take: &mut impl FnMut() -> u64) -> Self;
    fn value(&self) -> Value<'_>;
}

macro_rules! integer_fields {
    ($($type:ty => $variant:ident),*) => {$(
        impl Field for $type {
            fn encode(&self, put: &mut impl FnMut(u64)) {
                put(*self as u64);
            }
            fn decode(take: &mut impl FnMut() -> u64) -> Self {
                take() as Self
            }
            fn value(&self) -> Value<'_> {
                Value::$variant((*self).into())
            }
        }
    )*};
}
integer_fields!(u8 => Unsigned, u32 => Unsigned, u64 => Unsigned, i32 => Signed);

impl Field for bool {
    fn encode(&self, put: &mut impl FnMut(u64)) {
        put(u64::from(*self));
    }
    fn decode(take: &mut impl FnMut() -> u64) -> Self {
        take() != 0
    }
    fn value(&self) -> Value<'_> {
        Value::Flag(*self)
    }
}

impl<const N: usize> Field for Text<N> {
    fn encode(&self, put: &mut impl FnMut(u64)) {
        self.write(put);
    }
    fn decode(take: &mut impl FnMut() -> u64) -> Self {
        Self::read(take)
    }
    fn value(&self) -> Value<'_> {
        Value::Text(self.as_str())
    }
}

/// Declares the events once, and derives their encoding and their list of fields.
macro_rules! events {
    ($($(#[$doc:meta])* $variant:ident = $name:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        /// Something that happened to a request, a queue or a packet.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each event describes its fields")]
        #[allow(clippy::large_enum_variant, reason = "records are made without allocating")]
        pub enum Event {
            $($(#[$doc])* $variant { $($field: $type),* },)*
        }

        enum Kind {
            $($variant,)*
        }

        impl Event {
            /// The event's name in a trace.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            /// Calls `visit` with the name and value of each field, in order.
            pub fn for_each_field<'a>(&'a self, mut visit: impl FnMut(&'static str, Value<'a>)) {
                match self {
                    $(Self::$variant { $($field),* } => {
                        $(visit(stringify!($field), $field.value());)*
                    })*
                }
            }

            pub(crate) fn encode(&self, put: &mut impl FnMut(u64)) {
                match self {
                    $(Self::$variant { $($field),* } => {
                        put(Kind::$variant as u64);
                        $($field.encode(put);)*
                    })*
                }
            }

            pub(crate) fn decode(take: &mut impl FnMut() -> u64) -> Option<Self> {
                let kind = take();
                $(if kind == Kind::$variant as u64 {
                    return Some(Self::$variant { $($field: Field::decode(take)),* });
                })*
                None
            }
        }
    };
}

events! {
    /// The program moved a QP to `state`. If `has_srq`, `srq` is the handle of its receive queue.
    ModifyQp = "modify_qp" { qpn: u32, qp_type: u32, state: u32, has_srq: bool, srq: u32 }
    /// The program destroyed a QP.
    DestroyQp = "destroy_qp" { qpn: u32 }
    /// The provider accepted a send request.
    PostSend = "post_send" {
        qpn: u32, wr_id: u64, opcode: u32, send_flags: u32, length: u64, num_sge: u32,
    }
    /// The provider accepted a receive request.
    PostRecv = "post_recv" { qpn: u32, wr_id: u64, length: u64, num_sge: u32 }
    /// The provider accepted a request for the shared receive queue whose handle is `srq`.
    PostSrqRecv = "post_srq_recv" { srq: u32, wr_id: u64, length: u64, num_sge: u32 }
    /// The provider refused a request. `qpn` is 0 for a shared receive queue.
    PostRefused = "post_refused" { qpn: u32, wr_id: u64, errno: i32 }
    /// The program polled a completion. After an error, `opcode` and `length` are 0.
    Completion = "completion" {
        qpn: u32, wr_id: u64, status: u32, opcode: u32, length: u32, vendor_err: u32,
    }

    /// The driver queued a send request (`rvt_post_one_wr`).
    Post = "post" {
        qpn: u32, qp_type: u32, wr_id: u64, opcode: u32, send_flags: u32, length: u32,
        num_sge: u32, psn: u32, last_psn: u32, ssn: u32, queue_size: u32, free_slots: u32,
        head: u32, last: u32, owner: u32,
    }
    /// The driver finished a send request (`rvt_qp_send_completion`).
    SendCompletion = "send_completion" {
        qpn: u32, qp_type: u32, slot: u32, wr_id: u64, length: u32, ssn: u32, opcode: u32,
        send_flags: u32,
    }
    /// The device wrote a completion (`rvt_cq_enter`). On EFA, `wr_id` is the request id.
    CqEnter = "cq_enter" { qpn: u32, slot: u32, wr_id: u64, status: u32, opcode: u32, length: u32 }
    /// The kernel polled a completion for one of its own users (`rvt_cq_poll`).
    CqPoll = "cq_poll" { qpn: u32, slot: u32, wr_id: u64, status: u32, opcode: u32, length: u32 }
    /// An RC QP gave up waiting for the acknowledgement of `psn` (`rvt_rc_timeout`).
    RcTimeout = "rc_timeout" { qpn: u32, psn: u32 }
    /// A sender found its engine's ring full. `joined` says that it was off the wait list.
    /// On the simulator, `queue` is the QP number.
    UsdmaDefer = "usdma_defer" { queue: u64, engine: u32, joined: bool }
    /// A waiting sender was woken. `reason` is the kernel's: 0 means that the ring has room.
    UsdmaActivate = "usdma_activate" { queue: u64, reason: u32 }
    /// A sender's wait ended. `state` is 0 (active) or 1 (deferred); a `result` of 0 is a timeout,
    /// and a positive one is the time that was left.
    UsdmaWe = "usdma_we" { queue: u64, state: u32, result: i32 }
    /// A fault rule dropped a packet, on transmit or on receive.
    Fault = "fault" { qpn: u32, opcode: u8, transmit: bool }
    /// A real hfi1 dropped a packet on receive, in receive context `context` (`hfi1_fault_packet`).
    FaultPacket = "fault_packet" { context: u32, length: u32 }
    /// Why the simulator completed a request in error.
    Cause = "cause" { qpn: u32, wr_id: u64, status: u32, vendor_err: u32, reason: Reason }
    /// Why a request of `qpn` has not arrived, though no completion says so: it was a datagram
    /// that the receiver dropped, or it is waiting for a receive.
    Undelivered = "undelivered" { qpn: u32, wr_id: u64, reason: Reason }
    /// Why the simulator refused a command.
    Refusal = "refusal" { errno: i32, reason: Reason }
    /// The simulator's connection manager gave `id` an event. `kind` is an `rdma_cm_event_type`.
    Connection = "connection" {
        id: u32, kind: Text<24>, status: i32, local: Text<72>, remote: Text<72>, remote_qpn: u32,
    }
    /// One of ferrule's providers refused a call, which `reason` begins by naming.
    CallRefused = "call_refused" { errno: i32, reason: Reason }
    /// Something that fails no request, but may leave the program waiting for ever.
    Warning = "warning" { reason: Reason }
    /// A process that has libfabric opened the device.
    Libfabric = "libfabric" {}
}

impl Event {
    /// What a provider has said of a call that returns `errno`, or 0.
    pub fn from_provider(errno: i32, text: &str) -> Self {
        let reason = Reason::new(text);
        if errno == 0 { Self::Warning { reason } } else { Self::CallRefused { errno, reason } }
    }
}
