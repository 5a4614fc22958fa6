//! libefa's header, symbols, probes and log, as its users meet them.

mod behaviour;
mod header;
mod library;
