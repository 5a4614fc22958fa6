//! Finding ferrule's libraries, and the variables that make a program load them.

use std::collections::BTreeMap;
use std::env::{self, consts::ARCH};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use ferrule_sim::models::{KINDS, Kind};

use crate::Result;

const LIBEFA: &str = "libefa.so.1";

/// Answers to libefa's name in programs that link it, whatever their search path.
const RELAY: &str = "libferrule-relay.so";

/// Whose provider serves the devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Provider {
    /// ferrule's
    Ferrule,
    /// The distribution's, from rdma-core
    System,
}

/// The folders that may hold ferrule's libraries, relative to the program.
pub struct Libraries([PathBuf; 3]);

/// Changes to a program's environment. Its variables are lists, which start as the user set them.
#[derive(Default)]
pub struct Environment(BTreeMap<&'static str, Vec<Vec<u8>>>);

impl Environment {
    fn list(&mut self, name: &'static str) -> &mut Vec<Vec<u8>> {
        self.0.entry(name).or_insert_with(|| match env::var_os(name) {
            Some(value) if !value.is_empty() => {
                value.as_bytes().split(|&byte| byte == b':').map(Vec::from).collect()
            }
            _ => Vec::new(),
        })
    }

    fn remove(&mut self, name: &'static str, item: impl AsRef<OsStr>) -> &mut Vec<Vec<u8>> {
        let list = self.list(name);
        list.retain(|held| held != item.as_ref().as_bytes());
        list
    }

    fn prepend(&mut self, name: &'static str, item: impl AsRef<OsStr>) {
        self.remove(name, &item).insert(0, item.as_ref().as_bytes().into());
    }

    fn append(&mut self, name: &'static str, item: impl AsRef<OsStr>) {
        self.remove(name, &item).push(item.as_ref().as_bytes().into());
    }

    /// How `LD_PRELOAD` names a library. A space separates its entries, but not the search path's.
    fn preload_entry(library: &Path) -> &OsStr {
        let has_space = library.as_os_str().as_bytes().contains(&b' ');
        library.file_name().filter(|_| has_space).unwrap_or(library.as_os_str())
    }

    /// Preloads a library, after the user's own and those added before.
    pub fn preload(&mut self, library: &Path) {
        let entry = Self::preload_entry(library);
        if let Some(folder) = library.parent().filter(|_| entry != library) {
            if !self.list("LD_LIBRARY_PATH").contains(&folder.as_os_str().as_bytes().into()) {
                self.append("LD_LIBRARY_PATH", folder);
            }
        }
        self.append("LD_PRELOAD", entry);
        // The relay stands for a library that the others wrap.
        let is_relay = |entry: &Vec<u8>| entry.ends_with(RELAY.as_bytes());
        self.list("LD_PRELOAD").sort_by_key(is_relay);
        // The libraries give AddressSanitizer this default, but a program may have its own.
        self.prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
    }

    /// The variables that have a value to set.
    pub fn variables(&self) -> impl Iterator<Item = (&str, OsString)> {
        let is_changed =
            |(name, list): &(&&str, &Vec<_>)| !list.is_empty() || env::var_os(name).is_some();
        let changed = self.0.iter().filter(is_changed);
        changed.map(|(name, list)| (*name, OsString::from_vec(list.join(&b':'))))
    }
}

impl Libraries {
    /// Looks beside the folder that holds this program.
    pub fn locate() -> Result<Self> {
        let program = env::current_exe()?;
        let lib = program.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib");
        if lib.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte)) {
            bail!(
                "the dynamic loader cannot use {lib:?}; move ferrule to a path with no colon or semicolon"
            );
        }
        Ok(Self([lib.join("ferrule"), lib.join(format!("{ARCH}-linux-gnu/ferrule")), lib]))
    }

    /// One of ferrule's libraries.
    pub fn private(&self, name: &str) -> Result<PathBuf> {
        self.0.iter().map(|folder| folder.join(name)).find(|path| path.exists()).ok_or_else(|| {
            format!(
                "{name} is missing from {}; `cargo install` gives only the command, so use ferrule's packages, or `make install` in its source",
                self.0[2].display()
            ).into()
        })
    }

    /// What makes `provider` serve devices of `kind`, or without one, of every kind.
    pub fn environment(&self, provider: Provider, kind: Option<&str>) -> Result<Environment> {
        let mut environment = Environment::default();
        if env::var_os("RDMAV_DRIVERS").is_none() {
            // libibverbs reads its older variable only while the newer is unset.
            *environment.list("RDMAV_DRIVERS") = Environment::default().list("IBV_DRIVERS").clone();
        }
        let kinds = KINDS.iter().filter(|it| kind.is_none_or(|kind| kind == it.name));
        for &Kind { plugin, library: file, .. } in kinds {
            match (provider, self.private(file)) {
                // Plugins are loaded only when a program looks for devices, and into its own libibverbs.
                (Provider::Ferrule, path) => {
                    let path = path?;
                    environment.prepend("RDMAV_DRIVERS", path.with_file_name(plugin));
                    if file == LIBEFA {
                        environment.prepend("LD_LIBRARY_PATH", path.parent().unwrap_or(&path));
                        environment.preload(&self.private(RELAY)?);
                    }
                }
                // An enclosing run may have chosen ours.
                (Provider::System, Ok(path)) => {
                    environment.remove("RDMAV_DRIVERS", path.with_file_name(plugin));
                    environment.remove("LD_LIBRARY_PATH", path.parent().unwrap_or(&path));
                }
                (Provider::System, Err(_)) => {}
            }
        }
        if let (Provider::System, Ok(relay)) = (provider, self.private(RELAY)) {
            environment.remove("LD_PRELOAD", Environment::preload_entry(&relay));
        }
        // Where ferrule's package has displaced the C providers, this has ours load those instead.
        let choice = if provider == Provider::System { "system" } else { "ferrule" };
        *environment.list("FERRULE_PROVIDER") = vec![choice.into()];
        Ok(environment)
    }
}
