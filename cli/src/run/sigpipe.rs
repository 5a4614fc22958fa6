//! Keeps SIGPIPE ignored for the program if it was ignored for `ferrule`.
//!
//! Rust ignores that signal before `main` and restores its default for every child, so what the
//! caller had chosen can be learnt only in a constructor.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Ignores the signal, and says whether it already was.
fn ignore() -> bool {
    // SAFETY: this installs no handler, and is safe between `fork` and `exec`.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) == libc::SIG_IGN }
}

extern "C" fn remember() {
    WAS_IGNORED.store(ignore(), Relaxed);
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = remember;

pub fn pass_on(command: &mut Command) {
    if WAS_IGNORED.load(Relaxed) {
        let restore = || {
            ignore();
            Ok(())
        };
        // SAFETY: the closure makes one call that is safe after `fork`.
        unsafe { command.pre_exec(restore) };
    }
}
