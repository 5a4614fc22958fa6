//! The `ferrule` command's connection to a fabric.
//!
//! After the greeting, each message is a 32-bit length and that many bytes. The daemon's first
//! holds the fabric's settings; after it, each request has one reply.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::folder::{FabricName, check_private};
use crate::settings::Settings;
use crate::{Hello, SYSFS, VERSION, role};

/// The variable by which `ferrule run` tells the other subcommands its fabric's name.
pub const FABRIC_VARIABLE: &str = "FERRULE_FABRIC";

/// How long a daemon may take to start, or to answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// Why a fabric cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe each case and its fields")]
pub enum Error {
    #[error("{0}")]
    BadName(String),
    #[error("no fabric named {0} is running{others}", others = running())]
    NotRunning(FabricName),
    #[error(
        "fabric {name} is running with {difference}; drop that option, or name another fabric with --fabric"
    )]
    Contradiction { name: FabricName, difference: String },
    #[error("fabric {0} belongs to another version of ferrule; name another with --fabric")]
    OtherVersion(FabricName),
    #[error(
        "the simulator may not reach this process's memory with process_vm_writev ({0}); in a container add \
         --cap-add=SYS_PTRACE, and on the host set kernel.yama.ptrace_scope to 1 or 0"
    )]
    Forbidden(io::Error),
    #[error("cannot start the simulator: {0}")]
    Start(io::Error),
    #[error("{}: {error}", .name.folder().display())]
    Io { name: FabricName, error: io::Error },
}

fn running() -> String {
    let names: Vec<_> = FabricName::running().iter().map(FabricName::to_string).collect();
    if names.is_empty() {
        "; `ferrule run --sim` starts one".into()
    } else {
        format!("; there are: {}", names.join(", "))
    }
}

/// A control connection.
#[derive(Debug)]
pub struct Connection {
    name: FabricName,
    folder: PathBuf,
    stream: UnixStream,
    settings: Settings,
}

impl Connection {
    /// Connects to a running fabric, without keeping it alive.
    pub fn existing(name: &str) -> Result<Self, Error> {
        let name: FabricName = name.parse().map_err(Error::BadName)?;
        Self::connect(&name, role::VISIT)?.ok_or(Error::NotRunning(name))
    }

    /// Joins a fabric, calling `start` to start its daemon while there is none. The fabric then lasts
    /// as long as this process or any copy of the connection's descriptor.
    pub fn join(
        name: &FabricName,
        wanted: &Settings,
        start: impl Fn(&Path) -> io::Result<()>,
    ) -> Result<Self, Error> {
        let started = Instant::now();
        for attempt in 0.. {
            if let Some(connection) = Self::connect(name, role::HOLD)? {
                let Some(difference) = connection.settings.contradiction(wanted) else {
                    return Ok(connection);
                };
                return Err(Error::Contradiction { name: name.clone(), difference });
            }
            if started.elapsed() > PATIENCE {
                break;
            }
            // Another daemon is starting or leaving.
            std::thread::sleep(Duration::from_millis(attempt.min(50)));
            start(&name.folder()).map_err(Error::Start)?;
        }
        Err(Error::Io { name: name.clone(), error: ErrorKind::TimedOut.into() })
    }

    fn connect(name: &FabricName, role: u32) -> Result<Option<Self>, Error> {
        let error = match Self::greet(name, role) {
            Ok(connection) => return Ok(Some(connection)),
            Err(error) => error,
        };
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ECONNREFUSED | libc::ECONNRESET | libc::EPIPE) => Ok(None),
            Some(libc::EPERM | libc::ENOSYS) => Err(Error::Forbidden(error)),
            Some(libc::EPROTO) => Err(Error::OtherVersion(name.clone())),
            _ => Err(Error::Io { name: name.clone(), error }),
        }
    }

    fn greet(name: &FabricName, role: u32) -> io::Result<Self> {
        let folder = name.folder();
        check_private(&folder)?;
        let mut sentinel = 0u8;
        let sentinel = (&raw mut sentinel).expose_provenance() as u64;
        let hello = Hello { version: VERSION, role, subject: 0, sentinel };
        let mut stream = UnixStream::from(crate::connect(&folder, &hello)?.0);
        stream.set_read_timeout(Some(PATIENCE))?;
        let settings = serde_json::from_slice(&read_message(&mut stream)?)?;
        Ok(Self { name: name.clone(), folder, stream, settings })
    }

    /// Sends a control request, and returns its reply.
    pub fn request(&mut self, request: &[u8]) -> Result<Vec<u8>, Error> {
        let exchanged =
            self.stream.write_all(&framed(request)).and_then(|()| read_message(&mut self.stream));
        exchanged.map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => {
                Error::NotRunning(self.name.clone())
            }
            _ => Error::Io { name: self.name.clone(), error },
        })
    }

    /// The fabric's name.
    pub fn name(&self) -> &FabricName {
        &self.name
    }

    /// What the fabric is.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The fabric's folder, which goes when the fabric does.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The fabric's stand-in for `/sys`. It is up to date when a reply arrives.
    pub fn sysfs(&self) -> PathBuf {
        self.folder.join(SYSFS)
    }

    /// A copy of the descriptor that programs inherit, numbered out of their way.
    pub fn inheritable(&self) -> io::Result<OwnedFd> {
        const OUT_OF_THE_WAY: i32 = 200;
        let copy = rustix::io::fcntl_dupfd_cloexec(&self.stream, OUT_OF_THE_WAY)
            .or_else(|_| rustix::io::dup(&self.stream))?;
        rustix::io::fcntl_setfd(&copy, rustix::io::FdFlags::empty())?;
        Ok(copy)
    }
}

/// A message with its length in front.
pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_ne_bytes(), message].concat()
}

fn read_message(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut message = vec![0; u32::from_ne_bytes(len) as usize];
    stream.read_exact(&mut message)?;
    Ok(message)
}
