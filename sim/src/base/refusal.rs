//! A refused command: the errno that the kernel would return, and the reason that it would not give.

use std::io;
use std::ops::RangeInclusive;

/// Why a command failed. The client sees the errno, and the reason too if it has logging on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    /// A positive errno.
    pub errno: i32,
    /// What failed, with which value against which limit.
    pub reason: String,
}

/// The outcome of a command.
pub type Result<T, E = Refusal> = std::result::Result<T, E>;

impl From<io::Error> for Refusal {
    /// The daemon ran out of something, which the kernel would report as lack of memory.
    fn from(error: io::Error) -> Self {
        Self { errno: libc::ENOMEM, reason: format!("the simulator is out of resources: {error}") }
    }
}

/// Builds a [`Refusal`] from an errno's name and a formatted reason.
#[macro_export]
macro_rules! refusal {
    ($errno:ident, $($reason:tt)+) => {
        $crate::base::refusal::Refusal { errno: ::libc::$errno, reason: format!($($reason)+) }
    };
}

/// Returns a [`Refusal`] from the enclosing function unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $errno:ident, $($reason:tt)+) => {
        if !($condition) {
            return Err($crate::refusal!($errno, $($reason)+).into());
        }
    };
}

/// Refuses, with `EINVAL`, a value that is outside its range.
pub fn check_range(name: &str, value: u32, range: RangeInclusive<u32>) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    require!(
        range.contains(&value),
        EINVAL,
        "{name} is {value}, but must be from {least} to {most}"
    );
    Ok(())
}
