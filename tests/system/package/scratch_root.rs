//! A throwaway copy of this system, in which the checkout is gone.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferrule_harness::{Run, Running, paths, witness};
use tempfile::TempDir;

/// Runs in a new mount namespace, with a folder and the checkout as arguments, and then holds it.
const SET_UP: &str = r#"
    set -e
    mount -t tmpfs scratch "$1"
    cd "$1"
    mkdir changes work root
    mount -t overlay -o lowerdir=/,upperdir=changes,workdir=work scratch root
    mount --rbind /dev root/dev
    mount --rbind /proc root/proc
    mount --rbind /sys root/sys
    for folder in "root$2" root/tmp root/run root/dev/shm; do
        [ ! -d "$folder" ] || mount -t tmpfs scratch "$folder"
    done
    # Indexing the manual pages is slow.
    rm -f root/var/lib/dpkg/info/man-db.postinst
    echo ready
    exec sleep 3600
"#;

const WITNESS: &str = "/tmp/witness.so";

/// An overlay of `/` whose changes are kept in memory, in a mount namespace of its own.
pub struct ScratchRoot {
    holder: Running,
    folder: TempDir,
}

impl ScratchRoot {
    /// Mounts one.
    #[allow(clippy::new_without_default, reason = "it starts a process")]
    pub fn new() -> Self {
        let user = Command::new("id").arg("-u").succeeds().stdout;
        assert_eq!(user.trim(), "0", "these tests mount an overlay of /, so run them as root");
        let folder = TempDir::with_prefix("ferrule-root-").expect("create a folder");
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--propagation=private", "sh", "-c", SET_UP, "set-up"]);
        let holder = unshare.arg(folder.path()).arg(paths::repository()).ready();

        let root = Self { holder, folder };
        root.shell(r#"! test -e "$1/Makefile""#).arg(paths::repository()).succeeds();
        root.copy_in(witness::library(), WITNESS);
        root
    }

    /// A program that sees this system's files, and the scratch root under [`Self::path`].
    fn beside(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.holder.id().to_string(), program]);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("LC_ALL", "C");
        command
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.folder.path().join("root").join(inside.trim_start_matches('/'))
    }

    /// A program inside, with next to no variables.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.beside("chroot");
        command.arg(self.path("/")).arg(program);
        command
    }

    /// A script for `sh` inside. Further arguments become `$1` and so on.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-ec", script, "sh"]);
        command
    }

    /// Copies a file or a folder of this system's to a path inside.
    pub fn copy_in(&self, source: &Path, inside: &str) {
        self.beside("cp").arg("-aT").arg(source).arg(self.path(inside)).succeeds();
    }

    /// The file that serves the one device of `script`, which must succeed, with links resolved.
    #[track_caller]
    pub fn provider_of(&self, script: &str) -> String {
        let output = self.shell(&format!("export LD_PRELOAD={WITNESS}; {script}")).succeeds();
        let owners = witness::owners(&output);
        let [owner] = &owners[..] else { panic!("expected one device\n{output}") };
        self.command("realpath").arg(owner).succeeds().stdout.trim_end().to_owned()
    }

    /// The paths that are no longer as on this system, apart from `/var` and the loader's cache.
    pub fn changes(&self) -> Vec<String> {
        let mut find = self.beside("find");
        find.arg(self.folder.path().join("changes")).args(["-mindepth", "1", "-printf", "/%P\n"]);
        let touched = find.succeeds().stdout;
        let seen_from_here = PathBuf::from(format!("/proc/{}/root", self.holder.id()));
        let differs = |path: &&str| {
            let inside = self.path(path);
            let inside = seen_from_here.join(inside.strip_prefix("/").expect("an absolute path"));
            contents(&inside) != contents(Path::new(path))
        };
        let counts = |path: &&str| !path.starts_with("/var/") && *path != "/etc/ld.so.cache";
        touched.lines().filter(counts).filter(differs).map(str::to_owned).collect()
    }
}

/// What is at `path`: its mode, and its link's target or its bytes.
fn contents(path: &Path) -> Option<(fs::Permissions, Option<PathBuf>, Option<Vec<u8>>)> {
    let metadata = fs::symlink_metadata(path).ok()?;
    let bytes = metadata.is_file().then(|| fs::read(path).expect("read a file"));
    Some((metadata.permissions(), fs::read_link(path).ok(), bytes))
}
