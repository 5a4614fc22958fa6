//! An open device.

use core::ffi::CStr;
use core::marker::PhantomData;

use ferrule_abi::rdmavt::Driver;

use crate::pinning;
use crate::queue_pair::QpTable;
use crate::validation::RegionTable;

/// A family of adapters. Each has a library of its own, under the name that libibverbs looks for.
pub trait Adapter: Sync + 'static {
    /// The provider's name.
    const NAME: &'static CStr;
    /// The kernel driver, which decides the PCI ids and the opcodes.
    const DRIVER: Driver;
    /// See [`ferrule_core::Provider::VENDOR_SYMBOL`].
    const VENDOR_SYMBOL: Option<&'static CStr> = None;
}

/// An open device of family `A`.
pub struct Rdmavt<A> {
    pub(crate) qps: QpTable,
    pub(crate) regions: RegionTable,
    pub(crate) adapter: PhantomData<A>,
}

impl<A> Drop for Rdmavt<A> {
    fn drop(&mut self) {
        pinning::remove_owner(&self.qps);
    }
}
