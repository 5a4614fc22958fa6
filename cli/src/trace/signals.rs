//! Telling the signals that only this process was sent from those that its whole group was.
//!
//! The kernel doesn't say which. So a second process stays in the group with the same signals
//! blocked, and is asked whether it has the signal too. It is the younger, and so gets it first.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{mem, ptr};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, sigset_t};

/// Those that people and launchers send, and that would end this process.
fn catchable() -> impl Iterator<Item = i32> {
    let standard = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
    standard.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

pub fn set_of(signals: impl IntoIterator<Item = i32>) -> sigset_t {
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
pub struct Signals {
    /// The mask from before.
    pub mask: sigset_t,
    witness: (libc::pid_t, UnixStream),
}

/// A signal that has arrived.
pub struct Signal {
    pub number: i32,
    pub went_to_group: bool,
}

impl Signals {
    /// Starts holding signals back. The process must have one thread.
    pub fn hold() -> io::Result<Self> {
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

    /// The next signal, if one comes within `wait`.
    pub fn next(&mut self, wait: Duration) -> Option<Signal> {
        let number = take(catchable(), wait)?;
        let went_to_group = self.witness_takes(number);
        // The witness may have merged two that are still apart here.
        let mut has_more = went_to_group;
        while has_more {
            take([number], Duration::ZERO);
            has_more = self.witness_takes(number);
        }
        Some(Signal { number, went_to_group })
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
