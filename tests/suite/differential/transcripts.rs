//! Seeded random sequences of valid and invalid calls must leave the same transcript.
//!
//! `FERRULE_SEEDS=N` runs N seeds for each device instead of the usual few.

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use ferrule_harness::Device::{Efa, Hfi1, Qib, Rxe};
use ferrule_harness::rig::Subject;
use ferrule_harness::{Device, Run, tests};

const STEPS: &str = "3000";

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| ferrule_harness::rig::program("tests/suite/differential/c/transcript"));

/// One run of the program, whose transcript has a paragraph for each step.
#[derive(Debug)]
struct Sequence<'a> {
    device: Device,
    settings: &'a [&'a str],
    seed: u64,
    /// Only calls that release 44 has.
    old_api: bool,
}

impl Sequence<'_> {
    fn transcript(&self, subject: Subject) -> String {
        let mut command = subject.command(self.device, self.settings, &*PROGRAM);
        command.args([&self.seed.to_string(), STEPS]).args(self.old_api.then_some("old"));
        let output = command.finishes();
        let last_step = output.stdout.rsplit("\n\n").next().unwrap_or_default();
        let (status, stderr) = (output.status, &output.stderr);
        assert!(status.success(), "{subject}, {self:?}: {status} in step {last_step}\n{stderr}");
        output.stdout
    }

    fn assert_same_step(&self, reference: &str, ours: &str) {
        let same = reference.lines().zip(ours.lines()).take_while(|(a, b)| a == b).count();
        assert!(
            reference == ours,
            "{self:?} differs from line {} of this step\n--- C\n{reference}\n--- ferrule\n{ours}",
            same + 1
        );
    }
}

/// Each test has seeds of its own, so that together they cover more.
fn seeds(settings: &[&str]) -> impl Iterator<Item = u64> {
    let count = env::var("FERRULE_SEEDS").map_or(2, |count| count.parse().expect("a number"));
    let first: u64 = settings.concat().bytes().map(u64::from).sum();
    (first * 1000..).take(count)
}

/// Fails if the sequences never got as far as the lines that are the point of comparing them.
fn assert_covers(transcripts: &str, device: Device) {
    let data_path: &[&str] = match device {
        Efa => &["  WQE", "  descriptor", "  wr_id", "  returns 12", "  bad_wr 1 "],
        Rxe => {
            &["  binding", "  inline", "  receive ", "  completion", "  returns 12", "  returns 28"]
        }
        _ => &["  send ", "  receive ", "  completion", "  returns 12", "  bad_wr 1 "],
    };
    for line in ["command create_qp", "command destroy_qp", "  errno 22"].iter().chain(data_path) {
        assert!(transcripts.contains(line), "no transcript has {line:?}");
    }
}

fn same_as_newest(device: Device, settings: &[&str]) {
    let mut all = String::new();
    for seed in seeds(settings) {
        let sequence = Sequence { device, settings, seed, old_api: false };
        let [reference, ours] =
            [Subject::C_NEWEST, Subject::OURS_NEWEST].map(|subject| sequence.transcript(subject));
        for (reference, ours) in reference.split("\n\n").zip(ours.split("\n\n")) {
            sequence.assert_same_step(reference, ours);
        }
        all += &reference;
    }
    assert_covers(&all, device);
}

/// Ours on the distribution's libibverbs, in every step on which the two C releases agree.
fn same_as_both_releases(device: Device, settings: &[&str]) {
    let mut agreed = String::new();
    for seed in seeds(settings) {
        let sequence = Sequence { device, settings, seed, old_api: true };
        let subjects = [Subject::C_SYSTEM, Subject::C_NEWEST, Subject::OURS_SYSTEM];
        let transcripts = subjects.map(|subject| sequence.transcript(subject));
        let [old, new, ours] = transcripts.each_ref().map(|text| text.split("\n\n"));
        for ((_, new), ours) in old.zip(new).zip(ours).filter(|((old, new), _)| old == new) {
            sequence.assert_same_step(new, ours);
            agreed += new;
        }
    }
    assert_covers(&agreed, device);
}

tests! {
    efa_with_every_feature: same_as_newest(Efa, &[]);
    efa_with_16_bit_ids_and_no_batch_limit:
        same_as_newest(Efa, &["long_request_ids=off", "max_tx_batch=0", "min_sq_depth=0"]);
    efa_with_sub_cqs_and_rotating_qp_numbers: same_as_newest(
        Efa,
        &["sub_cqs=4", "long_request_ids=off", "max_tx_batch=2", "qp_numbers=rotate"],
    );
    efa_of_the_first_generation_on_linux_6_12:
        same_as_newest(Efa, &["generation=efa0", "kernel=6.12"]);
    efa_by_write_alone: same_as_newest(Efa, &["commands=write", "kernel=6.12"]);
    efa_by_ioctl_alone: same_as_newest(Efa, &["commands=ioctl", "ioctl_only_cq=on"]);
    efa_on_the_distributions_libibverbs:
        same_as_both_releases(Efa, &["generation=efa1", "kernel=6.12"]);
    hfi1: same_as_newest(Hfi1, &[]);
    hfi1_by_ioctl_alone: same_as_newest(Hfi1, &["commands=ioctl"]);
    qib_by_write_alone: same_as_newest(Qib, &["commands=write"]);
    hfi1_on_the_distributions_libibverbs: same_as_both_releases(Hfi1, &["seed=2"]);
    rxe: same_as_newest(Rxe, &[]);
    rxe_by_write_alone: same_as_newest(Rxe, &["commands=write"]);
    rxe_by_ioctl_alone: same_as_newest(Rxe, &["commands=ioctl"]);
    rxe_on_the_distributions_libibverbs: same_as_both_releases(Rxe, &["seed=2"]);
}
