//! The harness turns hangs and half-done work into failures that say what happened.

use std::fs;
use std::panic::catch_unwind;
use std::process::Command;
use std::time::Duration;

use ferrule_harness::{CProgram, Pair, Port, Run, cached};
use tempfile::TempDir;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

#[test]
#[should_panic(expected = "--- stdout\ngot this far\n")]
fn a_hang_fails_with_the_output_so_far() {
    let mut running = shell("echo got this far; sleep 1000").start();
    running.wait_for_output("far");
    running.wait_for(Duration::from_millis(10));
}

#[test]
#[should_panic(expected = "should have exited with an error")]
fn a_crash_is_not_a_clean_failure() {
    shell("kill -KILL $$").fails();
}

#[test]
#[should_panic(expected = "gave up waiting until the server listens")]
fn a_server_that_never_listens_fails_its_pair() {
    Pair::run(&Port::reserve(), &mut shell("true"), &mut shell("true"));
}

#[test]
fn an_interrupted_fill_is_done_again_and_a_finished_one_is_not() {
    let parent = TempDir::new().unwrap();
    let interrupted = catch_unwind(|| {
        cached(parent.path(), "x", 1, |folder| {
            fs::write(folder.join("half"), "").unwrap();
            panic!("interrupted");
        })
    });
    assert!(interrupted.is_err());

    let folder = cached(parent.path(), "x", 1, |folder| fs::write(folder.join("all"), "").unwrap());
    assert!(folder.join("all").exists() && !folder.join("half").exists());
    assert_eq!(cached(parent.path(), "x", 1, |_| panic!("filled twice")), folder);
    assert_ne!(cached(parent.path(), "x", 2, |_| ()), folder);
}

#[test]
fn a_program_is_compiled_again_when_its_header_changes() {
    let folder = TempDir::with_prefix("with a space").unwrap();
    let source = folder.path().join("status.c");
    fs::write(&source, "#include \"status.h\"\nint main(void) { return STATUS; }\n").unwrap();
    for status in [3, 4] {
        fs::write(folder.path().join("status.h"), format!("#define STATUS {status}\n")).unwrap();
        let program = CProgram::new(&source).build();
        assert_eq!(Command::new(program).finishes().status.code(), Some(status));
    }
}
