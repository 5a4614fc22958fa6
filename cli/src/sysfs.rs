//! Reads RDMA devices from a sysfs tree, the kernel's or a fabric's.
//!
//! Devices come and go and some attributes refuse to be read, so whatever fails is left out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use ferrule_abi::{efa, rdmavt};

/// Counters by name.
pub type Counters = BTreeMap<String, u64>;

fn attribute(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

/// The names and paths in a folder, with `efa_2` before `efa_10`.
fn entries(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<(String, _)> =
        entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort_by_cached_key(|(name, _)| {
        (name.trim_end_matches(|it: char| it.is_ascii_digit()).to_owned(), name.len(), name.clone())
    });
    entries
}

fn counters(folder: PathBuf) -> Counters {
    // `lifespan` is the kernel's cache time, which shares the folder.
    let files = entries(folder).into_iter().filter(|(name, _)| name != "lifespan");
    files.filter_map(|(name, path)| Some((name, attribute(path)?.parse().ok()?))).collect()
}

/// The root of a sysfs tree.
pub struct Sysfs(pub PathBuf);

impl Sysfs {
    /// The tree that libibverbs would read.
    pub fn from_environment() -> Self {
        Self(env::var_os("SYSFS_PATH").map_or_else(|| "/sys".into(), PathBuf::from))
    }

    pub fn devices(&self) -> Vec<Device> {
        let entries = entries(self.0.join("class/infiniband"));
        entries.into_iter().map(|(name, path)| Device { name, path }).collect()
    }

    /// The character device through which programs reach `device`.
    pub fn node_of(&self, device: &Device) -> Option<PathBuf> {
        let mut nodes = entries(self.0.join("class/infiniband_verbs")).into_iter();
        let (node, _) =
            nodes.find(|(_, path)| attribute(path.join("ibdev")).as_ref() == Some(&device.name))?;
        Some(Path::new("/dev/infiniband").join(node))
    }
}

pub struct Device {
    pub name: String,
    path: PathBuf,
}

impl Device {
    /// The name of its kernel driver.
    pub fn driver(&self) -> Option<String> {
        let id = |name| {
            let text = attribute(self.path.join("device").join(name))?;
            u16::from_str_radix(text.strip_prefix("0x")?, 16).ok()
        };
        let by_id = id("vendor").zip(id("device")).and_then(|(vendor, device)| {
            let mut drivers = [rdmavt::Driver::Hfi1, rdmavt::Driver::Qib].into_iter();
            let rdmavt = drivers.find(|driver| driver.pci_ids().contains(&(vendor, device)));
            let is_efa = vendor == efa::PCI_VENDOR && efa::PCI_DEVICES.contains(&device);
            rdmavt.map(rdmavt::Driver::name).or(is_efa.then_some("efa"))
        });
        // Soft-RoCE is on no bus, and names its network interface instead.
        let in_software = || attribute(self.path.join("parent")).map(|_| "rxe");
        by_id.or_else(in_software).map(String::from).or_else(|| self.link("device/driver"))
    }

    pub fn is_efa(&self) -> bool {
        self.driver().as_deref() == Some("efa")
    }

    /// Its address on its bus, such as `0000:81:00.0`.
    pub fn bus_address(&self) -> Option<String> {
        self.link("device")
    }

    fn link(&self, name: &str) -> Option<String> {
        Some(fs::read_link(self.path.join(name)).ok()?.file_name()?.to_str()?.into())
    }

    /// The driver's counters for the whole device.
    pub fn hw_counters(&self) -> Counters {
        counters(self.path.join("hw_counters"))
    }

    pub fn ports(&self) -> Vec<Port> {
        let port = |(name, path): (String, PathBuf)| {
            let state = attribute(path.join("state"))?;
            let (id, state) = state.split_once(": ")?;
            let (number, state_id) = (name.parse().ok()?, id.parse().ok()?);
            Some(Port { number, state_id, state: state.into(), path })
        };
        entries(self.path.join("ports")).into_iter().filter_map(port).collect()
    }
}

pub struct Port {
    /// Its number, from 1.
    pub number: u32,
    /// Its logical state, such as `ACTIVE`.
    pub state: String,
    /// The same as an `ibv_port_state`.
    pub state_id: u32,
    path: PathBuf,
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    /// The driver's counters, which qib keeps under another name.
    pub fn hw_counters(&self) -> Counters {
        let folders = ["hw_counters", "diag_counters"].map(|name| self.path.join(name));
        folders.into_iter().flat_map(counters).collect()
    }

    /// The counters that InfiniBand defines, which EFA lacks.
    pub fn counters(&self) -> Counters {
        counters(self.path.join("counters"))
    }
}
