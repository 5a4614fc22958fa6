//! Our providers where they must give way: to another libibverbs, provider or kind of device.

use ferrule_harness::{
    CProgram, Device, Output, Pair, Provider, Release, Run, Sim, paths, witness,
};

fn assert_declined_once(output: &Output, device: Device, why: &str) {
    // The loader warns that conda's 28.9 was built against another libnl.
    let is_ours = |line: &&str| !line.starts_with("witness") && !line.contains("libnl");
    let lines: Vec<_> = output.stderr.lines().filter(is_ours).collect();
    let [line] = lines[..] else { panic!("expected one line\n{output}") };
    assert!(line.starts_with("ferrule: leaving") && line.contains(why), "{output}");
    assert!(line.contains("36 to 65"), "{output}");
    witness::assert_served(output, device, Provider::System);
}

#[test]
fn on_release_28_the_c_providers_take_over() {
    for device in Device::ALL {
        let mut sim = Sim::new(device).release(Release::Conda("28.9")).witnessed();
        if device == Device::Efa {
            // That libefa knows only the first device, and efa.ko refuses it one with these limits.
            sim = sim.set("generation", "efa0").set("max_tx_batch", 0).set("min_sq_depth", 0);
        }
        // To make an address handle, that librxe looks for its peer in the host's own routes.
        let transport = if device == Device::Rxe { "rc" } else { "ud" };
        let pair = Pair::of(|| sim.line(&format!("ibv_{transport}_pingpong -g 0 -n 20")));
        for side in pair.sides() {
            assert_declined_once(side, device, "private ABI");
        }
    }
}

#[test]
fn the_providers_decline_in_one_line_between_them() {
    let sim = Sim::new(Device::Qib).release(Release::Conda("28.9")).witnessed();
    // A run with no --sim offers every provider.
    let output = sim.command(paths::ferrule()).args(["run", "ibv_devices"]).succeeds();
    assert_declined_once(&output, Device::Qib, "private ABI");
}

/// The program is linked to our libefa, so all its efadv calls pass through ours to the C one.
#[test]
fn on_an_unknown_layout_the_c_provider_takes_over_and_gets_the_efadv_calls() {
    let stranger = CProgram::new("tests/system/matrix/c/unknown_layout.c").flag("-shared").build();
    let program = CProgram::new("examples/srd/srd_hello.c").flag("-lefa").build();
    let preload = format!("{}:{}", stranger.display(), witness::library().display());
    let output = Sim::new(Device::Efa).command(program).env("LD_PRELOAD", preload).succeeds();
    assert_declined_once(&output.says("hello over SRD"), Device::Efa, "QP layout");
}

/// What our libefa answers to each efadv call, on a device that rdma-core's provider serves.
fn foreign_calls(device: Device, release: Release) -> Vec<(String, String)> {
    let include = format!("-I{}", paths::repository().join("include").display());
    let program = CProgram::new("tests/system/matrix/c/foreign_device.c").flag(include);
    let sim = Sim::new(device).provider(Provider::System).witnessed();
    let mut command = sim.command(program.release(release).build());
    let output = command.arg(paths::built("lib/libefa.so.1")).succeeds();
    sim.assert_served(&output);
    let answers = output.stdout.lines().map(|line| line.split_once(": ").unwrap());
    let answers: Vec<_> = answers.map(|(call, answer)| (call.into(), answer.into())).collect();
    assert_eq!(answers.len(), 13, "{output}");
    answers
}

#[test]
fn every_efadv_call_is_forwarded_to_the_library_that_owns_an_efa() {
    for (call, answer) in foreign_calls(Device::Efa, Release::NEWEST) {
        assert_eq!(answer, "works", "{call}");
    }
}

#[test]
fn a_call_that_the_owner_lacks_is_not_supported() {
    for (call, answer) in foreign_calls(Device::Efa, Release::Conda("54")) {
        let came_later = ["depth", "query_cq", "wqs", "qp_from", "cntr"];
        let is_lacking = came_later.iter().any(|part| call.contains(part));
        assert_eq!(answer, if is_lacking { "EOPNOTSUPP" } else { "works" }, "{call}");
    }
}

#[test]
fn no_efadv_call_is_supported_on_another_kind_of_device() {
    for (call, answer) in foreign_calls(Device::Hfi1, Release::System) {
        assert_eq!(answer, "EOPNOTSUPP", "{call}");
    }
}

#[test]
fn a_provider_can_be_opened_closed_and_opened_again() {
    let program = CProgram::new("tests/system/matrix/c/reload.c").build();
    for device in Device::ALL {
        let sim = Sim::new(device).provider(Provider::System).witnessed();
        let output =
            sim.command(&program).arg(paths::built("lib").join(device.library())).succeeds();
        assert_eq!(output.stdout, format!("{}\n", device.name()).repeat(3));
        witness::assert_served(&output, device, Provider::Ferrule);
    }
}

/// libefa has a thread for RC, which `tests/suite/efa_rc` shows that it starts only when asked to.
#[test]
fn no_provider_imports_a_way_to_start_a_thread_or_catch_a_signal() {
    for library in Device::ALL.map(|device| format!("lib/{}", device.library())) {
        let mut nm = std::process::Command::new("nm");
        let imports = nm.args(["-D", "-u"]).arg(paths::built(&library)).succeeds().says(" ioctl@");
        let thread = (!library.contains("libefa")).then_some("pthread_create");
        for function in ["clone", "fork", "sigaction", "signal"].into_iter().chain(thread) {
            assert!(!imports.stdout.contains(&format!(" {function}@")), "{library}: {function}");
        }
    }
}
