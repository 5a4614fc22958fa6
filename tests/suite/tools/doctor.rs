//! `ferrule doctor` on hosts that are broken in the ways that hosts really are.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferrule_harness::steps::Lines;
use ferrule_harness::{Device, Output, Port, Provider, Release, Run, Sim, paths};
use serde_json::Value;
use tempfile::TempDir;

/// The findings of one run.
struct Findings(Vec<Value>);

impl Findings {
    /// Also checks what holds for every report: the exit status, and a remedy for each problem.
    fn of(command: &mut Command) -> Self {
        Self::printed(&command.args(["doctor", "--json"]).finishes())
    }

    fn inside(sim: &Sim) -> Self {
        Self::of(&mut inside(sim))
    }

    fn printed(output: &Output) -> Self {
        let report = Lines::parse(&output.stdout).0.pop().unwrap_or_else(|| panic!("{output}"));
        let findings = report["findings"].as_array().unwrap().clone();
        let works = findings.iter().all(|finding| finding["level"] != "error");
        assert_eq!(output.status.code(), Some(i32::from(!works)), "{output}");
        assert_eq!(report["works"], works, "{output}");
        for finding in &findings {
            assert_eq!(finding["remedy"].is_string(), finding["level"] != "ok", "{output}");
        }
        Self(findings)
    }

    #[track_caller]
    fn ok(&self, check: &str, words: &[&str]) -> &Self {
        self.has(check, "ok", words)
    }

    #[track_caller]
    fn has(&self, check: &str, level: &str, words: &[&str]) -> &Self {
        let fits = |finding: &Value| {
            let text = format!("{} {}", finding["message"], finding["remedy"]);
            finding["check"] == check
                && finding["level"] == level
                && words.iter().all(|it| text.contains(it))
        };
        assert!(self.0.iter().any(fits), "no {level} from {check} with {words:?} in {:#?}", self.0);
        self
    }
}

fn inside(sim: &Sim) -> Command {
    sim.command(paths::ferrule())
}

/// A copy of the system's libibverbs that looks for its providers in a scratch folder.
struct Installation {
    root: TempDir,
    /// The system's folder of plugins, and the ending of their names.
    plugins: (PathBuf, String),
}

impl Installation {
    fn new() -> Self {
        let found = Command::new("cc").arg("-print-file-name=libibverbs.so.1").succeeds().stdout;
        let original = fs::canonicalize(found.trim()).unwrap();
        let (root, mut bytes) = (TempDir::new().unwrap(), fs::read(&original).unwrap());
        let mut relocate = |marker: &str, to: &dyn Fn(&str) -> String| {
            let mut strings = bytes.split_mut(|&byte| byte == 0);
            let path = strings.find(|it| String::from_utf8_lossy(it).contains(marker)).unwrap();
            let old = String::from_utf8(path.to_vec()).unwrap();
            path.fill(0);
            path[..to(&old).len()].copy_from_slice(to(&old).as_bytes());
            old
        };
        relocate("/etc/libibverbs.d", &|_| "./libibverbs.d".into());
        let pattern = relocate("/lib%s-rdmav", &|old| {
            format!("./lib/plugins{}", &old[old.rfind('/').unwrap()..])
        });
        let (folder, ending) = pattern.split_once("/lib%s").unwrap();

        for folder in ["libibverbs.d", "lib/plugins", "lib/ferrule"] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        let name = original.file_name().unwrap();
        fs::write(root.path().join("lib").join(name), bytes).unwrap();
        symlink(name, root.path().join("lib/libibverbs.so.1")).unwrap();
        Self { root, plugins: (folder.into(), ending.into()) }
    }

    fn name_driver(&self, driver: &str) {
        let file = self.root.path().join(format!("libibverbs.d/{driver}.driver"));
        fs::write(file, format!("# A comment\r\n\ndriver {driver}\n")).unwrap();
    }

    fn install(&self, driver: &str, library: Option<&Path>) {
        let name = format!("lib{driver}{}", self.plugins.1);
        let system = self.plugins.0.join(&name);
        symlink(library.unwrap_or(&system), self.root.path().join("lib/plugins").join(name))
            .unwrap();
    }

    fn examine(&self, device: Device) -> Findings {
        let mut command = inside(&Sim::new(device).provider(Provider::System));
        Findings::of(command.current_dir(&self.root).env("LD_LIBRARY_PATH", "lib:lib/ferrule"))
    }
}

