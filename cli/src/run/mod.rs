//! `ferrule run`: start a program on ferrule's providers, on simulated devices, or both.
//!
//! All that it does is join a fabric and set variables. Then it becomes the program, whose streams,
//! signals and exit status therefore need no passing on.

mod libraries;
mod serve;
mod sigpipe;

use std::ffi::OsString;
use std::fmt::Write;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Args;
use ferrule_protocol::FOLDER_VARIABLE;
use ferrule_protocol::client::{Connection, FABRIC_VARIABLE};
use ferrule_protocol::folder::FabricName;
use ferrule_sim::base::settings::{self, Settings};
use ferrule_sim::models::{self, KINDS};

pub use self::libraries::Libraries;
use self::libraries::{Environment, Provider};
pub use self::serve::{ServeArgs, serve};
use crate::Result;

/// Run a program on ferrule's providers, on simulated devices, or both
#[derive(Args, Debug)]
#[command(after_help = help())]
pub struct RunArgs {
    /// The kind of simulated device
    #[arg(long, value_name = "KIND")]
    #[arg(help = format!("Simulate devices of this kind ({}) in place of the real ones", models::list("or")))]
    pub sim: Option<String>,
    /// Whose provider serves the devices
    #[arg(long, value_enum, ignore_case = true, default_value_t = Provider::Ferrule)]
    pub provider: Provider,
    /// Give EFA devices RC QPs, as FERRULE_EFA_RC=1 does; both ends need it
    #[arg(long)]
    pub efa_rc: bool,
    /// Join or start this fabric [default: the enclosing run's, or one named after KIND]
    #[arg(long, value_name = "NAME")]
    pub fabric: Option<String>,
    /// How many devices the fabric has [default: 1]
    #[arg(long, value_name = "N")]
    pub devices: Option<u16>,
    /// Change the simulated devices; the keys are listed below
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Inject a fault while the program runs; `ferrule fault add --help` describes rules
    #[arg(long, value_name = "RULE")]
    pub fault: Vec<String>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

fn help() -> String {
    let mut help = String::new();
    let own = KINDS.iter().map(|kind| (kind.name, kind.keys)).filter(|(_, keys)| !keys.is_empty());
    for (devices, table) in [("any device", settings::COMMON)].into_iter().chain(own) {
        let _ = writeln!(help, "Keys of --set for {devices}:");
        for key in table {
            let default =
                key.default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
            let _ = writeln!(
                help,
                "  {:<30} {}{default}",
                format!("{}={}", key.name, key.values),
                key.help
            );
        }
        help.push('\n');
    }
    help + "\
Examples:
  ferrule run --sim efa -- ibv_devinfo -v
  ferrule run --sim hfi1 -- ibv_rc_pingpong              and, in another terminal:
  ferrule run --sim hfi1 -- ibv_rc_pingpong localhost
  ferrule run --sim efa --devices 2 --set reorder=8 -- make test
  ferrule run -- ib_send_bw                              real devices, ferrule's providers"
}

impl RunArgs {
    /// The fabric that the options describe, or `None` for the real devices.
    fn settings(&self) -> Result<Option<Settings>> {
        let Some(word) = &self.sim else {
            let given = [
                ("--fabric", self.fabric.is_some()),
                ("--devices", self.devices.is_some()),
                ("--set", !self.set.is_empty()),
                ("--fault", !self.fault.is_empty()),
            ];
            return match given.into_iter().find(|&(_, is_given)| is_given) {
                Some((option, _)) => Err(format!(
                    "{option} is for simulated devices; add --sim {}",
                    models::list("or")
                )
                .into()),
                None => Ok(None),
            };
        };
        Ok(Some(models::settings(word, self.devices, &self.set)?))
    }

    fn fabric_name(&self, kind: &str) -> Result<FabricName> {
        let is_of_kind = |name: &String| {
            Connection::existing(name).is_ok_and(|fabric| fabric.settings().kind == kind)
        };
        let name =
            self.fabric.clone().or_else(|| std::env::var(FABRIC_VARIABLE).ok().filter(is_of_kind));
        Ok(name.as_deref().unwrap_or(kind).parse()?)
    }
}

/// A program that is ready to start, with its fabric joined.
pub struct Launch {
    words: Vec<OsString>,
    libraries: Libraries,
    environment: Environment,
    efa_rc: bool,
    /// The connection, and the copy of it by which the program's descendants keep the fabric alive.
    fabric: Option<(Connection, OwnedFd)>,
}

impl Launch {
    /// Checks the options, finds the libraries, and joins or starts the fabric.
    pub fn prepare(args: &RunArgs) -> Result<Self> {
        let settings = args.settings()?;
        if args.command.is_empty() {
            return Err(
                "no command to run; put one after --, as in: ferrule run --sim efa -- ibv_devices"
                    .into(),
            );
        }
        if args.efa_rc && args.provider == Provider::System {
            return Err("--efa-rc needs ferrule's provider; leave out --provider system".into());
        }
        args.fault.iter().try_for_each(|rule| crate::fault::check(rule))?;
        let libraries = Libraries::locate()?;
        let environment = libraries
            .environment(args.provider, settings.as_ref().map(|settings| &*settings.kind))?;
        let mut launch = Self {
            words: args.command.clone(),
            libraries,
            environment,
            efa_rc: args.efa_rc,
            fabric: None,
        };
        if let Some(settings) = settings {
            launch.preload(launch.libraries.private("libferrule-shim.so")?);
            let mut connection =
                Connection::join(&args.fabric_name(&settings.kind)?, &settings, |folder| {
                    serve::start(folder, &settings)
                })?;
            crate::fault::install(&mut connection, &args.fault)?;
            let inherited = connection.inheritable()?;
            launch.fabric = Some((connection, inherited));
        }
        Ok(launch)
    }

    /// The fabric, if the devices are simulated.
    pub fn connection(&mut self) -> Option<&mut Connection> {
        self.fabric.as_mut().map(|(connection, _)| connection)
    }

    /// Where ferrule's libraries are.
    pub fn libraries(&self) -> &Libraries {
        &self.libraries
    }

    /// Preloads a library, after the user's own and those added before.
    pub fn preload(&mut self, library: impl AsRef<Path>) {
        self.environment.preload(library.as_ref());
    }

    /// The program with its environment. Start it while `self` is alive.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).envs(self.environment.variables());
        command.envs(self.efa_rc.then_some(("FERRULE_EFA_RC", "1")));
        if let Some((fabric, _)) = &self.fabric {
            command
                .env(FABRIC_VARIABLE, fabric.name().to_string())
                .env(FOLDER_VARIABLE, fabric.folder())
                .env("SYSFS_PATH", fabric.sysfs());
        }
        sigpipe::pass_on(&mut command);
        command
    }

    /// Reports that the program could not be started, and returns the status that a shell would.
    pub fn report_failure(&self, error: &io::Error) -> ExitCode {
        eprintln!("ferrule: cannot run {:?}: {error}", self.words[0]);
        ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }
}

/// Becomes the program, and returns only if that fails.
pub fn run(args: &RunArgs) -> Result<ExitCode> {
    let launch = Launch::prepare(args)?;
    Ok(launch.report_failure(&launch.command().exec()))
}
