//! Gives some of the hooks a symbol version.

fn main() {
    let map = concat!(env!("CARGO_MANIFEST_DIR"), "/shim.map");
    println!("cargo::rerun-if-changed=shim.map");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={map}");
}
