//! An event's fields for display: as `key=value` text, or as the members of a JSON object.

use std::fmt::{self, Display};

use ferrule_abi::verbs::{QpState, QpType, SendFlags, WcOpcode, WcStatus, WrOpcode};
use ferrule_abi::wire::WireOpcode;
use ferrule_trace::{Event, Value};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::explain::errno_name;

/// The version that JSON lines and timelines state.
pub const FORMAT_VERSION: u32 = 1;

/// The kernel's `IB_WR_RESERVED1`, from which a driver numbers requests of its own.
const FIRST_RESERVED_OPCODE: u32 = 0xf0;

/// A field's value, with the code's name if it has one.
enum Shown<'a> {
    Plain(Value<'a>),
    /// Often a pointer, and too large for many readers of JSON.
    Id(u64),
    Code(&'a dyn Display),
}

/// The fields of an event.
pub struct Fields<'a>(pub &'a Event);

impl Fields<'_> {
    fn for_each<E>(&self, mut show: impl FnMut(&str, Shown) -> Result<(), E>) -> Result<(), E> {
        let mut result = Ok(());
        self.0.for_each_field(|key, value| {
            if result.is_ok() {
                result = self.interpret(key, value, |shown| show(key, shown));
            }
        });
        result
    }

    fn interpret<T>(&self, key: &str, value: Value, show: impl FnOnce(Shown) -> T) -> T {
        use Event::{Completion, CqEnter, CqPoll, Fault, ModifyQp};
        let number = match value {
            Value::Unsigned(number) => number,
            Value::Signed(errno) if key == "errno" => match errno_name(errno as i32) {
                Some(name) => return show(Shown::Code(&name)),
                None => return show(Shown::Code(&errno)),
            },
            _ => return show(Shown::Plain(value)),
        };
        let code = number as u32;
        match (key, self.0) {
            ("wr_id" | "queue", _) => show(Shown::Id(number)),
            ("status", _) => show(Shown::Code(&WcStatus(code))),
            ("qp_type", _) => show(Shown::Code(&QpType(code))),
            // Without the spaces that would split a field.
            ("send_flags", _) => show(Shown::Code(&SendFlags(code).to_string().replace(' ', ""))),
            ("state", ModifyQp { .. }) => show(Shown::Code(&QpState(code))),
            ("opcode", Fault { .. }) => show(Shown::Code(&WireOpcode(code as u8))),
            // Verbs leaves the opcode of an error undefined.
            ("opcode", Completion { status: 1.., .. }) => show(Shown::Code(&"UNKNOWN")),
            ("opcode", Completion { .. } | CqEnter { .. } | CqPoll { .. }) => {
                show(Shown::Code(&WcOpcode(code)))
            }
            ("opcode", _) if code >= FIRST_RESERVED_OPCODE => {
                show(Shown::Code(&format_args!("RESERVED{}", code - FIRST_RESERVED_OPCODE + 1)))
            }
            ("opcode", _) => show(Shown::Code(&WrOpcode(code))),
            _ => show(Shown::Plain(value)),
        }
    }
}

impl Display for Fields<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.for_each(|key, shown| match shown {
            Shown::Plain(Value::Unsigned(number)) => write!(out, " {key}={number}"),
            Shown::Plain(Value::Signed(number)) => write!(out, " {key}={number}"),
            Shown::Plain(Value::Flag(flag)) => write!(out, " {key}={flag}"),
            Shown::Plain(Value::Text(text)) => write!(out, " {key}={text:?}"),
            Shown::Id(id) => write!(out, " {key}={id:#x}"),
            Shown::Code(name) => write!(out, " {key}={name}"),
        })
    }
}

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.for_each(|key, shown| match shown {
            Shown::Plain(Value::Unsigned(number)) => map.serialize_entry(key, &number),
            Shown::Plain(Value::Signed(number)) => map.serialize_entry(key, &number),
            Shown::Plain(Value::Flag(flag)) => map.serialize_entry(key, &flag),
            Shown::Plain(Value::Text(text)) => map.serialize_entry(key, text),
            Shown::Id(id) => map.serialize_entry(key, &format_args!("{id:#x}")),
            Shown::Code(name) => map.serialize_entry(key, &format_args!("{name}")),
        })?;
        map.end()
    }
}
