//! RC on EFA, above the real `efa.ko`.

use std::process::Command;

use ferrule_guest::{Guest, Job, command};
use ferrule_harness::scenario::Scenario;
use ferrule_harness::traffic::EFA_RC;
use ferrule_harness::{Device, Provider, Release, efa_model, witness};

fn switched_on(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = command(Provider::Ferrule, words.next().expect("a program"));
    command.args(words).env("FERRULE_EFA_RC", "1").env("LD_PRELOAD", witness::library());
    command
}

#[test]
fn rc_programs_and_scenarios_pass_on_the_real_driver() {
    let program = efa_model::rc_scenarios(Release::System);
    let scenarios = Scenario::list(&program).into_iter().filter(|it| it.needs_only(&[]));
    let pairs = EFA_RC.iter().flat_map(|traffic| Job::pair(|| switched_on(&traffic.line())));
    let alone = scenarios.map(|it| {
        Job::new(command(Provider::Ferrule, &program).arg(it.name).env("FERRULE_EFA_RC", "1"))
    });
    let mut outputs =
        Guest::new(Device::Efa).run(&pairs.chain(alone).collect::<Vec<_>>()).into_iter();
    for traffic in EFA_RC {
        let [server, client] = [(); 2].map(|()| outputs.next().expect("an output for each job"));
        traffic.check([&server, &client], Device::Efa, Provider::Ferrule);
    }
    outputs.for_each(|output| drop(output.success()));
}
