//! The libibverbs provider for Omni-Path adapters.

use core::ffi::CStr;

use ferrule_abi::rdmavt::Driver;
use ferrule_rdmavt::{Adapter, Rdmavt};

struct OmniPath;

impl Adapter for OmniPath {
    const NAME: &'static CStr = c"hfi1verbs";
    const DRIVER: Driver = Driver::Hfi1;
    /// libfabric's OPX provider opens its own contexts through the vendor's plugin.
    const VENDOR_SYMBOL: Option<&'static CStr> = Some(c"hfi1_get_vers");
}

ferrule_core::register!(Rdmavt<OmniPath>);
