//! Decides which rule fires, and counts the hits.
//!
//! Each QP draws from a generator of its own, seeded by the fabric's seed, the rule, and how many
//! QPs met the rule before it. So the faults depend neither on QP numbers nor on how the traffic
//! of several QPs interleaves.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use ferrule_protocol::control::{Hit, RuleReport};
use ferrule_trace::DeviceName;

use super::rule::CERTAIN;
use super::{Action, Call, Direction, Queue, Rule, active};

/// The most rules that a fabric holds.
pub const MAX_RULES: usize = 256;

/// Adding would pass [`MAX_RULES`].
#[derive(Debug, thiserror::Error)]
#[error(
    "that makes {0} rules, and the limit is {MAX_RULES}; remove some with `ferrule fault clear`"
)]
pub struct TooManyRules(usize);

/// A moment at which a device asks whether to misbehave.
#[derive(Clone, Copy)]
pub(super) enum Occasion {
    Packet { direction: Direction, opcode: u8, qpn: u32 },
    Complaint,
    EngineWork,
    Link,
    Request { queue: Queue, qpn: u32 },
    Call(Call),
    ConnectionRequest,
}

impl Occasion {
    fn qpn(self) -> Option<u32> {
        match self {
            Self::Packet { qpn, .. } | Self::Request { qpn, .. } => Some(qpn),
            _ => None,
        }
    }

    fn suits(self, action: Action) -> bool {
        match (action, self) {
            (
                Action::Drop { direction: wanted, opcode: value, mask },
                Self::Packet { direction, opcode, .. },
            ) => direction == wanted && opcode & mask == value,
            (Action::Status { queue: wanted, .. }, Self::Request { queue, .. }) => queue == wanted,
            (Action::Fail { call: wanted, .. }, Self::Call(call)) => call == wanted,
            (Action::Suppress, Self::Complaint)
            | (Action::Stall { .. }, Self::EngineWork)
            | (Action::Connect(_), Self::ConnectionRequest)
            | (Action::LinkDown, Self::Link) => true,
            _ => false,
        }
    }
}

/// The finalizer of SplitMix64. Unlike the standard hasher, it is the same in every release.
pub(super) fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

fn absorb(seed: u64, text: &str) -> u64 {
    text.bytes().fold(seed, |hash, byte| scramble(hash ^ u64::from(byte)))
}

struct Entry {
    id: u32,
    rule: Rule,
    owner: Option<u32>,
    seed: u64,
    matches: u64,
    hits: u64,
    dice: HashMap<(DeviceName, u32), u64>,
    stalled_since: Option<Instant>,
    spent: bool,
}

impl Entry {
    fn applies(&self, device: DeviceName, occasion: Occasion) -> bool {
        !self.spent
            && occasion.suits(self.rule.action)
            && self
                .rule
                .device
                .as_deref()
                .is_none_or(|name| name.eq_ignore_ascii_case(device.as_str()))
            && self.rule.qp.is_none_or(|qpn| Some(qpn) == occasion.qpn())
    }

    fn fires(&mut self, device: DeviceName, occasion: Occasion) -> bool {
        match self.rule.action {
            Action::Suppress | Action::LinkDown | Action::Stall { duration: None } => true,
            Action::Stall { duration: Some(duration) } => {
                self.spent =
                    self.stalled_since.get_or_insert_with(Instant::now).elapsed() >= duration;
                !self.spent
            }
            Action::Drop { .. }
            | Action::Status { .. }
            | Action::Fail { .. }
            | Action::Connect(_) => {
                self.matches += 1;
                let is_candidate = self.matches > self.rule.after
                    && (self.matches - self.rule.after) % self.rule.interval == 0;
                let hit = is_candidate && self.roll(device, occasion.qpn().unwrap_or_default());
                self.hits += u64::from(hit);
                self.spent = self.rule.times.is_some_and(|times| self.hits == times.get());
                hit
            }
        }
    }

