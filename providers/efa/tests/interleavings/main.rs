//! Explores every interleaving, and every stale read that the memory model allows, of libefa's
//! lock-free structures.
//!
//! The provider's own source files are compiled against loom's atomics three times: as shipped,
//! with `Acquire` weakened, and with `Release` weakened. The last two show that the models can fail.

#![allow(clippy::duplicate_mod, reason = "each copy has its own orderings")]

macro_rules! provider {
    ($name:ident, acquire: $acquire:ident, release: $release:ident) => {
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
                }
            }

            use ferrule_core::mmio::{access, mark};
            use ferrule_core::rare;

            #[path = "../../tests/interleavings/entry.rs"]
            mod entry;

            mod completion;
            mod cqe;
            mod ids;
            mod ring;
            mod table;

            #[path = "../../tests/interleavings/scenarios.rs"]
            pub mod scenarios;
        }
    };
}

provider!(shipped, acquire: Acquire, release: Release);
provider!(weak_acquire, acquire: Relaxed, release: Release);
provider!(weak_release, acquire: Acquire, release: Relaxed);

/// Runs a scenario as shipped, and expects it to fail with a message under each named weakening.
macro_rules! model {
    ($scenario:ident $(, $weakened:ident => $message:literal)*) => {
        mod $scenario {
            #[test]
            fn holds() {
                loom::model(crate::shipped::scenarios::$scenario);
            }

            $(
                #[test]
                #[should_panic(expected = $message)]
                fn $weakened() {
                    loom::model(crate::$weakened::scenarios::$scenario);
                }
            )*
        }
    };
}

model!(each_id_brings_back_its_own_wr_id, weak_acquire => "wrong wr_id", weak_release => "wrong wr_id");
model!(a_returned_id_is_never_given_out_twice);
model!(a_cq_with_entries_never_looks_empty, weak_acquire => "looked empty", weak_release => "looked empty");
model!(two_pollers_take_each_entry_once);
model!(a_new_qp_never_gets_its_predecessors_requests, weak_acquire => "old QP", weak_release => "old QP");
model!(polling_never_reaches_a_destroyed_qp_or_its_successor);
