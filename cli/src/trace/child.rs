//! The traced program. Signals reach it as if it ran alone, and this process outlives it to finish
//! the trace.

#![allow(unsafe_code)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitCode, ExitStatus};
use std::time::Duration;
use std::{io, ptr};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::signals::{Signals, set_of};

const NAP: Duration = Duration::from_millis(2);

/// A running program.
pub struct Child(process::Child, Signals);

impl Child {
    /// Starts the program.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // Signals are held from before the spawn, so that none slips through, and the program gets
        // back the mask that it would have had. It can't be waited for while SIGCHLD is ignored.
        // SAFETY: this installs no handler.
        let on_child = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let signals = Signals::hold()?;
        let mask = signals.mask;
        // SAFETY: the set is valid, and both calls are safe after fork.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                Ok(())
            });
        }
        Ok(Self(command.spawn()?, signals))
    }

    /// Passes on a signal, waiting a moment for one if `nap`, and says whether the program ended.
    pub fn check(&mut self, nap: bool) -> io::Result<Option<ExitStatus>> {
        let pid = self.0.id() as libc::pid_t;
        if let Some(signal) = self.1.next(if nap { NAP } else { Duration::ZERO }) {
            // SAFETY: the child is not reaped yet, so its id is still its own.
            unsafe {
                if !signal.went_to_group || libc::getpgid(pid) != libc::getpgrp() {
                    libc::kill(pid, signal.number);
                }
            }
        }
        self.0.try_wait()
    }
}

/// Dies of the signal that killed the program, or else returns its exit code.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // A core dump of this process would overwrite the program's.
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        // SAFETY: the arguments are valid, and nothing is left to do.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([signal]), ptr::null_mut());
            libc::raise(signal);
        }
    }
    status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
}
