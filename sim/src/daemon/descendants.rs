//! Finding a process that was started on the fabric, but has closed the descriptor that holds it.
//!
//! Python closes it for every subprocess. Such a process still has the fabric in its environment.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use ferrule_protocol::FOLDER_VARIABLE;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// How many milliseconds to give a process that is in the middle of `exec`.
const EXEC_PATIENCE: u32 = 1000;

/// Whether a process truly has no environment. One in the middle of `exec` only seems to have none.
fn lacks_environment(process: &Path) -> Option<bool> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    // Numbered as in proc(5), where the name in brackets is the second.
    let field = |number: usize| stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3);
    let (size, code_end, start, end) = (field(23)?, field(27)?, field(50)?, field(51)?);
    Some(size == "0" || code_end != "0" && start == end)
}

fn environment(process: &Path) -> Option<Vec<u8>> {
    for _ in 0..EXEC_PATIENCE {
        let environment = fs::read(process.join("environ")).ok()?;
        if !environment.is_empty() || lacks_environment(process)? {
            return Some(environment);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}

/// A pidfd of some process that runs on the fabric in `folder`.
pub fn find(folder: &Path) -> Option<OwnedFd> {
    let wanted = [FOLDER_VARIABLE.as_bytes(), b"=", folder.as_os_str().as_bytes()].concat();
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        environment(&entry.path())?
            .split(|&byte| byte == 0)
            .find(|variable| *variable == wanted)?;
        pidfd_open(pid, PidfdFlags::empty()).ok()
    })
}
