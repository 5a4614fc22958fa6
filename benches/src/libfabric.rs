//! A message through libfabric: on its own direct data path, and through each provider's.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_harness::{CProgram, Device, Provider, Run, Sim, conda};

use crate::callgrind;
use crate::measure::median_beside;
use crate::target::Limit::AtMost;
use crate::target::Verdict;

/// Who writes the device's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DataPath {
    Direct,
    C,
    Ferrule,
}

const PATHS: [DataPath; 3] = [DataPath::Direct, DataPath::C, DataPath::Ferrule];

/// The fabric that has no protocol of its own.
const UNSEGMENTED: &str = "efa-direct";

/// The completions that `fi_cq_read` has room for. MPI libraries and NCCL's plugin read several at
/// once, and so does the judged case.
const ROOMS: [usize; 2] = [16, 1];

/// A turn is one process of each path, and lasts a tenth of a second.
const TURNS_FOR_EACH_PROCESS: usize = 5;

/// Counts instructions, leaving callgrind's dumps in `folder`.
pub fn count(folder: &Path) -> Vec<Verdict> {
    verdicts("instructions", 0.90, |room| {
        PATHS.map(|path| instructions(folder, UNSEGMENTED, path, room))
    })
}

/// The instructions for a message under libfabric's own reliable protocol, as it comes.
pub fn count_full_protocol(folder: &Path) -> f64 {
    instructions(folder, "efa", DataPath::Direct, ROOMS[0])
}

fn instructions(folder: &Path, fabric: &str, path: DataPath, room: usize) -> f64 {
    let output = folder.join(format!("libfabric-{fabric}-{path:?}-{room}").to_lowercase());
    let [messages, _] = run(fabric, path, room, &callgrind::tool(&output));
    callgrind::read(&output, 0, &program(), &HashMap::new()).instructions as f64 / messages
}

/// Times the paths in turns. Where the daemon and the program happen to run can triple a time, so
/// each path is set beside the direct one of the same turn.
pub fn time(processes: usize) -> Vec<Verdict> {
    verdicts("ns", 1.0, |room| {
        let turn = |_| PATHS.map(|path| run(UNSEGMENTED, path, room, &[])[1]);
        let turns: Vec<_> = (0..processes * TURNS_FOR_EACH_PROCESS).map(turn).collect();
        let times = [0, 1, 2].map(|path| Vec::from_iter(turns.iter().map(|turn| turn[path])));
        times.each_ref().map(|it| median_beside(it, &times[0]).expect("at least one process"))
    })
}

fn verdicts(unit: &str, limit: f64, measure: impl Fn(usize) -> [f64; 3]) -> Vec<Verdict> {
    let [[direct, c, ours], [lone_direct, lone_c, lone_ours]] = ROOMS.map(measure);
    let over_direct = |who| format!("A libfabric message through {who}, {unit} over direct path's");
    let lone = |who| format!("{}, reading one completion a call", over_direct(who));
    vec![
        Verdict::new(over_direct("ferrule"), ours / direct, AtMost(limit)).headline(),
        Verdict::reported(over_direct("C 65"), c / direct).headline(),
        Verdict::reported(lone("ferrule"), lone_ours / lone_direct).headline(),
        Verdict::reported(lone("C 65"), lone_c / lone_direct),
        Verdict::reported(format!("A libfabric message on its direct path, {unit}"), direct),
    ]
}

/// What gives a program libfabric 2.6, and only its EFA provider.
pub fn environment(is_direct: bool) -> [(&'static str, OsString); 4] {
    let prefix = conda::environment("libfabric", &["rdma-core=65", "libfabric=2.6"]);
    [
        ("LD_LIBRARY_PATH", prefix.join("lib").into()),
        ("FI_PROVIDER", "efa".into()),
        ("FI_EFA_ENABLE_SHM_TRANSFER", "0".into()),
        ("FI_EFA_USE_DATA_PATH_DIRECT", is_direct.to_string().into()),
    ]
}

/// conda-forge has no headers, so it is built with the distribution's, and meets the newer library
/// when it runs.
fn program() -> PathBuf {
    let flags = ["-lfabric", "-Wl,--no-as-needed", "-lefa"];
    flags.into_iter().fold(CProgram::new("benches/libfabric/messages.c"), CProgram::flag).build()
}

/// Runs the program under `tool`. Returns how many messages it sent, and the nanoseconds for one.
fn run(fabric: &str, path: DataPath, room: usize, tool: &[OsString]) -> [f64; 2] {
    let provider = if path == DataPath::Ferrule { Provider::Ferrule } else { Provider::System };
    let sim = Sim::new(Device::Efa).provider(provider).set("yield", "off").witnessed();
    let mut command = sim.launcher("run");
    command.arg("--").args(tool).arg(program()).args([fabric, &room.to_string()]);
    let output = command.envs(environment(path == DataPath::Direct)).succeeds();
    sim.assert_served(&output);
    let numbers = output.stdout.split_whitespace().filter_map(|number| number.parse().ok());
    numbers.collect::<Vec<_>>().try_into().unwrap_or_else(|_| panic!("no figures in\n{output}"))
}
