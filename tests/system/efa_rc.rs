//! `make test-efa-rc`: the tests of RC on EFA that take minutes or gigabytes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use ferrule_harness::scenario::Scenario;
use ferrule_harness::{CProgram, Device, Release, Run, Sim, efa_model, paths};

#[test]
fn messages_of_a_gibibyte_arrive() {
    let mut run = Sim::new(Device::Efa).launcher("run");
    run.args(["--efa-rc", "--"]).arg(efa_model::rc_scenarios(Release::System));
    run.arg("longest").start().wait_for(Duration::from_secs(900)).success();
}

#[test]
fn valgrind_finds_nothing_in_failures_events_threads_and_dmabufs() {
    const CHECKS: &str = "-q --error-exitcode=9 --leak-check=full --show-leak-kinds=definite \
        --errors-for-leak-kinds=definite";
    let program = efa_model::rc_scenarios(Release::System);
    for word in ["whichever_command", "one_event_for_each", "srqs_domain", "no_update", "dmabufs"] {
        let found = Scenario::list(&program).into_iter().find(|it| it.name.contains(word));
        let mut run = Sim::new(Device::Efa).launcher("run");
        run.args(["--efa-rc", "--", "valgrind", "--fair-sched=yes"]).args(CHECKS.split(' '));
        run.env("FERRULE", paths::ferrule()).arg(&program).arg(found.unwrap().name);
        run.start().wait_for(Duration::from_secs(600)).success();
    }
}

/// Makes `folder` a copy of `build`, with a libefa that ThreadSanitizer watches. Returns the runtime.
fn build_for_thread_sanitizer(folder: &Path) -> PathBuf {
    let host = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    let target = paths::repository().join("target/thread-sanitizer");
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--package=ferrule-efa", "--target", &host, "--target-dir"]).arg(&target);
    // The standard library comes built, so its own code is not watched.
    let flags = "-Zsanitizer=thread -Cunsafe-allow-abi-mismatch=sanitizer -Copt-level=1";
    cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", flags);
    // The suppression names a file.
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "line-tables-only");
    cargo.current_dir(paths::repository()).sets_up();

    Command::new("cp").arg("-a").args(["bin", "lib"].map(paths::built)).arg(folder).succeeds();
    let library = folder.join("lib/libefa.so.1");
    fs::copy(target.join(&host).join("debug/libefa.so"), &library).unwrap();
    Command::new("nm").arg("-D").arg(library).succeeds().says("__tsan_write8");

    let runtimes = Command::new("rustc").args(["--print", "target-libdir"]).succeeds().stdout;
    let files = fs::read_dir(runtimes.trim()).unwrap().map(|entry| entry.unwrap().path());
    let mut runtimes = files.filter(|path| path.to_string_lossy().ends_with("_rt.tsan.a"));
    runtimes.next().expect("this Rust has ThreadSanitizer's runtime")
}

#[test]
fn thread_sanitizer_finds_no_race_between_the_program_and_the_layers_thread() {
    let folder = tempfile::tempdir().unwrap();
    // Between two contexts, only the device orders the copies into and out of a program's memory.
    let suppressions = folder.path().join("suppressions");
    fs::write(&suppressions, "race:rc/os/memory.rs\n").unwrap();
    let options = format!("die_after_fork=0 suppressions='{}'", suppressions.display());
    let runtime = build_for_thread_sanitizer(folder.path());
    let program =
        CProgram::folder(efa_model::RC_SCENARIOS).flag("-rdynamic").flag("-Wl,--whole-archive");
    let program = program.flag(runtime).flag("-Wl,--no-whole-archive").flag("-lm").build();
    for generation in ["efa0", "efa3"] {
        for Scenario { name, .. } in Scenario::list(&program) {
            if generation == "efa0" && name.contains("to_the_device") {
                continue;
            }
            let sim = Sim::new(Device::Efa).set("generation", generation).option("--devices", 2);
            let (usual, ferrule) = (sim.launcher("run"), folder.path().join("bin/ferrule"));
            let mut run = Command::new(&ferrule);
            run.args(usual.get_args()).env_remove("LD_LIBRARY_PATH").env("FERRULE", ferrule);
            // Older runtimes can't cope with all the randomness of newer kernels' addresses.
            run.args(["--efa-rc", "--", "setarch", "-R"]).arg(&program).arg(&name);
            let output = run.env("TSAN_OPTIONS", &options).succeeds();
            assert!(!output.stderr.contains("Sanitizer"), "{name}: {output}");
        }
    }
}
