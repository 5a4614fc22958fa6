//! The integration tests of `make test`, with a module for each subject. See docs/testing.md.

mod barriers;
mod differential;
mod efa_model;
mod efadv;
mod fabric;
mod harness;
mod programs;
mod rdmavt;
mod robustness;
mod tools;
