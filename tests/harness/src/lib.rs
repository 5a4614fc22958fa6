//! What the integration tests share: they run what `make` put in `build/`, as a user would.
//!
//! Everything here panics on failure, with the command and its output, because its only callers
//! are tests. Nothing depends on speed: timeouts exist only to turn a hang into a failure.
//!
//! ```no_run
//! use ferrule_harness::{CProgram, Device, Provider, Run, Sim};
//!
//! let sim = Sim::new(Device::Hfi1).provider(Provider::System);
//! let program = CProgram::new("tests/suite/rdmavt/c/flush.c").build();
//! let output = sim.command(&program).arg("rc").succeeds();
//! assert!(output.stdout.contains("flushed"));
//! ```

mod cache;
mod compile;
pub mod conda;
pub mod debian;
pub mod efa_model;
pub mod no_rc;
mod pair;
pub mod paths;
mod process;
pub mod pyverbs;
pub mod rdmavt;
mod release;
pub mod rig;
mod sim;
pub mod steps;
pub mod traffic;
pub mod witness;

pub use cache::cached;
pub use compile::CProgram;
pub use pair::{Pair, Port};
pub use process::{Output, Run, Running, TIMEOUT, wait_until};
pub use release::Release;
pub use sim::{Device, Provider, Sim};
