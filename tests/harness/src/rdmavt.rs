//! The scenario program of `c/`, and what it prints on the real rdmavt.
//!
//! The files in `transcripts/` are recorded from the kernel, never from the simulator.
//! `system-hfi1.txt` has every scenario, and each other file only those in which its device or
//! provider makes a difference. The guest test and the simulator's test both compare with them.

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

    /// What the kernel gave.
    pub fn recorded(device: Device, provider: Provider) -> Self {
        Self::from_layers(&layers(device, provider))
    }

    fn from_layers(files: &[PathBuf]) -> Self {
        let read = |file| Self::parse(&fs::read_to_string(file).expect("read a transcript")).0;
        Self(files.iter().flat_map(read).collect())
    }

    /// Stores a transcript from the kernel. Record the C provider before ours, and hfi1 before qib.
    pub fn record(&self, device: Device, provider: Provider) {
        let mut files = layers(device, provider);
        let own = files.pop().expect("a transcript has a file");
        let below = Self::from_layers(&files);
        let mut text = String::new();
        for (name, lines) in self.0.iter().filter(|&(name, new)| below.0.get(name) != Some(new)) {
            writeln!(text, "== {name}\n{lines}").expect("write to a string");
        }
        fs::write(own, text).expect("write a transcript");
    }

    /// Panics, showing each scenario that differs, unless this is what the kernel gave.
    #[track_caller]
    pub fn assert_is_recorded(&self, device: Device, provider: Provider) {
        let recorded = Self::recorded(device, provider);
        let mut report = String::new();
        let new = self.0.keys().filter(|name| !recorded.0.contains_key(*name));
        for name in recorded.0.keys().chain(new) {
            let [want, got] = [&recorded, self].map(|it| it.0.get(name).map_or("(none)", |s| s));
            if want != got {
                writeln!(report, "== {name}\n-- recorded\n{want}\n-- now\n{got}").expect("write");
            }
        }
        assert!(report.is_empty(), "{device:?} with the {provider:?} provider differs\n{report}");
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
