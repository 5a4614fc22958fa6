//! The fabric's stand-ins for `/sys` and `/dev/infiniband`, laid out as the kernel lays them out.

mod pci;

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrule_abi::uverbs::{ABI_VERSION, QueryDeviceResp, QueryPortResp};
use ferrule_abi::verbs::PortState;
use ferrule_protocol::{DeviceNumber, SYSFS};

use super::driver::{Counters, Driver, Identity};
use crate::base::host::Time;
use crate::base::ids::NodeId;
use crate::base::settings::Settings;

/// How often to call [`Sysfs::refresh`].
pub const REFRESH_INTERVAL: Duration = Duration::from_millis(50);

/// Files by path from a device's folder. Their text lacks its final newline.
type Files = HashMap<String, String>;

struct Device {
    folder: PathBuf,
    port_counters: &'static str,
    /// What the changing files were last made from, and what they hold.
    shown: Option<(QueryPortResp, Counters)>,
    files: Files,
}

/// A fabric's tree of files.
pub struct Sysfs {
    devices: Vec<Device>,
    /// Where a file is written before it replaces the one that readers see.
    draft: PathBuf,
}

/// Calls `make`, and again after making the folder if that was missing.
fn in_folder(path: &Path, make: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    make(path)
        .or_else(|_| fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| make(path)))
}

fn put(path: &Path, text: &str) -> io::Result<()> {
    in_folder(path, |path| fs::write(path, format!("{text}\n")))
}

fn link(path: &Path, target: impl AsRef<Path>) -> io::Result<()> {
    in_folder(path, |path| symlink(&target, path))
}

/// Bytes in groups of two, as GUIDs and GIDs are shown.
fn grouped(bytes: &[u8]) -> String {
    bytes
        .chunks_exact(2)
        .map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]))
        .collect::<Vec<_>>()
        .join(":")
}

impl Sysfs {
    /// Makes the tree in the folder `fabric`.
    pub fn create(
        fabric: &Path,
        settings: &Settings,
        driver: &dyn Driver,
        now: Time,
    ) -> io::Result<Self> {
        let root = fabric.join(SYSFS);
        put(&root.join("class/infiniband_verbs/abi_version"), &ABI_VERSION.to_string())?;
        if driver.identity(NodeId(0)).has_connection_manager() {
            let (misc, number) = (root.join("class/misc/rdma_cm"), DeviceNumber::CM.to_string());
            put(&misc.join("abi_version"), &ferrule_abi::rdma_cm::ABI_VERSION.to_string())?;
            put(&misc.join("dev"), &number)?;
            put(&fabric.join("dev/infiniband/rdma_cm"), &number)?;
        }
        pci::list_the_hosts(&root)?;
        let mut devices = Vec::new();
        for (index, name) in (0..).zip(settings.device_names()) {
            let identity = driver.identity(NodeId(index));
            let uverbs = format!("uverbs{index}");
            let parent = match &identity.pci {
                Some(function) => pci::add(&root, function, index)?,
                None => "devices/virtual".into(),
            };
            let folder = root.join(&parent).join("infiniband").join(&name);
            let verbs = root.join(&parent).join("infiniband_verbs").join(&uverbs);
            for (class, entry) in [("infiniband", &name), ("infiniband_verbs", &uverbs)] {
                let path = format!("{parent}/{class}/{entry}");
                link(&root.join("class").join(class).join(entry), format!("../../{path}"))?;
                if let Some((_, slot)) = identity.pci.and(parent.rsplit_once('/')) {
                    link(&root.join(&path).join("device"), format!("../../../{slot}"))?;
                }
            }

            put(&verbs.join("ibdev"), &name)?;
            put(&verbs.join("abi_version"), &identity.abi_version.to_string())?;
            let number = DeviceNumber::uverbs(index).to_string();
            put(&verbs.join("dev"), &number)?;
            put(&fabric.join("dev/infiniband").join(&uverbs), &number)?;
            for (path, text) in fixed_files(&name, &identity, &driver.device_attr(NodeId(index))) {
                put(&folder.join(path), &text)?;
            }
            add_gids(
                &folder.join("ports/1"),
                &identity,
                driver.port_attr(NodeId(index)).gid_tbl_len,
            )?;
            let port_counters = if identity.has_diag_counters {
                "ports/1/diag_counters"
            } else {
                "ports/1/hw_counters"
            };
            devices.push(Device { folder, port_counters, shown: None, files: Files::new() });
        }
        let mut sysfs = Self { devices, draft: fabric.join("draft") };
        sysfs.refresh(driver, now)?;
        Ok(sysfs)
    }

    /// Rewrites the files whose values have changed. A reader sees the old text or the new, whole.
    pub fn refresh(&mut self, driver: &dyn Driver, now: Time) -> io::Result<()> {
        for (node, device) in (0..).map(NodeId).zip(&mut self.devices) {
            let state = (driver.port_attr(node), driver.counters(node, now));
            if device.shown.as_ref() == Some(&state) {
                continue;
            }
            for (name, text) in port_files(&state.0)
                .into_iter()
                .chain(counter_files(device.port_counters, &state.1))
            {
                match device.files.get(&name) {
                    None => put(&device.folder.join(&name), &text)?,
                    Some(old) if *old == text => continue,
                    Some(_) => put(&self.draft, &text)
                        .and_then(|()| fs::rename(&self.draft, device.folder.join(&name)))?,
                }
                device.files.insert(name, text);
            }
            device.shown = Some(state);
        }
        Ok(())
    }
}