    fn roll(&mut self, device: DeviceName, qpn: u32) -> bool {
        if self.rule.probability == CERTAIN {
            return true;
        }
        let earlier = self.dice.len() as u64;
        let state = self.dice.entry((device, qpn)).or_insert(self.seed ^ scramble(earlier));
        *state = scramble(*state);
        *state % u64::from(CERTAIN) < u64::from(self.rule.probability)
    }
}

/// The rules of one fabric.
#[derive(Default)]
pub struct Engine {
    seed: u64,
    last_id: u32,
    entries: Vec<Entry>,
    drops: BTreeMap<(DeviceName, Direction, u8), u64>,
}

impl Engine {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// Adds all of `rules` or none, and returns their ids. See [`Self::remove`] for `owner`.
    pub fn add(&mut self, rules: Vec<Rule>, owner: Option<u32>) -> Result<Vec<u32>, TooManyRules> {
        let total = self.entries.len() + rules.len();
        if total > MAX_RULES {
            return Err(TooManyRules(total));
        }
        let add = |rule: Rule| {
            self.last_id += 1;
            self.entries.push(Entry {
                id: self.last_id,
                seed: absorb(self.seed, &rule.action.to_string()),
                rule,
                owner,
                matches: 0,
                hits: 0,
                dice: HashMap::new(),
                stalled_since: None,
                spent: false,
            });
            self.last_id
        };
        Ok(rules.into_iter().map(add).collect())
    }

    /// Puts `rules` in the place of every rule with this action.
    pub fn replace(&mut self, action: Action, rules: Vec<Rule>) -> Result<(), TooManyRules> {
        let kept = self.entries.iter().filter(|entry| entry.rule.action != action).count();
        if kept + rules.len() > MAX_RULES {
            return Err(TooManyRules(kept + rules.len()));
        }
        self.remove(|_, rule, _| rule.action == action);
        self.add(rules, None).map(drop)
    }

    /// Removes the rules that `unwanted` picks by their id, content and owner.
    pub fn remove(&mut self, mut unwanted: impl FnMut(u32, &Rule, Option<u32>) -> bool) {
        self.entries.retain(|entry| !unwanted(entry.id, &entry.rule, entry.owner));
    }

    /// Removes every rule, and forgets the hits.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.drops.clear();
    }

    /// Every rule, in the order in which they are tried.
    pub fn rules(&self) -> Vec<RuleReport> {
        let report = |entry: &Entry| {
            let Entry { id, matches, hits, spent, .. } = *entry;
            RuleReport { id, rule: entry.rule.to_string(), matches, hits, spent }
        };
        self.entries.iter().map(report).collect()
    }

    /// The dropped packets, by device, direction and opcode.
    pub fn hits(&self) -> Vec<Hit> {
        let hit = |(&(device, direction, opcode), &count): (&(DeviceName, _, _), _)| Hit {
            device: device.to_string(),
            direction,
            opcode,
            count,
        };
        self.drops.iter().map(hit).collect()
    }

    pub(super) fn active_kinds(&self) -> u8 {
        let kind = |entry: &Entry| match entry.rule.action {
            Action::Drop { .. } => active::DROP,
            Action::Suppress => active::SUPPRESS,
            Action::Stall { .. } => active::STALL,
            Action::Status { .. } => active::STATUS,
            Action::Fail { .. } => active::FAIL,
            Action::LinkDown => active::LINK_DOWN,
            Action::Connect(_) => active::CONNECT,
        };
        self.entries.iter().filter(|entry| !entry.spent).fold(0, |kinds, entry| kinds | kind(entry))
    }

    pub(super) fn consult(&mut self, device: DeviceName, occasion: Occasion) -> Option<Action> {
        let action = self.entries.iter_mut().find_map(|entry| {
            let fires = entry.applies(device, occasion) && entry.fires(device, occasion);
            fires.then_some(entry.rule.action)
        })?;
        if let Occasion::Packet { direction, opcode, .. } = occasion {
            *self.drops.entry((device, direction, opcode)).or_default() += 1;
        }
        Some(action)
    }
}
