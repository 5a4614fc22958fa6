//! The build script of a provider that exports no symbol.

fn main() {
    // libibverbs has no way to unregister a driver, so the library must never be unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // perf finds a USDT probe in the file only if code is as far from its address as the notes are.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,separate-code");
    println!("cargo::rerun-if-changed=Cargo.toml");
}
