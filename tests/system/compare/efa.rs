//! The scenarios of `tests/suite/efa_model` and `efa_rc`, each of which is silent unless one of
//! its checks fails.

use std::time::Duration;

use ferrule_harness::scenario::Scenario;
use ferrule_harness::{Provider, Run, TIMEOUT, efa_model};

use crate::Choice;
use crate::host::{command, scenario_program};
use crate::report::{Comparison, Report, SILENT_SUCCESS, outcome};

/// A scenario that hangs is a result too, so it is ended before the harness would give up.
const PATIENCE: Duration = Duration::from_secs(TIMEOUT.as_secs() / 2);

pub fn compare(choice: &Choice, report: &mut Report) {
    let program =
        scenario_program("FERRULE_TEST_SCENARIOS", || efa_model::scenarios(choice.release));
    let mut scenarios = Scenario::list(&program);
    scenarios.retain(|it| it.needs_only(&[]) && it.providers() == Provider::BOTH);
    for scenario in scenarios.into_iter().filter(|it| choice.includes(&it.name)) {
        let [system, ferrule] = Provider::BOTH.map(|provider| {
            let mut timeout = command(provider, "timeout");
            timeout.arg(PATIENCE.as_secs().to_string()).arg(&program).arg(&scenario.name);
            outcome(&timeout.finishes())
        });
        // Some scenarios are there to show a defect of this release's libefa.
        let theirs = scenario.c_failure(choice.release).map_or(SILENT_SUCCESS, |_| &system);
        let expected = Some([theirs, SILENT_SUCCESS].map(str::to_owned));
        report.add(&Comparison { scenario: scenario.name, system, ferrule, expected });
    }
    check_rc(choice, report);
}

/// RC has no C provider to compare with, so its scenarios must just pass.
fn check_rc(choice: &Choice, report: &mut Report) {
    const SYSTEM: &str = "has no RC";
    let program =
        scenario_program("FERRULE_TEST_RC_SCENARIOS", || efa_model::rc_scenarios(choice.release));
    let is_chosen = |it: &Scenario| {
        it.name.starts_with("rc_") && it.needs_only(&[]) && choice.includes(&it.name)
    };
    for Scenario { name, .. } in Scenario::list(&program).into_iter().filter(is_chosen) {
        let mut timeout = command(Provider::Ferrule, "timeout");
        timeout.arg(PATIENCE.as_secs().to_string()).arg(&program).arg(&name);
        let ferrule = outcome(&timeout.env("FERRULE_EFA_RC", "1").finishes());
        let expected = Some([SYSTEM, SILENT_SUCCESS].map(str::to_owned));
        report.add(&Comparison { scenario: name, system: SYSTEM.into(), ferrule, expected });
    }
}
