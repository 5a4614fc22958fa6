//! What a fabric is: its kind of device, how many, and the `--set` values.
//!
//! Values are checked and normalised on entry, so two runs that spell one value differently agree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

/// The most devices that one fabric holds.
pub const MAX_DEVICES: u16 = 64;
/// The longest name of a device, which is what a trace has room for.
pub const MAX_NAME: usize = 24;

/// Whether a device can have this name, which is also a file's and a word of fault rules.
pub fn is_device_name(name: &str) -> bool {
    name.len() <= MAX_NAME
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it))
}

/// The values that a key takes.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// `on` or `off`.
    Switch,
    /// A number from the first to the second, in decimal or `0x` hexadecimal.
    Number(u64, u64),
    /// One of these lower-case words.
    Choice(&'static [&'static str]),
    /// Names of devices, separated by commas. They keep their case.
    Names,
}

impl Values {
    fn normalise(self, given: &str) -> Option<String> {
        let text = given.trim().to_ascii_lowercase();
        match self {
            Self::Switch => match text.as_str() {
                "on" | "true" | "yes" | "1" => Some("on".into()),
                "off" | "false" | "no" | "0" => Some("off".into()),
                _ => None,
            },
            Self::Number(least, most) => {
                let number = text
                    .strip_prefix("0x")
                    .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
                number
                    .ok()
                    .filter(|number| (least..=most).contains(number))
                    .map(|number| number.to_string())
            }
            Self::Choice(words) => words.contains(&text.as_str()).then_some(text),
            Self::Names => {
                let names: Vec<_> = given.split(',').map(str::trim).collect();
                names.iter().all(|name| is_device_name(name)).then(|| names.join(","))
            }
        }
    }
}

impl fmt::Display for Values {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch => formatter.write_str("on|off"),
            Self::Number(0, u64::MAX) => formatter.write_str("NUMBER"),
            Self::Number(least, most) => write!(formatter, "{least}..{most}"),
            Self::Choice(words) => formatter.write_str(&words.join("|")),
            Self::Names => formatter.write_str("NAME,..."),
        }
    }
}

/// One key of `--set`.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// Lower-case words joined by underscores.
    pub name: &'static str,
    /// What it accepts.
    pub values: Values,
    /// The value when it is not set, in normal form; `None` if that depends on other keys.
    pub default: Option<&'static str>,
    /// One line for `ferrule run --help`.
    pub help: &'static str,
}

/// What the devices are called.
pub const NAMES: Setting = Setting {
    name: "names",
    values: Values::Names,
    default: None,
    help: "the devices' names, such as mlx5_0,mlx5_1; also says how many there are",
};
/// Seeds every random choice.
pub const SEED: Setting = Setting {
    name: "seed",
    values: Values::Number(0, u64::MAX),
    default: Some("1"),
    help: "seed for reordering and faults",
};
/// Which system calls carry commands.
pub const COMMANDS: Setting = Setting {
    name: "commands",
    values: Values::Choice(&["both", "write", "ioctl"]),
    default: Some("both"),
    help: "system calls that the kernel takes commands by",
};
/// Whether CQs are created by the ioctl method alone.
pub const IOCTL_ONLY_CQ: Setting = Setting {
    name: "ioctl_only_cq",
    values: Values::Switch,
    default: Some("off"),
    help: "create CQs only by the ioctl method, as Linux 7.3 does for some drivers",
};
/// Whether the device does any work.
pub const ENGINE: Setting = Setting {
    name: "engine",
    values: Values::Switch,
    default: Some("on"),
    help: "off serves commands and mappings, but leaves the queues alone",
};
/// Whether an empty poll gives up the processor.
pub const YIELD: Setting = Setting {
    name: "yield",
    values: Values::Switch,
    default: Some("on"),
    help: "give up the processor when a poll finds nothing; off is for measuring",
};
/// Whether on-demand paging is offered.
pub const ODP: Setting = Setting {
    name: "odp",
    values: Values::Switch,
    default: Some("off"),
    help: "offer on-demand paging, which the real adapters lack",
};

/// Whether regions count against `RLIMIT_MEMLOCK`.
pub const MEMLOCK: Setting = Setting {
    name: "memlock",
    values: Values::Switch,
    default: Some("on"),
    help: "hold regions to the locked-memory limit (ulimit -l), as the kernel does",
};

/// Whether RDMA netlink is served.
pub const NETLINK: Setting = Setting {
    name: "netlink",
    values: Values::Switch,
    default: Some("on"),
    help: "serve RDMA netlink; off leaves programs to find the devices in sysfs",
};

/// The keys that every kind of device takes.
pub const COMMON: &[Setting] =
    &[NAMES, SEED, COMMANDS, IOCTL_ONLY_CQ, ENGINE, YIELD, ODP, MEMLOCK, NETLINK];

/// A checked description of a fabric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The kind of every device: the word after `--sim`.
    pub kind: String,
    /// Unless [`NAMES`] is set, a device's name is this and its index.
    prefix: String,
    devices: Option<u16>,
    values: BTreeMap<String, String>,
    defaults: BTreeMap<String, String>,
}

