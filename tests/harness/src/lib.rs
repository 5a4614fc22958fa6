//! What the integration tests share: they run what `make` put in `build/`, as a user would.
//!
//! Everything here panics on failure, with the command and its output, because its only callers
//! are tests. Nothing depends on speed: timeouts exist only to turn a hang into a failure.

mod cache;
pub mod cm;
mod compile;
pub mod conda;
pub mod debian;
pub mod efa_model;
pub mod elf;
mod pair;
pub mod paths;
mod process;
pub mod pyverbs;
pub mod rdmavt;
mod release;
pub mod rig;
pub mod rxe;
pub mod scenario;
mod sim;
pub mod steps;
pub mod traffic;
pub mod witness;

pub use cache::cached;
pub use compile::CProgram;
pub use pair::{Pair, Port};
pub use process::{Output, Run, Running, TIMEOUT, occupy_every_core, wait_until};
pub use release::Release;
pub use sim::{Device, Provider, Sim, ferrule};

/// Declares a test for each row of a table, so that rows have names and run in parallel.
#[macro_export]
macro_rules! tests {
    ($($(#[$attribute:meta])* $name:ident: $body:expr;)+) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            $body;
        }
    )+};
}
