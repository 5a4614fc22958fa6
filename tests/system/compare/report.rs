//! The verdict on each scenario, printed as it comes, and their sum.

use std::fmt;

use ferrule_harness::Output;

/// The [`outcome`] of a program that succeeds and prints nothing.
pub const SILENT_SUCCESS: &str = "exit status: 0";

/// All that a program did, as text to compare.
pub fn outcome(output: &Output) -> String {
    format!("{}{}{}", output.stdout, output.stderr, output.status)
}

/// What one scenario gave with each provider.
pub struct Comparison {
    pub scenario: String,
    pub system: String,
    pub ferrule: String,
    /// What each gives on the simulator, where that does not depend on the device.
    pub expected: Option<[String; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Same,
    /// The providers differ as they do on the simulator.
    Known,
    /// The providers agree, and the simulator says otherwise.
    Device,
    Differs,
}

impl Comparison {
    fn verdict(&self) -> Verdict {
        let as_expected =
            |[system, ferrule]: &[String; 2]| (system, ferrule) == (&self.system, &self.ferrule);
        match (self.system == self.ferrule, self.expected.as_ref().map(as_expected)) {
            (true, Some(true) | None) => Verdict::Same,
            (true, Some(false)) => Verdict::Device,
            (false, Some(true)) => Verdict::Known,
            (false, Some(false) | None) => Verdict::Differs,
        }
    }
}

/// The verdicts so far.
#[derive(Default)]
pub struct Report(Vec<Verdict>);

impl Report {
    pub fn add(&mut self, comparison: &Comparison) {
        let Comparison { scenario, system, ferrule, expected } = comparison;
        let verdict = comparison.verdict();
        let label = match verdict {
            Verdict::Same => "same",
            Verdict::Known => "known",
            Verdict::Device => "DEVICE",
            Verdict::Differs => "DIFFERS",
        };
        println!("  {label:8}{scenario}");
        if matches!(verdict, Verdict::Device | Verdict::Differs) {
            show("the C provider", system);
            show("ferrule", ferrule);
            if let Some([_, ours]) = expected {
                show("ferrule on the simulator", ours);
            }
        }
        self.0.push(verdict);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether anything differed that does not on the simulator.
    pub fn has_news(&self) -> bool {
        self.count(Verdict::Device) + self.count(Verdict::Differs) > 0
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.0.iter().filter(|&&each| each == verdict).count()
    }
}

fn show(source: &str, text: &str) {
    println!("    {source}:");
    text.lines().for_each(|line| println!("      {line}"));
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} same, {} known differences, {} where the device is unlike the simulator, \
             {} where the providers differ",
            self.count(Verdict::Same),
            self.count(Verdict::Known),
            self.count(Verdict::Device),
            self.count(Verdict::Differs),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_known_only_if_both_sides_are_as_on_the_simulator() {
        for (system, ferrule, expected, verdict) in [
            ("a", "a", None, Verdict::Same),
            ("a", "b", None, Verdict::Differs),
            ("a", "a", Some(["a", "a"]), Verdict::Same),
            ("b", "b", Some(["a", "a"]), Verdict::Device),
            ("a", "b", Some(["a", "b"]), Verdict::Known),
            ("a", "c", Some(["a", "b"]), Verdict::Differs),
            ("c", "b", Some(["a", "b"]), Verdict::Differs),
        ] {
            let (system, ferrule) = (system.into(), ferrule.into());
            let expected = expected.map(|sides| sides.map(String::from));
            let comparison = Comparison { scenario: String::new(), system, ferrule, expected };
            assert_eq!(comparison.verdict(), verdict);
        }
    }
}