impl Settings {
    /// Checks `KEY=VALUE` assignments to [`COMMON`] and the kind's `own_keys`. The error is a
    /// message for the user.
    pub fn parse(
        (kind, prefix): (&str, &str),
        own_keys: &[Setting],
        devices: Option<u16>,
        assignments: &[impl AsRef<str>],
    ) -> Result<Self, String> {
        if let Some(count) = devices.filter(|count| !(1..=MAX_DEVICES).contains(count)) {
            return Err(format!("--devices {count}: a fabric has 1 to {MAX_DEVICES} devices"));
        }
        let keys = [COMMON, own_keys].concat();
        let defaults =
            keys.iter().filter_map(|key| Some((key.name.into(), key.default?.into()))).collect();
        let (kind, prefix) = (kind.into(), prefix.into());
        let mut settings = Self { kind, prefix, devices, values: BTreeMap::new(), defaults };
        for text in assignments.iter().map(AsRef::as_ref) {
            settings.assign(&keys, text).map_err(|problem| format!("--set {text:?}: {problem}"))?;
        }
        settings.count_names()?;
        Ok(settings)
    }

    /// Takes the number of devices from their names, if those are given.
    fn count_names(&mut self) -> Result<(), String> {
        let names = self.device_names();
        if !self.values.contains_key(NAMES.name) {
            self.defaults.insert(NAMES.name.into(), names.join(","));
            return Ok(());
        }
        let count = names.len();
        if count > usize::from(MAX_DEVICES) {
            return Err(format!(
                "--set names: {count} names; a fabric has 1 to {MAX_DEVICES} devices"
            ));
        }
        let devices = *self.devices.get_or_insert(count as u16);
        if count != usize::from(devices) {
            return Err(format!(
                "--set names: --devices {devices} needs {devices} names, not {count}"
            ));
        }
        // Fault rules ignore case.
        let mut seen = BTreeSet::new();
        match names.iter().find(|name| !seen.insert(name.to_ascii_lowercase())) {
            Some(name) => Err(format!("--set names: two devices are called {name}")),
            None => Ok(()),
        }
    }

    fn assign(&mut self, keys: &[Setting], assignment: &str) -> Result<(), String> {
        let (name, text) = assignment.split_once('=').ok_or("expected KEY=VALUE")?;
        let (name, kind) = (name.trim().to_ascii_lowercase().replace('-', "_"), &self.kind);
        let Setting { values, .. } = keys.iter().find(|key| key.name == name).ok_or_else(|| {
            format!("{kind} devices have no key {name:?}; `ferrule run --help` lists the keys")
        })?;
        let value = values.normalise(text).ok_or_else(|| match values {
            Values::Names => format!("each name has up to {MAX_NAME} letters, digits, '_', '-' and '.', and starts with a letter or digit"),
            _ => format!("{name} takes {values}"),
        })?;
        match self.values.insert(name.clone(), value.clone()) {
            Some(earlier) if earlier != value => Err(format!("{name} is already set to {earlier}")),
            _ => Ok(()),
        }
    }

    /// How many devices the fabric has.
    pub fn devices(&self) -> u16 {
        self.devices.unwrap_or(1)
    }

    /// Their names, in order.
    pub fn device_names(&self) -> Vec<String> {
        match self.text(&NAMES) {
            Some(names) => names.split(',').map(String::from).collect(),
            None => (0..self.devices()).map(|index| format!("{}{index}", self.prefix)).collect(),
        }
    }

    /// A key's value or default, in normal form.
    pub fn text(&self, setting: &Setting) -> Option<&str> {
        self.values.get(setting.name).map(String::as_str).or(setting.default)
    }

    /// The value or default of a [`Values::Number`].
    pub fn number(&self, setting: &Setting) -> Option<u64> {
        self.text(setting)?.parse().ok()
    }

    /// The value or default of a [`Values::Switch`].
    pub fn switch(&self, setting: &Setting) -> Option<bool> {
        self.text(setting).map(|text| text == "on")
    }

    /// Whether a [`Values::Switch`] is on.
    pub fn is_on(&self, setting: &Setting) -> bool {
        self.switch(setting) == Some(true)
    }

    /// The first thing that `wanted` asks for and this fabric lacks. What it leaves unsaid, it accepts.
    pub fn contradiction(&self, wanted: &Self) -> Option<String> {
        if wanted.kind != self.kind {
            return Some(format!("--sim {}, not {}", self.kind, wanted.kind));
        }
        if let Some(devices) = wanted.devices.filter(|&devices| devices != self.devices()) {
            return Some(format!("--devices {}, not {devices}", self.devices()));
        }
        wanted.values.iter().find_map(|(name, wants)| {
            let has = self.values.get(name).or(self.defaults.get(name));
            (has != Some(wants))
                .then(|| format!("{name}={}, not {wants}", has.map_or("(default)", |has| has)))
        })
    }
}
