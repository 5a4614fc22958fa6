//! Builds with the oldest supported Rust, which comes from conda-forge: for this machine, and for
//! aarch64, whose programs then run under `qemu-aarch64`.

mod aarch64;
mod oldest_rust;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use ferrule_harness::{conda, paths};

/// The workspace's `rust-version`.
pub const OLDEST_RUST: &str = env!("CARGO_PKG_RUST_VERSION");

/// Rust's name for 64-bit Arm Linux.
pub const AARCH64: &str = "aarch64-unknown-linux-gnu";

/// Where that toolchain's output goes.
pub fn target_folder() -> PathBuf {
    paths::repository().join("target/oldest-rust")
}

/// A program of that toolchain, such as `cargo`, to be run in the checkout.
pub fn tool(name: &str) -> Command {
    let packages = [format!("rust={OLDEST_RUST}"), format!("rust-std-{AARCH64}={OLDEST_RUST}")];
    let bin = conda::environment("rust", &packages.each_ref().map(String::as_str)).join("bin");
    let mut command = Command::new(bin.join(name));
    command.current_dir(paths::repository()).env("CARGO_TARGET_DIR", target_folder());
    command.env("RUSTC", bin.join("rustc")).env("RUSTDOC", bin.join("rustdoc"));
    // The cargo that runs the tests points this at its own toolchain.
    command.env_remove("LD_LIBRARY_PATH");
    command
}
