//! A fabric's name, and the folder that exists while it runs.
//!
//! The daemon holds a lock on the folder for life. Whoever gets the lock is the daemon, and clears
//! out whatever a killed one left. Only the owner can enter, which keeps other users off the socket.

use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rustix::fs::{FlockOperation, flock};
use rustix::process::geteuid;

use crate::SOCKET;

/// The name of a fabric: safe in a path, and short enough for a socket's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FabricName(String);

impl FabricName {
    const MAX_LEN: usize = 48;

    /// The fabric's folder, whether or not it exists.
    pub fn folder(&self) -> PathBuf {
        runtime_base().join(format!("{}{self}", prefix()))
    }

    /// The names of this user's fabrics that are running. A daemon that was killed leaves its folder.
    pub fn running() -> Vec<Self> {
        let entries = fs::read_dir(runtime_base()).into_iter().flatten().flatten();
        let mut names: Vec<Self> = entries
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix(&prefix())?.parse().ok())
            .collect();
        names.retain(|name| UnixStream::connect(name.folder().join(SOCKET)).is_ok());
        names.sort();
        names
    }
}

impl FromStr for FabricName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if is_plain && (1..=Self::MAX_LEN).contains(&name.len()) {
            return Ok(Self(name.into()));
        }
        Err(format!(
            "{name:?} cannot name a fabric; use 1 to {} letters, digits, dots, dashes and underscores",
            Self::MAX_LEN
        ))
    }
}

impl fmt::Display for FabricName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

fn prefix() -> String {
    format!("ferrule-{}-", geteuid().as_raw())
}

/// `XDG_RUNTIME_DIR`, unless it is unset or, as after `su`, somebody else's.
fn runtime_base() -> PathBuf {
    let is_own = |path: &PathBuf| {
        path.is_absolute()
            && fs::metadata(path).is_ok_and(|status| status.uid() == geteuid().as_raw())
    };
    let chosen = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    chosen.filter(is_own).unwrap_or_else(|| "/dev/shm".into())
}

/// Fails unless `path` is a folder, not a link, that only this user can enter.
pub fn check_private(path: &Path) -> io::Result<fs::Metadata> {
    let status = fs::symlink_metadata(path)?;
    if status.is_dir() && status.uid() == geteuid().as_raw() && status.mode() & 0o077 == 0 {
        return Ok(status);
    }
    let (owner, mode) = (status.uid(), status.mode() & 0o777);
    Err(io::Error::new(
        ErrorKind::PermissionDenied,
        format!(
            "it is not a private folder of this user (owner {owner}, mode {mode:o}); remove it, or choose another --fabric or XDG_RUNTIME_DIR"
        ),
    ))
}

/// A folder that this process has locked. It is removed on drop.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Makes or takes over an empty folder, or returns `None` if another daemon is at work on it.
    pub fn claim(path: &Path) -> io::Result<Option<Self>> {
        match Self::try_claim(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WouldBlock)
                    && path.parent().is_some_and(Path::exists) =>
            {
                Ok(None)
            }
            claimed => claimed.map(Some),
        }
    }

    fn try_claim(path: &Path) -> io::Result<Self> {
        DirBuilder::new().mode(0o700).create(path).or_else(|error| {
            if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })?;
        check_private(path)?;
        let lock = File::open(path)?;
        flock(&lock, FlockOperation::NonBlockingLockExclusive)?;
        // The last daemon may have removed the folder between our opening and locking it.
        if check_private(path)?.ino() != lock.metadata()?.ino() {
            return Err(ErrorKind::NotFound.into());
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let remove =
                if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(entry.path())?;
        }
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
