//! The traced program. Signals reach it as if it ran alone, and this process outlives it to finish
//! the trace.

#![allow(unsafe_code)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitCode, ExitStatus};
use std::{io, mem, ptr};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

const FORWARDED: [i32; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

const NAP_NANOSECONDS: i64 = 2_000_000;

fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: the set is plain data, and is initialised before it is added to.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// A running program.
pub struct Child(process::Child);

impl Child {
    /// Starts the program.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // Signals are held from before the spawn, so that none slips through, and the program gets
        // back the mask that it would have had. It can't be waited for while SIGCHLD is ignored.
        // SAFETY: the sets are valid, this process has one thread, and both calls are safe after fork.
        unsafe {
            let mut mask = set_of(&[]);
            libc::sigprocmask(libc::SIG_BLOCK, &set_of(&FORWARDED), &mut mask);
            let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                Ok(())
            });
        }
        command.spawn().map(Self)
    }

    /// Passes on a signal, waiting a moment for one if `nap`, and says whether the program ended.
    pub fn check(&mut self, nap: bool) -> io::Result<Option<ExitStatus>> {
        let timeout = libc::timespec { tv_sec: 0, tv_nsec: if nap { NAP_NANOSECONDS } else { 0 } };
        // SAFETY: the arguments are valid. The child is not reaped yet, so its id is still its own.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let signal = libc::sigtimedwait(&set_of(&FORWARDED), &mut info, &timeout);
            // The terminal has sent its signals to the program already.
            if signal > 0 && info.si_code != libc::SI_KERNEL {
                libc::kill(self.0.id() as libc::pid_t, signal);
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
            libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(&[signal]), ptr::null_mut());
            libc::raise(signal);
        }
    }
    status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
}
