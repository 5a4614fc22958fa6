//! `make install`.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{ScratchRoot, assert_works, make, multiarch};
use ferrule_harness::{Output, Run, paths};
use tempfile::TempDir;

fn run_make(target: &str, stage: &Path, prefix: &str) -> Output {
    let variables = [format!("DESTDIR={}", stage.display()), format!("PREFIX={prefix}")];
    make(paths::repository()).args([target, "PREBUILT=build"]).args(variables).finishes()
}

fn installed(prefix: &str) -> TempDir {
    let stage = TempDir::new().unwrap();
    run_make("install", stage.path(), prefix).success();
    stage
}

#[test]
fn a_prefix_with_a_space_works_after_it_has_been_moved() {
    let (stage, root) = (installed("/opt/it's first"), ScratchRoot::new());
    root.copy_in(&stage.path().join("opt/it's first"), "/opt/my tools");
    assert_works(&root, "/opt/my tools");

    let run = "'/opt/my tools/bin/ferrule' run --sim efa";
    let chosen =
        |provider| root.provider_of(&format!("{run} --provider {provider} /tmp/example/srd_hello"));
    assert!(chosen("ferrule").starts_with("/opt/my tools/"));
    assert!(chosen("system").starts_with("/usr/lib/"));
}

#[test]
fn the_default_prefix_changes_no_programs_provider() {
    let (stage, root) = (installed("/usr/local"), ScratchRoot::new());
    root.copy_in(&stage.path().join("usr/local"), "/usr/local");
    let known = root.shell("ldconfig; ldconfig -p").succeeds().says("libefa.so.1").stdout;
    assert!(!known.contains("ferrule") && !known.contains("/usr/local/lib/libefa"), "{known}");
}

#[test]
fn uninstall_removes_only_what_install_made() {
    let stage = installed("/my tools");
    let prefix = stage.path().join("my tools");
    fs::write(prefix.join("bin/other"), "").unwrap();
    run_make("install", stage.path(), "/my tools").success();
    run_make("uninstall", stage.path(), "/my tools").success();

    let mut find = Command::new("find");
    find.current_dir(&prefix).args(["!", "-type", "d", "-o", "-name", "*ferrule*"]);
    assert_eq!(find.succeeds().stdout, "./bin/other\n");
    run_make("uninstall", stage.path(), "/my tools").failure().says("has put nothing in");
}

#[test]
fn a_prefix_that_cannot_work_is_refused() {
    let stage = TempDir::new().unwrap();
    run_make("install", stage.path(), "/a:b").failure().says("no colon");
    run_make("install", stage.path(), "tools").failure().says("not an absolute path");
    assert_eq!(fs::read_dir(stage.path()).unwrap().count(), 0);
}

#[test]
fn every_efadv_call_has_a_page_and_every_constant_is_explained() {
    let stage = installed("/usr");
    let usr = stage.path().join("usr");
    let header = fs::read_to_string(usr.join("include/ferrule/infiniband/efadv.h")).unwrap();
    let page = |name| fs::read_to_string(usr.join(format!("share/man/man3/{name}.3ferrule")));

    let words = || header.split(|c: char| !c.is_alphanumeric() && !"_(".contains(c));
    let calls = words().filter_map(|word| Some(word.split_once('(')?.0));
    let calls: Vec<_> = calls.filter(|name| name.starts_with("efadv_")).collect();
    assert!(calls.len() >= 16, "{calls:?}");
    let pages: String = calls.iter().map(|name| page(name).expect(name)).collect();

    let constants = words().filter(|word| word.starts_with("EFADV_") && !word.ends_with("_H"));
    let unexplained: Vec<_> = constants.filter(|name| !pages.contains(name)).collect();
    assert_eq!(unexplained, [""; 0]);

    let lint = "mandoc -T lint -W warning man/*";
    Command::new("sh").args(["-c", lint]).current_dir(paths::repository()).succeeds();
    for file in
        ["man/man1/ferrule.1", "man/man1/ferrule-run.1", "bash-completion/completions/ferrule"]
    {
        assert!(usr.join("share").join(file).exists(), "{file}");
    }
    assert!(usr.join("lib").join(multiarch()).join("ferrule/libefa.so").exists());
}

#[test]
fn a_ctest_test_gets_its_options_and_arguments_unchanged_and_can_fail() {
    let stage = installed("/usr");
    let project = stage.path();
    let lists = r#"
        cmake_minimum_required(VERSION 3.16)
        project(options C)
        find_package(ferrule REQUIRED)
        enable_testing()
        ferrule_add_test(NAME devices SIM qib DEVICES 2 COMMAND ibv_devinfo -d qib1)
        ferrule_add_test(NAME words SIM rxe COMMAND /bin/sh -c "printf '[%s]' \"$@\"; echo" sh "a b" "c;d")
        ferrule_add_test(NAME faults SIM efa FAULT "drop tx nth=7" "drop rx nth=9"
          COMMAND ferrule::ferrule fault list)
        ferrule_add_test(NAME fails SIM efa COMMAND false)
    "#;
    fs::write(project.join("CMakeLists.txt"), lists).unwrap();
    let mut cmake = Command::new("cmake");
    cmake.current_dir(project).arg(format!("-DCMAKE_PREFIX_PATH={}/usr", project.display()));
    cmake.arg(".").succeeds();

    let mut ctest = Command::new("ctest");
    ctest.current_dir(project).env_remove("LD_LIBRARY_PATH").args(["--verbose", "-j4"]);
    let output = ctest.fails().says("1 tests failed out of 4").says("fails (Failed)");
    let printed = |test: &str, text| {
        let mut lines = output.stdout.lines().filter(|line| !line.contains("Test command"));
        assert!(
            lines.any(|line| line.starts_with(test) && line.contains(text)),
            "{text}\n{output}"
        );
    };
    printed("1:", "qib1");
    printed("2:", "[a b][c;d]");
    printed("3:", "drop tx");
    printed("3:", "drop rx");
}

#[test]
fn the_example_workflow_passes_actionlint() {
    let prefix = ferrule_harness::conda::environment("actionlint", &["actionlint"]);
    let workflow = paths::repository().join("examples/ci/simulator.yml");
    Command::new(prefix.join("bin/actionlint")).arg(workflow).succeeds();
}
