//! The libibverbs provider for TrueScale adapters.

use core::ffi::CStr;

use ferrule_abi::rdmavt::Driver;
use ferrule_rdmavt::{Adapter, Rdmavt};

struct TrueScale;

impl Adapter for TrueScale {
    const NAME: &'static CStr = c"ipathverbs";
    const DRIVER: Driver = Driver::Qib;
}

ferrule_core::register!(Rdmavt<TrueScale>);
