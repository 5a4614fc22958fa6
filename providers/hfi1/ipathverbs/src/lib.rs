//! The libibverbs provider for TrueScale adapters.
