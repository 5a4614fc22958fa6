//! The tests' C programs, compiled once for each version of their sources.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Release, Run, cached, paths};

/// A C program or library to compile, with every warning an error.
///
/// Programs are linked with libibverbs. Relative paths start at the root of the checkout.
#[derive(Clone, Debug, Hash)]
pub struct CProgram {
    sources: Vec<PathBuf>,
    flags: Vec<OsString>,
    release: Release,
    compiler: Option<&'static str>,
}

impl CProgram {
    /// A program named after its main source file.
    pub fn new(source: impl AsRef<Path>) -> Self {
        Self::of(vec![paths::repository().join(source)])
    }

    pub(crate) fn of(sources: Vec<PathBuf>) -> Self {
        let flags = vec!["-Itests/harness/c".into()];
        Self { sources, flags, release: Release::System, compiler: None }
    }

    /// Adds a source file.
    pub fn source(mut self, source: impl AsRef<Path>) -> Self {
        self.sources.push(paths::repository().join(source));
        self
    }

    /// A program of every C file in `folder`, with the [kit](Self::kit).
    pub fn folder(folder: impl AsRef<Path>) -> Self {
        Self::of(c_files(folder)).kit()
    }

    /// Adds every C file in `folder`.
    pub fn sources_in(self, folder: impl AsRef<Path>) -> Self {
        c_files(folder).iter().fold(self, Self::source)
    }

    /// Adds what `kit.h` declares: the endpoint fixture, `CHECK`, and the registry of scenarios.
    pub fn kit(self) -> Self {
        let flags = ["-D_GNU_SOURCE", "-lefa"];
        flags.into_iter().fold(self.sources_in("tests/harness/c"), Self::flag)
    }

    /// Adds a compiler or linker flag, such as `-lefa` or `-shared`.
    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Compiles with this in place of `cc`.
    pub fn compiler(mut self, compiler: &'static str) -> Self {
        self.compiler = Some(compiler);
        self
    }

    /// Takes the headers and libraries of `release`.
    ///
    /// They are found at run time through DT_RUNPATH, which `LD_LIBRARY_PATH` overrides. Add
    /// `-Wl,--disable-new-dtags` for DT_RPATH, which it does not.
    pub fn release(mut self, release: Release) -> Self {
        self.release = release;
        self
    }

    /// Compiles it unless that has been done, and returns the result's path.
    #[track_caller]
    pub fn build(&self) -> PathBuf {
        let name = self.sources[0].file_stem().and_then(|stem| stem.to_str()).expect("a file name");
        let prefix = self.release.prefix();
        let inputs = (self, &prefix, self.texts());
        let folder = cached(&paths::artifacts(), name, inputs, |folder| {
            let mut cc = Command::new(self.compiler.unwrap_or("cc"));
            cc.current_dir(paths::repository());
            cc.args(["-O2", "-g", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror", "-o"]);
            cc.arg(folder.join(name)).args(&self.sources);
            cc.args(["-Wl,--as-needed", "-Wl,--enable-new-dtags"]).args(&self.flags);
            if self.release != Release::System {
                cc.arg("-isystem").arg(prefix.join("include")).arg("-L").arg(prefix.join("lib"));
                cc.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(prefix.join("lib"));
            }
            cc.arg("-libverbs").sets_up();
        });
        folder.join(name)
    }

    /// The sources, and every header of the project's that they include.
    fn texts(&self) -> Vec<Vec<u8>> {
        let mut cc = Command::new("cc");
        cc.current_dir(paths::repository()).args(["-MM", "-MG"]).args(&self.flags);
        if self.release != Release::System {
            cc.arg("-isystem").arg(self.release.prefix().join("include"));
        }
        let rules = cc.args(&self.sources).succeeds().stdout;
        // In make's syntax a backslash keeps a space inside a name.
        let rules = rules.replace("\\ ", "\0");
        let names = rules.split_whitespace().map(|name| name.replace('\0', " "));
        names.filter_map(|name| fs::read(paths::repository().join(name)).ok()).collect()
    }
}

/// The C files in `folder`, in order.
pub(crate) fn c_files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(paths::repository().join(folder)).expect("list the C sources");
    let mut files: Vec<_> = entries.map(|entry| entry.expect("a C source").path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
    files.sort();
    files
}
