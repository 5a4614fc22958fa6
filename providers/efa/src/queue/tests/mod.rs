//! The queues against a mock device. Expected bytes come from the driver's descriptor layouts.

mod barriers;
mod encoding;
mod model;
mod rig;

use proptest::test_runner::{Config, RngSeed};

/// A short, repeatable run. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make it longer or different.
pub fn config() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(0xefa), ..config },
        _ => config,
    }
}
