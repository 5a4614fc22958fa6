//! The kernel's uverbs interface.
//!
//! A command can travel three ways: as an ioctl method of its own, wrapped in the `INVOKE_WRITE`
//! ioctl, or by `write()`. They are tried in that order, because new kernels drop `write()`
//! commands and refuse `write()` altogether after a fork or a change of credentials, while old
//! ones have no ioctl. What a kernel lacks is remembered, so it is asked only once.

mod call;
mod device;
mod handle;
mod roce;
mod transport;

pub use call::Call;
pub(crate) use device::device_attr;
pub(crate) use handle::{EventCounts, Handle, Kind};
pub use transport::{Kernel, MAX_SUBMISSION_WORDS};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A struct that the kernel fills.
pub trait Reply: FromBytes + IntoBytes + Immutable {}

impl<T: FromBytes + IntoBytes + Immutable> Reply for T {}

/// The driver's own part of a command and of its reply.
pub struct DriverData<'a> {
    input: &'a [u8],
    output: &'a mut [u8],
}

impl<'a> DriverData<'a> {
    /// Either may be `()`. The output is zeroed first, since an older kernel fills less of it.
    pub fn new(input: &'a (impl IntoBytes + Immutable), output: &'a mut impl Reply) -> Self {
        output.as_mut_bytes().fill(0);
        Self { input: input.as_bytes(), output: output.as_mut_bytes() }
    }

    /// For a command with no driver's part.
    pub fn none() -> Self {
        Self { input: &[], output: &mut [] }
    }

    /// Lends the buffers to one attempt, keeping them for another.
    pub(crate) fn lend(&mut self) -> DriverData<'_> {
        DriverData { input: self.input, output: self.output }
    }
}
