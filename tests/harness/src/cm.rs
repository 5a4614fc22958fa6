//! What tests the connection manager, on the simulator and on the kernel alike.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use crate::rdmavt::Transcript;
use crate::{CProgram, Output, paths};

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

/// Builds the scenarios that print what they see.
pub fn program() -> PathBuf {
    CProgram::folder("tests/suite/cm/c").flag("-lrdmacm").build()
}

/// What they print on the kernel.
pub fn transcript() -> PathBuf {
    paths::repository().join("tests/suite/cm/transcript.txt")
}

/// Asserts that they have printed that.
#[track_caller]
pub fn assert_transcript(output: &Output) {
    let expected = Transcript::parse(&fs::read_to_string(transcript()).expect("read a transcript"));
    let report = Transcript::parse(&output.stdout).differences(&expected);
    assert!(report.is_empty() && output.status.success(), "{report}{}", output.stderr);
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
