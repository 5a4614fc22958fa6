//! rdmavt's RC scenarios, which must print on EFA what they print on the real kernel.

use ferrule_harness::rdmavt::{self, Transcript};
use ferrule_harness::{Device, Provider, Run, Sim};

use super::{switched_on, unruly};

/// The starts of the names of the scenarios that are about RC.
const ABOUT_RC: &[&str] = &[
    "rc_",
    "srq_",
    "post_",
    "modify_qp_to",
    "cq_overflow_at",
    "ex_every",
    "ex_batches",
    "ex_long_batches",
];

/// Words in the names of those that can't be compared, after the reason.
const LEFT_OUT: &[&str] = &[
    // They need what RC on EFA lacks: UC, invalidation, and the use of a QP after a fork.
    "that_uc_lacks",
    "peer_is_absent",
    "with_invalidate",
    "forked_child",
    // They look at rdmavt's system calls and mappings.
    "system_calls",
    "mapping_fails",
    // rdmavt refuses these at the post. An adapter fails them in a completion, or carries them out.
    "post_bad_buffers",
    "post_bad_key",
    "no_read_resources",
    // It takes a slot for free once the peer has the message. RC promises that only at a completion.
    "unsignalled_sends",
    // Back from SQD, rdmavt sends nothing until the next post.
    "sqd_holds_sends",
    // rdmavt takes local addresses where an adapter takes iovas.
    "iova_is_for_peers_only",
    // Within a port, rdmavt does not look at PSNs.
    "ignores_psns",
    "flush_of_many_receives",
];

/// In which scenarios the kernel's words stand for which others.
const QUIRKS: &[(&str, &str, &str)] = &[
    // EFA has no LIDs.
    ("", ", own LID", ""),
    // Within a port, rdmavt does not call a short receive a length error.
    ("", "RECV LOC_QP_OP_ERR", "RECV LOC_LEN_ERR"),
    // It blames a receive for a write with immediate data that was refused.
    ("region_lacks_the_right", "RECV LOC_PROT_ERR", "RECV WR_FLUSH_ERR"),
    // It reports the size of an atomic's buffer, not of its result.
    ("rc_atomics", "5000 bytes", "8 bytes"),
    // It fails the whole QP to let a region go.
    ("a_region_in_use", "WR_FLUSH_ERR", "LOC_PROT_ERR"),
    // It arms an SRQ's limit at creation, which the manual says is ignored.
    ("srq_limit_fires_once", "limit 2", "limit 0"),
    // It repeats a CQ's error where an adapter reports that of the QP.
    ("cq_overflow", "error\nevent: CQ error", "error\nevent: local work queue catastrophic error"),
];

/// Within a port, rdmavt raises no event on a QP that refuses a request.
fn is_refusal_event(line: &str) -> bool {
    line.starts_with("event: ") && line.ends_with(" work queue error")
}

fn matches_the_kernel(sim: &Sim) {
    let (program, kernel) =
        (rdmavt::program(), Transcript::expected(Device::Hfi1, Provider::Ferrule));
    let mut scenarios = kernel.scenarios().clone();
    scenarios.retain(|name, _| ABOUT_RC.iter().any(|start| name.starts_with(start)));
    scenarios.retain(|name, _| !LEFT_OUT.iter().any(|word| name.contains(word)));
    assert!(scenarios.len() >= 40, "only {} scenarios are left", scenarios.len());
    let mut differences = String::new();
    for (name, lines) in scenarios {
        let quirks = QUIRKS.iter().filter(|(word, ..)| name.contains(word));
        let expected = quirks.fold(lines, |lines, (_, from, to)| lines.replace(from, to));
        let mut output = switched_on(sim.command(&program)).arg(&name).succeeds().stdout;
        // Its two QPs race for an SRQ and a CQ. Only within one rdmavt port is the winner certain.
        let is_race = name == "srq_serves_several_qps";
        if is_race && output.contains("a: id 101") {
            output = output.replace("a: id 101", "a: id 102").replace("b: id 102", "b: id 101");
        }
        let mut ours: Vec<_> = output.lines().filter(|line| !is_refusal_event(line)).collect();
        let mut theirs: Vec<_> = expected.lines().collect();
        if is_race {
            ours.sort_unstable();
            theirs.sort_unstable();
        }
        if ours != theirs {
            differences += &format!("== {name}\n-- on the kernel\n{expected}\n-- on EFA\n{output}");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn rc_does_what_the_kernels_does() {
    matches_the_kernel(&Sim::new(Device::Efa));
}

#[test]
fn rc_does_what_the_kernels_does_under_reordering_and_loss() {
    matches_the_kernel(&unruly());
}
