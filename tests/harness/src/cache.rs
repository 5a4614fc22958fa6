//! Folders that are filled once, however many tests and processes ask for them at a time.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

/// Returns a folder under `parent` that `fill` has filled, calling it only if nobody has yet.
///
/// `inputs` is whatever the contents depend on: other inputs get another folder. `fill` works in
/// the final place, as conda environments cannot move, and an interrupted attempt is discarded.
pub fn cached(parent: &Path, name: &str, inputs: impl Hash, fill: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    let name = format!("{name}-{:016x}", hasher.finish());
    let folder = parent.join(&name);
    let complete = folder.join(".complete");

    let _lock = lock(&parent.join(format!("{name}.lock")));
    if !complete.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder).expect("discard an interrupted attempt");
        }
        fs::create_dir(&folder).expect("create a cache folder");
        fill(&folder);
        File::create(complete).expect("mark a cache folder as complete");
    }
    folder
}

/// Waits for an exclusive lock, which lasts until the file is dropped.
pub(crate) fn lock(path: &Path) -> File {
    let file = fs::create_dir_all(path.parent().expect("a lock file is in a folder"))
        .and_then(|()| File::create(path))
        .unwrap_or_else(|error| panic!("cannot create {}: {error}", path.display()));
    flock(&file, FlockOperation::LockExclusive).expect("lock a file");
    file
}
