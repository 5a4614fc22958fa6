//! The devices' PCI functions, beside the host's own. Each has a root bus to itself.

use std::fs;
use std::io;
use std::path::Path;

use super::{link, put};
use crate::kernel::driver::PciFunction;

/// The folder that lists every function, by its path from the root of a sysfs tree.
const LIST: &str = "bus/pci/devices";
const HOST: &str = "/sys";
const FIRST_BUS: u16 = 0xb0;
/// The start of configuration space, which is all that an ordinary user may read.
const HEADER_LEN: usize = 64;
/// The six BARs and the ROM.
const RESOURCES: usize = 7;

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// `DOMAIN:BUS`, in the first domain where the host has nothing on that bus.
fn free_bus(host: &Path, bus: u16) -> String {
    let taken = [names(&host.join(LIST)), names(&host.join("devices"))].concat();
    let is_free =
        |name: &String| !taken.iter().any(|it| it.trim_start_matches("pci").starts_with(name));
    (0..).map(|domain: u32| format!("{domain:04x}:{bus:02x}")).find(is_free).unwrap_or_default()
}

/// The mask of a list of processors such as `0-3,8`, in words of 32 bits.
fn mask(list: &str) -> String {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    let mut words = vec![0u32];
    for cpu in list.split(',').filter_map(range).flatten() {
        words.resize(words.len().max(cpu / 32 + 1), 0);
        words[cpu / 32] |= 1 << (cpu % 32);
    }
    words.iter().rev().map(|word| format!("{word:08x}")).collect::<Vec<_>>().join(",")
}

fn header(&PciFunction { vendor, device, class, .. }: &PciFunction) -> [u8; HEADER_LEN] {
    const MEMORY_AND_BUS_MASTER: u32 = 0b110;
    let ids = u32::from(device) << 16 | u32::from(vendor);
    let mut header = [0; HEADER_LEN];
    for (offset, word) in [(0, ids), (4, MEMORY_AND_BUS_MASTER), (8, class << 8), (0x2c, ids)] {
        header[offset..][..4].copy_from_slice(&word.to_le_bytes());
    }
    header
}

fn files(function: &PciFunction, slot: &str) -> Vec<(&'static str, String)> {
    let PciFunction { vendor, device, class, driver } = function;
    let [_, base, sub, interface] = class.to_be_bytes();
    let modalias = format!(
        "pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd{device:08X}bc{base:02X}sc{sub:02X}i{interface:02X}"
    );
    let uevent = format!(
        "DRIVER={driver}\nPCI_CLASS={class:X}\nPCI_ID={vendor:04X}:{device:04X}\n\
         PCI_SUBSYS_ID={vendor:04X}:{device:04X}\nPCI_SLOT_NAME={slot}\nMODALIAS={modalias}"
    );
    let online = fs::read_to_string(Path::new(HOST).join("devices/system/cpu/online"));
    let online = online.as_deref().map_or("0", str::trim);
    let unused = format!("{0:#018x} {0:#018x} {0:#018x}", 0);
    let twins = [
        (["vendor", "subsystem_vendor"], format!("{vendor:#06x}")),
        (["device", "subsystem_device"], format!("{device:#06x}")),
        (["current_link_speed", "max_link_speed"], "16.0 GT/s PCIe".into()),
        (["current_link_width", "max_link_width"], "16".into()),
    ];
    let mut files = vec![
        ("class", format!("{class:#08x}")),
        ("revision", "0x00".into()),
        ("irq", "0".into()),
        ("resource", [&*unused; RESOURCES].join("\n")),
        ("modalias", modalias),
        ("uevent", uevent),
        ("numa_node", "-1".into()),
        ("local_cpulist", online.into()),
        ("local_cpus", mask(online)),
    ];
    files.extend(twins.iter().flat_map(|(names, text)| names.map(|name| (name, text.clone()))));
    files
}

/// Adds the function of the device with this index, and returns its folder by its path from `root`.
pub fn add(root: &Path, function: &PciFunction, index: u16) -> io::Result<String> {
    let bus = free_bus(Path::new(HOST), FIRST_BUS + index);
    let (slot, driver) = (format!("{bus}:00.0"), format!("bus/pci/drivers/{}", function.driver));
    let path = format!("devices/pci{bus}/{slot}");
    let folder = root.join(&path);
    files(function, &slot).iter().try_for_each(|(name, text)| put(&folder.join(name), text))?;
    fs::write(folder.join("config"), header(function))?;
    link(&folder.join("driver"), format!("../../../{driver}"))?;
    link(&folder.join("subsystem"), "../../../bus/pci")?;
    link(&root.join(&driver).join(&slot), format!("../../../../{path}"))?;
    link(&root.join(LIST).join(&slot), format!("../../../{path}"))?;
    Ok(path)
}

/// Adds the host's functions to the list, which the shim shows in place of the host's.
pub fn list_the_hosts(root: &Path) -> io::Result<()> {
    let host = Path::new(HOST).join(LIST);
    fs::create_dir_all(root.join(LIST))?;
    names(&host).iter().try_for_each(|slot| link(&root.join(LIST).join(slot), host.join(slot)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bus_that_the_host_has_is_left_to_it() {
        let host = tempfile::tempdir().unwrap();
        for taken in ["bus/pci/devices/0000:b0:02.1", "devices/pci0001:b0"] {
            fs::create_dir_all(host.path().join(taken)).unwrap();
        }
        assert_eq!([0xb0, 0xb1].map(|bus| free_bus(host.path(), bus)), ["0002:b0", "0000:b1"]);
    }

    #[test]
    fn a_mask_has_its_highest_word_first() {
        assert_eq!(mask("0-3,8,62-64"), "00000001,c0000000,0000010f");
    }
}
