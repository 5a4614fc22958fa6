//! The help, the generated manuals, and the commands of the walk-through.

use std::process::Command;
use std::{env, fs};

use ferrule_harness::{Run, ferrule, paths};
use tempfile::TempDir;

const SUBCOMMANDS: [&str; 6] = ["run", "stat", "trace", "fault", "explain", "doctor"];

#[test]
fn every_help_has_examples_and_the_version_names_the_supported_releases() {
    assert!(ferrule("--version").succeeds().stdout.contains("rdma-core 36 to 65"));
    for subcommand in SUBCOMMANDS {
        let help = ferrule(subcommand).arg("--help").succeeds();
        help.says("Examples:").says(&format!("  ferrule {subcommand} "));
    }
}

#[test]
fn each_subcommand_gets_a_man_page_and_bash_completes_it() {
    let share = TempDir::with_prefix("share with space").unwrap();
    ferrule("generate").arg(share.path()).succeeds();
    let page =
        |name: &str| fs::read_to_string(share.path().join(format!("man/man1/ferrule-{name}.1")));
    assert!(SUBCOMMANDS.iter().all(|name| page(name).unwrap().contains("Examples")));
    assert!(page("generate").is_err() && page("serve").is_err());

    let script = r#". "$0"; COMP_WORDS=(ferrule stat --prom); COMP_CWORD=2; _ferrule ferrule --prom stat; echo "${COMPREPLY[@]}""#;
    let completions = share.path().join("bash-completion/completions/ferrule");
    let completed = Command::new("bash").args(["-c", script]).arg(completions).succeeds();
    assert_eq!(completed.stdout, "--prometheus\n");
}

/// Runs each `$` line, and expects the lines after it in its output, in order. In them, `...`
/// stands for any text and runs of spaces are alike.
#[test]
fn the_walkthrough_happens_as_written() {
    let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let page = fs::read_to_string(paths::repository().join("docs/walkthrough.md")).unwrap();
    let folder = TempDir::new().unwrap();
    std::os::unix::fs::symlink(paths::repository().join("docs"), folder.path().join("docs"))
        .unwrap();
    let path = format!("{}:{}", paths::built("bin").display(), env::var("PATH").unwrap());
    let fabric = format!("walkthrough-{}", std::process::id());

    let sessions = page.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let exchanges: Vec<_> = sessions.flat_map(|session| session.split("\n$ ").skip(1)).collect();
    assert!(exchanges.len() >= 5);
    for exchange in exchanges {
        let (command, expected) = exchange.split_once('\n').unwrap_or((exchange, ""));
        let command = command.replace("--sim", &format!("--fabric {fabric} --sim"));
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec 2>&1; {command}")]).current_dir(&folder);
        let output = shell.env("PATH", &path).env_remove("LD_LIBRARY_PATH").finishes();
        assert!(!expected.trim().is_empty() || output.status.success(), "{output}");
        let actual = squeeze(&output.stdout);
        let mut rest = &actual[..];
        for piece in expected.lines().flat_map(|line| line.split("...")).map(squeeze) {
            rest =
                rest.split_once(&piece).unwrap_or_else(|| panic!("expected {piece:?}\n{output}")).1;
        }
    }
}
