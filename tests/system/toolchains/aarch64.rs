//! `make test-aarch64`: the providers as built for Graviton, read and then run under emulation.
//!
//! Emulation keeps this machine's memory order, so only the disassembly can vouch for barriers.

#![cfg(target_arch = "x86_64")]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::{AARCH64, target_folder, tool};
use ferrule_harness::debian::Archive;
use ferrule_harness::{Device, Pair, Provider, Run, Sim, cached, elf, paths};

/// Where the package libc6-arm64-cross puts the C library.
const LIBC: &str = "/usr/aarch64-linux-gnu";

/// Debian 12's libibverbs and its programs, with no provider.
static RDMA_CORE: LazyLock<PathBuf> = LazyLock::new(|| {
    let packages =
        ["libibverbs1", "libibverbs-dev", "ibverbs-utils", "libnl-3-200", "libnl-route-3-200"];
    cached(&paths::cache(), "rdma-core-arm64", packages, |root| {
        Archive::open("arm64", &["bookworm"]).unpack(&packages, root);
    })
});

fn search_path() -> String {
    let root = RDMA_CORE.display();
    format!("{root}/usr/lib/aarch64-linux-gnu:{root}/lib/aarch64-linux-gnu:{LIBC}/lib")
}

fn cargo(subcommand: &str) -> Command {
    let mut cargo = tool("cargo");
    cargo.args([subcommand, "--target", AARCH64]);
    cargo.env("FERRULE_CC", "aarch64-linux-gnu-gcc");
    // Build scripts run here, and must not be linked with that compiler.
    cargo.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", "cc");
    let flags = [
        format!("-Lnative={}/usr/lib/aarch64-linux-gnu", RDMA_CORE.display()),
        format!("-Clink-arg=-Wl,-rpath-link={}", search_path()),
    ];
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo
}

/// The folder with the libraries, under cargo's names for them.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let packages = ["efa", "hfi1verbs", "ipathverbs", "rxe", "shim"]
        .map(|name| format!("--package=ferrule-{name}"));
    cargo("build").args(["--profile", "library"]).args(packages).sets_up();
    target_folder().join(AARCH64).join("library")
});

fn provider(device: Device) -> PathBuf {
    BUILT.join(format!("lib{}.so", device.plugin()))
}

#[test]
fn libefa_exports_the_symbols_and_versions_of_the_c_library() {
    let theirs = ferrule_harness::Release::NEWEST.prefix().join("lib/libefa.so.1");
    let theirs = elf::exports(&theirs);
    assert!(theirs.contains("efadv_query_device@@EFA_1.1"), "{theirs:?}");
    assert_eq!(elf::exports(&provider(Device::Efa)), theirs);
}

#[test]
fn libefa_has_its_barriers() {
    Command::new(env!("CARGO"))
        .args(["test", "--workspace", "--exclude=ferrule-test-system", "--test=suite"])
        .args(["--", "barriers::"])
        .current_dir(paths::repository())
        .env("FERRULE_LIBEFA", provider(Device::Efa))
        .env("OBJDUMP", "aarch64-linux-gnu-objdump")
        .sets_up()
        .says("barriers::every_path_between_device_accesses_has_its_barrier ... ok");
}

#[test]
fn every_provider_can_be_mapped_with_64_kib_pages_and_is_never_unloaded() {
    for device in Device::ALL {
        let mut readelf = Command::new("readelf");
        readelf.args(["--wide", "--segments", "--dynamic"]).arg(provider(device));
        let headers = readelf.succeeds().says("LOAD").says("NODELETE").stdout;
        let mut segments = headers.lines().filter(|line| line.trim_start().starts_with("LOAD"));
        assert!(segments.all(|line| line.ends_with(" 0x10000")), "{headers}");
    }
}

#[test]
fn the_providers_unit_tests_pass_with_4_and_64_kib_pages() {
    for page_size in ["4096", "65536"] {
        cargo("test")
            .arg("--lib")
            .args(
                ["abi", "core", "efa", "rdmavt", "rxe"]
                    .map(|name| format!("--package=ferrule-{name}")),
            )
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64")
            .env("QEMU_LD_PREFIX", LIBC)
            .env("QEMU_SET_ENV", format!("LD_LIBRARY_PATH={}", search_path()))
            .env("QEMU_PAGESIZE", page_size)
            .sets_up();
    }
}

/// The emulated program has the aarch64 shim and provider. The fabric is this machine's.
#[test]
fn the_pingpongs_run_on_every_device() {
    let plugins = paths::artifacts().join("aarch64-plugins");
    fs::remove_dir_all(&plugins).ok();
    fs::create_dir_all(&plugins).unwrap();
    for (device, driver, program, options) in [
        (Device::Efa, "efa", "ibv_ud_pingpong", "-g 0"),
        (Device::Hfi1, "hfi1verbs", "ibv_rc_pingpong", "-N"),
        (Device::Qib, "ipathverbs", "ibv_rc_pingpong", "-e"),
        (Device::Rxe, "rxe", "ibv_rc_pingpong", "-Ng1"),
    ] {
        symlink(provider(device), plugins.join(format!("lib{driver}-rdmav34.so"))).unwrap();
        let sim = Sim::new(device).provider(Provider::System);
        let pair = Pair::of(|| {
            let mut command = sim.line("env -u LD_PRELOAD qemu-aarch64");
            command.args(["-L", LIBC, "-E", &format!("LD_LIBRARY_PATH={}", search_path())]);
            command.args(["-E", &format!("LD_PRELOAD={}/libferrule_shim.so", BUILT.display())]);
            command.args(["-E", &format!("RDMAV_DRIVERS={}/lib{driver}", plugins.display())]);
            command.arg(RDMA_CORE.join("usr/bin").join(program));
            command.args(options.split(' ')).args(["-c", "-n", "200", "-r", "64"]);
            command
        });
        pair.assert_pingponged(200);
    }
}
