//! What a fabric is: its kind of device, how many, and the `--set` values.
//!
//! Values are checked and normalised on entry, so two runs that spell one value differently agree.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The most devices that one fabric holds.
pub const MAX_DEVICES: u16 = 64;

/// A kind of simulated device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceKind {
    /// AWS Elastic Fabric Adapter.
    Efa,
    /// Omni-Path.
    Hfi1,
    /// TrueScale.
    Qib,
}

impl DeviceKind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Efa, Self::Hfi1, Self::Qib];

    /// The kernel driver's name, which is also the word after `--sim`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Efa => "efa",
            Self::Hfi1 => "hfi1",
            Self::Qib => "qib",
        }
    }

    /// The name of the device with this index.
    pub fn device_name(self, index: u16) -> String {
        if self == Self::Qib { format!("qib{index}") } else { format!("{self}_{index}") }
    }

    /// The keys that this kind's model adds to [`COMMON`].
    pub fn settings(self) -> &'static [Setting] {
        match self {
            Self::Efa => crate::models::efa::SETTINGS,
            Self::Hfi1 | Self::Qib => crate::models::rdmavt::SETTINGS,
        }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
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
}

impl Values {
    fn normalise(self, text: &str) -> Option<String> {
        let text = text.trim().to_ascii_lowercase();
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
    help: "create CQs only by the ioctl method, as Linux 7.3 does on EFA",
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

/// The keys that every kind of device takes.
pub const COMMON: &[Setting] = &[SEED, COMMANDS, IOCTL_ONLY_CQ, ENGINE, YIELD, ODP, MEMLOCK];

/// A checked description of a fabric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The kind of every device.
    pub kind: DeviceKind,
    devices: Option<u16>,
    values: BTreeMap<String, String>,
}

impl Settings {
    /// Checks `KEY=VALUE` assignments. The error is a message for the user.
    pub fn parse(
        kind: DeviceKind,
        devices: Option<u16>,
        assignments: &[impl AsRef<str>],
    ) -> Result<Self, String> {
        if let Some(count) = devices.filter(|count| !(1..=MAX_DEVICES).contains(count)) {
            return Err(format!("--devices {count}: a fabric has 1 to {MAX_DEVICES} devices"));
        }
        let mut settings = Self { kind, devices, values: BTreeMap::new() };
        for assignment in assignments {
            let assignment = assignment.as_ref();
            settings
                .assign(assignment)
                .map_err(|problem| format!("--set {assignment:?}: {problem}"))?;
        }
        Ok(settings)
    }

    fn assign(&mut self, assignment: &str) -> Result<(), String> {
        let (name, text) = assignment.split_once('=').ok_or("expected KEY=VALUE")?;
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        let setting = self.keys().find(|setting| setting.name == name).ok_or_else(|| {
            format!(
                "{} devices have no key {name:?}; `ferrule run --help` lists the keys",
                self.kind
            )
        })?;
        let value = setting
            .values
            .normalise(text)
            .ok_or_else(|| format!("{name} takes {}", setting.values))?;
        match self.values.insert(name, value.clone()) {
            Some(earlier) if earlier != value => {
                Err(format!("{} is already set to {earlier}", setting.name))
            }
            _ => Ok(()),
        }
    }

    fn keys(&self) -> impl Iterator<Item = &'static Setting> + use<> {
        COMMON.iter().chain(self.kind.settings())
    }

    /// How many devices the fabric has.
    pub fn devices(&self) -> u16 {
        self.devices.unwrap_or(1)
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
        self.keys().find_map(|setting| {
            let (has, wants) = (self.text(setting), wanted.values.get(setting.name)?);
            (has != Some(wants))
                .then(|| format!("{}={}, not {wants}", setting.name, has.unwrap_or("(default)")))
        })
    }
}
