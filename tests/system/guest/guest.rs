//! One boot of a guest.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use ferrule_harness::{Device, Output, Run, Running, paths};
use tempfile::TempDir;

use crate::job::{self, Job};
use crate::kernel::{Kernel, Tree};
use crate::{initramfs, qemu};

/// A warning, like any panic, ends the boot at once. The detectors of stalls are off because an
/// emulated processor stalls whenever the host is busy.
const COMMAND_LINE: &str = "console=ttyS0 loglevel=5 panic=-1 panic_on_warn=1 oops=panic \
    no_timer_check nowatchdog rcupdate.rcu_cpu_stall_suppress=1 mitigations=off cryptomgr.notests \
    init_on_alloc=0";

/// Without the features that make the kernel copy byte by byte or walk five levels of page tables,
/// which are slow to emulate.
const PROCESSOR: &str = "max,erms=off,fsrm=off,fsrs=off,la57=off";

const BOOT_TIMEOUT: Duration = Duration::from_secs(300);

/// A machine with one RDMA device, two processors and no network.
#[derive(Clone, Debug)]
pub struct Guest {
    device: Device,
    kernel: Kernel,
    settings: Vec<String>,
    has_connection_manager: bool,
}

impl Guest {
    /// A guest that runs [`Kernel::Stable`].
    pub fn new(device: Device) -> Self {
        Self { device, kernel: Kernel::Stable, settings: Vec::new(), has_connection_manager: false }
    }

    /// Chooses the kernel. The rdmavt module is written for [`Kernel::Stable`] only.
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        let is_rdmavt = Device::RDMAVT.contains(&self.device);
        assert!(!is_rdmavt || kernel == Kernel::Stable, "rdmavt runs on 6.12 only");
        self.kernel = kernel;
        self
    }

    /// Gives the EFA model a `--set KEY=VALUE`.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        assert_eq!(self.device, Device::Efa, "only the EFA guest has a model to set");
        self.settings.push(format!("{key}={value}"));
        self
    }

    /// Adds `rdma_cm` and IPoIB to an rdmavt guest. Its port then expects a subnet manager at its
    /// own LID, which the first job must start: see `subnet_admin.c`.
    pub fn connection_manager(mut self) -> Self {
        self.has_connection_manager = true;
        self
    }

    /// Boots, runs `jobs` in order and returns what each did, whatever its status.
    ///
    /// # Panics
    ///
    /// If the kernel warns or crashes, with its console and the job that was running.
    #[track_caller]
    pub fn run(&self, jobs: &[Job]) -> Vec<Output> {
        let scratch = TempDir::with_prefix("ferrule-guest-").expect("create a folder");
        let folder = scratch.path();
        fs::write(folder.join("script"), job::script(jobs)).expect("write the guest's script");

        let mut qemu = self.qemu(folder);
        let mut model = (self.device == Device::Efa).then(|| self.attach_efa(folder, &mut qemu));
        let timeout = BOOT_TIMEOUT + jobs.iter().map(|job| job.timeout).sum();
        let console = qemu.start().wait_for(timeout);
        let model = model.as_mut().map(|model| model.stop().to_string()).unwrap_or_default();

        let outputs: Vec<_> =
            jobs.iter().enumerate().map_while(|(number, job)| job.output(folder, number)).collect();
        assert!(
            folder.join("finished").exists() && outputs.len() == jobs.len(),
            "the guest stopped early, at {:?}\n{console}{model}",
            jobs.get(outputs.len())
        );
        outputs
    }

    fn qemu(&self, folder: &Path) -> Command {
        let tree = Tree::of(self.kernel);
        let kind = if self.device == Device::Qib { "qib=1" } else { "" };
        let (modules, subnet) = match self.device {
            Device::Rxe => ("rdma_ucm crc32_generic dummy veth", ""),
            _ if self.has_connection_manager => ("rdma_ucm ib_umad ib_ipoib", "sm_lid=1"),
            _ => ("", ""),
        };
        let share = "local,security_model=none,multidevs=remap";

        let mut qemu = qemu::command();
        qemu.current_dir(folder);
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        qemu.args(["-serial", "file:/dev/stdout", "-nic", "none"]);
        qemu.args(["-accel", "tcg", "-cpu", PROCESSOR, "-smp", "2"]);
        // The model reaches the guest's memory through this descriptor.
        qemu.args(["-object", "memory-backend-memfd,id=ram,size=2G,share=on"]);
        qemu.args(["-machine", "q35,memory-backend=ram,sata=off"]);
        qemu.args(["-virtfs", &format!("{share},mount_tag=host,path=/,readonly=on")]);
        qemu.args(["-virtfs", &format!("{share},mount_tag=jobs,path=.")]);
        qemu.arg("-kernel").arg(tree.image());
        qemu.arg("-initrd").arg(initramfs::build(&tree, self.device, modules));
        qemu.args(["-append", &format!("{COMMAND_LINE} parameters=\"{kind} {subnet}\"")]);
        qemu
    }

    /// Starts the EFA model and plugs it into `qemu`. Both work in `folder`.
    fn attach_efa(&self, folder: &Path, qemu: &mut Command) -> Running {
        let mut model = Command::new(paths::built("bin/ferrule-vfio"))
            .current_dir(folder)
            .args(["--socket", "efa.socket"])
            .args(self.settings.iter().flat_map(|setting| ["--set", setting]))
            .start();
        model.wait_for_output("listening");
        // QEMU waits for each write, or the driver's reads of registers time out on a busy host.
        let device = r#"{"driver": "vfio-user-pci", "x-no-posted-writes": true,
            "socket": {"type": "unix", "path": "efa.socket"}}"#;
        qemu.args(["-device", device]);
        model
    }
}
