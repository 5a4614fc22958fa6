//! Commands that cannot hang a test or outlive it.
//!
//! Output goes to files, not pipes, so neither a full pipe nor a daemon that inherits one can
//! block anybody.

use std::fmt;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

/// How long anything may take unless a test says otherwise. Only a hang should reach it.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// How long a download or a build may take.
pub(crate) const SET_UP_TIMEOUT: Duration = Duration::from_secs(1800);

/// Ways to run a [`Command`], with its output captured and no input.
pub trait Run {
    /// Adds the words of `line`, which are separated by spaces, as arguments.
    fn words(&mut self, line: &str) -> &mut Self;

    /// Adds the program, arguments and environment of `inner`, for a command that runs another.
    fn around(&mut self, inner: &Command) -> &mut Self;

    /// Starts the command in the background.
    #[track_caller]
    fn start(&mut self) -> Running;

    /// Starts the command, and waits until it prints "ready".
    #[track_caller]
    fn ready(&mut self) -> Running {
        let mut running = self.start();
        running.wait_for_output("ready");
        running
    }

    /// Runs the command to its end, whatever its status.
    #[track_caller]
    fn finishes(&mut self) -> Output {
        self.start().wait()
    }

    /// Runs the command to its end, which must be a success.
    #[track_caller]
    fn succeeds(&mut self) -> Output {
        self.finishes().success()
    }

    /// Runs the command to its end, which must be a [failure](Output::failure).
    #[track_caller]
    fn fails(&mut self) -> Output {
        self.finishes().failure()
    }

    /// Runs a download or a build, which may take long and must succeed.
    #[track_caller]
    fn sets_up(&mut self) -> Output {
        self.start().wait_for(SET_UP_TIMEOUT).success()
    }
}

impl Run for Command {
    fn words(&mut self, line: &str) -> &mut Self {
        self.args(line.split_whitespace())
    }

    fn around(&mut self, inner: &Command) -> &mut Self {
        for (name, value) in inner.get_envs() {
            match value {
                Some(value) => self.env(name, value),
                None => self.env_remove(name),
            };
        }
        self.arg(inner.get_program()).args(inner.get_args())
    }

    fn start(&mut self) -> Running {
        let capture = || NamedTempFile::new().expect("create a file for a command's output");
        let share = |file: &NamedTempFile| file.as_file().try_clone().expect("duplicate a file");
        let (stdout, stderr) = (capture(), capture());
        let command = format!("{self:?}");
        self.stdin(Stdio::null()).stdout(share(&stdout)).stderr(share(&stderr)).process_group(0);
        match self.spawn() {
            Ok(child) => Running { command, child, stdout, stderr },
            Err(error) => panic!("cannot start {command}: {error}"),
        }
    }
}

/// A command in the background. Dropping it early kills its process group.
pub struct Running {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has written to its standard output so far.
    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    /// What it has written to its standard error so far.
    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
    }

    /// Whether it has ended.
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().expect("ask for a child's status").is_some()
    }

    /// Waits until it has got as far as `ready` says, and fails if it ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut ready: impl FnMut(&Self) -> bool) {
        poll(TIMEOUT, || self.has_ended() || ready(self));
        assert!(ready(self), "gave up waiting until {what}\n{}", self.stop());
    }

    /// Waits until `text` is in its standard output.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        self.wait_until(&format!("it prints {text:?}"), |this| this.stdout().contains(text));
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(self) -> Output {
        self.wait_for(TIMEOUT)
    }

    /// Waits for its end, for at most `timeout`.
    #[track_caller]
    pub fn wait_for(mut self, timeout: Duration) -> Output {
        let ended = poll(timeout, || self.has_ended());
        let output = self.stop();
        assert!(ended, "still running after {timeout:?}\n{output}");
        output
    }

    /// Kills it unless it has ended, and returns what it did.
    pub fn stop(&mut self) -> Output {
        if !self.has_ended() {
            // Until the leader is reaped, its id cannot name anybody else's group.
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        }
        let status = self.child.wait().expect("wait for a child");
        let command = self.command.clone();
        Output { command, status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Starts a process that never sleeps for each core.
pub fn occupy_every_core() -> Vec<Running> {
    let cores = available_parallelism().map_or(1, usize::from);
    (0..cores).map(|_| Command::new("sh").args(["-c", "while :; do :; done"]).start()).collect()
}

/// What a command did. It displays as a report for a failure message.
#[derive(Clone, Debug)]
pub struct Output {
    /// The command line.
    pub command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts that the command succeeded.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "a command failed\n{self}");
        self
    }

    /// Asserts that the command exited with a non-zero status. A crash does not count.
    #[track_caller]
    pub fn failure(self) -> Self {
        let exited = self.status.code().is_some_and(|code| code != 0);
        assert!(exited, "a command should have exited with an error\n{self}");
        self
    }

    /// Asserts that `text` is in either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "expected {text:?}\n{self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "$ {command}\n--- {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// Waits until `condition` holds, and fails after [`TIMEOUT`].
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(TIMEOUT, condition), "gave up waiting until {what}");
}

/// Whether `condition` came to hold within `timeout`.
pub(crate) fn poll(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > timeout {
            return false;
        }
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    true
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("read a command's output")).into_owned()
}
