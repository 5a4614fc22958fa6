//! The outcomes of one run of the suite, by test name.

use std::collections::BTreeMap;
use std::fmt;

use crate::Output;

/// What became of each test in one run.
pub struct Results {
    label: String,
    /// Each test's outcome and its reason, by name.
    tests: BTreeMap<String, (String, String)>,
}

impl Results {
    /// Reads a run's output. `label` names the run in failure messages.
    #[track_caller]
    pub fn parse(label: impl Into<String>, output: &Output) -> Self {
        assert!(output.status.success(), "the suite did not run to its end\n{output}");
        let rows = output.stdout.lines().map(|line| line.split('\t').collect::<Vec<_>>());
        let tests = rows.filter_map(|row| match row[..] {
            ["result", name, outcome, reason] => {
                Some((name.into(), (outcome.into(), reason.into())))
            }
            _ => None,
        });
        Self { label: label.into(), tests: tests.collect() }
    }

    /// The names of the tests that passed.
    pub fn passed(&self) -> impl Iterator<Item = &str> {
        self.tests.keys().map(String::as_str).filter(|name| self.has_passed(name))
    }

    /// Asserts that every test which passed in `reference` passed here. A skip is not a pass.
    #[track_caller]
    pub fn assert_covers(&self, reference: &Self) {
        self.assert_passed(reference.passed(), &format!("pass {}", reference.label));
    }

    /// Asserts that every test whose name contains one of `words` passed, and that each word
    /// names a test.
    #[track_caller]
    pub fn assert_passes(&self, words: &[&str]) {
        for word in words {
            let mut names = self.tests.keys().filter(|name| name.contains(word)).peekable();
            assert!(names.peek().is_some(), "the suite has no test {word}");
            self.assert_passed(names.map(String::as_str), "must pass");
        }
    }

    /// Asserts that no test failed. Tests skip what a device lacks.
    #[track_caller]
    pub fn assert_no_failure(&self) {
        let failed = self.tests.iter().filter(|(_, (outcome, _))| outcome == "failed");
        self.assert_passed(failed.map(|(name, _)| name.as_str()), "must pass or skip");
    }

    fn has_passed(&self, name: &str) -> bool {
        self.tests.get(name).is_some_and(|(outcome, _)| outcome == "passed")
    }

    #[track_caller]
    fn assert_passed<'a>(&self, names: impl Iterator<Item = &'a str>, which: &str) {
        let others = names.filter(|name| !self.has_passed(name));
        let lines: Vec<_> =
            others.map(|name| format!("{name}: {:?}", self.tests.get(name))).collect();
        let label = &self.label;
        assert!(lines.is_empty(), "tests that {which} do not pass {label}:\n{}", lines.join("\n"));
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} of {} pass {}", self.passed().count(), self.tests.len(), self.label)?;
        let others = self.tests.iter().filter(|(name, _)| !self.has_passed(name));
        for (name, (outcome, reason)) in others {
            writeln!(f, "  {outcome} {name}: {reason}")?;
        }
        Ok(())
    }
}
