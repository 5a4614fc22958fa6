//! Requests from the `ferrule` command to a running fabric, and their answers. Both travel as JSON.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What the command asks. The answer is a `Result` of the type named here, or of a message.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Adds all of the rules or none. Answers their ids, as `Vec<u32>`.
    AddRules {
        /// The rules, in the language of `ferrule fault add`.
        rules: Vec<String>,
        /// The process with which the rules end.
        owner: Option<u32>,
    },
    /// Answers a [`FaultReport`].
    ListFaults,
    /// Removes these rules; with none named, every rule and the hit counts. Answers `()`.
    ClearRules(Vec<u32>),
    /// Takes a link down or brings it back. Answers `()`.
    SetLink {
        /// The device, or all of them.
        device: Option<String>,
        /// The new state.
        up: bool,
    },
    /// Sends events to the ring at this path. Answers `()`.
    Trace(PathBuf),
    /// Answers the latest errors, oldest first, as `Vec<RecentError>`.
    RecentErrors,
    /// Only brings sysfs up to date, as every request does. Answers `()`.
    Refresh,
}

/// The rules in force, and what they have dropped.
#[derive(Debug, Serialize, Deserialize)]
pub struct FaultReport {
    /// The rules.
    pub rules: Vec<RuleReport>,
    /// The dropped packets.
    pub drops: Vec<Hit>,
}

/// A rule and what it has done.
#[derive(Debug, Serialize, Deserialize)]
pub struct RuleReport {
    /// The number by which to clear it.
    pub id: u32,
    /// The rule, in its standard spelling.
    pub rule: String,
    /// How many packets, requests or calls it applied to.
    pub matches: u64,
    /// How many of them it spoiled.
    pub hits: u64,
    /// Whether it will never fire again.
    pub spent: bool,
}

/// How many packets of one opcode a device has dropped.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hit {
    /// The device.
    pub device: String,
    /// On receive or on transmit.
    pub direction: Direction,
    /// The packets' opcode.
    pub opcode: u8,
    /// How many.
    pub count: u64,
}

/// Which way a packet is going, seen from the device that drops it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// Arriving.
    Rx,
    /// Leaving.
    Tx,
}

impl fmt::Display for Direction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(if *self == Self::Rx { "rx" } else { "tx" })
    }
}

/// An error completion or a refused command, with its cause.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecentError {
    /// When, in nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
    /// On which device.
    pub device: String,
    /// What the program saw.
    pub symptom: Symptom,
    /// Why.
    pub reason: String,
}

/// How an error showed.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields are named as in `ibv_wc`")]
pub enum Symptom {
    /// A request completed in error.
    Completion { qp_num: u32, wr_id: u64, status: u32, vendor_err: u32 },
    /// A request was dropped or is waiting, and the program saw nothing.
    Undelivered { qp_num: u32, wr_id: u64 },
    /// A call failed with this errno.
    Errno(i32),
    /// The reason says it all.
    Described,
}
