//! What `libefa.so.1` shows to the dynamic loader.

use ferrule_harness::elf::{self, exports};
use ferrule_harness::{Release, paths};

#[test]
fn it_exports_exactly_the_newest_releases_symbols_under_their_versions() {
    let expected = exports(&Release::NEWEST.prefix().join("lib/libefa.so.1"));
    assert_eq!(expected.len(), 13, "{expected:?}");
    assert_eq!(exports(&paths::built("lib/libefa.so.1")), expected);
}

#[test]
fn it_has_the_soname_is_never_unloaded_and_needs_only_libibverbs_and_the_c_runtime() {
    let dynamic = elf::read("--dynamic", &paths::built("lib/libefa.so.1"));
    assert!(dynamic.contains("Library soname: [libefa.so.1]") && dynamic.contains("NODELETE"));
    assert!(dynamic.contains("[libibverbs.so.1]"));
    for line in dynamic.lines().filter(|line| line.contains("NEEDED")) {
        let allowed = ["[libibverbs.", "[libc.", "[libgcc_s.", "[ld-linux"];
        assert!(allowed.iter().any(|name| line.contains(name)), "{line}");
    }
}
