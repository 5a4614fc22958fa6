//! Every interleaving of the lock-free empty poll with a resize, and with another poller.
//!
//! The shipped file is compiled against loom's atomics three times: as it is, with `Acquire`
//! weakened, and with `Release` weakened. The last two show that the models can fail.

#![allow(unsafe_code, clippy::duplicate_mod)]

macro_rules! models {
    ($name:ident, $acquire:ident, $release:ident $(, #[$expectation:meta])?) => {
        #[path = "../../../src/ring"]
        mod $name {
            mod atomic {
                pub use loom::sync::atomic::{AtomicPtr, AtomicU32};

                #[allow(non_snake_case, non_upper_case_globals, reason = "stands in for the enum")]
                pub mod Ordering {
                    use std::sync::atomic::Ordering as Real;
                    pub use std::sync::atomic::Ordering::Relaxed;
                    pub const Acquire: Real = Real::$acquire;
                    pub const Release: Real = Real::$release;
                }
            }
            mod indexes;

            type Indexes = indexes::Indexes<0>;
            type ShownIndexes = indexes::ShownIndexes<0>;

            const OLD: usize = 0;
            const NEW: usize = 1;
            const CLOSED: usize = 2;

            /// Runs `others` beside one look at a CQ that always has a completion.
            fn never_looks_empty(others: fn(&ShownIndexes, &[Indexes; 3])) {
                loom::model(move || {
                    let ring = |(head, tail)| Indexes::new(head, tail);
                    let rings = std::sync::Arc::new([(3, 2), (0, 0), (0, 1)].map(ring));
                    let shown = std::sync::Arc::new(ShownIndexes::new(&rings[OLD]));
                    let poller = loom::thread::spawn({
                        let (shown, rings) = (shown.clone(), rings.clone());
                        // SAFETY: the rings are kept until after the look.
                        move || (unsafe { shown.waiting() }, rings).0
                    });
                    others(&shown, &rings);
                    assert_ne!(poller.join().unwrap(), Some(0), "missed a completion");
                });
            }

            #[test]
            $(#[$expectation])?
            fn beside_a_resize() {
                never_looks_empty(|shown, rings| {
                    shown.set(&rings[CLOSED]);
                    // The kernel moves the completion, and the old ring becomes zeros.
                    rings[NEW].store_head(1);
                    rings[OLD].store_tail(0);
                    rings[OLD].store_head(0);
                    shown.set(&rings[NEW]);
                });
            }

            #[test]
            $(#[$expectation])?
            fn beside_another_poller() {
                never_looks_empty(|_, rings| {
                    rings[OLD].store_head(4);
                    rings[OLD].store_tail(3);
                });
            }
        }
    };
}

models!(shipped, Acquire, Release);
models!(weak_acquire, Relaxed, Release, #[should_panic = "missed a completion"]);
models!(weak_release, Acquire, Relaxed, #[should_panic = "missed a completion"]);
