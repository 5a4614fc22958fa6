//! Tests that boot a guest or download a lot. Each module has a make target: see docs/testing.md.

mod adapter;
mod efa_rc;
mod interop;
mod kernel;
mod matrix;
mod package;
mod toolchains;
