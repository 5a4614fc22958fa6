//! What `libefa.so.1` shows to the dynamic loader.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use ferrule_harness::{Release, Run, paths};

pub fn read_elf(option: &str, library: &Path) -> String {
    Command::new("readelf").args(["--wide", option]).arg(library).succeeds().stdout
}

/// Each defined function, as `name@@version`.
fn exports(library: &Path) -> BTreeSet<String> {
    let table = read_elf("--dyn-syms", library);
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let defined = rows.filter(|row| row.len() == 8 && !["UND", "ABS", "Ndx"].contains(&row[6]));
    defined.map(|row| row[7].to_owned()).collect()
}

#[test]
fn it_exports_exactly_the_newest_releases_symbols_under_their_versions() {
    let expected = exports(&Release::NEWEST.prefix().join("lib/libefa.so.1"));
    assert_eq!(expected.len(), 13, "{expected:?}");
    assert_eq!(exports(&paths::built("lib/libefa.so.1")), expected);
}

#[test]
fn it_has_the_soname_is_never_unloaded_and_needs_only_libibverbs_and_the_c_runtime() {
    let dynamic = read_elf("--dynamic", &paths::built("lib/libefa.so.1"));
    assert!(dynamic.contains("Library soname: [libefa.so.1]") && dynamic.contains("NODELETE"));
    assert!(dynamic.contains("[libibverbs.so.1]"));
    for line in dynamic.lines().filter(|line| line.contains("NEEDED")) {
        let allowed = ["[libibverbs.", "[libc.", "[libgcc_s.", "[ld-linux"];
        assert!(allowed.iter().any(|name| line.contains(name)), "{line}");
    }
}
