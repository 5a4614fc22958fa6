//! Finding ferrule's libraries, and the variables that make a program load them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ferrule_sim::settings::DeviceKind;

use super::Provider;
use crate::Result;

/// Each kind's provider: its name as a libibverbs plugin, and its file.
const PROVIDERS: [(DeviceKind, &str, &str); 3] = [
    (DeviceKind::Efa, "libefa", "libefa.so.1"),
    (DeviceKind::Hfi1, "libhfi1verbs", "libhfi1verbs.so"),
    (DeviceKind::Qib, "libipathverbs", "libipathverbs.so"),
];

/// The folder that holds the providers, and `ferrule/` with the libraries that only we load.
pub struct Libraries(PathBuf);

/// Variables that hold lists, each starting from what the user has set.
#[derive(Default)]
struct Lists(BTreeMap<&'static str, Vec<Vec<u8>>>);

impl Lists {
    fn list(&mut self, name: &'static str) -> &mut Vec<Vec<u8>> {
        self.0.entry(name).or_insert_with(|| match std::env::var_os(name) {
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

    fn preload(&mut self, library: &Path) {
        match (library.parent(), library.file_name()) {
            // A space separates entries of LD_PRELOAD, but not of the search path.
            (Some(folder), Some(name)) if library.as_os_str().as_bytes().contains(&b' ') => {
                self.append("LD_LIBRARY_PATH", folder);
                self.append("LD_PRELOAD", name);
            }
            _ => self.append("LD_PRELOAD", library),
        }
    }
}

impl Libraries {
    /// The `lib` folder beside the one that holds this program.
    pub fn locate() -> Result<Self> {
        let program = std::env::current_exe()?;
        let folder = program.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib");
        if folder.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte)) {
            return Err(format!("the dynamic loader cannot use {folder:?}; move ferrule to a path with no colon or semicolon").into());
        }
        Ok(Self(folder))
    }

    fn find(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.join(name);
        if path.exists() {
            return Ok(path);
        }
        Err(format!("{} is missing; `cargo install` gives only the command, so use ferrule's packages, or `make install` in its source", path.display()).into())
    }

    /// One of the libraries that only ferrule loads.
    pub fn private(&self, name: &str) -> Result<PathBuf> {
        self.find(Path::new("ferrule").join(name))
    }

    /// Checks that the provider for `kind` is there, or without one, that all are.
    pub(super) fn check_providers(&self, kind: Option<DeviceKind>) -> Result<()> {
        let mut needed =
            PROVIDERS.iter().filter(|provider| kind.is_none_or(|kind| kind == provider.0));
        needed.try_for_each(|(_, _, file)| self.find(file).map(drop))
    }

    pub(super) fn environment(
        &self,
        provider: Provider,
        preloads: &[PathBuf],
    ) -> Vec<(&'static str, OsString)> {
        let mut lists = Lists::default();
        // Plugins are loaded only when a program looks for devices, and into its own libibverbs.
        for (_, plugin, file) in PROVIDERS {
            if provider == Provider::Ferrule && self.0.join(file).exists() {
                lists.prepend("RDMAV_DRIVERS", self.0.join(plugin));
            } else {
                lists.remove("RDMAV_DRIVERS", self.0.join(plugin));
            }
        }
        if provider == Provider::Ferrule {
            lists.prepend("LD_LIBRARY_PATH", &self.0);
        }
        preloads.iter().for_each(|library| lists.preload(library));
        let is_wanted =
            |(name, list): &(&str, Vec<_>)| !list.is_empty() || std::env::var_os(name).is_some();
        lists
            .0
            .into_iter()
            .filter(is_wanted)
            .map(|(name, list)| (name, OsString::from_vec(list.join(&b':'))))
            .collect()
    }
}
