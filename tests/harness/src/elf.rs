//! What a library of any architecture shows to the dynamic loader.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::Run;

/// What `readelf` prints for `option`, such as `--notes`.
pub fn read(option: &str, library: &Path) -> String {
    Command::new("readelf").args(["--wide", option]).arg(library).succeeds().stdout
}

/// Each symbol that `library` defines, as `name@@version`.
pub fn exports(library: &Path) -> BTreeSet<String> {
    let table = read("--dyn-syms", library);
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let global = rows.filter(|row| row.len() == 8 && row[4] != "LOCAL");
    let defined = global.filter(|row| !["UND", "ABS", "Ndx"].contains(&row[6]));
    defined.map(|row| row[7].to_owned()).collect()
}
