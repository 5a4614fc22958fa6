//! The life of the packages in `build/deb`, from installation to purge.

use std::process::Command;

use super::{ScratchRoot, assert_works, multiarch};
use ferrule_harness::{CProgram, Device, Run, cached, paths};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const TOOLS: &str = "ferrule ferrule-libs ferrule-dev";

/// Takes away all that `ferrule run` sets to choose a provider, and leaves the simulated device.
const UNCHOSEN: &str = "ferrule run --provider system env -u FERRULE_PROVIDER";

/// A root that holds the packages' files, and the example as built against the C libefa.
fn root() -> ScratchRoot {
    let root = ScratchRoot::new();
    root.copy_in(&paths::built("deb"), "/tmp/deb");
    let example = CProgram::new("examples/srd/srd_hello.c").flag("-lefa");
    root.copy_in(&example.build(), "/tmp/built-earlier");
    root
}

fn install(root: &ScratchRoot, packages: &str) {
    let files: String =
        packages.split(' ').map(|name| format!(" {name}_{VERSION}_*.deb")).collect();
    // Containers tell dpkg to leave documents out.
    let install = format!("cd /tmp/deb; dpkg --path-include='/usr/share/doc/*' --install{files}");
    let output = root.shell(&install).succeeds();
    assert_eq!(output.stderr, "", "{output}");
}

fn dpkg(root: &ScratchRoot, arguments: &str) {
    let output = root.shell(&format!("dpkg {arguments}")).succeeds();
    assert_eq!(output.stderr, "", "{output}");
}

/// Asserts whether our providers serve plugin users and a program linked to libefa, when started
/// by `ferrule run --sim KIND` and `rest`.
#[track_caller]
fn assert_ours(root: &ScratchRoot, rest: &str, expected: bool) {
    let programs = Device::ALL.map(|device| (device, "ibv_devices"));
    for (device, program) in programs.into_iter().chain([(Device::Efa, "/tmp/built-earlier")]) {
        let file =
            root.provider_of(&format!("ferrule run --sim {} {rest} {program}", device.kind()));
        let ours = format!("/usr/lib/{}/ferrule/{}", multiarch(), device.library());
        assert_eq!(file == ours, expected, "{file} served {program} on {device:?}");
    }
}

#[track_caller]
fn assert_active(root: &ScratchRoot, is_ours: bool) {
    assert_ours(root, &format!("-- {UNCHOSEN}"), is_ours);
    assert_ours(root, "--provider system --", false);
    assert_ours(root, "--", true);
    let verdict = if is_ours { "ferrule's providers are active" } else { "C providers are active" };
    root.shell("ferrule doctor").finishes().says(verdict);
}

/// Puts the installed ibverbs-providers in `/tmp/same.deb`, and in `/tmp/later.deb` a next version
/// of it, whose libefa has another file name, as it has in every release.
fn fetch_c_providers(root: &ScratchRoot) {
    let mut query = Command::new("dpkg-query");
    let version = query.args(["-Wf", "${Version}", "ibverbs-providers"]).succeeds().stdout;
    const SCRIPT: &str = r#"
        apt-get download "ibverbs-providers=$1"
        mv ibverbs-providers_*.deb same.deb
        dpkg-deb --raw-extract same.deb later
        sed -i 's/^Version: .*/&+later/' later/DEBIAN/control
        rm later/DEBIAN/md5sums
        (
            cd later/usr/lib/*/
            old=$(readlink libefa.so.1)
            mv "$old" "$old.1"
            ln -sf "$old.1" libefa.so.1
            ln -sf "../$old.1" libibverbs/libefa-rdmav*.so
        )
        dpkg-deb -Znone --build later later.deb
    "#;
    let folder = cached(&paths::cache(), "ibverbs-providers", (&version, SCRIPT), |folder| {
        Command::new("sh").args(["-ec", SCRIPT, "sh", &version]).current_dir(folder).sets_up();
    });
    for file in ["same.deb", "later.deb"] {
        root.copy_in(&folder.join(file), &format!("/tmp/{file}"));
    }
}

#[test]
fn the_tools_replace_nothing_and_work_without_the_checkout() {
    let root = root();
    install(&root, TOOLS);
    for path in root.changes() {
        assert!(std::fs::symlink_metadata(&path).is_err(), "{path} was replaced");
    }
    assert_active(&root, false);
    assert_works(&root, "/usr");
}

#[test]
fn the_providers_stay_active_through_upgrades_of_either_package() {
    let root = root();
    fetch_c_providers(&root);
    install(&root, &format!("{TOOLS} ferrule-providers"));
    assert_active(&root, true);

    for file in ["/tmp/same.deb", "/tmp/later.deb"] {
        dpkg(&root, &format!("--install {file}"));
        assert_active(&root, true);
    }
    install(&root, "ferrule-libs ferrule-providers");
    assert_active(&root, true);

    dpkg(&root, "--remove ferrule-providers");
    assert_active(&root, false);
    let libefa = root.provider_of(&format!("ferrule run --sim efa -- {UNCHOSEN} ibv_devices"));
    assert!(libefa.ends_with(".0.1"), "the upgrade was lost: {libefa}");
}

#[test]
fn removal_and_purge_each_leave_nothing() {
    for action in ["--remove", "--purge"] {
        let root = root();
        let state = || root.shell("ldconfig -p; dpkg-divert --list | sort").succeeds().stdout;
        root.shell("ldconfig").succeeds();
        let before = state();

        install(&root, &format!("{TOOLS} ferrule-providers"));
        assert!(root.changes().contains(&"/etc/ld.so.conf.d/00-ferrule.conf".to_owned()));
        dpkg(&root, &format!("{action} {TOOLS} ferrule-providers"));
        assert_eq!(root.changes(), [""; 0]);
        assert_eq!(state(), before);
    }
}

#[test]
fn a_refused_installation_is_undone() {
    let root = root();
    install(&root, TOOLS);
    let plugin = format!("/usr/lib/{}/libibverbs/libipathverbs-rdmav65.so", multiarch());
    root.shell(&format!("dpkg-divert --local --no-rename --add {plugin}")).succeeds();
    let state = || (root.changes(), root.shell("dpkg-divert --list | sort").succeeds().stdout);
    let before = state();

    root.shell("dpkg --install /tmp/deb/ferrule-providers_*").fails().says("clashes");
    assert_eq!(state(), before);
}

#[test]
fn on_an_unknown_layout_the_diverted_c_providers_take_over() {
    let root = root();
    let stranger = CProgram::new("tests/system/matrix/c/unknown_layout.c").flag("-shared");
    root.copy_in(&stranger.build(), "/tmp/stranger.so");
    install(&root, &format!("{TOOLS} ferrule-providers"));

    let start =
        format!(r#"-- {UNCHOSEN} sh -c 'LD_PRELOAD=$LD_PRELOAD:/tmp/stranger.so exec "$0"'"#);
    assert_ours(&root, &start, false);
    let output =
        root.shell(&format!("ferrule run --sim efa {start} /tmp/built-earlier")).succeeds();
    assert_eq!(output.stderr.matches("ferrule: leaving devices").count(), 1, "{output}");
}

#[test]
fn lintian_finds_nothing() {
    let mut lintian = Command::new("sh");
    lintian.args(["-c", "lintian --fail-on error,warning ./*.changes"]);
    lintian.current_dir(paths::built("deb")).sets_up();
}
