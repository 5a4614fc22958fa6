//! What the tests of the tools share: a program that follows a script, and readers of JSON output.

use std::path::PathBuf;
use std::process::Command;

use crate::{CProgram, Output, Run, Sim, debian};
use serde_json::Value;

/// The step that prints the counters.
pub const STAT: &str = "sh $FERRULE stat --json";

/// The program `c/steps.c`.
pub fn steps_program() -> PathBuf {
    CProgram::new("tests/harness/programs/steps.c").kit().build()
}

/// Completes a `ferrule run` or `ferrule trace` with `c/steps.c` and a script for it: the kind of
/// QP and then the steps, separated by semicolons. Shell steps find `ferrule` in `$FERRULE`.
pub fn with_steps(sim: &Sim, mut launcher: Command, script: &str) -> Command {
    let ferrule = launcher.get_program().to_owned();
    launcher.env("FERRULE", ferrule).arg("--").arg(sim.readable(&steps_program()));
    launcher.args(script.split(';').map(str::trim));
    launcher
}

/// Runs a script, which must succeed, and returns what it printed.
#[track_caller]
pub fn run_steps(sim: &Sim, script: &str) -> Lines {
    Lines::parse(&with_steps(sim, sim.launcher("run"), script).succeeds().stdout)
}

/// `ferrule trace` with JSON on stderr.
pub fn json_tracer(sim: &Sim) -> Command {
    let mut launcher = sim.launcher("trace");
    launcher.args(["--format", "json"]);
    launcher
}

/// Traces a script, which must succeed, and returns what it printed and the trace.
#[track_caller]
pub fn trace_steps(sim: &Sim, script: &str) -> (Lines, Lines) {
    let Output { stdout, stderr, .. } = with_steps(sim, json_tracer(sim), script).succeeds();
    (Lines::parse(&stdout), Lines::parse(&stderr))
}

/// The JSON objects in some output.
#[derive(Debug)]
pub struct Lines(pub Vec<Value>);

impl Lines {
    /// Takes each line that starts an object, with the rest of that object.
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let starts =
            text.match_indices('{').filter(|&(at, _)| at == 0 || text[..at].ends_with('\n'));
        let object = |(at, _)| serde_json::Deserializer::from_str(&text[at..]).into_iter().next();
        Self(starts.filter_map(object).map(|value| value.expect("valid JSON")).collect())
    }

    /// The objects that have `key`.
    pub fn with(&self, key: &str) -> Vec<&Value> {
        self.0.iter().filter(|line| line.get(key).is_some()).collect()
    }

    /// The number `field` of each object that has `key`.
    pub fn numbers(&self, key: &str, field: &str) -> Vec<u64> {
        self.with(key).iter().map(|line| number(&line[field])).collect()
    }

    /// A trace's events of one kind.
    pub fn events(&self, name: &str) -> Vec<&Value> {
        self.0.iter().filter(|line| line["event"] == name).collect()
    }

    /// A trace's summary, which must be its last line.
    #[track_caller]
    pub fn summary(&self) -> &Value {
        self.0
            .last()
            .filter(|line| line["event"] == "summary")
            .expect("a trace ends with a summary")
    }

    /// The one row of a trace's summary for `operation`.
    #[track_caller]
    pub fn row(&self, operation: &str) -> &Value {
        let rows = self.summary()["qps"].as_array().expect("a list of rows");
        match rows.iter().filter(|row| row["operation"] == operation).collect::<Vec<_>>()[..] {
            [row] => row,
            _ => panic!("expected one row for {operation} in {rows:#?}"),
        }
    }

    /// A counter in each reading of `ferrule stat`. `path` starts at the list of devices.
    pub fn counter(&self, path: &str) -> Vec<u64> {
        let find = |reading: &&Value| match reading["devices"].pointer(path) {
            Some(value) => number(value),
            None => panic!("there is no {path} in {reading:#}"),
        };
        self.with("devices").iter().map(find).collect()
    }
}

/// A value that must be a whole number.
#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Asserts that Prometheus' own checker has no complaint about `metrics`.
#[track_caller]
pub fn assert_promtool_accepts(metrics: &str) {
    let file = tempfile::NamedTempFile::new().expect("create a file");
    std::fs::write(&file, metrics).expect("write the metrics");
    let mut check = Command::new("sh");
    check.args(["-c", r#""$0" check metrics < "$1""#]).arg(debian::program("promtool"));
    check.arg(file.path()).succeeds();
}
