//! The build script of both libraries.

fn main() {
    // libibverbs has no way to unregister a driver, so the library must never be unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=../link.rs");
}
