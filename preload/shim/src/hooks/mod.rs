//! The functions that the shim exports in place of libc's, libibverbs' and libfabric's.

#![allow(unsafe_code)]

mod descriptor;
mod detour;
mod libfabric;
mod mapping;
mod netlink;
mod path;
mod reports;
mod status;
mod verbs;

use ferrule_interpose::Failure;
use rustix::io::{Errno, Result};

fn fail<T: Failure>(errno: Errno) -> T {
    ferrule_interpose::fail(errno.raw_os_error())
}

fn finish<T: Failure>(result: Result<T>) -> T {
    result.unwrap_or_else(fail)
}
