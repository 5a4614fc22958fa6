//! One running copy of the C program: a provider on an adapter, perhaps under a tool.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use ferrule_harness::rig::Subject;

use crate::case::{Adapter, Case};

const TIME_TO_EMPTY_THE_TRACE: Duration = Duration::from_millis(50);

/// What the program itself saw of a case. All but `calls` is for one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reply {
    pub calls: f64,
    /// Of the median round.
    pub nanoseconds: f64,
    pub allocations: f64,
    pub system_calls: f64,
    pub heap_bytes: f64,
    pub mapped_bytes: f64,
}

pub struct Worker {
    child: Child,
    replies: BufReader<ChildStdout>,
    subject: Subject,
}

impl Worker {
    /// Starts `program` under `tool`, which is a command line or nothing.
    pub fn start(subject: Subject, adapter: Adapter, tool: &[OsString], program: &Path) -> Self {
        let traced = adapter == Adapter::EfaTraced;
        let sim = subject.sim(adapter.device(), adapter.settings());
        let mut launcher = sim.launcher(if traced { "trace" } else { "run" });
        if traced {
            // A small buffer is past its first lap, with its page faults, after a few turns.
            launcher.args(["-o", "/dev/null", "--buffer", "8192"]).stderr(Stdio::piped());
        }
        launcher.arg("--").args(tool).arg(program);
        Self::from_command(subject, launcher)
    }

    /// Starts a `ferrule` command that runs the program.
    pub fn from_command(subject: Subject, launcher: Command) -> Self {
        let mut command = subject.prepare(launcher);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let replies = BufReader::new(child.stdout.take().expect("a pipe"));
        Self { child, replies, subject }
    }

    pub fn run(&mut self, case: &Case, rounds: u32) -> Reply {
        let requests = self.child.stdin.as_mut().expect("a pipe");
        let mut line = String::new();
        let exchange = requests
            .write_all(case.request(rounds).as_bytes())
            .and_then(|()| self.replies.read_line(&mut line));
        if case.adapter == Adapter::EfaTraced {
            sleep(TIME_TO_EMPTY_THE_TRACE);
        }
        let numbers: Vec<f64> = line.split_whitespace().filter_map(|n| n.parse().ok()).collect();
        let (Ok(_), &[calls, nanoseconds, allocations, system_calls, heap, mapped]) =
            (exchange, &numbers[..])
        else {
            panic!("{} failed in {:?}; its message is above", self.subject, case.name);
        };
        Reply {
            calls,
            nanoseconds,
            allocations: allocations / calls,
            system_calls: system_calls / calls,
            heap_bytes: heap / calls,
            mapped_bytes: mapped / calls,
        }
    }
}

impl Drop for Worker {
    /// The program ends with its input, and its tool then finishes its files.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        // Only a trace's summary is captured. A lost event costs less than a recorded one.
        let summary = self.child.stderr.take().and_then(|pipe| io::read_to_string(pipe).ok());
        if let Some(summary) = summary.filter(|summary| !summary.contains("Lost events: 0")) {
            eprintln!("The cost of tracing is understated:\n{summary}");
        }
        self.child.wait().ok();
    }
}
