//! `make compare-providers`: runs the scenarios that the simulator is held to on this host's own
//! devices, with the C provider and with ours, and reports every difference.

mod efa;
mod host;
mod rdmavt;
mod report;

use std::env;
use std::process::ExitCode;

use ferrule_harness::{Device, Provider, Release, Run};

use crate::host::Adapter;
use crate::report::{Comparison, Report};

const USAGE: &str = "\
usage: make compare-providers [COMPARE='[--newest] [PREFIX...]']

  --newest  On EFA, compare with rdma-core 65 from conda-forge, and add the scenarios that need it
  PREFIX    Run only the scenarios whose names start so

The status is 0 if every difference is a known one, 1 if not, and 2 if nothing could be compared.";

/// Which scenarios to run.
struct Choice {
    release: Release,
    prefixes: Vec<String>,
}

impl Choice {
    fn parse() -> Result<Self, String> {
        let (options, prefixes): (Vec<_>, Vec<_>) =
            env::args().skip(1).partition(|word| word.starts_with('-'));
        if options.iter().any(|option| option != "--newest") {
            return Err(USAGE.into());
        }
        let release = if options.is_empty() { Release::System } else { Release::NEWEST };
        Ok(Self { release, prefixes })
    }

    fn includes(&self, scenario: &str) -> bool {
        let starts = |prefix: &String| scenario.starts_with(&prefix.to_ascii_lowercase());
        self.prefixes.is_empty() || self.prefixes.iter().any(starts)
    }
}

fn describe(adapter: &Adapter) -> Comparison {
    let [system, ferrule] = Provider::BOTH.map(|provider| {
        let mut devinfo = host::command(provider, "ibv_devinfo");
        report::outcome(&devinfo.args(["-v", "-d", &adapter.name]).finishes())
    });
    Comparison { scenario: "description".into(), system, ferrule, expected: None }
}

fn compare() -> Result<Report, String> {
    let choice = Choice::parse()?;
    let adapters = host::adapters()?;
    let mut report = Report::default();
    let last_efa = adapters.iter().rposition(|adapter| adapter.kind == Device::Efa);
    for (index, adapter) in adapters.iter().enumerate() {
        let Adapter { name, system, ferrule, .. } = adapter;
        println!("{name}: {} beside {}", system.display(), ferrule.display());
        if choice.includes("description") {
            report.add(&describe(adapter));
        }
        if adapter.kind != Device::Efa {
            rdmavt::compare(adapter, &choice, &mut report);
        } else if Some(index) == last_efa {
            // These scenarios choose their own devices: the first and the last.
            efa::compare(&choice, &mut report);
        }
    }
    if report.is_empty() {
        return Err(format!("no scenario starts with {}", choice.prefixes.join(" or ")));
    }
    Ok(report)
}

fn main() -> ExitCode {
    match compare() {
        Ok(report) => {
            println!("\n{report}");
            ExitCode::from(u8::from(report.has_news()))
        }
        Err(message) => {
            eprintln!("{message}");
            ExitCode::from(2)
        }
    }
}
