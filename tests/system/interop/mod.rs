//! What the tests of libfabric, UCX and MPI share: the programs, and a network of their own.

mod efa_rc;
mod gloo;
mod libfabric;
mod mooncake;
mod mpi;
mod mpich;
mod ucx;

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Duration;

use ferrule_harness::{Run, conda};

/// The prefix of conda-forge's libfabric, UCX and Open MPI, on the newest rdma-core.
pub fn stack() -> PathBuf {
    conda::environment("interop", &["rdma-core=65", "libfabric>=2.3", "ucx>=1.19", "openmpi=5"])
}

/// Runs the calling test's `body` in a network namespace that has only loopback.
///
/// These libraries probe every interface that they find. There they can reach nothing else,
/// whatever they try. The test starts itself again, so fetch what it needs before calling this.
pub fn on_loopback_only(body: impl FnOnce()) {
    const INSIDE: &str = "FERRULE_TEST_ON_LOOPBACK";
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let test = thread::current().name().expect("a test's thread bears its name").to_owned();
    let output = Command::new("unshare")
        .args(["--map-current-user", "--keep-caps", "--net", "sh", "-c"])
        .args([r#"PATH=$PATH:/usr/sbin ip link set lo up && exec "$@""#, "sh"])
        .arg(env::current_exe().expect("find this program"))
        .args(["--exact", &test, "--nocapture"])
        .env(INSIDE, "1")
        .start()
        .wait_for(Duration::from_secs(1200));
    print!("{}", output.success().says(" 1 passed").stdout);
}

/// Variables that leave libfabric nothing but the EFA device: no other provider, and no shared
/// memory between processes on one host.
pub const EFA_ONLY: [(&str, &str); 2] =
    [("FI_PROVIDER", "efa"), ("FI_EFA_ENABLE_SHM_TRANSFER", "0")];