fn add_gids(port: &Path, identity: &Identity, table_len: u32) -> io::Result<()> {
    /// Reading this fails with EINVAL, by which libibverbs knows the attributes of an empty entry.
    const UNREADABLE: &str = "/proc/self/ns/mnt";

    let entry = |folder: &str, index: usize| port.join(format!("{folder}/{index}"));
    let attributes = identity
        .netdev
        .iter()
        .flat_map(|netdev| [("gid_attrs/types", "RoCE v2"), ("gid_attrs/ndevs", &netdev.name)]);
    for (index, gid) in identity.gids.iter().enumerate() {
        put(&entry("gids", index), &grouped(gid))?;
        attributes.clone().try_for_each(|(folder, text)| put(&entry(folder, index), text))?;
    }
    // The empty entries may be many, so each folder has one file for them all.
    let mut empty = identity.gids.len()..table_len as usize;
    let Some(first) = empty.next() else { return Ok(()) };
    put(&entry("gids", first), &grouped(&[0; 16]))?;
    attributes.clone().try_for_each(|(folder, _)| link(&entry(folder, first), UNREADABLE))?;
    for folder in attributes.map(|(folder, _)| folder).chain(["gids"]) {
        let shared = entry(folder, first);
        empty.clone().try_for_each(|index| fs::hard_link(&shared, entry(folder, index)))?;
    }
    Ok(())
}

fn fixed_files(name: &str, identity: &Identity, attr: &QueryDeviceResp) -> Files {
    let node_type = if identity.node_type == 1 { "CA" } else { "unspecified" };
    let named = [
        ("node_type", format!("{}: {node_type}", identity.node_type)),
        ("node_guid", grouped(&attr.node_guid.to_ne_bytes())),
        ("sys_image_guid", grouped(&attr.sys_image_guid.to_ne_bytes())),
        ("node_desc", format!("ferrule {name}")),
        ("fw_ver", identity.firmware.into()),
    ];
    let pkeys = identity.pkeys.iter().enumerate();
    let pkeys =
        pkeys.map(|(index, pkey)| (format!("ports/1/pkeys/{index}"), format!("{pkey:#06x}")));
    // The model's own files come last, and so replace ours.
    let named = named.into_iter().chain(identity.files.clone());
    named.map(|(path, text)| (path.into(), text)).chain(pkeys).collect()
}

fn rate(port: &QueryPortResp) -> String {
    const LANES: [u32; 5] = [1, 4, 8, 12, 2];
    const SPEEDS: [(u32, &str); 8] = [
        (25, "SDR"),
        (50, "DDR"),
        (100, "QDR"),
        (100, "FDR10"),
        (140, "FDR"),
        (250, "EDR"),
        (500, "HDR"),
        (1000, "NDR"),
    ];
    let lanes = LANES.get(port.active_width.trailing_zeros() as usize).unwrap_or(&1);
    let (tenths, name) =
        SPEEDS.get(port.active_speed.trailing_zeros() as usize).unwrap_or(&SPEEDS[0]);
    format!("{} Gb/sec ({lanes}X {name})", f64::from(lanes * tenths) / 10.0)
}

fn port_files(port: &QueryPortResp) -> Vec<(String, String)> {
    const PHYSICAL_STATES: [&str; 6] =
        ["<unknown>", "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"];
    const LINK_LAYERS: [&str; 3] = ["Unknown", "InfiniBand", "Ethernet"];
    let name =
        |names: &[&'static str], number: u8| *names.get(usize::from(number)).unwrap_or(&names[0]);
    let files = [
        ("state", format!("{}: {}", port.state, PortState(port.state.into()))),
        ("phys_state", format!("{}: {}", port.phys_state, name(&PHYSICAL_STATES, port.phys_state))),
        ("link_layer", name(&LINK_LAYERS, port.link_layer).into()),
        ("rate", rate(port)),
        ("lid", format!("{:#x}", port.lid)),
        ("lid_mask_count", port.lmc.to_string()),
        ("sm_lid", format!("{:#x}", port.sm_lid)),
        ("sm_sl", port.sm_sl.to_string()),
        ("cap_mask", format!("{:#010x}", port.port_cap_flags)),
    ];
    files.into_iter().map(|(file, text)| (format!("ports/1/{file}"), text)).collect()
}

fn counter_files(port_folder: &str, counters: &Counters) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for (folder, counters) in [("hw_counters", &counters.device), (port_folder, &counters.port)] {
        files.extend(
            counters.iter().map(|(name, value)| (format!("{folder}/{name}"), value.to_string())),
        );
        if !counters.is_empty() && folder.ends_with("hw_counters") {
            files.push((format!("{folder}/lifespan"), REFRESH_INTERVAL.as_millis().to_string()));
        }
    }
    files
}
