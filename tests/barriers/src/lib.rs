//! Reads the disassembly of the built libefa, and fails if a barrier is missing or misplaced.
//!
//! No test on ordinary memory can notice either. The provider lists its device accesses in a
//! section that is never loaded, and every path between two of them is followed.
//!
//! For another architecture's build, set `FERRULE_LIBEFA` to the library and `OBJDUMP` to a
//! program that reads it, such as `aarch64-linux-gnu-objdump` or `llvm-objdump`.

#![cfg(test)]

mod listing;
mod rules;

use std::env;
use std::sync::LazyLock;

use ferrule_harness::paths;

use crate::listing::{Access, Listing};

static LIBEFA: LazyLock<Listing> = LazyLock::new(|| {
    let objdump = env::var("OBJDUMP").unwrap_or_else(|_| "objdump".to_owned());
    let other = env::var_os("FERRULE_LIBEFA").map(|path| paths::repository().join(path));
    Listing::read(&objdump, &other.unwrap_or_else(|| paths::built("lib/libefa.so.1")))
});

/// The barriers that the rules answer for.
fn barriers() -> Vec<usize> {
    let is_barrier = |&index: &usize| {
        let text = &LIBEFA.instructions[index].text;
        rules::BARRIERS.iter().any(|barrier| text.starts_with(barrier))
    };
    let barriers: Vec<_> = (0..LIBEFA.instructions.len()).filter(is_barrier).collect();
    assert!(!barriers.is_empty());
    barriers
}

#[test]
fn every_path_between_device_accesses_has_its_barrier() {
    for access in Access::ALL {
        let marked = LIBEFA.instructions.iter().any(|i| i.marks.contains(&access));
        assert!(marked, "the library marks no {access:?}");
    }
    let breaches = rules::breaches(&LIBEFA);
    assert!(breaches.is_empty(), "{}", breaches.join("\n"));
}

#[test]
fn removing_any_one_barrier_is_noticed() {
    let mut listing = LIBEFA.clone();
    let unnoticed = barriers().into_iter().filter(|&index| {
        let barrier = std::mem::replace(&mut listing.instructions[index].text, "nop".to_owned());
        let noticed = !rules::breaches(&listing).is_empty();
        listing.instructions[index].text = barrier;
        !noticed
    });
    let unnoticed: Vec<_> = unnoticed.map(|index| LIBEFA.describe(index)).collect();
    assert!(unnoticed.is_empty(), "{}", unnoticed.join("\n"));
}
