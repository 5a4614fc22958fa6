//! Explores the data path's lock and libefa's lock-free structures: every interleaving with up to
//! two preemptions, or `LOOM_MAX_PREEMPTIONS`, and every stale read that the memory model allows.
//!
//! The real source files are compiled against loom three times: as shipped, with `Acquire`
//! weakened, and with `Release` weakened. Each model has a weakened twin that must fail.

#![allow(clippy::duplicate_mod, reason = "each copy has its own orderings")]

use std::cell::Cell;

/// A weakening that needs no copy of its own.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// A revoker does not fence the lock's owner.
    NoMembarrier,
    /// RESET and destruction wait for the CQ's lock.
    Waiting,
}

thread_local! {
    // All of a model's threads run on the test's own.
    static FLAW: Cell<Flaw> = const { Cell::new(Flaw::None) };
    static HAS_MEMBARRIER: Cell<bool> = const { Cell::new(false) };
}

macro_rules! provider {
    ($name:ident, acquire: $acquire:ident, release: $release:ident, both: $both:ident) => {
        #[path = "../../src/queue"]
        #[allow(dead_code, reason = "the models use a part")]
        mod $name {
            mod atomic {
                pub use loom::sync::atomic::*;

                pub fn fence(ordering: std::sync::atomic::Ordering) {
                    if ordering != Ordering::Relaxed {
                        loom::sync::atomic::fence(ordering);
                    }
                }

                #[allow(non_snake_case, non_upper_case_globals, reason = "stands in for the enum")]
                pub mod Ordering {
                    use std::sync::atomic::Ordering as Real;
                    pub use std::sync::atomic::Ordering::Relaxed;
                    pub const Acquire: Real = Real::$acquire;
                    pub const Release: Real = Real::$release;
                    pub const AcqRel: Real = Real::$both;
                }
            }

            mod barrier {
                pub fn in_place_of_atomic() {}
            }

            use ferrule_core::rare;
            use threads::Lock;

            const PAGE: usize = 2;

            #[path = "../../tests/interleavings/entry.rs"]
            mod entry;
            #[path = "../../tests/interleavings/threads.rs"]
            mod threads;

            mod completion;
            mod cqe;
            mod current;
            mod cursor;
            mod ids;
            #[path = "../../../../src/lock.rs"]
            mod lock;
            mod ring;
            mod sub_cq;
            mod table;
            mod work_queue;

            #[path = "../../tests/interleavings/scenarios.rs"]
            pub mod scenarios;
        }
    };
}

provider!(shipped, acquire: Acquire, release: Release, both: AcqRel);
provider!(weak_acquire, acquire: Relaxed, release: Release, both: Release);
provider!(weak_release, acquire: Acquire, release: Relaxed, both: Acquire);

fn explore(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(scenario);
}

/// Runs a scenario as shipped, and expects each of its twins to fail with a message.
macro_rules! model {
    ($scenario:ident, $($twin:ident => $message:literal),+) => {
        mod $scenario {
            #[test]
            fn holds() {
                crate::explore(crate::shipped::scenarios::$scenario);
            }

            $(
                #[test]
                #[should_panic(expected = $message)]
                fn $twin() {
                    crate::explore(model!(@$twin $scenario));
                }
            )+
        }
    };
    (@no_membarrier $scenario:ident) => { model!(@flawed NoMembarrier $scenario) };
    (@waiting $scenario:ident) => { model!(@flawed Waiting $scenario) };
    (@flawed $flaw:ident $scenario:ident) => {{
        crate::FLAW.set(crate::Flaw::$flaw);
        crate::shipped::scenarios::$scenario
    }};
    (@$copy:ident $scenario:ident) => { crate::$copy::scenarios::$scenario };
}

model!(an_owner_and_a_revoker_take_turns,
    no_membarrier => "Causality", weak_acquire => "Causality", weak_release => "Causality");
model!(an_owner_sees_what_another_thread_did_in_its_walk,
    weak_acquire => "Causality", weak_release => "Causality");
model!(one_of_two_first_users_gets_the_bias, weak_acquire => "Causality", weak_release => "Causality");
model!(each_id_brings_back_its_own_wr_id, weak_acquire => "wrong wr_id", weak_release => "wrong wr_id");
model!(a_repeated_completion_frees_its_id_once, weak_acquire => "twice", weak_release => "twice");
model!(a_cq_with_entries_never_looks_empty, weak_acquire => "looked empty", weak_release => "looked empty");
model!(a_new_queue_disowns_every_earlier_entry, weak_acquire => "stopped short", weak_release => "stopped short");
model!(two_pollers_take_each_entry_once, weak_acquire => "once each", weak_release => "once each");
model!(a_poll_under_way_gives_no_old_entry_to_a_new_queue,
    weak_acquire => "Causality", weak_release => "Causality");
model!(polling_never_reaches_a_freed_queue, weak_acquire => "was freed", weak_release => "was freed");
// A thread that spins for ever takes more branches than loom allows.
model!(a_walker_reuses_the_number_of_a_qp_that_is_being_destroyed, waiting => "number of branches");
model!(two_walkers_each_destroy_a_qp_on_both_cqs, waiting => "number of branches");
