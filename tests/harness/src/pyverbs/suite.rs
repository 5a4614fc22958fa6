//! Where the suite comes from, and how it is started.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::debian::Archive;
use crate::{Device, Run, cached, paths};

const SOURCES: &str = "usr/share/doc/rdma-core/tests";

/// In the real rdmavt a zero-length read leaks a reference, and the kernel then warns.
const KERNEL_BUG: &str = "rdma_read_zero_size";

/// An edition of the suite, with the libibverbs and the C providers of the same release.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Suite {
    /// The installed one.
    System,
    /// Debian 14's, on x86-64. It also tests the features that EFA has gained since release 44.
    Newest,
}

impl Suite {
    /// The arguments of `sh` that run the suite on `device`.
    pub fn arguments(self, device: Device) -> Vec<OsString> {
        let mut arguments = self.python();
        arguments.push(paths::repository().join("tests/harness/programs/run_suite.py").into());
        arguments.extend([self.unpacked().into(), device.name().into()]);
        if device == Device::Efa {
            arguments.push("test_rdmacm".into());
        } else {
            arguments.extend(["test_efa".into(), KERNEL_BUG.into()]);
        }
        arguments
    }

    /// The arguments of `sh` that start the interpreter which has pyverbs.
    fn python(self) -> Vec<OsString> {
        // The unpacked interpreter needs its own C library, but the programs it starts do not.
        const UNPACKED: &str = r#"lib=$0/usr/lib/x86_64-linux-gnu
            exec "$lib/ld-linux-x86-64.so.2" --library-path \
                "${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$lib:$lib/libibverbs" "$0/usr/bin/python3" "$@""#;
        let script = if self == Self::System { r#"exec /usr/bin/python3 "$@""# } else { UNPACKED };
        vec!["-c".into(), script.into(), self.root().into()]
    }

    fn root(self) -> PathBuf {
        let (suites, packages) = (["forky"], ["python3-pyverbs", "ibverbs-providers"]);
        match self {
            Self::System => "/".into(),
            Self::Newest => cached(&paths::cache(), "pyverbs", (suites, packages), |root| {
                Archive::open("amd64", &suites).unpack_with_dependencies(&packages, root);
            }),
        }
    }

    /// The tests, uncompressed and compiled, without those for other vendors' hardware.
    fn unpacked(self) -> PathBuf {
        const UNPACK: &str = r#"
            cp -R "$0" tests && cd tests && find . -name '*.gz' -exec gunzip {} +
            rm -f test_mlx5_* test_cuda_*
            sh "$@" -m compileall -q .
        "#;
        let sources = self.root().join(SOURCES);
        let version = fs::metadata(&sources)
            .and_then(|folder| folder.modified())
            .unwrap_or_else(|_| panic!("install python3-pyverbs, with its files in /{SOURCES}"));
        cached(&paths::artifacts(), "pyverbs", (self, UNPACK, version), |folder| {
            let mut unpack = Command::new("sh");
            unpack.args(["-ec", UNPACK]).arg(&sources).args(self.python());
            unpack.current_dir(folder).env_remove("LD_LIBRARY_PATH").succeeds();
        })
    }
}
