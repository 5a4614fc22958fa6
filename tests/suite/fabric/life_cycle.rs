//! When a fabric starts and ends, and who may join it.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use super::held::Held;
use ferrule_harness::{Device, Run, Sim, paths, wait_until};
use ferrule_protocol::{FOLDER_VARIABLE, Hello, SOCKET, VERSION, role};
use rustix::process::{Signal, geteuid, kill_process};
use zerocopy::IntoBytes;

use super::sim;

#[test]
fn no_process_or_file_outlasts_the_last_user() {
    let mut fabric = Held::new(&sim(Device::Efa));
    fabric.holder.stop();
    wait_until("the daemon has gone", || fabric.has_ended());
    assert!(!fabric.folder.exists());
}

#[test]
fn a_daemon_that_is_asked_to_stop_clears_up() {
    let fabric = Held::new(&sim(Device::Hfi1));
    kill_process(fabric.daemon, Signal::TERM).unwrap();
    wait_until("the daemon has gone", || fabric.has_ended());
    assert!(!fabric.folder.exists());
}

/// Runs `script`, and waits for the last process that has its output, which must find the device.
fn descendant_has_the_device(interpreter: &str, script: &str) {
    let run = sim(Device::Qib).command(interpreter);
    let mut outer = Command::new("sh");
    outer.args(["-c", "\"$@\" | cat", "sh"]).around(&run);
    outer.args(["-c", script]).succeeds().says("PORT_ACTIVE");
}

#[test]
fn a_child_that_outlives_the_program_still_has_its_device() {
    let script =
        "(while grep -qs '^State:.[^Z]' /proc/$$/status; do sleep 0.01; done; ibv_devinfo) &";
    descendant_has_the_device("sh", script);
}

#[test]
fn a_program_that_closes_every_descriptor_still_has_its_device() {
    let script = "import os, time; os.closerange(3, 1024); time.sleep(0.1); os.execlp('ibv_devinfo', 'ibv_devinfo')";
    sim(Device::Qib).command("python3").args(["-c", script]).succeeds().says("PORT_ACTIVE");
}

#[test]
fn a_python_subprocess_that_outlives_its_parent_keeps_the_fabric() {
    let script = "import os, subprocess
subprocess.Popen(['sh', '-c', f'tail -s 0.01 --pid {os.getpid()} -f /dev/null; sleep 0.2; ibv_devinfo'])
os._exit(0)";
    descendant_has_the_device("python3", script);
}

#[test]
fn a_dead_daemons_folder_is_not_listed_as_a_running_fabric() {
    let (dead, alive) = (sim(Device::Qib), sim(Device::Qib));
    let (fabric, _other) = (Held::new(&dead), Held::new(&alive));
    kill_process(fabric.daemon, Signal::KILL).unwrap();
    wait_until("the daemon has gone", || fabric.has_ended());
    let output = dead.ferrule().args(["fault", "list", "--fabric", "absent"]).fails();
    fs::remove_dir_all(&fabric.folder).unwrap();
    let is_listed = |sim: &Sim| output.stderr.split([' ', ',', '\n']).any(|it| it == sim.fabric());
    assert!(is_listed(&alive) && !is_listed(&dead), "{output}");
}

#[test]
fn runs_that_name_no_fabric_share_one_for_each_kind_of_device() {
    let runtime = tempfile::tempdir().unwrap();
    let run = |options: &str, program: &str| {
        let mut command = Command::new(paths::ferrule());
        command.env("XDG_RUNTIME_DIR", runtime.path()).args(["run", "--provider", "system"]);
        command.args(options.split(' ')).args(["sh", "-c", program]).start()
    };
    let mut first = run("--sim hfi1 --devices 2", "echo ready; exec sleep 600");
    first.wait_for_output("ready");
    run("--sim HFI1", "ibv_devices").wait().success().says("hfi1_1");
    run("--sim efa", "ibv_devices").wait().success().says("efa_0");
    first.stop();
    wait_until("nothing is left", || fs::read_dir(runtime.path()).unwrap().count() == 0);
}