#[test]
fn it_names_the_library_that_serves_each_device() {
    for device in Device::ALL {
        let ours = paths::built("lib").join(device.library()).canonicalize().unwrap();
        Findings::inside(&Sim::new(device))
            .ok("libibverbs", &["rdma-core "])
            .ok("device", &[device.name(), "ferrule's provider", ours.to_str().unwrap()]);
        let theirs = Findings::inside(&Sim::new(device).provider(Provider::System));
        theirs.ok("device", &[device.name(), "the C provider"]);
    }
}

#[test]
fn it_checks_a_running_fabric_by_name() {
    let sim = Sim::new(Device::Qib);
    let _holder = sim.line("sh -c").arg("echo ready; exec sleep 600").ready();
    sim.ferrule().args(["doctor", "--fabric", sim.fabric()]).finishes().says("qib0 opens");
}

#[test]
fn a_host_with_no_device_fails_and_is_pointed_to_the_simulator_which_runs() {
    let empty = TempDir::new().unwrap();
    let ferrule = || {
        let mut command = Sim::new(Device::Efa).ferrule();
        command.env("SYSFS_PATH", empty.path());
        command
    };
    let findings = Findings::of(&mut ferrule());
    findings.has("device", "error", &["no RDMA device", "--sim"]).ok("simulator", &[]);
    ferrule().arg("doctor").fails().says("Remedy: ").says("RDMA will not work");
}

#[test]
fn a_command_without_its_libraries_is_told_that_the_simulator_cannot_run() {
    let folder = TempDir::new().unwrap();
    Command::new("cp").arg(paths::ferrule()).arg(folder.path()).succeeds();
    let mut alone = Command::new(folder.path().join("ferrule"));
    Findings::of(&mut alone).has("simulator", "warning", &["lib"]);
}

#[test]
fn a_device_without_its_provider_gets_the_missing_piece_and_the_package() {
    let host = Installation::new();
    let words = ["libhfi1verbs-rdmav", "is missing", "ibverbs-providers"];
    host.examine(Device::Hfi1).has("device", "error", &words);
    host.install("hfi1verbs", None);
    host.examine(Device::Hfi1).has("device", "error", &["driver hfi1verbs", "ibverbs-providers"]);
    host.name_driver("hfi1verbs");
    host.name_driver("gone");
    host.examine(Device::Hfi1)
        .ok("device", &["the C provider"])
        .ok("package", &["the C providers are active"])
        .has("driver-files", "warning", &["gone.driver", "libgone-rdmav", "ibverbs-providers"]);
}

#[test]
fn it_tells_whether_the_package_has_taken_over_and_whether_it_did_so_fully() {
    let host = Installation::new();
    let private = |device: Device| {
        let copy = host.root.path().join("lib/ferrule").join(device.library());
        fs::copy(paths::built("lib").join(device.library()), &copy).unwrap();
        copy
    };
    host.name_driver("hfi1verbs");
    host.install("hfi1verbs", Some(&private(Device::Hfi1)));
    host.examine(Device::Hfi1).has("package", "warning", &["still get", "libefa", "ldconfig"]);
    private(Device::Efa);
    let findings = host.examine(Device::Hfi1);
    findings.ok("package", &["ferrule's providers are active"]);
    findings.ok("device", &["ferrule's provider"]);
}

#[test]
fn a_container_without_the_device_node_is_told_how_to_get_it() {
    let tree = TempDir::new().unwrap();
    for folder in
        ["class/infiniband/efa_0", "class/infiniband/efa_1", "class/infiniband_verbs/uverbs900"]
    {
        fs::create_dir_all(tree.path().join(folder)).unwrap();
    }
    fs::write(tree.path().join("class/infiniband_verbs/uverbs900/ibdev"), "efa_0\n").unwrap();
    Findings::of(Sim::new(Device::Efa).ferrule().env("SYSFS_PATH", tree.path()))
        .has("device", "error", &["efa_0", "--device /dev/infiniband/uverbs900"])
        .has("device", "error", &["efa_1", "modprobe ib_uverbs"]);
}

