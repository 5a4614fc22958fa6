//! The hidden subcommand that is a fabric's daemon, and how a run starts it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Args;
use ferrule_sim::base::settings::Settings;

use crate::Result;

/// Serve a fabric; `ferrule run` starts this when it needs one
#[derive(Args, Debug)]
pub struct ServeArgs {
    folder: PathBuf,
    /// As JSON
    settings: String,
}

/// Serves the fabric until its last user leaves.
pub fn serve(args: &ServeArgs) -> Result<()> {
    ferrule_sim::daemon::serve(&args.folder, &serde_json::from_str(&args.settings)?)
}

/// Starts a daemon, and waits until it is ready, has failed, or has found another in its place.
pub(super) fn start(folder: &Path, settings: &Settings) -> io::Result<()> {
    let mut daemon = Command::new(std::env::current_exe()?);
    daemon.arg("serve").arg(folder).arg(serde_json::to_string(settings)?);
    daemon.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    // Not `output`, which fails if the caller has left SIGCHLD ignored.
    let mut daemon = daemon.spawn()?;
    let complaint = daemon.stderr.take().map(io::read_to_string).transpose()?.unwrap_or_default();
    let _ = daemon.wait();
    match complaint.trim() {
        "" => Ok(()),
        complaint => Err(io::Error::other(complaint.trim_start_matches("ferrule: "))),
    }
}
