//! The libibverbs provider for Omni-Path adapters.

use core::ffi::CStr;

use ferrule_abi::rdmavt::Driver;
use ferrule_rdmavt::{Adapter, Rdmavt};

struct OmniPath;

impl Adapter for OmniPath {
    const NAME: &'static CStr = c"hfi1verbs";
    const DRIVER: Driver = Driver::Hfi1;
}

ferrule_core::register!(Rdmavt<OmniPath>);
