//! Packages from any Debian suite, unpacked in the download cache and never installed.
//!
//! apt works on a private state folder, so it needs no root and leaves the system's alone.
//! Versions are resolved when a folder is first filled, because old ones leave the archive.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Run, cached, paths};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The system's hooks tidy up the system's own caches, which are none of our business.
const NO_HOOKS: &str =
    "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n";

/// The program of Debian 13's package of the same name, which must need no library but libc.
pub fn program(name: &str) -> PathBuf {
    let architecture = Command::new("dpkg").arg("--print-architecture").succeeds().stdout;
    let root = cached(&paths::cache(), name, &architecture, |root| {
        Archive::open(architecture.trim(), &["trixie"]).unpack(&[name], root);
    });
    root.join("usr/bin").join(name)
}

/// The package lists of some suites for one architecture, freshly downloaded.
pub struct Archive {
    state: TempDir,
    architecture: String,
    preferred: String,
}

impl Archive {
    /// Reads the lists of `suites`. Where several offer a package, the last one's is taken.
    pub fn open(architecture: &str, suites: &[&str]) -> Self {
        assert!(Path::new(KEYRING).exists(), "install the package debian-archive-keyring");
        fs::create_dir_all(paths::cache()).expect("create the cache");
        let state = TempDir::with_prefix_in("apt-", paths::cache()).expect("create apt's folder");
        for folder in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(state.path().join(folder)).expect("create apt's folders");
        }
        let mirror = mirror();
        let source = |suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        let sources: Vec<_> = suites.iter().map(source).collect();
        fs::write(state.path().join("sources.list"), sources.concat()).expect("write the sources");
        fs::write(state.path().join("status"), "").expect("write an empty package status");
        fs::write(state.path().join("apt.conf"), NO_HOOKS).expect("write apt's configuration");

        let preferred = suites.last().expect("at least one suite").to_string();
        let archive = Self { state, architecture: architecture.to_owned(), preferred };
        archive.apt("apt-get").args(["update", "--error-on=any"]).sets_up();
        archive
    }

    /// The names of the packages that `package` depends on directly.
    pub fn dependencies(&self, package: &str) -> Vec<String> {
        let listing = self.apt("apt-cache").args(["depends", package]).sets_up().stdout;
        let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        names.map(str::to_owned).collect()
    }

    /// The version of `package` that would be taken.
    pub fn version(&self, package: &str) -> String {
        let record = self.apt("apt-cache").args(["show", "--no-all-versions", package]).sets_up();
        let version = record.stdout.lines().find_map(|line| line.strip_prefix("Version: "));
        version.expect("a package has a version").to_owned()
    }

    /// Unpacks `packages` alone into `root`.
    pub fn unpack(&self, packages: &[&str], root: &Path) {
        self.apt("apt-get").arg("download").args(packages).current_dir(self.downloads()).sets_up();
        self.unpack_downloads(root);
    }

    /// Unpacks `packages` and all that they depend on into `root`.
    pub fn unpack_with_dependencies(&self, packages: &[&str], root: &Path) {
        self.apt("apt-get")
            .args(["install", "--yes", "--download-only", "--no-install-recommends"])
            .args(packages)
            .sets_up();
        self.unpack_downloads(root);
    }

    fn downloads(&self) -> PathBuf {
        self.state.path().join("archives")
    }

    fn unpack_downloads(&self, root: &Path) {
        fs::create_dir_all(root).expect("create a folder to unpack in");
        for entry in fs::read_dir(self.downloads()).expect("list the downloads") {
            let file = entry.expect("list the downloads").path();
            if file.extension() == Some(OsStr::new("deb")) {
                Command::new("dpkg-deb").arg("--extract").arg(&file).arg(root).sets_up();
                fs::remove_file(file).expect("remove an unpacked package");
            }
        }
    }

    /// The system's own configuration still applies, for its proxy.
    fn apt(&self, program: &str) -> Command {
        let (state, architecture) = (self.state.path().display(), &self.architecture);
        let options = [
            format!("Dir::State={state}"),
            format!("Dir::State::status={state}/status"),
            format!("Dir::Cache={state}"),
            format!("Dir::Etc::sourcelist={state}/sources.list"),
            format!("Dir::Etc::sourceparts={state}/none"),
            format!("Dir::Etc::preferencesparts={state}/none"),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            format!("APT::Default-Release={}", self.preferred),
            "Acquire::Languages=none".to_owned(),
            "Acquire::Retries=3".to_owned(),
            "Debug::NoLocking=true".to_owned(),
        ];
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").args(options.iter().flat_map(|option| ["-o", option]));
        command.arg("--config-file").arg(self.state.path().join("apt.conf"));
        command
    }
}

/// The Debian mirror that `FERRULE_DEBIAN_MIRROR` names, or else the one that the system uses.
fn mirror() -> String {
    env::var("FERRULE_DEBIAN_MIRROR").unwrap_or_else(|_| {
        let targets = Command::new("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
            .succeeds();
        let first = targets.stdout.lines().next().map(str::to_owned);
        first.expect(
            "apt knows no Debian mirror: run `apt-get update`, or, on another distribution, set \
             FERRULE_DEBIAN_MIRROR to a mirror's address",
        )
    })
}
