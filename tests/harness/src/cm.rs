//! What tests the connection manager and netlink, on the simulator and on the kernel alike.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::rdmavt::Transcript;
use crate::{CProgram, Output, Run, Sim, paths};

/// The IPv4 address that the scenarios' host has.
pub const ADDRESS: &str = "192.0.2.1";

/// A script that gives `interface` the addresses and routes that the scenarios expect.
pub fn addresses(interface: &str) -> String {
    format!(
        "PATH=$PATH:/usr/sbin; ip link set {interface} up && ip address add {ADDRESS} dev {interface} &&
         ip route add 192.0.2.0/24 dev {interface} &&
         ip address add 2001:db8::1 dev {interface} nodad"
    )
}

/// A folder whose scenarios, in `c/`, print what they see. `transcript.txt` is what they print on
/// the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Recorded(&'static str);

/// Those of the connection manager.
pub const CM_SCENARIOS: Recorded = Recorded("tests/suite/cm");
/// Those of RDMA netlink, which are for a user without `CAP_NET_ADMIN`.
pub const NETLINK_SCENARIOS: Recorded = Recorded("tests/suite/host");

impl Recorded {
    /// Builds the scenarios.
    pub fn program(self) -> PathBuf {
        CProgram::folder(format!("{}/c", self.0)).flag("-lrdmacm").build()
    }

    /// The transcript's file.
    pub fn transcript(self) -> PathBuf {
        paths::repository().join(self.0).join("transcript.txt")
    }

    /// Asserts that they have printed the transcript.
    #[track_caller]
    pub fn assert_printed(self, output: &Output) {
        let expected = fs::read_to_string(self.transcript()).expect("read a transcript");
        let report = Transcript::parse(&output.stdout).differences(&Transcript::parse(&expected));
        assert!(report.is_empty() && output.status.success(), "{report}{}", output.stderr);
    }

    /// Runs them on the simulator, in a network that has nothing but the loopback interface.
    #[track_caller]
    pub fn check(self, sim: &Sim) {
        let mut run = sim.command(self.program());
        let script = format!(r#"{} && exec "$@""#, addresses("lo"));
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-current-user", "--keep-caps", "--net", "sh", "-c", &script, "sh"]);
        self.assert_printed(&unshare.around(run.arg("--transcript")).finishes());
    }
}

/// A server and its client. In their command lines, `@` stands for the server's address.
#[derive(Clone, Copy, Debug)]
pub struct Programs {
    /// The side that listens.
    pub server: &'static str,
    /// The side that connects.
    pub client: &'static str,
    /// What the client prints only when it has got to its end.
    pub says: &'static str,
}

/// `-V` checks the data.
pub const RPING: Programs = Programs {
    server: "rping -s -a @ -C 10 -S 4000 -V",
    client: "rping -c -a @ -C 10 -S 4000 -V -v",
    says: "ping data: rdma-ping-9:",
};
/// `-m` migrates the ids.
pub const UCMATOSE: Programs = Programs {
    server: "ucmatose -b @ -c 4 -m",
    client: "ucmatose -s @ -c 4 -m",
    says: "return status 0",
};
/// `-T v` checks the data.
pub const RSTREAM: Programs = Programs {
    server: "rstream -b @ -T v -S 100000 -C 5 -I 2",
    client: "rstream -s @ -T v -S 100000 -C 5 -I 2",
    says: "\ncustom",
};
/// `-R` connects the QPs by the connection manager.
pub const WRITE_BW: Programs = Programs {
    server: "ib_write_bw -R -F -n 100",
    client: "ib_write_bw -R -F -n 100 @",
    says: " 65536      100 ",
};

impl Programs {
    /// The arguments of `sh` that run both. `readable` says where the caller has put a file.
    pub fn arguments(&self, address: &str, readable: impl Fn(PathBuf) -> PathBuf) -> [OsString; 4] {
        let library = CProgram::new("tests/harness/programs/listening.c").flag("-shared").build();
        let script = paths::repository().join("tests/harness/programs/cm_pair.sh");
        let [server, client] = [self.server, self.client].map(|it| it.replace('@', address).into());
        [readable(script).into(), readable(library).into(), server, client]
    }
}
