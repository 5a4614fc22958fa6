//! rdma-core's pingpongs and perftest, each run as a server and a client.

use std::ffi::OsString;

use crate::{CProgram, Device, Output, Provider, witness};

/// A program that moves data between two of its own processes.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// The program and the options that set it apart.
    line: &'static str,
    /// Whether it needs the extended API, which rdmavt's C providers lack.
    extended: bool,
}

/// Enough to wrap every ring at the depths chosen below.
const ITERATIONS: u32 = 200;

const fn plain(line: &'static str) -> Traffic {
    Traffic { line, extended: false }
}

const fn extended(line: &'static str) -> Traffic {
    Traffic { line, extended: true }
}

const EFA: &[Traffic] = &[
    plain("ibv_ud_pingpong -g 0 -c"),
    plain("ib_send_bw -c SRD -x 0 -s 4096"),
    plain("ib_send_lat -c SRD -x 0"),
    plain("ib_read_bw -c SRD -x 0"),
];

const EFA_FURTHER: &[Traffic] = &[
    plain("ibv_ud_pingpong -g 0 -c -e"),
    plain("ib_send_bw -c UD -x 0 -Q 1 -s 2048"),
    plain("ib_send_bw -c SRD -x 0 -s 32 -I 32 -l 8"),
    plain("ib_send_bw -c SRD -x 0 -s 4096 --use_old_post_send"),
    plain("ib_read_lat -c SRD -x 0"),
];

/// RC programs in their default mode, for EFA with `FERRULE_EFA_RC=1`. A device that reorders holds
/// each lone packet back, so those that wait for every answer make few round trips.
pub const EFA_RC: &[Traffic] = &[
    plain("ibv_rc_pingpong -g 0 -c -n 50"),
    plain("ibv_rc_pingpong -g 0 -c -n 50 -e"),
    plain("ib_send_bw -n 50"),
    plain("ib_write_bw -n 50"),
    plain("ib_read_bw -n 50"),
    plain("ib_atomic_bw"),
    plain("ib_write_lat -n 30"),
];

/// Their less common modes.
pub const EFA_RC_FURTHER: &[Traffic] = &[
    plain("ibv_rc_pingpong -g 0 -c -n 80 -s 1"),
    plain("ibv_rc_pingpong -g 0 -c -n 2 -s 4194304"),
    plain("ibv_rc_pingpong -g 0 -c -n 30 -N"),
    plain("ibv_srq_pingpong -g 0 -c"),
    plain("ib_send_lat -n 30"),
    plain("ib_read_lat -n 30"),
    plain("ib_atomic_lat -n 30 -A CMP_AND_SWAP"),
    plain("ib_send_lat -n 30 -e"),
    plain("ib_read_lat -n 30 -e"),
    plain("ib_send_bw -n 30 -b"),
    plain("ib_write_bw -n 30 -b"),
    plain("ib_read_bw -n 30 -b"),
    plain("ib_atomic_bw -b"),
    plain("ib_send_bw -n 10 -q 8"),
    plain("ib_write_bw -n 10 -q 8"),
    plain("ib_read_bw -n 10 -q 8"),
    plain("ib_send_bw -n 30 -e"),
    plain("ib_read_bw -n 30 -e"),
    plain("ib_atomic_bw -e"),
];

const RDMAVT: &[Traffic] = &[
    plain("ibv_rc_pingpong -c -s 16384"),
    plain("ibv_rc_pingpong -c -e"),
    plain("ibv_uc_pingpong -c"),
    plain("ibv_ud_pingpong -c"),
    plain("ibv_srq_pingpong -c"),
    plain("ib_send_bw"),
    plain("ib_write_bw"),
    plain("ib_read_bw"),
    plain("ib_atomic_bw"),
    plain("ib_send_lat"),
    plain("ib_write_lat"),
];

const RDMAVT_FURTHER: &[Traffic] = &[
    plain("ib_write_bw -l 32 -s 64 -n 256"),
    plain("ib_send_bw -c UD -s 2048"),
    plain("ib_send_bw --use-srq"),
    extended("ibv_rc_pingpong -c -N"),
];

