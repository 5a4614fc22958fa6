//! The command line of `ferrule run`, and what passes through it.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ferrule_harness::{Device, Output, Run, ferrule, paths};
use rustix::process::Signal;

use super::sim;

#[track_caller]
fn assert_one_line(output: Output, text: &str) {
    let output = output.failure().says(text);
    assert!(output.stdout.is_empty() && output.stderr.lines().count() == 1, "{output}");
}

#[test]
fn each_mistake_gets_one_line_that_names_it() {
    for (options, text) in [
        ("--sim mlx5 -- true", "the kinds of device are efa, hfi1, qib and rxe"),
        ("--sim efa", "no command"),
        ("--sim efa --devices 65 -- true", "1 to 64"),
        ("--sim efa --devices 0 -- true", "1 to 64"),
        ("--sim efa --set seed -- true", "KEY=VALUE"),
        ("--sim efa --set colour=red -- true", "no key \"colour\""),
        ("--sim efa --set odp=maybe -- true", "odp takes on|off"),
        ("--sim efa --set seed=1 --set seed=2 -- true", "already set to 1"),
        ("--sim efa --set names=a/b -- true", "letters, digits"),
        ("--sim efa --set names=a, -- true", "letters, digits"),
        ("--sim efa --set names=abcdefghijklmnopqrstuvwxy -- true", "up to 24"),
        ("--sim efa --set names=one,ONE -- true", "two devices are called ONE"),
        ("--sim efa --devices 2 --set names=one -- true", "needs 2 names, not 1"),
        ("--sim efa --fabric ../up -- true", "cannot name a fabric"),
        ("--set seed=1 -- true", "add --sim"),
    ] {
        assert_one_line(ferrule(&format!("run {options}")).finishes(), text);
    }
}

#[test]
fn a_program_that_cannot_start_gets_the_status_that_a_shell_gives() {
    for (program, status) in [("no-such-program", 127), ("/dev/null", 126)] {
        let output = sim(Device::Efa).command(program).finishes();
        assert_eq!(output.status.code(), Some(status), "{output}");
        assert_one_line(output, program);
    }
}

#[test]
fn without_its_libraries_it_says_which_is_missing_and_how_to_get_it() {
    let prefix = tempfile::tempdir().unwrap();
    let bin = prefix.path().join("bin");
    Command::new("cp").arg("-R").arg(paths::built("bin")).arg(&bin).succeeds();
    for (provider, library) in [("ferrule", "libefa.so.1"), ("system", "libferrule-shim.so")] {
        let line = format!("run --sim efa --provider {provider} true");
        let output = Command::new(bin.join("ferrule")).words(&line).finishes();
        assert_one_line(output.says("make install"), library);
    }
}

#[test]
fn streams_status_and_signals_are_the_programs_own() {
    let sim = sim(Device::Hfi1);
    let output = sim.command("sh").args(["-c", "echo out; echo err >&2; exit 7"]).finishes();
    assert_eq!([&output.stdout, &output.stderr], ["out\n", "err\n"]);
    assert_eq!(output.status.code(), Some(7));

    let mut sleeper = sim.command("sh").args(["-c", "echo $$; exec sleep 600"]).start();
    sleeper.wait_for_output("\n");
    assert_eq!(sleeper.stdout().trim(), sleeper.id().to_string());
    sleeper.signal(Signal::USR1);
    assert_eq!(sleeper.wait().status.signal(), Some(Signal::USR1.as_raw()));
}

#[test]
fn a_signal_is_ignored_exactly_if_the_caller_ignored_it() {
    for trap in ["trap '' PIPE CHLD USR1", ":"] {
        let show = |run: &Command| {
            let script = format!("{trap}; exec \"$@\" grep SigIgn /proc/self/status");
            Command::new("bash").args(["-c", &script, "bash"]).around(run).succeeds().stdout
        };
        assert_eq!(show(&sim(Device::Hfi1).command("env")), show(&Command::new("env")));
    }
}

#[test]
fn a_sandbox_that_forbids_the_simulators_copies_is_reported_at_the_start() {
    let run = sim(Device::Efa).command("true");
    assert_one_line(super::without(libc::SYS_process_vm_writev, &run).finishes(), "SYS_PTRACE");
}

#[test]
fn the_daemon_is_no_child_of_the_program() {
    let script = "import os\ntry: os.wait()\nexcept ChildProcessError: print('childless')";
    sim(Device::Qib).command("python3").args(["-c", script]).succeeds().says("childless");
}

#[test]
fn an_existing_preload_stays_first() {
    let output =
        sim(Device::Efa).line("printenv LD_PRELOAD").env("LD_PRELOAD", "libm.so.6").succeeds();
    assert!(output.stdout.starts_with("libm.so.6:"), "{output}");
}

#[test]
fn devices_are_numbered_as_the_kernel_numbers_them() {
    let last_names = [(Device::Efa, "efa_63"), (Device::Hfi1, "hfi1_63"), (Device::Qib, "qib63")];
    for (device, last) in last_names {
        let output = sim(device).option("--devices", 64).line("ibv_devices").succeeds().says(last);
        assert_eq!(output.stdout.lines().count(), 2 + 64, "{output}");
        assert!(output.stdout.lines().nth(2).unwrap().contains(device.name()), "{output}");
    }
}

#[test]
fn the_help_lists_the_keys_of_every_model() {
    let help = ferrule("run --help").succeeds();
    for key in ["seed=", "commands=both|write|ioctl", "generation=", "Keys of --set for efa"] {
        assert!(help.stdout.contains(key), "{key}\n{help}");
    }
}
