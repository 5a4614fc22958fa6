//! Which barrier must lie on every path from one kind of device access to another.

use super::listing::Access::{
    self, BodyLoad, DescriptorStore, Doorbell, PhaseLoad, ReadyStore, ReadyUse, WqeStore,
};
use super::listing::{Architecture, Listing};

/// An instruction that starts with one of these is a barrier of some kind.
const BARRIERS: [&str; 5] = ["sfence", "lfence", "dsb st", "dmb oshst", "dmb oshld"];

/// On x86-64 the atomic of a batch's lock is its leading barrier, and `ibv_wr_start` takes the
/// lock in a call of its own. These are parts of the names of the two ends.
const BATCH_START: &str = "batch::start";
const BATCH_END: &str = "batch::complete";

#[derive(Clone, Copy, Debug)]
enum Point {
    /// Where a call from the application begins.
    Entry,
    /// The same, for all but the end of a batch.
    EntryOutsideBatch,
    BatchStart,
    Return,
    At(Access),
}

use Point::{At, BatchStart, Entry, EntryOutsideBatch, Return};

/// From where, to where, and the starts of the instructions that will do as the barrier.
type Rule = (Point, Point, &'static [&'static str]);

const X86_64: &[Rule] = &[
    (EntryOutsideBatch, At(WqeStore), &["sfence", "lock"]),
    (BatchStart, Return, &["sfence", "lock"]),
    (At(WqeStore), At(Doorbell), &["sfence"]),
    (At(Doorbell), At(WqeStore), &["sfence"]),
    (At(PhaseLoad), At(BodyLoad), &["lfence"]),
    (At(PhaseLoad), At(ReadyStore), &["lfence"]),
];

const AARCH64: &[Rule] = &[
    (Entry, At(WqeStore), &["dsb st"]),
    (At(WqeStore), At(Doorbell), &["dsb st"]),
    (At(Doorbell), At(WqeStore), &["dsb st"]),
    (At(DescriptorStore), At(Doorbell), &["dmb oshst", "dsb st"]),
    (At(PhaseLoad), At(BodyLoad), &["dmb oshld", "dsb ld"]),
    (At(PhaseLoad), At(ReadyStore), &["dmb oshld", "dsb ld"]),
];

/// The rules for a library, each with the instructions at which its paths begin.
pub struct Rules(Vec<(Rule, Vec<usize>)>);

impl Rules {
    pub fn of(listing: &Listing) -> Self {
        let rules = match listing.architecture {
            Architecture::X86_64 => X86_64,
            Architecture::Aarch64 => AARCH64,
        };
        let with_starts = |&rule: &Rule| {
            let starts = starts(listing, rule.0);
            assert!(!starts.is_empty(), "the library has no {:?}", rule.0);
            (rule, starts)
        };
        Self(rules.iter().map(with_starts).collect())
    }

    /// A line for each rule that some path breaks.
    pub fn breaches(&self, listing: &Listing) -> Vec<String> {
        let breach = |(rule @ (from, to, barriers), starts): &(Rule, Vec<usize>)| {
            let (start, end) = unguarded(listing, starts, *rule)?;
            let (start, end) = (listing.describe(start), listing.describe(end));
            Some(format!("no {} from {from:?} at {start} to {to:?} at {end}", barriers[0]))
        };
        self.0.iter().filter_map(breach).collect()
    }
}

/// The barriers that the rules answer for: those in functions that touch the queues.
pub fn barriers(listing: &Listing) -> Vec<usize> {
    let marked = listing.instructions.iter().filter(|instruction| !instruction.marks.is_empty());
    let marked: Vec<_> = marked.map(|instruction| instruction.function).collect();
    let counts = |&index: &usize| {
        let instruction = &listing.instructions[index];
        let starts_batch = listing.architecture == Architecture::X86_64
            && listing.functions[instruction.function].0.contains(BATCH_START);
        BARRIERS.iter().any(|barrier| instruction.text.starts_with(barrier))
            && (starts_batch || marked.contains(&instruction.function))
    };
    (0..listing.instructions.len()).filter(counts).collect()
}

fn starts(listing: &Listing, point: Point) -> Vec<usize> {
    let entries = |wanted: &dyn Fn(&str) -> bool| {
        let mut entered_from_within = vec![false; listing.instructions.len()];
        for instruction in &listing.instructions {
            for &next in &instruction.next {
                entered_from_within[next] |=
                    listing.instructions[next].function != instruction.function;
            }
        }
        let functions = listing.functions.iter();
        let entries =
            functions.filter(|(name, first)| wanted(name) && !entered_from_within[*first]);
        entries.map(|&(_, first)| first).collect()
    };
    match point {
        Entry => entries(&|_| true),
        EntryOutsideBatch => entries(&|name| !name.contains(BATCH_END)),
        BatchStart => entries(&|name| name.contains(BATCH_START)),
        Return => Vec::new(),
        At(access) => (0..listing.instructions.len())
            .filter(|&index| listing.instructions[index].marks.contains(&access))
            .collect(),
    }
}

/// The two ends of a path that passes no barrier.
fn unguarded(
    listing: &Listing,
    starts: &[usize],
    (from, to, barriers): Rule,
) -> Option<(usize, usize)> {
    let mut seen = vec![false; listing.instructions.len()];
    let mut pending: Vec<_> = starts.iter().map(|&start| (start, None)).collect();
    while let Some((index, origin)) = pending.pop() {
        let instruction = &listing.instructions[index];
        let start = origin.unwrap_or(index);
        // Of several marks at the start, only those after the rule's own are ahead.
        let behind = match (from, origin) {
            (At(own), None) => instruction.marks.iter().take_while(|&&mark| mark != own).count(),
            _ => 0,
        };
        // The barrier for these entries came before a `ReadyStore`, which has a rule of its own.
        if matches!(to, At(BodyLoad)) && instruction.marks.contains(&ReadyUse) {
            continue;
        }
        let arrived = match to {
            At(access) => instruction.marks[behind..].contains(&access),
            _ => instruction.text.starts_with("ret"),
        };
        if arrived {
            return Some((start, index));
        }
        if !barriers.iter().any(|barrier| instruction.text.starts_with(barrier)) {
            // A callee's return is not the one that is meant.
            let steps_over = matches!(to, Return) && instruction.text.starts_with("call");
            let next = instruction.next.iter().filter(|&&next| !steps_over || next == index + 1);
            let unseen = next.filter(|&&next| !std::mem::replace(&mut seen[next], true));
            pending.extend(unseen.map(|&next| (next, Some(start))));
        }
    }
    None
}
