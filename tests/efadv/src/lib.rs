//! libefa's header, symbols, probes and log, as its users meet them.

#![cfg(test)]

mod behaviour;
mod header;
mod library;
