//! The InfiniBand transports, for any model that speaks them.

pub mod qp_state;
