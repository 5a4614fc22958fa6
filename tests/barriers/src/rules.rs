//! Which barrier must lie on every path from one kind of device access to another.

use std::collections::HashSet;

use crate::listing::Access::{self, BodyLoad, DescriptorStore, Doorbell, PhaseLoad, WqeStore};
use crate::listing::{Architecture, Listing};

/// An instruction that starts with one of these is a barrier of some kind.
pub const BARRIERS: [&str; 5] = ["sfence", "lfence", "dsb st", "dmb oshst", "dmb oshld"];

struct Rule {
    /// `None` is the start of a call from the application.
    from: Option<Access>,
    to: Access,
    /// Any instruction that starts with one of these will do.
    barriers: &'static [&'static str],
}

const fn rule(from: Option<Access>, to: Access, barriers: &'static [&'static str]) -> Rule {
    Rule { from, to, barriers }
}

const X86_64: &[Rule] = &[
    rule(None, WqeStore, &["sfence", "lock", "xchg"]),
    rule(Some(WqeStore), Doorbell, &["sfence"]),
    rule(Some(Doorbell), WqeStore, &["sfence"]),
    rule(Some(PhaseLoad), BodyLoad, &["lfence"]),
];

const AARCH64: &[Rule] = &[
    rule(None, WqeStore, &["dsb st"]),
    rule(Some(WqeStore), Doorbell, &["dsb st"]),
    rule(Some(Doorbell), WqeStore, &["dsb st"]),
    rule(Some(DescriptorStore), Doorbell, &["dmb oshst", "dsb st"]),
    rule(Some(PhaseLoad), BodyLoad, &["dmb oshld", "dsb ld"]),
];

/// A line for each access that can be reached without its barrier.
pub fn breaches(listing: &Listing) -> Vec<String> {
    let rules = match listing.architecture {
        Architecture::X86_64 => X86_64,
        Architecture::Aarch64 => AARCH64,
    };
    let mut breaches = Vec::new();
    for rule in rules {
        for start in starts(listing, rule) {
            breaches.extend(unguarded(listing, start, rule).map(|end| {
                let from = rule.from.map_or("the start".to_owned(), |access| format!("{access:?}"));
                let (start, end) = (listing.describe(start), listing.describe(end));
                format!("no {} from {from} at {start} to {:?} at {end}", rule.barriers[0], rule.to)
            }));
        }
    }
    breaches
}

/// On x86-64 the atomic of a batch's lock is its leading barrier, and `ibv_wr_start` takes the
/// lock in another call. Single-stepping, in tests/differential, checks that pair.
pub fn continues_a_batch(listing: &Listing, function: usize) -> bool {
    listing.architecture == Architecture::X86_64
        && listing.functions[function].0.contains("complete")
}

fn starts(listing: &Listing, rule: &Rule) -> Vec<usize> {
    let all = 0..listing.instructions.len();
    if let Some(access) = rule.from {
        return all.filter(|&index| listing.instructions[index].marks.contains(&access)).collect();
    }
    let leaves_function = |index: usize| {
        let function = listing.instructions[index].function;
        let next = listing.successors(index).into_iter().chain(listing.callee(index));
        next.filter(move |&next| listing.instructions[next].function != function)
    };
    let internal: HashSet<_> = all.flat_map(leaves_function).collect();
    let functions = listing.functions.iter().enumerate();
    let entries = functions.filter(|&(function, _)| !continues_a_batch(listing, function));
    entries.map(|(_, &(_, first))| first).filter(|first| !internal.contains(first)).collect()
}

/// An access of the rule's second kind that control can reach from `start` past no barrier.
fn unguarded(listing: &Listing, start: usize, rule: &Rule) -> Option<usize> {
    let mut seen = HashSet::new();
    let mut pending = vec![start];
    let mut first = true;
    while let Some(index) = pending.pop() {
        let instruction = &listing.instructions[index];
        // Of several marks at the start, only those after the rule's own are ahead.
        let behind = match rule.from.filter(|_| std::mem::take(&mut first)) {
            Some(from) => {
                instruction.marks.iter().position(|&mark| mark == from).map_or(0, |p| p + 1)
            }
            None => 0,
        };
        if instruction.marks[behind..].contains(&rule.to) {
            return Some(index);
        }
        if !rule.barriers.iter().any(|barrier| instruction.text.starts_with(barrier)) {
            let next = listing.successors(index).into_iter().chain(listing.callee(index));
            pending.extend(next.filter(|&next| seen.insert(next)));
        }
    }
    None
}
