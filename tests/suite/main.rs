//! The integration tests of `make test`, with a module for each subject. See docs/testing.md.

mod barriers;
mod cm;
mod efa_model;
mod efa_rc;
mod fabric;
mod harness;
mod host;
mod programs;
mod rdmavt;
mod rxe;
mod tools;

/// `make test` leaves every test with this word in its name to `make test-newest`, which downloads
/// the newest rdma-core.
#[path = "."]
mod newest {
    mod differential;
    mod efadv;
    mod robustness;
}
