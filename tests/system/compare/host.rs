//! The host's devices, and proof that each provider really gets them.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ferrule_harness::{Device, Provider, Run, ferrule, witness};

/// A device that both providers can serve.
pub struct Adapter {
    pub name: String,
    pub kind: Device,
    /// The files of its two providers.
    pub system: PathBuf,
    pub ferrule: PathBuf,
}

/// `program` on the host's devices, served by `provider`.
pub fn command(provider: Provider, program: impl AsRef<OsStr>) -> Command {
    let mut command = ferrule(&format!("run --provider {} --", provider.name()));
    command.arg(program);
    command
}

/// The scenario program that `build` compiles, unless `variable` names it. A guest is given it that
/// way, because the compiler is too slow under emulation.
pub fn scenario_program(variable: &str, build: impl FnOnce() -> PathBuf) -> PathBuf {
    env::var_os(variable).map_or_else(build, PathBuf::from)
}

/// The file that serves each device when `provider` is asked for.
fn owners(provider: Provider) -> BTreeMap<String, PathBuf> {
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    preload.push(":");
    preload.push(witness::library());
    let output = command(provider, "ibv_devices").env("LD_PRELOAD", preload).finishes();
    let reports =
        output.stderr.lines().filter_map(|line| line.strip_prefix("witness: ")?.split_once(' '));
    let resolve = |file| fs::canonicalize(file).expect("find a loaded library");
    reports.map(|(device, file)| (device.to_owned(), resolve(file))).collect()
}

/// The devices of the kinds that ferrule serves, of which there must be one.
pub fn adapters() -> Result<Vec<Adapter>, String> {
    let [theirs, mut ours] = Provider::BOTH.map(owners);
    let mut adapters = Vec::new();
    for (name, system) in theirs {
        let file = system.file_name().unwrap_or_default().to_string_lossy();
        let is_named = |kind: &Device| file.starts_with(&format!("lib{}", kind.plugin()));
        let Some(kind) = Device::ALL.into_iter().find(is_named) else { continue };
        let Some(ferrule) = ours.remove(&name).filter(|ferrule| *ferrule != system) else {
            return Err(format!(
                "ferrule's provider does not take {name}; `build/bin/ferrule run -- build/bin/ferrule doctor` says why"
            ));
        };
        adapters.push(Adapter { name, kind, system, ferrule });
    }
    if adapters.is_empty() {
        return Err("the C providers find no EFA, Omni-Path, TrueScale or Soft-RoCE device here; \
                    `build/bin/ferrule doctor` says why"
            .into());
    }
    Ok(adapters)
}
