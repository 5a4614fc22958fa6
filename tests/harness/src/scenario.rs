//! Scenarios written in C, as their program lists them. `c/scenario.h` says what each may declare.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::compile::c_files;
use crate::{CProgram, Device, Output, Provider, Release, Run, Sim};

/// Whether a C file in `folder` has `text`.
pub fn mentions(folder: impl AsRef<Path>, text: &str) -> bool {
    c_files(folder).iter().any(|file| has(file, text))
}

fn has(file: &Path, text: &str) -> bool {
    fs::read_to_string(file).expect("read a C source").contains(text)
}

/// The words that keep a file out of programs for older releases, whose headers may not do for it.
pub const NEEDS_NEWEST: &str = r#".release = "newest""#;

/// Builds the scenarios in `folder` that `release` can run.
pub fn program(folder: impl AsRef<Path>, release: Release) -> PathBuf {
    let mut files = c_files(folder);
    files.retain(|file| release == Release::NEWEST || !has(file, NEEDS_NEWEST));
    CProgram::of(files).kit().flag("-lrdmacm").release(release).build()
}

/// A line of a program's `--list`.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The argument that runs it.
    pub name: String,
    /// The program that has it.
    pub program: PathBuf,
    declared: BTreeMap<String, String>,
}

impl Scenario {
    /// The scenarios of `program`, but for those that are only a part of a test in Rust.
    pub fn list(program: &Path) -> Vec<Self> {
        let mut command = Command::new(program);
        let listing = command.arg("--list").env_remove("LD_LIBRARY_PATH").succeeds().stdout;
        let parse = |line: &str| {
            let mut fields = line.split('\t');
            let name = fields.next().expect("a name").to_owned();
            let pairs = fields.map(|field| field.split_once('=').expect("KEY=VALUE"));
            let declared = pairs.map(|(key, value)| (key.into(), value.into())).collect();
            Self { name, program: program.into(), declared }
        };
        listing.lines().map(parse).filter(|scenario| scenario.get("manual").is_none()).collect()
    }

    /// What it declares for `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.declared.get(key).map(String::as_str)
    }

    /// The kinds of device that it is for.
    pub fn devices(&self) -> Vec<Device> {
        self.chosen("devices", &Device::ALL, Device::kind)
    }

    /// The providers that it is for.
    pub fn providers(&self) -> Vec<Provider> {
        self.chosen("providers", &Provider::BOTH, Provider::name)
    }

    /// A misspelt word must not turn a scenario off.
    fn chosen<T: Copy>(&self, key: &str, all: &[T], name: fn(T) -> &'static str) -> Vec<T> {
        let find = |word| match all.iter().find(|&&each| name(each) == word) {
            Some(&found) => found,
            None => panic!("{} has {word:?} among its {key}, which is unknown", self.name),
        };
        self.get(key).map_or_else(|| all.to_vec(), |words| words.split(' ').map(find).collect())
    }

    /// Whether a real device can run it, if that has the given `--set` values.
    pub fn needs_only(&self, settings: &[&str]) -> bool {
        let mut needed = self.options().filter(|word| word.contains('='));
        let is_simulated = self.get("kernel") == Some("none") || self.get("fault").is_some();
        !is_simulated && needed.all(|setting| settings.contains(&setting))
    }

    fn options(&self) -> impl Iterator<Item = &str> {
        self.get("options").unwrap_or_default().split_whitespace()
    }

    /// Runs it on `sim`, with the options that it declares and `ferrule` in `$FERRULE`.
    pub fn command(&self, sim: &Sim) -> Command {
        let mut command = sim.launcher("run");
        command.args(self.options()).args(self.get("fault").map(|rule| format!("--fault={rule}")));
        let ferrule = command.get_program().to_owned();
        command.env("FERRULE", ferrule).arg("--").arg(&self.program).arg(&self.name);
        command
    }

    /// How the C provider of `release` fails it, if it does.
    pub fn c_failure(&self, release: Release) -> Option<&str> {
        let is_fixed = |since: &str| release.number() >= since.parse().expect("a release's number");
        self.get("c_fails").filter(|_| !self.get("c_fixed").is_some_and(is_fixed))
    }

    /// Asserts that a run with `provider` on `release` ended as the scenario declares.
    #[track_caller]
    pub fn judge(&self, output: Output, provider: Provider, release: Release) {
        let may_be_fixed = || self.get("c_fixed").is_some() && release.has_backports();
        let failure = self.c_failure(release).filter(|_| provider == Provider::System);
        let Some(failure) = failure.filter(|_| !(output.status.success() && may_be_fixed())) else {
            output.success().says(self.get("says").unwrap_or_default());
            return;
        };
        let is_shown = match failure {
            "SIGSEGV" => output.status.signal() == Some(Signal::SEGV.as_raw()),
            "SIGFPE" => output.status.signal() == Some(Signal::FPE.as_raw()),
            words => output.status.code() == Some(1) && output.stderr.contains(words),
        };
        let number = release.number();
        assert!(is_shown, "release {number}'s C provider should fail with {failure:?}\n{output}");
    }
}
