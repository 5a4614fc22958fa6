//! The scenarios of `tests/suite/efa_model`, each of which is silent unless one of its checks fails.

use std::time::Duration;

use ferrule_harness::efa_model::{BASICS, FAILED_BY_44, FEATURES, NEWEST_FEATURES, program};
use ferrule_harness::{Provider, Release, Run, TIMEOUT};

use crate::Choice;
use crate::host::{command, scenario_program};
use crate::report::{Comparison, Report, SILENT_SUCCESS, outcome};

/// A scenario that hangs is a result too, so it is ended before the harness would give up.
const PATIENCE: Duration = Duration::from_secs(TIMEOUT.as_secs() / 2);

pub fn compare(choice: &Choice, report: &mut Report) {
    let mut groups = vec![("basics", BASICS)];
    if choice.release == Release::NEWEST {
        groups.extend([("features", FEATURES), ("features", NEWEST_FEATURES)]);
    }
    for (source, names) in groups {
        let program = scenario_program(|| program(source, choice.release));
        for name in names.iter().filter(|name| choice.includes(name)) {
            let [system, ferrule] = Provider::BOTH.map(|provider| {
                let mut timeout = command(provider, "timeout");
                outcome(
                    &timeout.arg(PATIENCE.as_secs().to_string()).arg(&program).arg(name).finishes(),
                )
            });
            // Releases of libefa before 65 have defects that these scenarios are there to show.
            let may_fail = choice.release == Release::System && FAILED_BY_44.contains(name);
            let theirs = if may_fail { &system } else { SILENT_SUCCESS };
            let expected = Some([theirs, SILENT_SUCCESS].map(str::to_owned));
            report.add(&Comparison { scenario: name.to_string(), system, ferrule, expected });
        }
    }
}
