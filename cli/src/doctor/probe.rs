//! Loads libibverbs as a program would, and reports what it finds.
//!
//! This happens in a child process, so that a provider that crashes becomes a finding.

use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::exchange::{self, Arrival, Link};
use super::verbs;
use crate::sysfs::Sysfs;

/// What libibverbs does in this environment.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The library's file, with links resolved.
    pub libibverbs: PathBuf,
    /// The file that a program linked with `-lefa` gets.
    pub libefa: Option<PathBuf>,
    /// The devices that some provider took.
    pub devices: Vec<Served>,
}

/// A device that has a provider.
#[derive(Serialize, Deserialize)]
pub struct Served {
    /// Its name.
    pub name: String,
    /// The provider's file, with links resolved.
    pub provider: PathBuf,
    /// Why `ibv_open_device` failed, if it did.
    pub open_error: Option<String>,
    /// For each active port, what became of a message between two of its QPs.
    pub messages: Vec<(u8, Arrival)>,
    /// Its `device_caps`, if it is an EFA.
    pub efa_capabilities: Option<u32>,
}

/// Why there is no survey.
#[derive(Serialize, Deserialize)]
pub enum Failure {
    /// libibverbs does not load; this is the loader's message.
    NoLibrary(String),
    /// The child failed, with this message or status.
    Child(String),
}

fn in_a_child<T: DeserializeOwned>(
    launcher: &[&str],
    options: &[&str],
    stdin: Stdio,
) -> Result<T, Failure> {
    let failed = |error: io::Error| Failure::Child(error.to_string());
    let ferrule = env::current_exe().map_err(failed)?;
    let mut child = Command::new(&ferrule);
    if !launcher.is_empty() {
        child.args(launcher).arg("--").arg(&ferrule);
    }
    let output = child.arg("doctor").args(options).stdin(stdin).output().map_err(failed)?;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        let complaints = String::from_utf8_lossy(&output.stderr);
        let last = complaints.lines().last().unwrap_or_default().trim_start_matches("ferrule: ");
        Err(Failure::Child(format!("{last} ({})", output.status).trim_start().into()))
    })
}

/// Runs [`survey`] in a child, which is started through `ferrule LAUNCHER...` if that is given.
pub fn ask(launcher: &[&str]) -> Result<Survey, Failure> {
    in_a_child(launcher, &["--probe"], Stdio::null())
}

/// Runs [`meet`] in a child.
pub fn ask_peer(peer: TcpStream, device: Option<&str>) -> Result<Vec<Link>, Failure> {
    let device = device.map(|name| format!("--device={name}"));
    let options: Vec<_> = ["--probe-peer"].into_iter().chain(device.as_deref()).collect();
    in_a_child(&[], &options, OwnedFd::from(peer).into())
}

fn open_devices() -> Result<Vec<verbs::Device>, Failure> {
    verbs::load(c"libibverbs.so.1").and_then(|()| verbs::devices()).map_err(Failure::NoLibrary)
}

fn active_ports(device: &str) -> Vec<u8> {
    let devices = Sysfs::from_environment().devices();
    let ports = devices.iter().filter(|it| it.name == device).flat_map(|it| it.ports());
    ports.filter(|port| port.is_active()).filter_map(|port| port.number.try_into().ok()).collect()
}

/// Runs the survey in this process.
pub fn survey() -> Result<Survey, Failure> {
    let devices = open_devices()?;
    let incomplete = || Failure::NoLibrary("libibverbs.so.1 lacks the verbs functions".into());
    let libibverbs = verbs::file_of(c"ibv_wc_status_str").ok_or_else(incomplete)?;
    // Only now, because loading a provider registers it and so changes who serves a device.
    let libefa =
        verbs::load(c"libefa.so.1").ok().and_then(|()| verbs::file_of(c"efadv_query_device"));
    let examine = |verbs::Device { name, provider, context }| {
        let messages = context.iter().flat_map(|context| {
            active_ports(&name).into_iter().map(|port| (port, exchange::within(context, port)))
        });
        Served {
            messages: messages.collect(),
            efa_capabilities: context.iter().find_map(|it| it.efa_capabilities().ok()),
            open_error: context.err(),
            name,
            provider,
        }
    };
    Ok(Survey { libibverbs, libefa, devices: devices.into_iter().map(examine).collect() })
}

/// Exchanges messages with the doctor at the other end of standard input, from every device that
/// can send or only from the one named.
pub fn meet(only: Option<&str>) -> Result<Vec<Link>, Failure> {
    let stream = io::stdin().as_fd().try_clone_to_owned();
    let stream = TcpStream::from(stream.map_err(|error| Failure::Child(error.to_string()))?);
    let mut devices = open_devices()?;
    devices.retain(|device| only.is_none_or(|name| name.eq_ignore_ascii_case(&device.name)));
    let qp = |device: verbs::Device| {
        let qp = device.context.ok()?.datagram_qp(*active_ports(&device.name).first()?).ok()?;
        Some((device.name, qp))
    };
    exchange::across(&stream, devices.into_iter().filter_map(qp).collect()).map_err(Failure::Child)
}
