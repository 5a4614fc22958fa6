//! The kernel's rdmavt and hfi1 tracepoints, read through a tracefs instance of this trace's own,
//! so that other users of tracefs are not disturbed.

mod decode;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ferrule_trace::{DeviceName, Record};

use crate::sysfs::Sysfs;
use decode::Line;

const TRACEFS: &str = "/sys/kernel/tracing";
const INSTANCE_PREFIX: &str = "ferrule-";

const EVENTS: [&str; 10] = [
    "rvt_tx/rvt_post_one_wr",
    "rvt_tx/rvt_qp_send_completion",
    "rvt_cq/rvt_cq_enter",
    "rvt_cq/rvt_cq_poll",
    "rvt_rc/rvt_rc_timeout",
    "hfi1_tx/hfi1_usdma_defer",
    "hfi1_tx/hfi1_usdma_activate",
    "hfi1_tx/hfi1_usdma_we",
    "hfi1_misc/hfi1_fault_opcode",
    "hfi1_misc/hfi1_fault_packet",
];

/// A tracefs instance, removed on drop.
struct Instance(PathBuf);

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Removes the instances of traces that were killed. The kernel refuses while one is being read.
fn sweep(instances: &Path) {
    for entry in fs::read_dir(instances).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let pid = name.to_str().and_then(|name| name.strip_prefix(INSTANCE_PREFIX));
        if pid.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            drop(Instance(entry.path()));
        }
    }
}

/// A running capture.
pub struct Tracepoints {
    // Before the instance, which can't be removed while this is open.
    pipe: File,
    instance: Instance,
    /// The start of a line whose end has not been read.
    partial: Vec<u8>,
    /// hfi1's events name a device by its PCI address.
    names: HashMap<DeviceName, DeviceName>,
    lost: u64,
}

impl Tracepoints {
    /// Starts a capture, unless rdmavt is not loaded and so there is nothing to capture.
    pub fn start() -> Result<Option<Self>, String> {
        if !Path::new("/sys/module/rdmavt").exists() {
            return Ok(None);
        }
        Self::open().map(Some).map_err(|error| {
            format!("cannot use {TRACEFS}: {error}; that needs root, and tracefs mounted there")
        })
    }

    fn open() -> io::Result<Self> {
        let instances = Path::new(TRACEFS).join("instances");
        sweep(&instances);
        let folder = instances.join(format!("{INSTANCE_PREFIX}{}", std::process::id()));
        fs::create_dir(&folder)?;
        let instance = Instance(folder);
        fs::write(instance.0.join("trace_clock"), "mono")?;
        let pipe = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(instance.0.join("trace_pipe"))?;
        let switches = EVENTS.map(|event| instance.0.join("events").join(event).join("enable"));
        for switch in switches.iter().filter(|switch| switch.exists()) {
            fs::write(switch, "1")?;
        }
        let devices = Sysfs::from_environment().devices();
        let names = devices.iter().filter_map(|device| {
            Some((DeviceName::new(device.bus_address()?), DeviceName::new(&device.name)))
        });
        Ok(Self { pipe, instance, partial: Vec::new(), names: names.collect(), lost: 0 })
    }

    /// Passes on some of the waiting events, and says whether there were any.
    pub fn read(&mut self, mut emit: impl FnMut(Record)) -> bool {
        const BATCH_BYTES: u64 = 1 << 20;
        let before = self.partial.len();
        // It ends in `WouldBlock` when the pipe is empty, and keeps what it has read.
        let _ = (&self.pipe).take(BATCH_BYTES).read_to_end(&mut self.partial);
        let has_read = self.partial.len() > before;
        let whole = self.partial.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        for line in String::from_utf8_lossy(&self.partial[..whole]).lines() {
            match decode::line(line) {
                Some(Line::Event(record)) => {
                    let device = *self.names.get(&record.device).unwrap_or(&record.device);
                    emit(Record { device, ..record });
                }
                Some(Line::Lost(count)) => self.lost += count,
                None => self.lost += 1,
            }
        }
        self.partial.drain(..whole);
        has_read
    }

    /// Ends the capture. What it holds can still be read.
    pub fn stop(&self) {
        let _ = fs::write(self.instance.0.join("tracing_on"), "0");
    }

    /// How many events the kernel overwrote, or printed in an unknown form.
    pub fn lost(&self) -> u64 {
        self.lost
    }
}
