//! Each release's own programs, and programs compiled against its headers, on our providers.

use std::fs;
use std::process::Command;

use ferrule_harness::{CProgram, Device, Pair, Provider, Release, Run, Sim, elf, paths};
use ferrule_harness::{tests, traffic};

/// Fails unless the programs of `sim` load release `version` of libibverbs.
fn assert_loads(sim: &Sim, program: &str, version: &str) {
    let libraries =
        sim.command("sh").args(["-c", r#"ldd "$(command -v "$0")""#, program]).succeeds();
    let line = libraries.stdout.lines().find(|line| line.contains("libibverbs.so.1 => "));
    let path = line.and_then(|line| line.split_once("=> ")?.1.rsplit_once(" (")).unwrap().0;
    let file = fs::canonicalize(path).unwrap();
    assert!(file.to_string_lossy().contains(&format!(".{version}")), "{program} loads {file:?}");
}

fn runs_everything(release: Release) {
    let srd = CProgram::new("examples/srd/srd_hello.c").flag("-lefa").release(release);
    // DT_RPATH, as conda's own programs have, names the C libefa ahead of anything we can set.
    let srd = srd.flag("-Wl,--disable-new-dtags").build();

    for device in Device::ALL {
        let sim = Sim::new(device).release(release).witnessed();
        if let Release::Conda(version) = release {
            assert_loads(&sim, "ibv_ud_pingpong", version);
            assert_loads(&sim, srd.to_str().unwrap(), version);
        }
        sim.assert_served(&sim.line("ibv_devinfo -v").succeeds().says("PORT_ACTIVE"));

        // Among them is `ibv_rc_pingpong -N`, which posts through the extended API.
        for program in
            traffic::all(device).iter().filter(|program| program.line().contains("_pingpong"))
        {
            let pair = Pair::of(|| sim.line(&program.line()));
            program.check(pair.sides(), device, Provider::Ferrule);
        }
        if device == Device::Efa {
            sim.assert_served(&sim.command(&srd).succeeds().says(r#"received "hello over SRD""#));
        }
    }
}

tests! {
    the_systems_release: runs_everything(Release::System);
    release_54: runs_everything(Release::Conda("54"));
    release_57: runs_everything(Release::Conda("57"));
    release_61: runs_everything(Release::Conda("61"));
    release_63_1: runs_everything(Release::Conda("63.1"));
    release_64: runs_everything(Release::Conda("64"));
    release_65: runs_everything(Release::Conda("65"));
}

/// Amazon Linux 2023 and RHEL 9 have that glibc. A build made on a later Debian needs a later one.
#[test]
fn a_build_made_on_debian_12_needs_only_glibc_2_34() {
    let mut find = Command::new("find");
    find.args([paths::ferrule(), paths::built("lib")]).args(["-type", "f", "-perm", "-u+x"]);
    for file in find.succeeds().says("libefa.so.1").stdout.lines() {
        let versions = elf::read("--version-info", file.as_ref());
        let minor = |rest: &str| rest.split(['.', ' ', ')']).next()?.parse::<u32>().ok();
        let needed = versions.split("GLIBC_2.").filter_map(minor).max();
        assert!(needed.is_some_and(|minor| minor <= 34), "{file} needs glibc 2.{needed:?}");
    }
}
