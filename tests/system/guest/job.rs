//! Commands for a guest, and the shell script that runs them there.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use ferrule_harness::{Output, Provider, paths};

/// `program` on the guest's real device, served by `provider`.
pub fn command(provider: Provider, program: impl AsRef<OsStr>) -> Command {
    match provider {
        Provider::System => Command::new(program),
        Provider::Ferrule => {
            let mut ferrule = Command::new(paths::ferrule());
            ferrule.args(["run", "--"]).arg(program);
            ferrule
        }
    }
}

/// One command to run in a guest, as root.
#[derive(Clone, Debug)]
pub struct Job {
    /// The command in the shell's syntax.
    line: String,
    pub(crate) timeout: Duration,
    /// The port of a server, which runs beside the next job.
    port: Option<u16>,
}

impl Job {
    /// Takes the program, arguments, folder and added variables of `command`.
    pub fn new(command: &Command) -> Self {
        let mut words = vec!["env".to_owned()];
        words.extend(command.get_current_dir().map(|dir| format!("-C {}", quote(dir.as_ref()))));
        let variables = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        words.extend(variables.map(|(name, value)| format!("{}={}", quote(name), quote(value))));
        words.push(quote(command.get_program()));
        words.extend(command.get_args().map(quote));
        Self { line: words.join(" "), timeout: Duration::from_secs(180), port: None }
    }

    /// A script for `sh`.
    pub fn shell(script: &str) -> Self {
        Self::new(Command::new("sh").args(["-c", script]))
    }

    /// A server and its client, as for [`ferrule_harness::Pair::of`].
    pub fn pair(command: impl Fn() -> Command) -> [Self; 2] {
        static PORTS: AtomicU16 = AtomicU16::new(20_000);
        let port = PORTS.fetch_add(1, Ordering::Relaxed);
        let options = ["-p".to_owned(), port.to_string()];
        [
            Self::new(command().args(&options)).listening_on(port),
            Self::new(command().args(&options).arg("127.0.0.1")),
        ]
    }

    /// Makes it a server: the next job starts once this one listens on `port`.
    pub fn listening_on(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Allows it more or less than three minutes, after which its status is 124.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// What job `number` left in `folder`, if it ended.
    pub(crate) fn output(&self, folder: &Path, number: usize) -> Option<Output> {
        let read = |suffix| {
            let bytes = fs::read(folder.join(format!("{number}.{suffix}"))).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        // The shell reports death by a signal as 128 more than its number.
        let status = match read("status")?.trim().parse().ok()? {
            code @ 129..=192 => ExitStatus::from_raw(code - 128),
            code => ExitStatus::from_raw(code << 8),
        };
        let command = self.line.clone();
        Some(Output { command, status, stdout: read("stdout")?, stderr: read("stderr")? })
    }
}

/// The script that runs `jobs` in order.
pub fn script(jobs: &[Job]) -> String {
    let mut script = include_str!("jobs.sh").to_owned();
    script += "export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run\n";
    for (number, job) in jobs.iter().enumerate() {
        let then = match job.port {
            Some(port) => format!("& wait_for_server {number} {port:04X}"),
            None => "; wait".to_owned(),
        };
        script += &format!("job {number} {} {} {then}\n", job.timeout.as_secs(), job.line);
    }
    script
}

fn quote(word: &OsStr) -> String {
    format!("'{}'", word.to_str().expect("a command in UTF-8").replace('\'', r"'\''"))
}
