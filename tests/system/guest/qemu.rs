//! A QEMU that has `vfio-user-pci` (10.1 or later), unpacked with its own C library.

use std::process::Command;

use ferrule_harness::debian::Archive;
use ferrule_harness::{cached, paths};

use crate::{BACKPORTS, SUITE};

/// `qemu-system-x86_64`, with nothing set but where its own files are.
pub fn command() -> Command {
    let suites = [SUITE, BACKPORTS];
    let root = cached(&paths::cache(), "qemu", suites, |root| {
        Archive::open("amd64", &suites).unpack_with_dependencies(&["qemu-system-x86"], root);
    });
    let libraries = root.join("usr/lib/x86_64-linux-gnu");
    // An interrupted test takes its guest with it.
    let mut qemu = Command::new("setpriv");
    qemu.args(["--pdeathsig", "KILL"]).arg(libraries.join("ld-linux-x86-64.so.2"));
    qemu.arg("--library-path").arg(&libraries).arg(root.join("usr/bin/qemu-system-x86_64"));
    qemu.arg("-L").arg(root.join("usr/share/qemu")).arg("-L").arg(root.join("usr/share/seabios"));
    qemu.env("QEMU_MODULE_DIR", libraries.join("qemu"));
    qemu
}
