//! Checks of each device that the kernel offers: its node, its provider, its ports and its features.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use ferrule_sim::models::KINDS;

use super::exchange::Arrival;
use super::finding::{Check, Finding};
use super::libraries::{Layout, PROVIDER_PACKAGE, is_ours};
use super::probe::{Served, Survey};
use crate::sysfs::{Device, Sysfs};

const CHECK: Check = Check("device");

/// The bits of `efadv_device_attr.device_caps`, from the lowest.
const EFA_FEATURES: [&str; 7] = [
    "RDMA read",
    "RNR retry",
    "source GIDs",
    "RDMA write",
    "unsolicited write receives",
    "CQs in a dmabuf",
    "completion counters",
];

/// The provider that takes devices of a kernel driver.
fn provider_for(driver: &str) -> &str {
    let kind = KINDS.iter().find(|kind| kind.name == driver.trim_start_matches("ib_"));
    kind.map_or(driver.trim_end_matches("_core"), |kind| kind.provider())
}

fn node_problem(name: &str, node: &Path) -> Option<Finding> {
    let error = File::options().read(true).write(true).open(node).err()?;
    let node = node.display();
    let remedy = match error.kind() {
        ErrorKind::NotFound => format!(
            "Give a container the node with `--device {node}`. On a host, run `udevadm trigger`."
        ),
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

/// A port that is down is an error only if no other is up.
fn inactive_ports(device: &Device, any_is_active: bool) -> impl Iterator<Item = Finding> {
    let finding = if any_is_active { Check::warning } else { Check::error };
    device.ports().into_iter().filter(|port| !port.is_active()).map(move |port| {
        finding(
            Check("port"),
            format!("{} port {} is {}", device.name, port.number, port.state),
            "Check the cable and the subnet manager. On the simulator, run `ferrule fault link up`.",
        )
    })
}

fn messages(served: &Served) -> impl Iterator<Item = Finding> {
    const CHECK: Check = Check("message");
    served.messages.iter().map(|(port, arrival)| {
        let between = format!("between two QPs of {} port {port}", served.name);
        match arrival {
            Arrival::Arrived => CHECK.ok(format!("a message passes {between}")),
            Arrival::Silence => CHECK.error(
                format!("messages {between} are sent, but never arrive"),
                "Read dmesg, and see which counters rise in `ferrule stat --watch`. On AWS, the security group must allow all traffic to and from itself.",
            ),
            Arrival::Failed(why) => CHECK.error(
                format!("no message passes {between}: {why}"),
                "Run `ferrule explain` on this line, or `VERBS_LOG_LEVEL=1 ferrule run -- ibv_ud_pingpong`.",
            ),
        }
    })
}

fn efa_features(served: &Served) -> Option<Finding> {
    let capabilities = served.efa_capabilities?;
    let names = |has: bool| {
        let bits = (0..).zip(EFA_FEATURES).filter(|(bit, _)| (capabilities >> bit & 1 == 1) == has);
        let names: Vec<_> = bits.map(|(_, name)| name).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    };
    // An old C provider hides the bits that it does not know.
    let lacks = if is_ours(&served.provider) { "lacks" } else { "it or its provider lacks" };
    let [present, absent] = [true, false].map(names);
    Some(Check("features").ok(format!("{} has: {present}; {lacks}: {absent}", served.name)))
}

fn connection_manager(devices: &[Device]) -> Finding {
    const CHECK: Check = Check("rdma-cm");
    const NODE: &str = "/dev/infiniband/rdma_cm";
    if devices.iter().all(Device::is_efa) {
        return CHECK
            .ok("EFA has no connection manager, so rping and perftest's -R do not work on it");
    }
    match File::options().read(true).write(true).open(NODE) {
        Ok(_) => CHECK.ok("the connection manager is there"),
        Err(error) => CHECK.warning(
            format!("programs that use librdmacm have no connection manager: {NODE}: {error}"),
            format!("Run `modprobe rdma_ucm`, and give a container `--device {NODE}`."),
        ),
    }
}

/// Checks every device. Without a survey, only what needs no libibverbs is checked.
pub fn check(survey: Option<&Survey>) -> Vec<Finding> {
    let sysfs = Sysfs::from_environment();
    let (devices, mut findings) = (sysfs.devices(), Vec::new());
    let any_is_active = devices.iter().flat_map(Device::ports).any(|port| port.is_active());
    for device in &devices {
        findings.extend(match sysfs.node_of(device) {
            Some(node) => {
                node_problem(&device.name, &node).or_else(|| Some(service(device, survey?)))
            }
            None => Some(CHECK.error(
                format!("{} has no interface for user programs", device.name),
                "Run `modprobe ib_uverbs`.",
            )),
        });
        findings.extend(inactive_ports(device, any_is_active));
        for served in survey.iter().flat_map(|it| &it.devices).filter(|it| it.name == device.name) {
            findings.extend(messages(served).chain(efa_features(served)));
        }
    }
    if devices.is_empty() {
        findings.push(CHECK.error(
            "the kernel offers no RDMA device",
            "Load the adapter's driver with modprobe, or simulate one: `ferrule run --sim efa -- COMMAND`.",
        ));
    } else {
        findings.push(connection_manager(&devices));
    }
    findings
}
