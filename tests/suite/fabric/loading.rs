//! The chosen provider serves a program however it finds its libraries.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::held::program;
use ferrule_harness::{CProgram, Device, Output, Provider, Release, Run, Sim, paths};

fn reported(output: &Output, role: &str) -> PathBuf {
    let path = output.stdout.lines().find_map(|line| line.strip_prefix(role)?.strip_prefix(' '));
    Path::new(path.unwrap_or_else(|| panic!("no {role}\n{output}"))).canonicalize().unwrap()
}

#[track_caller]
fn assert_served(output: &Output, provider: Provider) {
    let is_ours =
        reported(output, "provider") == paths::built("lib/libefa.so.1").canonicalize().unwrap();
    assert_eq!(is_ours, provider == Provider::Ferrule, "{output}");
}

fn direct() -> CProgram {
    CProgram::new("tests/suite/fabric/c/direct.c").kit()
}

fn with_rpath() -> CProgram {
    direct().flag("-Wl,--disable-new-dtags").release(Release::NEWEST)
}

fn efa(provider: Provider) -> Sim {
    Sim::new(Device::Efa).provider(provider)
}

#[test]
fn a_program_that_links_libefa_gets_the_chosen_one_even_with_an_rpath_to_the_newest() {
    for program in [direct().build(), with_rpath().build()] {
        for provider in Provider::BOTH {
            assert_served(&efa(provider).command(&program).succeeds(), provider);
        }
    }
}

#[test]
fn a_program_that_opens_the_newest_libibverbs_keeps_it_and_gets_the_chosen_provider() {
    let own = Release::NEWEST.prefix().join("lib/libibverbs.so.1");
    for library in [own.clone(), with_rpath().flag("-shared").build()] {
        for provider in Provider::BOTH {
            let output = efa(provider).command(program("late")).arg(&library).succeeds();
            assert_eq!(reported(&output, "libibverbs"), own.canonicalize().unwrap());
            assert!(reported(&output, "poll").ends_with("libferrule-shim.so"), "{output}");
            assert_served(&output, provider);
        }
    }
}

#[test]
fn each_library_keeps_the_libfabric_that_it_would_have_had() {
    let libraries = [1, 2, 3].map(|build| {
        let library = CProgram::new("tests/suite/fabric/c/bundled.c").flag("-shared");
        library.flag(format!("-DBUILD={build}")).build()
    });
    for (mode, reached) in [("LOCAL", "[1, 2, 3]"), ("GLOBAL", "[1, 2, 2]")] {
        let script = format!(
            "from ctypes import *; import sys; modes = RTLD_LOCAL, RTLD_{mode}, RTLD_LOCAL
print(hasattr(CDLL(None), 'fi_fabric'))
print([CDLL(*it).build_that_it_reaches() for it in zip(sys.argv[1:], modes)])"
        );
        for mut python in [Command::new("python3"), Sim::new(Device::Efa).command("python3")] {
            let output = python.args(["-c", &script]).args(&libraries).succeeds();
            assert_eq!(output.stdout, format!("False\n{reached}\n"));
        }
    }
}

#[test]
fn the_innermost_run_chooses_the_provider() {
    let mut outer = efa(Provider::Ferrule).command(paths::ferrule());
    let output = outer.words("run --provider system --sim efa").arg(direct().build()).succeeds();
    assert_served(&output, Provider::System);
}

#[test]
fn the_newest_release_is_served_from_a_path_with_a_space() {
    let (prefix, sim) = (tempfile::TempDir::with_prefix("a b").unwrap(), Sim::new(Device::Efa));
    let build = [paths::built("bin"), paths::built("lib")];
    Command::new("cp").arg("-RP").args(build).arg(prefix.path()).succeeds();
    let mut moved = Command::new(prefix.path().join("bin/ferrule"));
    let output = moved.args(sim.command(with_rpath().build()).get_args()).succeeds();
    let is_moved = reported(&output, "provider").starts_with(prefix.path().canonicalize().unwrap());
    assert!(is_moved && output.stderr.is_empty(), "{output}");
}

#[test]
fn valgrind_finds_nothing_that_the_simulator_put_there() {
    let mut valgrind = efa(Provider::Ferrule).line("valgrind -q --error-exitcode=9");
    assert_served(&valgrind.arg(direct().build()).succeeds(), Provider::Ferrule);
}
