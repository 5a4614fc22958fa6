//! `make test-adapter`: the tests of `make compare-providers`.

mod guests;
mod simulated;
