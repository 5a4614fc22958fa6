//! The scenario program of `c/`, and what it prints on the real rdmavt.
//!
//! The files in `transcripts/` are layers, each with the scenarios in which its device or provider
//! makes a difference. The C provider's are recorded from the kernel. Ours are never recorded: they
//! are written from the manual, which each scenario quotes on a line that starts with `# `.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use crate::{CProgram, Device, Provider, paths};

/// Builds the scenario program.
pub fn program() -> PathBuf {
    let program = CProgram::folder("tests/suite/rdmavt/c").source("tests/harness/c/rig/tap.c");
    program.flag("-rdynamic").build()
}

/// The lines that each scenario printed.
#[derive(Debug, Default)]
pub struct Transcript(BTreeMap<String, String>);

impl Transcript {
    /// Splits the program's output at its headings.
    pub fn parse(output: &str) -> Self {
        let output = format!("\n{output}");
        let scenarios = output.split("\n== ").skip(1).map(|section| {
            let (name, lines) = section.split_once('\n').unwrap_or((section, ""));
            (name.to_owned(), lines.trim_end().to_owned())
        });
        Self(scenarios.collect())
    }

    /// Each scenario's lines, by its name.
    pub fn scenarios(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    /// What `provider` must print on `device`.
    pub fn expected(device: Device, provider: Provider) -> Self {
        Self::read(&layers(device, provider), |line| !line.starts_with("# "))
    }

    /// The manual's words for each way in which our provider differs on `device`.
    pub fn quotations(device: Device) -> Self {
        let is_kept = |line: &str| line.starts_with("# ") || line.starts_with("== ");
        Self::read(&layers(device, Provider::Ferrule), is_kept)
    }

    fn read(files: &[PathBuf], is_kept: fn(&str) -> bool) -> Self {
        let read = |file| {
            let text = fs::read_to_string(file).expect("read a transcript");
            Self::parse(&String::from_iter(text.split_inclusive('\n').filter(|it| is_kept(it)))).0
        };
        Self(files.iter().flat_map(read).collect())
    }

    /// Stores what the C provider printed on the kernel. Record hfi1 before qib.
    pub fn record(&self, device: Device) {
        let mut files = layers(device, Provider::System);
        let own = files.pop().expect("a transcript has a file");
        let below = Self::read(&files, |_| true);
        let mut text = String::new();
        for (name, lines) in self.0.iter().filter(|&(name, new)| below.0.get(name) != Some(new)) {
            writeln!(text, "== {name}\n{lines}").expect("write to a string");
        }
        fs::write(own, text).expect("write a transcript");
    }

    /// Panics, showing each scenario that differs, unless this is what is expected.
    #[track_caller]
    pub fn assert_is_expected(&self, device: Device, provider: Provider) {
        let report = self.differences(&Self::expected(device, provider));
        assert!(report.is_empty(), "{device:?} with the {provider:?} provider differs\n{report}");
    }

    /// Both versions of each scenario that is not as `expected` has it.
    pub fn differences(&self, expected: &Self) -> String {
        let mut report = String::new();
        let new = self.0.keys().filter(|name| !expected.0.contains_key(*name));
        for name in expected.0.keys().chain(new) {
            let [want, got] = [expected, self].map(|it| it.0.get(name).map_or("(none)", |s| s));
            if want != got {
                writeln!(report, "== {name}\n-- expected\n{want}\n-- now\n{got}").expect("write");
            }
        }
        report
    }
}

/// The files that make up a transcript. Later ones override earlier ones.
fn layers(device: Device, provider: Provider) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for each_provider in
        Provider::BOTH.into_iter().filter(|&it| it == Provider::System || it == provider)
    {
        for each_device in
            Device::RDMAVT.into_iter().filter(|&it| it == Device::Hfi1 || it == device)
        {
            let name = format!("{}-{}.txt", each_provider.name(), each_device.kind());
            files.push(paths::repository().join("tests/suite/rdmavt/transcripts").join(name));
        }
    }
    files
}