const RXE: &[Traffic] = &[
    plain("ibv_rc_pingpong -g 1 -c -s 16384"),
    plain("ibv_uc_pingpong -g 1 -c"),
    plain("ibv_ud_pingpong -g 1 -c"),
    plain("ibv_srq_pingpong -g 1 -c"),
    plain("ib_send_bw"),
    plain("ib_write_bw"),
    plain("ib_read_bw"),
    plain("ib_atomic_bw"),
    plain("ib_send_lat -I 200"),
    plain("ib_write_lat"),
];

const RXE_FURTHER: &[Traffic] = &[
    plain("ibv_rc_pingpong -g 0 -c -e"),
    plain("ibv_rc_pingpong -g 1 -c -N"),
    plain("ib_write_bw -l 32 -s 64 -n 256 -I 64"),
    plain("ib_send_bw -c UD -s 512"),
    plain("ib_send_bw --use-srq"),
];

/// The programs that a newcomer tries first.
pub fn basic(device: Device) -> &'static [Traffic] {
    lists(device)[0]
}

/// Those, and their less common modes.
pub fn all(device: Device) -> Vec<Traffic> {
    lists(device).concat()
}

fn lists(device: Device) -> [&'static [Traffic]; 2] {
    match device {
        Device::Efa => [EFA, EFA_FURTHER],
        Device::Hfi1 | Device::Qib => [RDMAVT, RDMAVT_FURTHER],
        Device::Rxe => [RXE, RXE_FURTHER],
    }
}

/// The arguments of `sh` that run `ibv_rc_pingpong` so that it shows its errno.
pub fn rc_on_efa() -> [OsString; 3] {
    let library = CProgram::new("tests/harness/programs/show_errno.c").flag("-shared").build();
    ["-c".into(), r#"LD_PRELOAD="$LD_PRELOAD:$0" exec ibv_rc_pingpong"#.into(), library.into()]
}

/// Asserts that `provider` refused a [witnessed](witness) [`rc_on_efa`], as the adapter does.
#[track_caller]
pub fn assert_rc_is_refused(output: &Output, provider: Provider) {
    output.clone().failure().says("ibv_create_qp: EOPNOTSUPP");
    witness::assert_served(output, Device::Efa, provider);
}

impl Traffic {
    /// Whether `provider` can run it.
    pub fn works_with(&self, provider: Provider) -> bool {
        !self.extended || provider == Provider::Ferrule
    }

    /// One side's command line, without the port and the host.
    pub fn line(&self) -> String {
        let mut line = self.line.to_owned();
        if !line.contains(" -n ") {
            line += &format!(" -n {ITERATIONS}");
        }
        // -F: perftest refuses to report on a processor whose frequency varies.
        line + if self.is_perftest() { " -F" } else { " -r 64" }
    }

    /// Asserts that a [witnessed](witness) server and client ran to their end on `provider`.
    #[track_caller]
    pub fn check(&self, [server, client]: [&Output; 2], device: Device, provider: Provider) {
        let report = format!("=== server\n{server}=== client\n{client}");
        assert!(server.status.success() && client.status.success(), "a pair failed\n{report}");
        // The pingpongs exit with success even when their check fails.
        assert!(!report.contains("invalid data"), "the data arrived damaged\n{report}");
        assert_eq!(self.iterations_done(&client.stdout), Some(self.iterations()), "{report}");
        witness::assert_served(server, device, provider);
        witness::assert_served(client, device, provider);
    }

    fn is_perftest(&self) -> bool {
        self.line.starts_with("ib_")
    }

    fn iterations(&self) -> u32 {
        let line = self.line();
        let count = line.split(' ').skip_while(|word| *word != "-n").nth(1);
        // perftest reports the sum over its QPs.
        let qps = if self.is_perftest() && line.contains(" -q 8") { 8 } else { 1 };
        qps * count.and_then(|count| count.parse::<u32>().ok()).expect("every line has a count")
    }

    /// The count in the program's final report.
    fn iterations_done(&self, stdout: &str) -> Option<u32> {
        let count = if self.is_perftest() {
            let row = stdout.lines().skip_while(|line| !line.contains("#iterations")).nth(1)?;
            row.split_whitespace().nth(1)?
        } else {
            stdout.lines().find_map(|line| line.split_once(" iters in "))?.0
        };
        count.parse().ok()
    }
}