#[test]
fn a_run_inside_a_run_joins_its_fabric() {
    let sim = sim(Device::Hfi1).option("--devices", 2);
    let inner = ["run", "--sim", "hfi1", "--provider", "system", "ibv_devices"];
    sim.command(paths::ferrule()).args(inner).succeeds().says("hfi1_1");
}

#[test]
fn twenty_runs_at_once_share_one_daemon() {
    let sim = sim(Device::Efa);
    let script = format!("stat -c %i \"${FOLDER_VARIABLE}/{SOCKET}\"; exec sleep 600");
    let mut runs: Vec<_> =
        (0..20).map(|_| sim.command("sh").args(["-c", &script]).start()).collect();
    runs.iter_mut().for_each(|run| run.wait_for_output("\n"));
    assert!(runs.iter().all(|run| run.stdout() == runs[0].stdout() && run.stderr().is_empty()));
}

#[test]
fn runs_that_come_and_go_at_once_all_succeed() {
    let sim = sim(Device::Hfi1);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..10).for_each(|_| drop(sim.command("ibv_devinfo").succeeds())));
        }
    });
}

#[test]
fn a_contradiction_is_named_and_agreement_may_be_spelt_any_way() {
    let base = sim(Device::Hfi1);
    let _fabric = Held::new(&base.clone().set("seed", 16).set("odp", "on"));
    base.clone().set("SEED", "0x10").set("odp", "Yes\r").command("true").succeeds();
    base.command("true").succeeds();
    base.clone().set("seed", 2).command("true").fails().says("seed=16, not 2");
    base.clone().option("--devices", 2).command("true").fails().says("--devices 1, not 2");
    let other_kind = format!("run --sim qib --provider system --fabric {} true", base.fabric());
    base.ferrule().words(&other_kind).fails().says("--sim hfi1, not qib");
}

#[test]
fn a_run_never_meets_the_settings_of_the_one_before() {
    let base = sim(Device::Efa);
    for seed in 0..10 {
        base.clone().set("seed", seed).command("ibv_devinfo").succeeds();
    }
}

fn assert_folder_is_refused(prepare: impl Fn(&Path)) {
    let (runtime, sim) = (tempfile::tempdir().unwrap(), sim(Device::Efa));
    let folder = runtime.path().join(format!("ferrule-{}-{}", geteuid().as_raw(), sim.fabric()));
    prepare(&folder);
    fs::write(folder.join("kept"), "").unwrap();
    sim.command("true").env("XDG_RUNTIME_DIR", runtime.path()).fails().says("not a private folder");
    assert!(folder.join("kept").exists());
}

#[test]
fn a_folder_that_is_not_the_users_alone_is_refused_and_left_as_it_is() {
    let with_mode = |folder: &Path, mode| {
        fs::create_dir(folder).unwrap();
        fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
    };
    assert_folder_is_refused(|folder| with_mode(folder, 0o777));
    assert_folder_is_refused(|folder| {
        with_mode(&folder.with_file_name("elsewhere"), 0o700);
        symlink("elsewhere", folder).unwrap();
    });
    // Only root can make a folder that someone else owns.
    if geteuid().is_root() {
        assert_folder_is_refused(|folder| {
            with_mode(folder, 0o700);
            std::os::unix::fs::chown(folder, Some(65534), None).unwrap();
        });
    }
}

#[test]
fn only_its_own_user_may_use_a_fabric() {
    let fabric = Held::new(&Sim::unprivileged(sim(Device::Hfi1)));
    assert_eq!(fs::metadata(&fabric.folder).unwrap().permissions().mode() & 0o777, 0o700);
    // Root gets past the folder's mode, and so shows that the daemon checks for itself.
    let expected = if geteuid().is_root() { rustix::io::Errno::ACCESS.raw_os_error() } else { 0 };
    let mut socket = UnixStream::connect(fabric.folder.join(SOCKET)).unwrap();
    let hello = Hello { version: VERSION, role: role::VISIT, subject: 0, sentinel: 0 };
    socket.write_all(hello.as_bytes()).unwrap();
    let mut errno = 0i32;
    std::io::Read::read_exact(&mut socket, errno.as_mut_bytes()).unwrap();
    assert_eq!(errno, expected);
}
