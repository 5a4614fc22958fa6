//! The real `rdma_ucm` and RDMA netlink give the transcripts that the simulator is held to, and
//! connect programs that our provider serves.
//!
//! After changing a scenario, run this with `FERRULE_UPDATE=1` and review the difference.

use std::{env, fs};

use ferrule_guest::{Guest, Job, command};
use ferrule_harness::cm::{
    self, CM_SCENARIOS, NETLINK_SCENARIOS, RPING, RSTREAM, UCMATOSE, WRITE_BW,
};
use ferrule_harness::{CProgram, Device, Provider, witness};

#[test]
fn the_real_connection_manager_gives_the_recorded_transcripts_and_serves_our_provider() {
    let administrator = CProgram::new("tests/system/guest/subnet_admin.c").build();
    let joined = "until grep -q 1 /sys/class/net/ib0/carrier; do sleep 0.1; done";
    let programs = [RPING, UCMATOSE, RSTREAM, WRITE_BW];
    let mut jobs = vec![
        Job::new(&command(Provider::System, administrator)),
        Job::shell(&format!("{} && {joined}", cm::addresses("ib0"))),
        Job::new(command(Provider::System, CM_SCENARIOS.program()).arg("--transcript")),
        Job::new(
            command(Provider::System, "setpriv")
                .args(["--bounding-set=-net_admin", "--inh-caps=-net_admin"])
                .args([NETLINK_SCENARIOS.program(), "--transcript".into()]),
        ),
    ];
    jobs.extend(programs.map(|pair| {
        let mut shell = command(Provider::Ferrule, "sh");
        Job::new(
            shell.args(pair.arguments(cm::ADDRESS, |it| it)).env("LD_PRELOAD", witness::library()),
        )
    }));
    let mut outputs = Guest::new(Device::Hfi1).connection_manager().run(&jobs).into_iter();
    outputs.by_ref().take(2).for_each(|set_up| drop(set_up.success()));

    for (scenarios, output) in [CM_SCENARIOS, NETLINK_SCENARIOS].iter().zip(&mut outputs) {
        if env::var_os("FERRULE_UPDATE").is_some() {
            fs::write(scenarios.transcript(), &output.stdout).unwrap();
        }
        scenarios.assert_printed(&output);
    }
    for (pair, output) in programs.iter().zip(outputs) {
        witness::assert_served(&output.success().says(pair.says), Device::Hfi1, Provider::Ferrule);
    }
}
