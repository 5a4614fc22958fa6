//! Checks of each device that the kernel offers: its node, its provider and its ports.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use super::libraries::{Layout, PROVIDER_PACKAGE, is_ours};
use super::probe::Survey;
use super::{Check, Finding};
use crate::sysfs::{Device, Sysfs};

const CHECK: Check = Check("device");

/// The provider that takes devices of a kernel driver.
fn provider_for(driver: &str) -> &str {
    match driver {
        "hfi1" => "hfi1verbs",
        "qib" | "ib_qib" => "ipathverbs",
        _ => driver.strip_suffix("_core").unwrap_or(driver),
    }
}

fn node_problem(name: &str, node: &Path) -> Option<Finding> {
    let error = File::options().read(true).write(true).open(node).err()?;
    let node = node.display();
    let remedy = match error.kind() {
        ErrorKind::NotFound => {
            format!(
                "Give a container the node with `--device {node}`. On a host, run `udevadm trigger`."
            )
        }
        _ => format!(
            "Run `chmod a+rw {node}`, as rdma-core's udev rules do, or allow the device in the container."
        ),
    };
    Some(CHECK.error(format!("{name}: cannot open {node}: {error}"), remedy))
}

fn missing_provider(device: &Device, survey: &Survey) -> Finding {
    let layout = Layout::of(&survey.libibverbs);
    let piece = layout.zip(device.driver()).map(|(layout, driver)| {
        let provider = provider_for(&driver);
        let plugin = layout.plugin(provider);
        if !layout.has_plugin(provider) {
            format!("{} is missing", plugin.display())
        } else if layout.drivers().iter().all(|(_, name)| name != provider) {
            format!("no file in {} says \"driver {provider}\"", layout.config.display())
        } else {
            format!("{} does not load, or declined the device", plugin.display())
        }
    });
    let piece = piece.unwrap_or_else(|| "none of the installed ones took it".into());
    CHECK.error(
        format!("{} has no provider: {piece}", device.name),
        format!("Install {PROVIDER_PACKAGE} in the release of libibverbs, or use `ferrule run`."),
    )
}

fn service(device: &Device, survey: &Survey) -> Finding {
    let name = &device.name;
    let Some(served) = survey.devices.iter().find(|served| served.name == *name) else {
        return missing_provider(device, survey);
    };
    let whose = if is_ours(&served.provider) { "ferrule's provider" } else { "the C provider" };
    let provider = format!("{whose}, {}", served.provider.display());
    match &served.open_error {
        None => CHECK.ok(format!("{name} opens, and is served by {provider}")),
        Some(error) => CHECK.error(
            format!("{name} does not open with {provider}: {error}"),
            "Read dmesg, and run ibv_devinfo with VERBS_LOG_LEVEL=1. Other devices are not affected.",
        ),
    }
}

fn inactive_ports(device: &Device) -> impl Iterator<Item = Finding> {
    device.ports().into_iter().filter(|port| port.state != "ACTIVE").map(|port| {
        Check("port").warning(
            format!("{} port {} is {}", device.name, port.number, port.state),
            "Check the cable and the subnet manager. On the simulator, run `ferrule fault link up`.",
        )
    })
}

/// Checks every device. Without a survey, only what needs no libibverbs is checked.
pub fn check(survey: Option<&Survey>) -> Vec<Finding> {
    let sysfs = Sysfs::from_environment();
    let mut findings = Vec::new();
    for device in sysfs.devices() {
        findings.extend(match sysfs.node_of(&device) {
            Some(node) => {
                node_problem(&device.name, &node).or_else(|| Some(service(&device, survey?)))
            }
            None => Some(CHECK.error(
                format!("{} has no interface for user programs", device.name),
                "Run `modprobe ib_uverbs`.",
            )),
        });
        findings.extend(inactive_ports(&device));
    }
    if sysfs.devices().is_empty() {
        findings.push(CHECK.error(
            "the kernel offers no RDMA device",
            "Load the adapter's driver with modprobe, or simulate one: `ferrule run --sim efa -- COMMAND`.",
        ));
    }
    findings
}
