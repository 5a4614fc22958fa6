//! RC on EFA, beside native SRD on the same simulated device.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_harness::{CProgram, Device, Pair, Run, Sim};

use crate::measure::median;
use crate::target::Limit::{AtLeast, AtMost};
use crate::target::Verdict;
use crate::{callgrind, libfabric};

const SWITCH: (&str, &str) = ("FERRULE_EFA_RC", "1");
/// The processes for each ratio, which is the median of pairs of figures taken back to back.
const RUNS: usize = 7;

fn program() -> PathBuf {
    CProgram::new("benches/rc/measure.c").kit().build()
}

/// The numbers that a scenario prints when it runs under `tool`.
fn figures(sim: &Sim, tool: &[OsString], scenario: &str) -> Vec<f64> {
    let mut command = sim.launcher("run");
    let output =
        command.arg("--").args(tool).arg(program()).arg(scenario).envs([SWITCH]).succeeds();
    output.stdout.lines().map(|line| line.parse().expect("a number")).collect()
}

/// Counts instructions and memory, leaving callgrind's dumps in `folder`.
pub fn count(folder: &Path) -> Vec<Verdict> {
    let (sim, output) = (Sim::new(Device::Efa).set("yield", "off"), folder.join("rc"));
    // From the start, since each thread would have to turn it on for itself.
    let tool = [callgrind::tool(&output), vec!["--collect-atstart=yes".into()]].concat();
    let messages = figures(&sim, &tool, "messages")[0];
    let ours =
        callgrind::read(&output, 0, &program(), &HashMap::new()).instructions as f64 / messages;
    let ratio = ours / libfabric::count_full_protocol(folder);
    vec![
        Verdict::new(
            "RC on EFA: a message's instructions over libfabric's protocol's",
            ratio,
            AtMost(0.5),
        )
        .headline(),
        Verdict::reported("RC on EFA: instructions for a message of 256 bytes", ours),
        Verdict::new("RC on EFA: KiB for a QP", figures(&sim, &[], "memory")[0], AtMost(512.0)),
    ]
}

/// perftest's median, in microseconds.
fn latency(sim: &Sim, options: &str, switch: Option<(&str, &str)>) -> f64 {
    let pair = Pair::of(|| {
        let mut side = sim.line(&format!("ib_send_lat -x 0 -s 64 -n 5000 -F {options}"));
        side.envs(switch);
        side
    });
    let mut rows = pair.client.stdout.lines().skip_while(|line| !line.contains("#iterations"));
    let figure = rows.nth(1).and_then(|row| row.split_whitespace().nth(4)?.parse().ok());
    figure.unwrap_or_else(|| panic!("no latency in\n{}", pair.client))
}

pub fn time() -> Vec<Verdict> {
    let sim = Sim::new(Device::Efa);
    let turns = [(); RUNS].map(|()| figures(&sim, &[], "bandwidths")).concat();
    let of_opcode = |index| turns.iter().copied().skip(index).step_by(2).collect();
    let round_trip = |()| latency(&sim, "-c RC", Some(SWITCH)) / latency(&sim, "-c SRD", None);
    let [writes, reads, round_trip] =
        [of_opcode(0), of_opcode(1), [(); RUNS].map(round_trip).into()]
            .map(|ratios| median(ratios).expect("a run"));
    vec![
        Verdict::new("RC on EFA: bandwidth of 1 MiB writes over SRD's", writes, AtLeast(0.9))
            .headline(),
        Verdict::new("RC on EFA: bandwidth of 1 MiB reads over SRD's", reads, AtLeast(0.9))
            .headline(),
        Verdict::new("RC on EFA: round trip over SRD's", round_trip, AtMost(2.0)).headline(),
        Verdict::new(
            "RC on EFA: percent of a core when idle",
            figures(&sim, &[], "idle")[0],
            AtMost(0.1),
        ),
    ]
}
