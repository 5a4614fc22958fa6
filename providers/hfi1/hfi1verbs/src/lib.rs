//! The libibverbs provider for Omni-Path adapters.
