//! Programs that are particular about how they are loaded start under `run` and `trace`.

use std::fs;
use std::process::Command;

use ferrule_harness::{CProgram, Device, Run, Sim, paths};

/// Every combination of preload libraries, the last for real devices.
fn launchers() -> [Command; 3] {
    let mut real = Command::new(paths::ferrule());
    real.arg("run");
    [Sim::new(Device::Efa).launcher("run"), Sim::new(Device::Hfi1).launcher("trace"), real]
}

fn traffic_is_clean(compiler: &'static str, sanitizer: &str) {
    let program = CProgram::new("tests/suite/fabric/c/sanitized.c").kit().compiler(compiler);
    let program = program.flag("-O0").flag(format!("-fsanitize={sanitizer}")).build();
    let [run, trace, _] = launchers();
    for mut launcher in [run, trace] {
        // Older runtimes can't cope with all the randomness of newer kernels' addresses.
        let output = launcher.args(["setarch", "-R"]).arg(&program).succeeds();
        assert!(!output.stderr.contains("Sanitizer"), "{output}");
    }
}

#[test]
fn gccs_sanitizers_find_nothing_in_traffic() {
    ["address", "thread", "leak"].into_iter().for_each(|name| traffic_is_clean("gcc", name));
}

/// Not in `make test`, because the runtimes' package has another name on Ubuntu 22.04.
#[test]
fn the_newest_packaged_clangs_sanitizers_find_nothing_in_traffic() {
    ["address", "thread", "leak"].into_iter().for_each(|name| traffic_is_clean("clang", name));
}

#[test]
fn a_script_may_set_its_own_options_for_address_sanitizer() {
    let script = "echo 'int main(void) {}' | gcc -fsanitize=address -xc - -o empty
        ASAN_OPTIONS=detect_leaks=0 setarch -R ./empty";
    for mut launcher in launchers() {
        let folder = tempfile::tempdir().unwrap();
        launcher.args(["sh", "-ec", script]).current_dir(&folder).succeeds();
    }
}

#[test]
fn a_program_with_jemalloc_has_its_devices() {
    for mut launcher in launchers().into_iter().take(2) {
        let output = launcher.env("LD_PRELOAD", "libjemalloc.so.2").arg("ibv_devinfo").succeeds();
        assert!(!output.stderr.contains("cannot be preloaded"), "{output}");
        output.says("PORT_ACTIVE");
    }
}

#[test]
fn cargo_builds_and_runs_a_test_that_sees_the_device() {
    let folder = tempfile::tempdir().unwrap();
    let manifest = "package = { name = 'inner', edition = '2021' }\nlib.path = 'lib.rs'";
    let test = r#"#[test] fn sees() { std::fs::metadata("/dev/infiniband/uverbs0").unwrap(); }"#;
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.path().join("lib.rs"), test).unwrap();
    let mut cargo = Sim::new(Device::Efa).command(env!("CARGO"));
    cargo.args(["test", "--offline", "--lib", "--target-dir", "target"]).current_dir(&folder);
    cargo.sets_up().says("1 passed");
}

#[test]
fn a_program_gets_no_library_but_ferrules_and_is_not_told_that_it_has_libibverbs() {
    let script = "import ctypes; print(hasattr(ctypes.CDLL(None), 'ibv_open_device'))";
    let libraries = "grep -o '/[^/]*[.]so[^/]*$' /proc/self/maps | grep -v ferrule | sort -u";
    let alone = Command::new("sh").args(["-c", libraries]).succeeds().stdout;
    for (mut shell, mut python) in launchers().into_iter().zip(launchers()) {
        assert_eq!(shell.args(["sh", "-c", libraries]).succeeds().stdout, alone);
        assert_eq!(python.args(["python3", "-c", script]).succeeds().stdout, "False\n");
    }
}
