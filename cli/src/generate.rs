//! `ferrule generate`: man pages and shell completions, made from the command's own definition.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use clap_complete::Shell;

use crate::Result;

/// Write the man pages and shell completions
#[derive(clap::Args)]
pub struct GenerateArgs {
    /// The folder to fill, laid out as PREFIX/share is
    share: PathBuf,
}

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "ferrule"),
    (Shell::Zsh, "zsh/vendor-completions", "_ferrule"),
    (Shell::Fish, "fish/vendor_completions.d", "ferrule.fish"),
];

fn write_all(share: &Path, mut command: clap::Command) -> io::Result<()> {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
    for (shell, place, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "ferrule", &mut script);
        fs::write(folder(place)?.join(name), script)?;
    }
    Ok(())
}

/// Writes every file for `command`.
pub fn run(args: &GenerateArgs, command: clap::Command) -> Result<()> {
    write_all(&args.share, command)
        .map_err(|error| format!("cannot write to {}: {error}", args.share.display()).into())
}
