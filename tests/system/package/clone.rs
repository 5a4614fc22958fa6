//! `make test-clone`: the last commit holds all that an installation needs.

use std::process::Command;
use std::time::Duration;

use super::{ScratchRoot, assert_works, make};
use ferrule_harness::{Run, paths};
use tempfile::TempDir;

#[test]
fn a_clone_builds_installs_and_works_after_it_is_gone() {
    let (clone, stage) = (TempDir::with_prefix("a clone ").unwrap(), TempDir::new().unwrap());
    let url = format!("file://{}", paths::repository().display());
    Command::new("git").args(["clone", "--quiet", &url]).arg(clone.path()).succeeds();

    let mut install = make(clone.path());
    install.args(["install", "PREFIX=/opt/ferrule"]).env("DESTDIR", stage.path());
    install.start().wait_for(Duration::from_secs(3600)).success();
    drop(clone);

    let root = ScratchRoot::new();
    root.copy_in(&stage.path().join("opt/ferrule"), "/opt/ferrule");
    assert_works(&root, "/opt/ferrule");
}
