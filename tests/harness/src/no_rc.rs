//! EFA has no RC transport, so `ibv_rc_pingpong` must fail there as it does on the adapter.

use std::ffi::OsString;

use crate::{CProgram, Device, Output, Provider, witness};

/// The arguments of `sh` that run `ibv_rc_pingpong` so that it shows its errno.
pub fn arguments() -> [OsString; 3] {
    let library = CProgram::new("tests/harness/programs/show_errno.c").flag("-shared").build();
    ["-c".into(), r#"LD_PRELOAD="$LD_PRELOAD:$0" exec ibv_rc_pingpong"#.into(), library.into()]
}

/// Asserts that the [witnessed](witness) program was refused by `provider` with EOPNOTSUPP.
#[track_caller]
pub fn check(output: &Output, provider: Provider) {
    output.clone().failure().says("ibv_create_qp: EOPNOTSUPP");
    witness::assert_served(output, Device::Efa, provider);
}
