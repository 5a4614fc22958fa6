//! Debian's kernels, unpacked beside the compiler that built them, and the modules they lack.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferrule_harness::debian::Archive;
use ferrule_harness::{Run, cached, paths};

use crate::{BACKPORTS, SUITE};

/// What building a module and an initramfs takes, beyond what the headers depend on.
const TOOLS: [&str; 13] = [
    "base-files",
    "bash",
    "binutils",
    "busybox-static",
    "coreutils",
    "dash",
    "diffutils",
    "findutils",
    "grep",
    "kmod",
    "make",
    "sed",
    "xz-utils",
];

/// A kernel to boot.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Kernel {
    /// Linux 6.12.
    Stable,
    /// The newest in Debian's backports. It has EFA's newer features, and creates CQs by ioctl only.
    Newest,
}

/// A root folder with a kernel, its modules and its build tools.
#[derive(Hash)]
pub(crate) struct Tree {
    root: PathBuf,
    /// As `uname -r` prints it.
    release: String,
}

impl Tree {
    /// Downloads `kernel` on first use.
    pub fn of(kernel: Kernel) -> Self {
        let suites: &[&str] = match kernel {
            Kernel::Stable => &[SUITE],
            Kernel::Newest => &[SUITE, BACKPORTS],
        };
        let root = cached(&paths::cache(), "linux", (suites, TOOLS), |root| unpack(suites, root));
        let release = fs::read_to_string(root.join("release")).expect("read the kernel's release");
        Self { root, release }
    }

    /// The file to boot.
    pub fn image(&self) -> PathBuf {
        let places = [
            format!("boot/vmlinuz-{}", self.release),
            format!("usr/lib/modules/{}/vmlinuz", self.release),
        ];
        let image = places.iter().map(|place| self.root.join(place)).find(|path| path.is_file());
        image.expect("the kernel's packages hold an image")
    }

    /// A shell command in the tree, with `folder` as its working directory.
    ///
    /// The tools need their own C library, hence a chroot; a user namespace makes that unprivileged.
    pub fn shell(&self, folder: &Path, script: &str) -> Command {
        let enter = r#"mount --rbind /dev "$1/dev" && mount --rbind /proc "$1/proc" &&
            mount --bind "$2" "$1/mnt" && exec chroot "$1" sh -ec "cd /mnt; $3""#;
        let mut command = Command::new("unshare");
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.env("RELEASE", &self.release);
        command.args(["--map-root-user", "--mount", "sh", "-c", enter, "sh"]);
        command.arg(&self.root).arg(folder).arg(script);
        command
    }

    /// `efa.ko`, from the kernel's own unchanged source. Debian does not ship it.
    pub fn efa(&self) -> PathBuf {
        let folder = cached(&paths::cache(), "efa", self, |folder| {
            self.shell(folder, "cp /usr/src/efa/* .").succeeds();
            self.build(folder, "CONFIG_INFINIBAND_EFA=m");
        });
        folder.join("efa.ko")
    }

    /// `rvtloop.ko`.
    pub fn rvtloop(&self) -> PathBuf {
        let source = include_str!("rvtloop.c");
        let folder = cached(&paths::cache(), "rvtloop", (self, source), |folder| {
            fs::write(folder.join("rvtloop.c"), source).expect("write the module's source");
            fs::write(folder.join("Kbuild"), "obj-m := rvtloop.o").expect("write its makefile");
            self.build(folder, "KCFLAGS=-Werror");
        });
        folder.join("rvtloop.ko")
    }

    /// `rdma_rxe.ko`, as Debian ships it.
    pub fn rxe(&self) -> PathBuf {
        let folder = cached(&paths::cache(), "rxe", self, |folder| {
            let modules = "/usr/lib/modules/$RELEASE/kernel/drivers/infiniband/sw/rxe";
            self.shell(folder, &format!("cp {modules}/* . && unxz --force *.xz")).succeeds();
        });
        folder.join("rdma_rxe.ko")
    }

    fn build(&self, folder: &Path, variables: &str) {
        // Type information for a module would need the kernel's own, which the headers lack.
        let script = format!(
            "make -j2 -C /usr/src/linux-headers-$RELEASE M=/mnt \
             CONFIG_DEBUG_INFO_BTF_MODULES= {variables} modules"
        );
        self.shell(folder, &script).sets_up();
    }
}

fn unpack(suites: &[&str], root: &Path) {
    let archive = Archive::open("amd64", suites);
    let dependency = |package: &str, prefix: &str| {
        let found = archive.dependencies(package).into_iter().find(|name| name.starts_with(prefix));
        found.unwrap_or_else(|| panic!("{package} no longer depends on {prefix}*"))
    };
    let image = dependency("linux-image-amd64", "linux-image-");
    let release = image.trim_start_matches("linux-image-");

    // Newer kernels split the image from the modules.
    let mut parts = archive.dependencies(&image);
    parts.retain(|name| name.ends_with(release));
    parts.push(format!("linux-headers-{release}"));
    let packages: Vec<&str> = parts.iter().map(String::as_str).chain(TOOLS).collect();
    archive.unpack_with_dependencies(&packages, root);
    // No maintainer script has run to choose an awk.
    symlink("busybox", root.join("usr/bin/awk")).expect("provide awk");
    fs::create_dir_all(root.join("mnt")).expect("create a mount point");
    fs::write(root.join("release"), release).expect("note the kernel's release");

    let series: Vec<_> = release.split(['.', '+', '-']).take(2).collect();
    let source = format!("linux-source-{}", series.join("."));
    archive.unpack(&[&format!("{source}={}", archive.version(&image))], root);
    let tarball = root.join(format!("usr/src/{source}.tar.xz"));
    Command::new("tar")
        .args(["--extract", "--no-same-owner", "--strip-components=4", "--file"])
        .arg(&tarball)
        .arg(format!("{source}/drivers/infiniband/hw/efa"))
        .current_dir(root.join("usr/src"))
        .sets_up();
    fs::remove_file(tarball).expect("remove the kernel's source");
}
