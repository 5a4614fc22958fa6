//! A server and a client that meet on a loopback port.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{self, Command};

use crate::process::{Output, Run, TIMEOUT, poll};

/// A TCP port that no other test uses while this value lives.
pub struct Port {
    number: u16,
    _claim: UnixDatagram,
}

impl Port {
    /// Finds a free port below the range that the kernel hands to outgoing connections.
    pub fn reserve() -> Self {
        const FIRST: u16 = 20_000;
        const COUNT: u32 = 12_000;
        (0..COUNT)
            .find_map(|step| Self::claim(FIRST + ((process::id() * 16 + step) % COUNT) as u16))
            .expect("no TCP port is free")
    }

    /// An abstract socket's name is a lock that leaves no file behind.
    fn claim(number: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("ferrule-test-port-{number}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        socket_states(number).is_empty().then_some(Self { number, _claim: claim })
    }

    /// The port number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// Whether a server listens on it. Connecting to find out would use up its one `accept`.
    pub fn is_listening(&self) -> bool {
        const LISTEN: &str = "0A";
        socket_states(self.number).iter().any(|state| state == LISTEN)
    }
}

/// The states of the TCP sockets whose local port is `port`.
fn socket_states(port: u16) -> Vec<String> {
    let suffix = format!(":{port:04X}");
    // The second table is absent where IPv6 is off.
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    rows.filter_map(|row| {
        let mut columns = row.split_whitespace();
        columns.nth(1)?.ends_with(&suffix).then_some(columns.nth(1)?.to_owned())
    })
    .collect()
}

/// What a server and its client did.
#[derive(Clone, Debug)]
pub struct Pair {
    /// The side that listened.
    pub server: Output,
    /// The side that connected.
    pub client: Output,
}

impl Pair {
    /// Starts `server`, and `client` once the server listens on `port`. Both must succeed.
    #[track_caller]
    pub fn run(port: &Port, server: &mut Command, client: &mut Command) -> Self {
        let mut server = server.start();
        server.wait_until("the server listens", |_| port.is_listening());
        let mut sides = [server, client.start()];
        // A side whose peer has failed may wait for ever.
        poll(TIMEOUT, || {
            let failed = sides.iter_mut().any(|s| s.has_ended() && !s.stop().status.success());
            failed || sides.iter_mut().all(|side| side.has_ended())
        });
        let [server, client] = sides.map(|mut side| side.stop());
        let succeeded = server.status.success() && client.status.success();
        assert!(succeeded, "a pair failed or hung\n=== server\n{server}=== client\n{client}");
        Self { server, client }
    }

    /// Runs a program that takes `-p PORT`, and is the client when it is also given a host, as the
    /// pingpongs, perftest and `ucx_perftest` are. `command` makes one side.
    #[track_caller]
    pub fn of(command: impl Fn() -> Command) -> Self {
        Self::between(command(), command())
    }

    /// As [`Self::of`], for sides that differ.
    #[track_caller]
    pub fn between(mut server: Command, mut client: Command) -> Self {
        let port = Port::reserve();
        let options = ["-p".to_owned(), port.number().to_string()];
        Self::run(&port, server.args(&options), client.args(&options).arg("127.0.0.1"))
    }

    /// As [`Self::between`], for `fi_pingpong`, which has options of its own for the port.
    #[track_caller]
    pub fn of_fi_pingpong(mut server: Command, mut client: Command) -> Self {
        let port = Port::reserve();
        let number = port.number().to_string();
        Self::run(&port, server.args(["-B", &number]), client.args(["-P", &number, "127.0.0.1"]))
    }

    /// Asserts that both sides of a pingpong with `-c` made `iterations`, and that the data was right.
    #[track_caller]
    pub fn assert_pingponged(&self, iterations: u32) {
        for side in self.sides() {
            let is_done = side.stdout.contains(&format!("{iterations} iters in"));
            assert!(is_done && !side.stdout.contains("invalid"), "{side}");
        }
    }

    /// The server's output, then the client's.
    pub fn sides(&self) -> [&Output; 2] {
        [&self.server, &self.client]
    }
}
