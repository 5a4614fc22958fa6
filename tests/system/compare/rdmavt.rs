//! The scenarios of `tests/suite/rdmavt`, each of which prints a transcript. Some are for rxe too.

use ferrule_harness::rdmavt::{Transcript, program};
use ferrule_harness::{Device, Provider, Run, rxe};

use crate::Choice;
use crate::host::{Adapter, command, scenario_program};
use crate::report::{Comparison, Report, outcome};

pub fn compare(adapter: &Adapter, choice: &Choice, report: &mut Report) {
    let program = scenario_program("FERRULE_TEST_SCENARIOS", program);
    let recorded = Provider::BOTH.map(|provider| match adapter.kind {
        Device::Rxe => rxe::transcript(),
        kind => Transcript::expected(kind, provider),
    });
    for name in recorded[0].scenarios().keys().filter(|name| choice.includes(name)) {
        let [system, ferrule] = Provider::BOTH.map(|provider| {
            let output = command(provider, &program).args(["-d", &adapter.name, name]).finishes();
            if output.status.success() { output.stdout.trim_end().into() } else { outcome(&output) }
        });
        let expected = Some(recorded.each_ref().map(|it| it.scenarios()[name].clone()));
        report.add(&Comparison { scenario: name.clone(), system, ferrule, expected });
    }
}
