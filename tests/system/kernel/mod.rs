//! `make test-kernel`: the real kernel modules, in a QEMU guest.

mod cm;
mod efa_model;
mod efa_rc;
mod guest;
mod programs;
mod rdmavt_scenarios;
mod rxe;
mod tools;
