//! Finding ferrule's libraries, and the variables that make a program load them.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ferrule_sim::models::{KINDS, Kind};

use super::Provider;
use crate::Result;

const LIBEFA: &str = "libefa.so.1";

/// Where ferrule's package moves the distribution's plugins to.
const DIVERTED: &str = "/usr/lib/ferrule-diverted";
/// Read by the loader library.
const SUBSTITUTE: &str = "FERRULE_SUBSTITUTE";

/// The folders that may hold ferrule's libraries, relative to the program.
pub struct Libraries([PathBuf; 3]);

/// Changes to a program's environment. Its variables are lists, which start as the user set them.
#[derive(Default)]
pub struct Environment(BTreeMap<&'static str, Vec<Vec<u8>>>);

impl Environment {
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

    /// Preloads a library, after the user's own and those added before.
    pub fn preload(&mut self, library: &Path) {
        match (library.parent(), library.file_name()) {
            // A space separates entries of LD_PRELOAD, but not of the search path.
            (Some(folder), Some(name)) if library.as_os_str().as_bytes().contains(&b' ') => {
                if !self.list("LD_LIBRARY_PATH").contains(&folder.as_os_str().as_bytes().into()) {
                    self.append("LD_LIBRARY_PATH", folder);
                }
                self.append("LD_PRELOAD", name);
            }
            _ => self.append("LD_PRELOAD", library),
        }
    }

    /// The variables that have a value to set.
    pub fn variables(&self) -> impl Iterator<Item = (&str, OsString)> {
        let changed = self
            .0
            .iter()
            .filter(|(name, list)| !list.is_empty() || std::env::var_os(name).is_some());
        changed.map(|(name, list)| (*name, OsString::from_vec(list.join(&b':'))))
    }
}

impl Libraries {
    /// Looks beside the folder that holds this program.
    pub fn locate() -> Result<Self> {
        let program = std::env::current_exe()?;
        let lib = program.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib");
        if lib.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte)) {
            return Err(format!("the dynamic loader cannot use {lib:?}; move ferrule to a path with no colon or semicolon").into());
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
    pub(super) fn environment(
        &self,
        provider: Provider,
        kind: Option<&str>,
    ) -> Result<Environment> {
        let mut environment = Environment::default();
        let mut substitutes = Vec::new();
        if std::env::var_os("RDMAV_DRIVERS").is_none() {
            // libibverbs reads its older variable only while the newer is unset.
            *environment.list("RDMAV_DRIVERS") = Environment::default().list("IBV_DRIVERS").clone();
        }
        for &Kind { plugin, library: file, .. } in
            KINDS.iter().filter(|it| kind.is_none_or(|kind| kind == it.name))
        {
            match (provider, self.private(file)) {
                // Plugins are loaded only when a program looks for devices, and into its own libibverbs.
                (Provider::Ferrule, path) => {
                    let path = path?;
                    environment.prepend("RDMAV_DRIVERS", path.with_file_name(plugin));
                    if file == LIBEFA {
                        environment.prepend("LD_LIBRARY_PATH", path.parent().unwrap_or(&path));
                        substitutes.push([LIBEFA.into(), path]);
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
        if provider == Provider::System {
            substitutes = originals(
                Path::new(DIVERTED),
                Path::new(&format!("/usr/lib/{ARCH}-linux-gnu/libibverbs")),
            );
        }
        if !substitutes.is_empty() {
            environment.append("LD_AUDIT", self.private("libferrule-loader.so")?);
        }
        *environment.list(SUBSTITUTE) = substitutes
            .into_iter()
            .flatten()
            .map(|path| path.into_os_string().into_vec())
            .collect();
        Ok(environment)
    }
}

/// Each path by which the system would load ferrule's package, and the original that it displaced.
fn originals(diverted: &Path, plugins: &Path) -> Vec<[PathBuf; 2]> {
    let mut substitutes = Vec::new();
    for entry in fs::read_dir(diverted).into_iter().flatten().flatten() {
        let plugin = plugins.join(entry.file_name());
        // libefa's plugin is a relative link, which means what it meant where it came from.
        let original =
            fs::read_link(entry.path()).map_or(entry.path(), |target| plugins.join(target));
        if let Some(ours) = fs::canonicalize(&plugin).ok().filter(|ours| ours.ends_with(LIBEFA)) {
            substitutes.push([ours, original.clone()]);
        }
        substitutes.push([plugin, original]);
    }
    substitutes
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn diverted_plugins_and_libefa_lead_back_to_the_originals() {
        let root = std::env::temp_dir()
            .canonicalize()
            .unwrap()
            .join(format!("ferrule-diverted-{}", std::process::id()));
        let (diverted, plugins, ours) =
            (root.join("diverted"), root.join("libibverbs"), root.join("ferrule").join(LIBEFA));
        for folder in [&diverted, &plugins, &root.join("ferrule")] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(&ours, "").unwrap();
        symlink(&ours, plugins.join("libefa-rdmav34.so")).unwrap();
        symlink("../libefa.so.1.2.44.0", diverted.join("libefa-rdmav34.so")).unwrap();
        fs::write(diverted.join("libhfi1verbs-rdmav34.so"), "").unwrap();

        let mut found = originals(&diverted, &plugins);
        fs::remove_dir_all(&root).unwrap();
        found.sort();
        let stock_libefa = plugins.join("../libefa.so.1.2.44.0");
        assert_eq!(
            found,
            [
                [ours, stock_libefa.clone()],
                [plugins.join("libefa-rdmav34.so"), stock_libefa],
                [plugins.join("libhfi1verbs-rdmav34.so"), diverted.join("libhfi1verbs-rdmav34.so")],
            ]
        );
    }
}
