//! The device models. Each stands in for a kernel driver and its adapters.

pub mod efa;
pub mod rdmavt;
