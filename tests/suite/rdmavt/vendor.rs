//! libfabric's OPX provider needs the vendor's `libhfi1verbs`, and looks for it by name.

use std::fs;
use std::process::Command;

use ferrule_harness::{CProgram, Device, Provider, Run, Sim, paths};

#[test]
fn no_library_of_ours_has_the_vendors_name() {
    let script = "import ctypes; ctypes.CDLL('libhfi1verbs.so')";
    let mut python = Sim::new(Device::Hfi1).command("python3");
    let output = python.args(["-c", script]).env("LD_LIBRARY_PATH", paths::built("lib")).finishes();
    assert!(output.stderr.contains("libhfi1verbs.so: cannot open shared object"), "{output}");
}

#[test]
fn a_plugin_with_the_vendors_calls_keeps_the_device() {
    let found = Command::new("cc").arg("-print-file-name=libibverbs.so.1").succeeds().stdout;
    let libibverbs = fs::canonicalize(found.trim()).unwrap();
    let plugins = fs::read_dir(libibverbs.with_file_name("libibverbs")).unwrap().flatten();
    let mut plugins = plugins.filter(|it| it.file_name().to_string_lossy().contains("hfi1verbs"));
    let plugin = plugins.next().expect("the C provider is installed");

    for (function, serves) in [("hfi1_get_vers", Provider::System), ("other", Provider::Ferrule)] {
        let stand_in = CProgram::new("tests/suite/rdmavt/vendor.c")
            .flag(format!("-DFUNCTION={function}"))
            .flag("-shared")
            .flag("-Wl,--no-as-needed")
            .flag(plugin.path());
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("libibverbs")).unwrap();
        fs::copy(&libibverbs, folder.path().join("libibverbs.so.1")).unwrap();
        fs::copy(stand_in.build(), folder.path().join("libibverbs").join(plugin.file_name()))
            .unwrap();

        let sim = Sim::new(Device::Hfi1).witnessed();
        let output = sim.command("ibv_devinfo").env("LD_LIBRARY_PATH", folder.path()).succeeds();
        sim.provider(serves).assert_served(&output);
    }
}
