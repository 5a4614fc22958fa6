//! `make check-msrv`.

use super::{OLDEST_RUST, tool};
use ferrule_harness::Run;

/// The crates whose output is installed. Their dependencies are checked with them.
const SHIPPED: [&str; 8] =
    ["cli", "efa", "hfi1verbs", "ipathverbs", "relay", "rxe", "shim", "tracer"];

#[test]
fn everything_that_ships_compiles_with_the_declared_rust_version() {
    tool("rustc").arg("--version").succeeds().says(&format!("rustc {OLDEST_RUST}."));
    let packages = SHIPPED.map(|name| format!("--package=ferrule-{name}"));
    tool("cargo").args(["check", "--keep-going"]).args(packages).sets_up();
}
