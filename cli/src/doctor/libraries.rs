//! Checks of libibverbs, its `.driver` files, and whose providers are installed.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ferrule_abi::release::SUPPORTED;
use ferrule_sim::models::KINDS;

use super::finding::{Check, Finding};
use super::probe::{Failure, Survey};

/// Where the providers come from.
pub const PROVIDER_PACKAGE: &str = "ibverbs-providers (on RPM systems, libibverbs)";

/// Whether `library` is one of ours: from the package's private folder, or beside this command.
pub fn is_ours(library: &Path) -> bool {
    let own_folder = || Some(env::current_exe().ok()?.parent()?.parent()?.join("lib"));
    library
        .parent()
        .is_some_and(|it| it.ends_with("ferrule") || own_folder().as_deref() == Some(it))
}

/// Where one build of libibverbs looks for providers. The paths are compiled into it.
pub struct Layout {
    /// The folder of `.driver` files.
    pub config: PathBuf,
    /// The path of a plugin, with `%s` for the driver's name.
    pattern: String,
}

impl Layout {
    /// Reads the paths out of the library's file.
    pub fn of(libibverbs: &Path) -> Option<Self> {
        let bytes = fs::read(libibverbs).ok()?;
        let mut strings =
            bytes.split(|&byte| byte == 0).filter_map(|it| std::str::from_utf8(it).ok());
        let pattern = strings.clone().find(|text| text.contains("/lib%s-rdmav"))?.into();
        Some(Self { config: strings.find(|text| text.ends_with("/libibverbs.d"))?.into(), pattern })
    }

    /// Where a driver's plugin belongs. A driver may also be named by a path.
    pub fn plugin(&self, driver: &str) -> PathBuf {
        match self.pattern.split_once("%s") {
            Some((_, suffix)) if driver.starts_with('/') => format!("{driver}{suffix}").into(),
            _ => self.pattern.replace("%s", driver).into(),
        }
    }

    /// Whether the plugin is in its place, or else in a folder where the loader looks.
    pub fn has_plugin(&self, driver: &str) -> bool {
        let plugin = self.plugin(driver);
        let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut folders =
            env::split_paths(&search_path).chain(plugin.ancestors().nth(2).map(Into::into));
        plugin.exists()
            || folders.any(|it| plugin.file_name().is_some_and(|name| it.join(name).exists()))
    }

    /// Each `driver NAME` line, with the file that has it.
    pub fn drivers(&self) -> Vec<(PathBuf, String)> {
        let mut drivers = Vec::new();
        for file in fs::read_dir(&self.config).into_iter().flatten().flatten() {
            for line in fs::read_to_string(file.path()).unwrap_or_default().lines() {
                if let ["driver", name, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
                    drivers.push((file.path(), name.into()));
                }
            }
        }
        drivers.sort();
        drivers
    }
}

fn release(libibverbs: &Path) -> Finding {
    const CHECK: Check = Check("libibverbs");
    // The file is libibverbs.so.1.MINOR.RELEASE.POINT.
    let name = libibverbs.file_name().unwrap_or_default().to_string_lossy();
    let path = libibverbs.display();
    let (oldest, newest) = SUPPORTED.into_inner();
    let remedy = format!(
        "ferrule's providers need rdma-core {oldest} to {newest}. On another, they leave devices to the C providers."
    );
    match name.split('.').nth(4).and_then(|release| release.parse().ok()) {
        Some(release) if SUPPORTED.contains(&release) => {
            CHECK.ok(format!("rdma-core {release}, {path}"))
        }
        Some(release) => CHECK.warning(format!("rdma-core {release}, {path}"), remedy),
        None => CHECK.warning(format!("{path} is of an unknown release"), remedy),
    }
}

fn driver_files(layout: &Layout) -> Vec<Finding> {
    const CHECK: Check = Check("driver-files");
    let drivers = layout.drivers();
    let orphan = |(file, driver): &(PathBuf, String)| {
        let (file, plugin) = (file.display(), layout.plugin(driver));
        CHECK.warning(
            format!("{file} names {driver}, but {} is missing", plugin.display()),
            format!("Reinstall {PROVIDER_PACKAGE} in the release of libibverbs, or delete {file}."),
        )
    };
    let orphans: Vec<_> =
        drivers.iter().filter(|it| !layout.has_plugin(&it.1)).map(orphan).collect();
    let (config, count) = (layout.config.display(), drivers.len());
    if count == 0 {
        let remedy = format!("Install {PROVIDER_PACKAGE}.");
        vec![CHECK.warning(format!("{config} names no provider"), remedy)]
    } else if orphans.is_empty() {
        vec![CHECK.ok(format!("all {count} providers named in {config} are installed"))]
    } else {
        orphans
    }
}

fn package(layout: &Layout, libefa: Option<&Path>) -> Finding {
    const CHECK: Check = Check("package");
    let plugins = Vec::from_iter(
        KINDS.iter().map(|kind| fs::canonicalize(layout.plugin(kind.provider())).ok()),
    );
    let files = plugins.iter().flatten().map(PathBuf::as_path).chain(libefa);
    let (ours, theirs): (Vec<_>, Vec<_>) = files.partition(|file| is_ours(file));
    if !plugins.iter().flatten().any(|plugin| is_ours(plugin)) {
        return CHECK.ok(
            "the C providers are active on this host; `ferrule run` tries ferrule's on one job",
        );
    }
    match theirs.first() {
        None => CHECK.ok(format!(
            "ferrule's providers are active on this host, from {}",
            ours[0].parent().unwrap_or(ours[0]).display()
        )),
        Some(file) => CHECK.warning(
            format!("ferrule's providers are installed, but programs still get {}", file.display()),
            "Under `ferrule run --provider system` that is as asked. Otherwise run ldconfig, and check LD_LIBRARY_PATH. If that doesn't help, reinstall ferrule's package.",
        ),
    }
}

/// Checks the libraries that the survey found.
pub fn check(survey: &Result<Survey, Failure>) -> Vec<Finding> {
    const CHECK: Check = Check("libibverbs");
    let survey = match survey {
        Ok(survey) => survey,
        Err(Failure::NoLibrary(why)) => {
            return vec![CHECK.error(why, "Install libibverbs1 (on RPM systems, libibverbs).")];
        }
        Err(Failure::Child(why)) => {
            let remedy = format!("Reinstall libibverbs and {PROVIDER_PACKAGE} from one release.");
            return vec![
                CHECK.error(format!("listing and opening the devices failed: {why}"), remedy),
            ];
        }
    };
    let mut findings = vec![release(&survey.libibverbs)];
    if let Some(layout) = Layout::of(&survey.libibverbs) {
        findings.extend(driver_files(&layout));
        findings.push(package(&layout, survey.libefa.as_deref()));
    }
    findings
}