#[test]
fn when_one_of_several_devices_fails_to_open_the_others_work() {
    let sim = Sim::new(Device::Hfi1).option("--devices", 3);
    let sim = sim
        .option("--fault", "fail context device=hfi1_1 errno=EIO")
        .option("--fault", "link down device=hfi1_2");
    Findings::inside(&sim)
        .ok("device", &["hfi1_0"])
        .has("device", "error", &["hfi1_1", "does not open"])
        .ok("device", &["hfi1_2"])
        .has("port", "warning", &["hfi1_2 port 1 is DOWN"]);
}

#[test]
fn one_build_serves_the_newest_libibverbs_and_leaves_an_unknown_one_to_its_c_provider() {
    let with = |release: Release| {
        let mut command = inside(&Sim::new(Device::Hfi1));
        command.env("LD_LIBRARY_PATH", release.prefix().join("lib"));
        Findings::of(&mut command)
    };
    let [newest, unknown] = [Release::NEWEST, Release::Conda("28.9")].map(with);
    newest.ok("libibverbs", &["rdma-core 65"]).ok("device", &["ferrule's provider"]);
    unknown.has("libibverbs", "warning", &["rdma-core 28", "36 to 65"]);
    unknown.ok("device", &["the C provider"]);
}

#[test]
fn a_host_with_no_active_port_fails() {
    let sim = Sim::new(Device::Hfi1).option("--fault", "link down");
    Findings::inside(&sim).has("port", "error", &["hfi1_0 port 1 is DOWN"]);
}

#[test]
fn it_sends_a_message_on_each_device_and_fails_if_none_arrives() {
    for device in Device::ALL {
        for provider in Provider::BOTH {
            let sim = Sim::new(device).provider(provider);
            let manager = if device == Device::Efa { "EFA has no" } else { "is there" };
            let findings = Findings::inside(&sim);
            findings.ok("message", &[device.name()]).ok("rdma-cm", &[manager]);
        }
    }
    let silent = Sim::new(Device::Efa).option("--fault", "drop");
    Findings::inside(&silent).has("message", "error", &["efa_0", "never arrive"]);
    let full = Sim::new(Device::Qib).option("--fault", "fail qp errno=ENOMEM");
    Findings::inside(&full).has("message", "error", &["ibv_create_qp: Cannot allocate"]);
}

#[test]
fn it_says_what_an_efa_has_and_lacks() {
    let sim = Sim::new(Device::Efa).set("rdma_write", "off");
    Findings::inside(&sim)
        .ok("features", &["has: RDMA read", "lacks: RDMA write"])
        .ok("rdma-cm", &["EFA has no connection manager"]);
}

/// The findings of a doctor that listens on one device, and of one that calls it from another.
fn meeting(sim: Sim, devices: [&str; 2]) -> [Findings; 2] {
    let (sim, port) = (sim.option("--devices", 2), Port::reserve());
    let side = |role, device| {
        let address = format!("127.0.0.1:{}", port.number());
        inside(&sim).args(["doctor", "--json", role, &address, "--device", device]).start()
    };
    let mut listener = side("--listen", devices[0]);
    listener.wait_until("it listens", |_| port.is_listening());
    let caller = side("--peer", devices[1]);
    [listener, caller].map(|side| Findings::printed(&side.wait()))
}

#[test]
fn two_doctors_exchange_messages_and_explain_silence() {
    for side in meeting(Sim::new(Device::Hfi1), ["hfi1_0", "HFI1_1"]) {
        side.ok("peer", &["both ways", "hfi1_0", "hfi1_1"]);
    }
    let deaf = Sim::new(Device::Efa).option("--fault", "drop rx device=efa_1");
    let [listener, caller] = meeting(deaf, ["efa_0", "efa_1"]);
    listener.has("peer", "error", &["efa_0 hears efa_1", "is not heard", "security group"]);
    caller.has("peer", "error", &["efa_1 is heard", "hears nothing", "security group"]);
}

#[test]
fn a_peer_that_is_absent_or_no_doctor_is_an_error() {
    let call = |port: u16| {
        let mut command = inside(&Sim::new(Device::Efa));
        command.args(["doctor", "--json", "--peer", &format!("127.0.0.1:{port}")]).start()
    };
    let closed = Port::reserve();
    Findings::printed(&call(closed.number()).wait()).has("peer", "error", &["--listen"]);

    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let caller = call(stranger.local_addr().unwrap().port());
    let (mut stream, _) = stranger.accept().unwrap();
    stream.write_all(b"SSH-2.0\r\n").unwrap();
    Findings::printed(&caller.wait()).has("peer", "error", &["not this version"]);
}
