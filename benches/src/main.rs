//! Benchmarks beside the C providers.

fn main() {}
