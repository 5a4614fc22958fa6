//! The guest's first file system: busybox, `guest/init` and the modules for one device.

use std::fs;
use std::path::PathBuf;

use ferrule_harness::{Device, Run, cached, paths};

use crate::kernel::Tree;

const INIT: &str = include_str!("init");
const PACK: &str = include_str!("pack-initramfs");

/// The archive that brings up `device` on the kernel in `tree`, after further `modules`.
pub fn build(tree: &Tree, device: Device, modules: &str) -> PathBuf {
    let driver = match device {
        Device::Efa => tree.efa(),
        Device::Hfi1 | Device::Qib => tree.rvtloop(),
        Device::Rxe => tree.rxe(),
    };
    let folder = cached(&paths::cache(), "initramfs", (&driver, INIT, PACK, modules), |folder| {
        fs::write(folder.join("init"), INIT).expect("write init");
        fs::copy(&driver, folder.join("driver.ko")).expect("copy the driver");
        tree.shell(folder, PACK).env("MODULES", modules).sets_up();
    });
    folder.join("initramfs.cpio")
}
