//! Runs shell commands in a guest, for trying things by hand.

use std::env;
use std::process::{Command, ExitCode};

use ferrule_guest::{Guest, Job, Kernel};
use ferrule_harness::Device;

const USAGE: &str = "usage: guest efa|hfi1|qib|rxe [--newest] [--set KEY=VALUE]... SCRIPT";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let Some((guest, script)) = parse(&arguments) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let here = env::current_dir().expect("read the working directory");
    let job = Job::new(Command::new("sh").args(["-c", script]).current_dir(here));
    let output = guest.run(&[job]).remove(0);
    print!("{}", output.stdout);
    eprint!("{}", output.stderr);
    ExitCode::from(output.status.code().map_or(u8::MAX, |code| code as u8))
}

fn parse(arguments: &[String]) -> Option<(Guest, &str)> {
    let [kind, options @ .., script] = arguments else { return None };
    let mut guest = Guest::new(Device::ALL.into_iter().find(|device| device.kind() == kind)?);
    let mut options = options.iter();
    while let Some(option) = options.next() {
        guest = match option.as_str() {
            "--newest" => guest.kernel(Kernel::Newest),
            "--set" => {
                let (key, value) = options.next()?.split_once('=')?;
                guest.set(key, value)
            }
            _ => return None,
        };
    }
    Some((guest, script))
}
