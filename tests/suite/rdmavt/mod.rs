//! The simulated hfi1 and qib, held to what the real rdmavt does.

mod scenarios;
mod vendor;
mod wire;
