//! Checks of the host: the locked-memory limit, and whether the simulator runs.

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::finding::{Check, Finding};
use super::probe::{self, Failure};

/// The kernel's old default, which containers still get. It is too little for any real program.
const HOPELESS_LIMIT: u64 = 64 << 10;

/// Checks the limit against which registered memory counts.
pub fn locked_memory() -> Finding {
    const CHECK: Check = Check("locked-memory");
    const REMEDY: &str = "Raise it: `ulimit -l unlimited` in a shell, `* - memlock unlimited` in \
        /etc/security/limits.conf, LimitMEMLOCK=infinity in a systemd unit, or `--ulimit memlock=-1` for Docker.";
    let Some(limit) = getrlimit(Resource::Memlock).current else {
        return CHECK.ok("there is no limit");
    };
    let described = format!("the limit is {} KiB", limit >> 10);
    if capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK)) {
        return CHECK.ok(format!("{described}, but CAP_IPC_LOCK lifts it"));
    }
    let message = format!("{described}; registering more than that fails with ENOMEM");
    if limit <= HOPELESS_LIMIT {
        CHECK.error(message, REMEDY)
    } else {
        CHECK.warning(message, REMEDY)
    }
}

/// Starts a fabric of its own, and opens a device on it.
pub fn simulator() -> Finding {
    const CHECK: Check = Check("simulator");
    if let Some(fabric) = crate::fabric::enclosing() {
        return CHECK.ok(format!("this command runs on the simulated fabric {fabric:?}"));
    }
    let fabric = format!("doctor-{}", std::process::id());
    let problem = match probe::ask(&["run", "--sim", "efa", "--fabric", &fabric]) {
        Err(Failure::NoLibrary(why) | Failure::Child(why)) => Some(why),
        Ok(survey) => match survey.devices.into_iter().next() {
            Some(device) => device.open_error,
            None => Some("libibverbs lists no simulated device".into()),
        },
    };
    match problem {
        None => CHECK.ok("a simulated device starts and opens"),
        Some(why) => CHECK.warning(
            format!("it does not run: {why}"),
            "`ferrule run --sim efa -- ibv_devinfo` shows the whole message. Real devices don't need it.",
        ),
    }
}
