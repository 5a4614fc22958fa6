//! Links the library under the name and symbol versions of the EFA provider.

use std::{env, error::Error, fs};

const MAP: &str = "../../providers/efa/libefa.map";

fn main() -> Result<(), Box<dyn Error>> {
    let map = format!("{}/relay.map", env::var("OUT_DIR")?);
    // Every preload library exports this one besides.
    fs::write(&map, fs::read_to_string(MAP)?.replace("local:", "__asan_default_options; local:"))?;
    println!("cargo::rerun-if-changed={MAP}");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={map}");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libefa.so.1");
    Ok(())
}
