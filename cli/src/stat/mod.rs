//! `ferrule stat`: the counters of real and simulated devices.
//!
//! Both kinds are read by the same code: from sysfs, and the regions' counters over RDMA netlink.

mod netlink;
mod prometheus;
mod tables;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use ferrule_protocol::client::Connection;
use ferrule_protocol::control::Request;
use serde::Serialize;

use self::netlink::{Region, Regions};
use crate::Result;
use crate::fabric::{FabricArg, ask};
use crate::sysfs::{self, Counters, Sysfs};

const FORMAT_VERSION: u32 = 1;

const EXAMPLES: &str = "\
Examples:
  ferrule stat                               The real devices' counters
  ferrule stat --watch efa_0                 One device, with rates, every second
  ferrule stat --fabric hfi1                 The devices of `ferrule run --sim hfi1`
  ferrule stat --prometheus > rdma.prom      For node_exporter's textfile collector";

/// Show the devices' counters
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct StatArgs {
    /// The devices to show; all of them if none is named
    device: Vec<String>,
    #[command(flatten)]
    fabric: FabricArg,
    /// Print JSON, one line for each reading
    #[arg(long, conflicts_with = "prometheus")]
    json: bool,
    /// Print Prometheus' text format
    #[arg(long)]
    prometheus: bool,
    /// Keep reading, and add each counter's rate to the table
    #[arg(long, short)]
    watch: bool,
    /// The time between readings
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval, requires = "watch")]
    interval: Duration,
    /// Stop after this many readings
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), requires = "watch")]
    count: Option<u64>,
    /// Leave counters that are zero out of the table
    #[arg(long, short = 'z', conflicts_with_all = ["json", "prometheus"])]
    nonzero: bool,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.01 to 86400")
}

/// One reading of everything.
#[derive(Serialize)]
struct Reading {
    version: u32,
    /// Seconds since the first reading.
    elapsed: f64,
    devices: Vec<Device>,
}

#[derive(Serialize)]
struct Device {
    name: String,
    driver: Option<String>,
    hw_counters: Counters,
    ports: Vec<Port>,
    regions: Vec<Region>,
}

#[derive(Serialize)]
struct Port {
    port: u32,
    state: String,
    state_id: u32,
    hw_counters: Counters,
    counters: Counters,
}

fn read_device(device: &sysfs::Device, regions: &mut Regions) -> Device {
    let port = |port: sysfs::Port| Port {
        port: port.number,
        state_id: port.state_id,
        hw_counters: port.hw_counters(),
        counters: port.counters(),
        state: port.state,
    };
    Device {
        name: device.name.clone(),
        driver: device.driver(),
        hw_counters: device.hw_counters(),
        ports: device.ports().into_iter().map(port).collect(),
        regions: regions.remove(&device.name).unwrap_or_default(),
    }
}

fn read(mut fabric: Option<&mut Connection>, wanted: &[String]) -> Result<Vec<Device>> {
    let sysfs = match &mut fabric {
        Some(fabric) => ask(fabric, &Request::Refresh).map(|()| Sysfs(fabric.sysfs()))?,
        None => Sysfs::from_environment(),
    };
    let mut regions = netlink::regions(fabric.map(|it| it.folder())).unwrap_or_else(|error| {
        eprintln!("ferrule: the regions' counters are left out, as netlink refused them: {error}");
        Regions::new()
    });
    let mut devices = sysfs.devices();
    let names: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
    if let Some(name) =
        wanted.iter().find(|name| !names.iter().any(|it| it.eq_ignore_ascii_case(name)))
    {
        let present = if names.is_empty() { "none".into() } else { names.join(", ") };
        return Err(format!("there is no device {name:?}; the devices are: {present}").into());
    }
    devices.retain(|it| {
        wanted.is_empty() || wanted.iter().any(|name| name.eq_ignore_ascii_case(&it.name))
    });
    Ok(devices.iter().map(|device| read_device(device, &mut regions)).collect())
}

fn render(args: &StatArgs, reading: &Reading, previous: Option<&Reading>) -> Result<String> {
    if args.json {
        return Ok(serde_json::to_string(reading)? + "\n");
    }
    if args.prometheus {
        return Ok(prometheus::render(&reading.devices));
    }
    if reading.devices.is_empty() {
        return Err("this host has no RDMA device; for simulated ones, add --fabric NAME".into());
    }
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
    let separator = match (args.watch, io::stdout().is_terminal()) {
        (true, true) => CLEAR_SCREEN,
        (true, false) if previous.is_some() => "\n",
        _ => "",
    };
    Ok(separator.to_owned() + &tables::render(reading, previous, args.nonzero))
}

/// Prints one reading, or keeps printing them.
pub fn run(args: &StatArgs) -> Result<()> {
    let mut fabric = args.fabric.connect_if_chosen()?;
    let readings = if args.watch { args.count.unwrap_or(u64::MAX) } else { 1 };
    let (mut start, mut previous) = (None, None);
    for _ in 0..readings {
        if previous.is_some() {
            std::thread::sleep(args.interval);
        }
        let devices = read(fabric.as_mut(), &args.device)?;
        let now = Instant::now();
        let elapsed = (now - *start.get_or_insert(now)).as_secs_f64();
        let reading = Reading { version: FORMAT_VERSION, elapsed, devices };
        io::stdout().write_all(render(args, &reading, previous.as_ref())?.as_bytes())?;
        previous = Some(reading);
    }
    Ok(())
}
