//! Reads the disassembly of the built libefa, and fails if a barrier is missing or misplaced.
//!
//! No test on ordinary memory can notice either. The provider lists its device accesses in a
//! section that is never loaded, and every path between two of them is followed.
//!
//! For another architecture's build, set `FERRULE_LIBEFA` to the library and `OBJDUMP` to a
//! program that reads it, such as `aarch64-linux-gnu-objdump` or `llvm-objdump`.

mod listing;
mod rules;

use std::env;
use std::sync::LazyLock;

use ferrule_harness::paths;

use self::listing::{Access, Listing};
use self::rules::Rules;

static LIBEFA: LazyLock<Listing> = LazyLock::new(|| {
    let objdump = env::var("OBJDUMP").unwrap_or_else(|_| "objdump".to_owned());
    let other = env::var_os("FERRULE_LIBEFA").map(|path| paths::repository().join(path));
    Listing::read(&objdump, &other.unwrap_or_else(|| paths::built("lib/libefa.so.1")))
});

#[test]
fn every_path_between_device_accesses_has_its_barrier() {
    for access in Access::ALL {
        let marked = LIBEFA.instructions.iter().any(|i| i.marks.contains(&access));
        assert!(marked, "the library marks no {access:?}");
    }
    let breaches = Rules::of(&LIBEFA).breaches(&LIBEFA);
    assert!(breaches.is_empty(), "{}", breaches.join("\n"));
}

/// Takes each barrier away in turn and puts it at the other instruction, if that is another.
fn assert_each_move_is_noticed(moves: Vec<(usize, usize)>) {
    assert!(!moves.is_empty());
    let (rules, mut listing) = (Rules::of(&LIBEFA), LIBEFA.clone());
    assert_eq!(rules.breaches(&listing), [""; 0]);
    for (barrier, other) in moves {
        let texts = [barrier, other].map(|index| listing.instructions[index].text.clone());
        listing.instructions[other].text.clone_from(&texts[0]);
        "nop".clone_into(&mut listing.instructions[barrier].text);
        assert!(!rules.breaches(&listing).is_empty(), "unnoticed: {}", listing.describe(barrier));
        [listing.instructions[barrier].text, listing.instructions[other].text] = texts;
    }
}

#[test]
fn removing_any_one_barrier_is_noticed() {
    assert_each_move_is_noticed(rules::barriers(&LIBEFA).into_iter().map(|at| (at, at)).collect());
}

#[test]
fn moving_a_barrier_behind_its_doorbell_is_noticed() {
    let its_doorbell = |barrier: usize| {
        let rings = |&index: &usize| LIBEFA.instructions[index].marks.contains(&Access::Doorbell);
        Some((barrier, (barrier + 1..barrier + 5).find(rings)? + 1))
    };
    assert_each_move_is_noticed(
        rules::barriers(&LIBEFA).into_iter().filter_map(its_doorbell).collect(),
    );
}
