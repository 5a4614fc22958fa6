//! Environments of conda-forge packages, in the download cache.

use std::path::PathBuf;
use std::process::Command;

use crate::cache::{cached, lock};
use crate::{Run, paths};

/// The prefix of an environment with `packages`, such as `"ucx>=1.19"`, created on first use.
pub fn environment(name: &str, packages: &[&str]) -> PathBuf {
    let root = paths::cache().join("conda");
    let folder = cached(&root, name, packages, |folder| {
        assert!(
            Command::new("micromamba").arg("--version").output().is_ok(),
            "this test takes {packages:?} from conda-forge and needs `micromamba` on PATH. It is \
             one static program: see \"Micromamba Installation\" in the Mamba documentation, or, \
             if you have conda, run `conda install -c conda-forge micromamba`"
        );
        // Environments share one folder of downloaded packages.
        let _lock = lock(&root.join("packages.lock"));
        Command::new("micromamba")
            .words("create --yes --quiet --override-channels --channel=conda-forge --prefix")
            .arg(folder.join("env"))
            .args(packages)
            .sets_up();
    });
    folder.join("env")
}
