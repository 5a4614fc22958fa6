//! The device models, and the one table of the kinds of device.
//!
//! A model stands in for a kernel driver and its adapters. To add one, give it a folder here with a
//! `build` that returns its [`Driver`], and a row in [`KINDS`].

pub mod efa;
#[cfg(test)]
mod fuzz;
mod rdmavt;
mod rxe;

use ferrule_abi::rdmavt::Driver::{Hfi1, Qib};

use crate::base::fault::{Faults, Hooks, Rule, RuleError};
use crate::base::settings::{Setting, Settings};
use crate::kernel::driver::Driver;

/// Every device of a fabric, or a message for the user.
type Built = Result<Box<dyn Driver>, String>;

/// A kind of simulated device.
#[derive(Debug)]
pub struct Kind {
    /// The word after `--sim`.
    pub name: &'static str,
    /// A device's name is this and its index.
    prefix: &'static str,
    /// Its provider's name as a libibverbs plugin.
    pub plugin: &'static str,
    /// Its provider's file.
    pub library: &'static str,
    /// The keys that it adds to `--set`.
    pub keys: &'static [Setting],
    /// Makes one device for each of the hooks.
    build: fn(&Settings, Vec<Hooks>) -> Built,
}

impl Kind {
    /// Its provider's name in libibverbs' `.driver` files.
    pub fn provider(&self) -> &'static str {
        self.plugin.trim_start_matches("lib")
    }
}

/// Every kind.
pub const KINDS: &[Kind] = &[
    Kind {
        name: "efa",
        prefix: "efa_",
        plugin: "libefa",
        library: "libefa.so.1",
        keys: efa::profile::SETTINGS,
        build: efa::build,
    },
    Kind {
        name: "hfi1",
        prefix: "hfi1_",
        plugin: "libhfi1verbs",
        library: "libferrule-hfi1verbs.so",
        keys: &[],
        build: |settings, hooks| Ok(rdmavt::build(Hfi1, settings, hooks)),
    },
    Kind {
        name: "qib",
        prefix: "qib",
        plugin: "libipathverbs",
        library: "libipathverbs.so",
        keys: &[],
        build: |settings, hooks| Ok(rdmavt::build(Qib, settings, hooks)),
    },
    Kind {
        name: "rxe",
        prefix: "rxe",
        plugin: "librxe",
        library: "libferrule-rxe.so",
        keys: rxe::SETTINGS,
        build: |settings, hooks| Ok(rxe::build(settings, hooks)),
    },
];

/// The kinds' names as a sentence lists them, with `conjunction` before the last.
pub fn list(conjunction: &str) -> String {
    let names: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
    let (others, last) = names.split_at(names.len() - 1);
    format!("{} {conjunction} {}", others.join(", "), last[0])
}

fn find(word: &str) -> Result<&'static Kind, String> {
    let kind = KINDS.iter().find(|kind| kind.name.eq_ignore_ascii_case(word.trim()));
    kind.ok_or_else(|| format!("--sim {word:?}: the kinds of device are {}", list("and")))
}

/// Checks the values of `--sim`, `--devices` and `--set`. The error is a message for the user.
pub fn settings(
    kind: &str,
    devices: Option<u16>,
    assignments: &[impl AsRef<str>],
) -> Result<Settings, String> {
    let kind = find(kind)?;
    Settings::parse((kind.name, kind.prefix), kind.keys, devices, assignments)
}

/// Builds the devices that `settings` describes.
pub fn build(settings: &Settings, faults: &Faults) -> Built {
    let hooks = settings.device_names().iter().map(|name| faults.device(name)).collect();
    (find(&settings.kind)?.build)(settings, hooks)
}

/// Reads a fault rule, which may name a status of any model that has its own.
pub fn parse_rule(text: &str) -> Result<Rule, RuleError> {
    Rule::parse(text, |word| {
        let mut statuses = ferrule_abi::efa::status::ALL.iter();
        statuses.find(|status| status.name.eq_ignore_ascii_case(word)).map(|status| status.code)
    })
}
