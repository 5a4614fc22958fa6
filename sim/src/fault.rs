//! Fault injection.

/// The rules in force on a fabric.
#[derive(Clone, Default)]
pub struct Faults;

/// One device's view of the rules.
#[derive(Clone, Default)]
pub struct Hooks;

/// A call that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named for what it creates")]
pub enum Call {
    Context,
    Pd,
    Mr,
    Cq,
    Qp,
    Srq,
    Ah,
    Mmap,
}

impl Faults {
    /// No rules, and random choices that follow from `seed`.
    pub fn new(_seed: u64) -> Self {
        Self
    }

    /// The hooks of the device with this name.
    pub fn device(&self, _name: &str) -> Hooks {
        Hooks
    }
}

impl Hooks {
    /// The errno with which this call is to fail, if any.
    pub fn refuse(&self, _call: Call) -> Option<i32> {
        None
    }

    /// Notes a refused command.
    pub fn refused(&self, _errno: i32, _why: std::fmt::Arguments) {}
}
