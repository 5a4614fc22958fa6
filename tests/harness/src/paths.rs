//! Where the checkout, the build and the download cache are.

use std::env;
use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
    harness.ancestors().nth(2).expect("the harness is in tests/harness")
}

/// A file or folder under `build/`, which must exist.
#[track_caller]
pub fn built(relative: impl AsRef<Path>) -> PathBuf {
    let path = repository().join("build").join(relative);
    assert!(path.exists(), "{} is missing: run `make` first", path.display());
    path
}

/// The `ferrule` command.
#[track_caller]
pub fn ferrule() -> PathBuf {
    built("bin/ferrule")
}

/// Where tests keep what they compile from this checkout.
pub fn artifacts() -> PathBuf {
    repository().join("target/test-artifacts")
}

/// Where downloads are kept, for all checkouts. It is safe to delete.
pub fn cache() -> PathBuf {
    assert!(
        env::var_os("FERRULE_NO_DOWNLOADS").is_none(),
        "`make test` may need only Rust and apt: put `newest` in this test's name, which moves \
         it to `make test-newest`"
    );
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("XDG_CACHE_HOME")
        .or_else(|| Some(variable("HOME")?.join(".cache")))
        .expect("set HOME or XDG_CACHE_HOME, so that downloads have a place")
        .join("ferrule")
}
