//! System calls that a create makes besides its commands and mappings, from strace.
//!
//! `benches/c/create.c` marks the stretches to count by closing descriptors that cannot exist.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

pub fn tool(log: &Path) -> Vec<OsString> {
    vec!["strace".into(), "-o".into(), log.into()]
}

/// The count in the last round of each case.
pub fn read(log: &Path) -> Vec<u32> {
    parse(&fs::read_to_string(log).expect("read strace's log"))
}

fn parse(log: &str) -> Vec<u32> {
    let (mut counts, mut count, mut counting) = (Vec::new(), 0, false);
    for line in log.lines() {
        if line.starts_with("close(-2)") {
            counting = !counting;
        } else if line.starts_with("close(-3)") {
            count = 0;
        } else if line.starts_with("write(1,") {
            counts.push(count);
        } else if counting && !line.starts_with("brk(") {
            // Which allocation happens to grow the heap is chance.
            count += 1;
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_marked_calls_of_the_last_round_count() {
        let round =
            "close(-3)\nclose(-2)\nmadvise()\nclose(-2)\nsendmsg()\nclose(-2)\nopen()\nclose(-2)\n";
        assert_eq!(super::parse(&format!("{round}{round}write(1, ...)\n")), [2]);
    }
}
