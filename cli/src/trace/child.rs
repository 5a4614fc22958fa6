//! The traced program. Signals reach it as if it ran alone, and this process outlives it to finish
//! the trace.
//!
//! The kernel doesn't say whether a signal was sent to this process or to its whole group. So a
//! witness stays in the group with the same signals blocked, and is asked whether it has the signal
//! too. It is the younger, and so gets it first.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitCode, ExitStatus};
use std::time::Duration;
use std::{mem, ptr};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, sigset_t};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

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
        if let Some(signal) = take(catchable(), if nap { NAP } else { Duration::ZERO }) {
            let went_to_group = self.1.went_to_group(signal);
            // SAFETY: the child is not reaped yet, so its id is still its own.
            unsafe {
                if !went_to_group || libc::getpgid(pid) != libc::getpgrp() {
                    libc::kill(pid, signal);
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

/// Those that people and launchers send, and that would end this process.
fn catchable() -> impl Iterator<Item = i32> {
    let standard = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
    standard.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> sigset_t {
    // SAFETY: the set is plain data, and is initialised before it is added to.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Takes one of `signals` if it is pending, or comes within `wait`, which is under a second.
fn take(signals: impl IntoIterator<Item = i32>, wait: Duration) -> Option<i32> {
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: wait.subsec_nanos().into() };
    // SAFETY: the arguments are valid.
    Some(unsafe { libc::sigtimedwait(&set_of(signals), ptr::null_mut(), &timeout) })
        .filter(|&signal| signal > 0)
}

/// The signals that this process holds back.
struct Signals {
    /// The mask from before.
    mask: sigset_t,
    witness: (libc::pid_t, UnixStream),
}

impl Signals {
    /// Starts holding signals back. The process must have one thread.
    fn hold() -> io::Result<Self> {
        let (mut mask, (ours, mut theirs)) = (set_of([]), UnixStream::pair()?);
        // SAFETY: the sets are valid, no other thread can hold a lock, and the child runs no destructor.
        unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, &set_of(catchable()), &mut mask);
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    drop(ours);
                    // Under our name, it would share in `pkill ferrule`.
                    let _ = rustix::thread::set_name(c"signal-witness");
                    let mut signal = [0];
                    while theirs.read_exact(&mut signal).is_ok() {
                        let has_it = take([signal[0].into()], Duration::ZERO).is_some();
                        let _ = theirs.write_all(&[has_it.into()]);
                    }
                    libc::_exit(0)
                }
                pid => Ok(Self { mask, witness: (pid, ours) }),
            }
        }
    }

    fn witness_takes(&mut self, signal: i32) -> bool {
        let ((pid, socket), mut answer) = (&mut self.witness, [0]);
        // SAFETY: the child is not reaped yet, so its id is still its own. It may have been stopped.
        unsafe { libc::kill(*pid, libc::SIGCONT) };
        let asked = socket.write_all(&[signal as u8]).and_then(|()| socket.read_exact(&mut answer));
        asked.is_ok() && answer == [1]
    }

    /// Whether the witness got the signal that this process has just taken.
    fn went_to_group(&mut self, signal: i32) -> bool {
        let went_to_group = self.witness_takes(signal);
        // The witness may have merged two that are still apart here.
        let mut has_more = went_to_group;
        while has_more {
            take([signal], Duration::ZERO);
            has_more = self.witness_takes(signal);
        }
        went_to_group
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // SAFETY: the child is not reaped yet, so its id is still its own.
        unsafe {
            libc::kill(self.witness.0, libc::SIGKILL);
            libc::waitpid(self.witness.0, ptr::null_mut(), 0);
        }
    }
}
