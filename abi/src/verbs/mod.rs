//! The libibverbs interface.
