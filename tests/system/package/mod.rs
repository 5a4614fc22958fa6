//! ferrule as its users get it. Every installation is made in a [`ScratchRoot`], which needs root.

mod clone;
mod deb;
mod install;
mod scratch_root;

use std::path::Path;
use std::process::Command;

use ferrule_harness::{Run, paths};
pub use scratch_root::ScratchRoot;

/// `make` in `checkout`, free of the variables of the make and the cargo that run the tests.
pub fn make(checkout: &Path) -> Command {
    let mut make = Command::new("make");
    make.arg("-C").arg(checkout);
    for variable in ["MAKEFLAGS", "MAKELEVEL", "LD_LIBRARY_PATH", "DESTDIR", "PREFIX"] {
        make.env_remove(variable);
    }
    make
}

/// Uses the ferrule in `prefix` as a newcomer would: the demo, then the C example, built with
/// CMake and with pkg-config.
pub fn assert_works(root: &ScratchRoot, prefix: &str) {
    let ferrule = format!("{prefix}/bin/ferrule");
    root.copy_in(&paths::repository().join("scripts/demo"), "/tmp/demo");
    let demo = root.command("/tmp/demo").arg(&ferrule).succeeds().says("iters in").says("#bytes");
    for library in ferrule_harness::Device::ALL.map(ferrule_harness::Device::library) {
        let ours = format!("{prefix}/lib/{}/ferrule/{library}", multiarch());
        assert!(demo.stdout.contains(&ours[1..]), "{ours} was not loaded\n{demo}");
    }

    let example = format!("{prefix}/share/doc/ferrule/examples/srd");
    let mut configure = root.command("cmake");
    configure.args(["-S", &example, "-B", "/tmp/example"]);
    configure.arg(format!("-DCMAKE_PREFIX_PATH={prefix}")).succeeds();
    root.shell("cmake --build /tmp/example").succeeds();
    root.shell("cd /tmp/example && ctest --output-on-failure")
        .succeeds()
        .says("0 tests failed out of 4");

    // pkg-config quotes its output for a shell, as make would give it one.
    let compile =
        r#"eval "cc -MD -Wl,-t -o /tmp/hello \"\$1\" $(pkg-config --cflags --libs libefa)""#;
    root.shell(&format!("{compile} && cat /tmp/hello.d"))
        .arg(format!("{example}/srd_hello.c"))
        .env("PKG_CONFIG_PATH", format!("{prefix}/lib/{}/ferrule/pkgconfig", multiarch()))
        .succeeds()
        .says("ferrule/libefa.so")
        .says("include/ferrule/infiniband/efadv.h");
    let mut hello = root.command(&ferrule);
    hello.args(["run", "--sim", "efa", "/tmp/hello"]).succeeds().says("hello over SRD");
}

/// The name of this machine's folder in `lib`.
pub fn multiarch() -> String {
    format!("{}-linux-gnu", std::env::consts::ARCH)
}
