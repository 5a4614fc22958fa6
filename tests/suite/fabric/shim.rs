//! The shim shows the devices wherever programs look, and leaves everything else alone.

use std::process::Command;

use ferrule_harness::{CProgram, Device, Release, Run};

use super::sim;

const SHELL: &str = r#"
    exec 3>file 4>&3; echo one >&3; (echo two >&4) ; exec 3>&- 4>&-; exec 3<file; cat <&3 | tr a-z A-Z
    cat missing /sys/class/infinibandage; ls -d /sys/class/net /dev/null; stat -c %F /dev/null file
    yes | head -1; trap 'echo trapped' USR1; kill -USR1 $$; grep '^Sig[BI]' /proc/self/status; exit 3"#;

const PYTHON: &str = "
import mmap, os, socket, subprocess, threading
reader, writer = os.pipe()
if not os.fork():
    os.dup2(writer, 1); os.execlp('echo', 'echo', 'child')
os.close(writer); os.wait(); print(os.read(reader, 9), os.read(reader, 9), reader)
print(subprocess.run(['cat'], input=b'piped', capture_output=True).stdout)
with mmap.mmap(-1, 4096, mmap.MAP_PRIVATE) as memory: memory.resize(8192); print(len(memory))
socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).close()
print(len(os.listdir('/proc/self/task')))
try: os.fstat(99)
except OSError as error: print(error)";

const MAKEFILE: &str =
    "all: b c ; @cat b c\nb c: ; @$(MAKE) -s -f Makefile $@.inner > $@\n%.inner: ; @echo $@\n";

#[test]
fn shells_python_and_make_behave_as_without_it() {
    for (program, arguments) in [
        ("sh", ["-c", SHELL]),
        ("bash", ["-c", SHELL]),
        ("python3", ["-c", PYTHON]),
        ("make", ["-j2", "all"]),
    ] {
        let outcome = |mut command: Command| {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("Makefile"), MAKEFILE).unwrap();
            command.args(arguments).current_dir(folder.path());
            let output = command.env_remove("MAKEFLAGS").env_remove("MAKELEVEL").finishes();
            assert!(output.stdout.lines().count() >= 2, "{output}");
            (output.status, output.stdout, output.stderr)
        };
        let simulated = ferrule_harness::Sim::new(Device::Efa).command(program);
        assert_eq!(outcome(simulated), outcome(Command::new(program)));
    }
}

#[test]
fn tools_that_spell_out_the_kernels_paths_find_the_devices() {
    let script = "
        ls -l /sys/class/infiniband/ >/dev/null; ls /sys/class/infiniband; cat /sys/class/infiniband_verbs/uverbs1/dev
        stat -c '%F %t:%T' /dev/infiniband/uverbs1; test -c /dev/infiniband/uverbs1 -a -w /dev/infiniband/uverbs1
        cat $(realpath /sys/class/infiniband/efa_1)/device/vendor
        basename $(readlink /sys/class/infiniband/efa_0/device/driver) ; cd /sys/class/infiniband/efa_0; cat ports/1/state";
    let output =
        sim(Device::Efa).option("--devices", 2).command("sh").args(["-ec", script]).succeeds();
    let expected = "efa_0\nefa_1\n231:193\ncharacter special file e7:c1\n0x1d0f\nefa\n4: ACTIVE\n";
    assert_eq!((&*output.stdout, &*output.stderr), (expected, ""));
}

#[test]
fn devices_are_listed_in_order_whatever_the_file_system() {
    let on_disk = tempfile::tempdir_in("/var/tmp").unwrap();
    let mut command = sim(Device::Qib).option("--devices", 12).command("ibv_devices");
    let output = command.env("XDG_RUNTIME_DIR", on_disk.path()).succeeds();
    let names = output.stdout.split_whitespace().filter(|word| word.starts_with("qib"));
    assert!(names.eq((0..12).map(|index| format!("qib{index}"))), "{output}");
}

#[test]
fn a_process_that_is_not_dumpable_is_told_so_in_one_line() {
    let sim = sim(Device::Hfi1).unprivileged();
    let program =
        sim.readable(&CProgram::new("tests/suite/fabric/scenarios/invisibility.c").kit().build());
    let mut command = sim.command(program);
    let output = command.arg("a_process_that_is_not_dumpable_cannot_open_a_device").succeeds();
    assert!(output.stderr.lines().count() == 1 && output.stderr.contains("dumpable"), "{output}");
}

#[test]
fn programs_built_with_other_forms_of_libcs_calls_work() {
    let program = CProgram::new("tests/suite/fabric/scenarios/descriptors.c").kit();
    let fortified = program.flag("-D_FORTIFY_SOURCE=2").flag("-D_FILE_OFFSET_BITS=64").build();
    sim(Device::Efa).command(fortified).arg("a_duplicate_of_a_device_is_the_device").succeeds();
}

/// conda-forge builds against a glibc that has only `__xstat`.
#[test]
fn the_newest_releases_programs_find_the_devices_by_an_old_glibcs_calls() {
    let sim = sim(Device::Hfi1).release(Release::NEWEST);
    sim.command("ibv_devinfo").succeeds().says("PORT_ACTIVE");
}
