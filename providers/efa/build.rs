//! Links the library under the name and symbol versions of rdma-core's libefa.

fn main() {
    let map = concat!(env!("CARGO_MANIFEST_DIR"), "/libefa.map");
    println!("cargo::rerun-if-changed=libefa.map");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={map}");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libefa.so.1");
    // A provider can't unregister, so libibverbs would call into unmapped code after dlclose.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Tracers turn a probe's address into a file offset, and some assume that the two are equal.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,separate-code");
}
