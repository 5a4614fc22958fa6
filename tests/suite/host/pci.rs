//! The devices' PCI functions, which are shown beside the host's own.

use std::fs;

use ferrule_harness::{Device, Run, Sim};

const LIST: &str = "/sys/bus/pci/devices";

/// A line for each function: its real folder, its class and the start of its configuration space.
const DESCRIBE: &str = r#"for it in $0/*; do
    echo $(realpath $it) $(cat $it/class) $(od -An -N4 -tx2 $it/config); done 2>/dev/null"#;

#[test]
fn each_device_has_a_function_and_the_hosts_are_as_before() {
    let before = std::process::Command::new("sh").args(["-c", DESCRIBE, LIST]).succeeds().stdout;
    let sim = Sim::new(Device::Efa).option("--devices", 2).set("generation", "efa2");
    let after = sim.command("sh").args(["-c", DESCRIBE, LIST]).succeeds().stdout;
    let new: Vec<_> = after.lines().filter(|line| !before.contains(line)).collect();
    let of_the_host = fs::read_dir(LIST).map_or(0, Iterator::count);
    assert_eq!((new.len(), after.lines().count()), (2, of_the_host + 2), "{after}");
    for (index, line) in new.into_iter().enumerate() {
        let folder =
            sim.line(&format!("realpath /sys/class/infiniband/efa_{index}/device")).succeeds();
        assert!(folder.stdout.starts_with("/sys/devices/pci"), "{folder}");
        assert_eq!(line, format!("{} 0x020000 1d0f efa2", folder.stdout.trim_end()));
    }
}

#[test]
fn a_device_in_software_adds_none() {
    let listed = Sim::new(Device::Rxe).command("ls").arg(LIST).finishes().stdout;
    assert_eq!(listed.lines().count(), fs::read_dir(LIST).map_or(0, Iterator::count));
}
