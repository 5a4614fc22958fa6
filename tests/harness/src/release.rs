//! The releases of rdma-core that tests run on.

use std::path::PathBuf;
use std::process::Command;

use crate::{Run, conda};

/// A release of rdma-core: libibverbs, the C providers, the headers and the `ibv_*` programs.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq)]
pub enum Release {
    /// The distribution's.
    #[default]
    System,
    /// conda-forge's build of a version such as `"65"` or `"63.1"`.
    Conda(&'static str),
}

impl Release {
    /// The newest release that ferrule supports.
    pub const NEWEST: Self = Self::Conda("65");

    /// Its number, such as 44.
    pub fn number(self) -> u32 {
        self.version().0
    }

    /// Whether it is a point release, such as 56.1, which may have fixes from later releases.
    pub fn has_backports(self) -> bool {
        self.version().1 > 0
    }

    fn version(self) -> (u32, u32) {
        let mut query = Command::new("pkg-config");
        query.env("PKG_CONFIG_PATH", self.prefix().join("lib/pkgconfig"));
        let version = query.args(["--modversion", "libibverbs"]).succeeds().stdout;
        let mut numbers = version.trim().split('.').skip(2).map_while(|part| part.parse().ok());
        let both = numbers.next().zip(numbers.next());
        both.unwrap_or_else(|| panic!("libibverbs has the unexpected version {version:?}"))
    }

    /// The folder that holds its `bin`, `include` and `lib`, installed on first use.
    pub fn prefix(self) -> PathBuf {
        match self {
            Self::System => "/usr".into(),
            Self::Conda(version) => {
                conda::environment("rdma-core", &[&format!("rdma-core={version}")])
            }
        }
    }
}
