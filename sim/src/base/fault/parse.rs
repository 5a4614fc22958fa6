//! The language of fault rules: an action, its operands, and `KEY=VALUE` options in any order.
//!
//! Words are separated by white space or commas, and letter case doesn't matter. Each part of the
//! parser takes the words that it knows; a word that is left over is an error.

use std::num::NonZeroU64;
use std::time::Duration;

use ferrule_abi::rdma_cm::RejectReason;
use ferrule_abi::wire::{Operation, Service, WireOpcode};
use ferrule_protocol::settings::is_device_name;

use super::rule::CERTAIN;
use super::{Action, Answer, Call, Direction, Queue, Rule};

const MAX_LENGTH: usize = 1024;
const MAX_ERRNO: u64 = 133;
const MAX_QPN: u64 = (1 << 24) - 1;

const ACTIONS: &str = "drop, suppress, stall, status, fail, link or connect";
const ERRNOS: [(&str, i32); 12] = [
    ("eacces", libc::EACCES),
    ("eagain", libc::EAGAIN),
    ("ebusy", libc::EBUSY),
    ("efault", libc::EFAULT),
    ("einval", libc::EINVAL),
    ("eio", libc::EIO),
    ("enodev", libc::ENODEV),
    ("enomem", libc::ENOMEM),
    ("enospc", libc::ENOSPC),
    ("eopnotsupp", libc::EOPNOTSUPP),
    ("eperm", libc::EPERM),
    ("etime", libc::ETIME),
];

/// What is wrong with a rule.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    /// The rule has no words.
    #[error("the rule is empty; start it with {ACTIONS}")]
    Empty,
    /// The rule is longer than any real one.
    #[error("the rule has {0} bytes, and the limit is {MAX_LENGTH}")]
    TooLong(usize),
    /// One word is wrong.
    #[error("{word:?} {problem}")]
    Word {
        /// The word, as it was typed.
        word: String,
        /// What is wrong with it, and what would be right.
        problem: String,
    },
}

fn blame(word: &str, problem: impl Into<String>) -> RuleError {
    RuleError::Word { word: word.into(), problem: problem.into() }
}

/// Reads a lower-case value, or says what it should have been.
type Parsed<T> = Result<T, String>;

/// Finds the code of a device's own status by its name.
type StatusNames = fn(&str) -> Option<u8>;

/// The words of a rule that nothing has taken yet.
struct Words<'a> {
    action: &'a str,
    rest: Vec<&'a str>,
    /// The options that were asked for, which are the ones that this action takes.
    known: Vec<&'static str>,
}

impl<'a> Words<'a> {
    /// Takes the first word without `=` that `parse` knows.
    fn operand<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut values = self.rest.iter().map(|word| parse(&word.to_ascii_lowercase())).enumerate();
        let (index, value) = values.find_map(|(index, value)| Some((index, value?)))?;
        self.rest.remove(index);
        Some(value)
    }

    fn required<T>(
        &mut self,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T, RuleError> {
        self.operand(parse).ok_or_else(|| match self.rest.iter().find(|word| !word.contains('=')) {
            Some(word) => blame(word, format!("is not {expected}")),
            None => blame(self.action, format!("must be followed by {expected}")),
        })
    }

    fn find(&self, key: &str) -> Option<(usize, &'a str, &'a str)> {
        self.rest.iter().enumerate().find_map(|(index, &word)| {
            let (name, value) = word.split_once('=')?;
            name.eq_ignore_ascii_case(key).then_some((index, word, value))
        })
    }

    fn option<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, RuleError> {
        self.known.push(key);
        let Some((index, word, value)) = self.find(key) else { return Ok(None) };
        self.rest.remove(index);
        self.forbid(key, &format!("repeats {key}"))?;
        let value = parse(&value.to_ascii_lowercase());
        value.map(Some).map_err(|expected| blame(word, format!("needs {expected}")))
    }

    fn forbid(&self, key: &str, problem: &str) -> Result<(), RuleError> {
        self.find(key).map_or(Ok(()), |(_, word, _)| Err(blame(word, problem)))
    }

    fn finish(self) -> Result<(), RuleError> {
        let Some(word) = self.rest.first() else { return Ok(()) };
        let (action, known) = (self.action, self.known.join("=, "));
        Err(blame(
            word,
            format!("does not belong in this {action} rule, whose options are {known}="),
        ))
    }
}

fn number(text: &str, min: u64, max: u64) -> Parsed<u64> {
    let value = text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
    value.ok().filter(|value| (min..=max).contains(value)).ok_or_else(|| match max {
        u64::MAX => format!("a whole number, at least {min}"),
        _ => format!("a number from {min} to {max}"),
    })
}

fn count(text: &str) -> Parsed<NonZeroU64> {
    number(text, 1, u64::MAX).map(|value| NonZeroU64::new(value).unwrap_or(NonZeroU64::MIN))
}

fn byte(text: &str) -> Parsed<u8> {
    number(text, 0, u8::MAX.into()).map(|value| value as u8)
}

fn probability(text: &str) -> Parsed<u32> {
    // The kernel's fault injection reads a bare 1 as 1%, and most other tools as certainty.
    if text == "1" {
        return Err("a unit: 1% for one in a hundred, or 100% for always".into());
    }
    let (digits, whole) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let fraction = digits.parse().map(|value: f64| value / whole).ok();
    let fraction = fraction.filter(|fraction| (0.0..=1.0).contains(fraction));
    let parts = fraction.map(|fraction| (fraction * f64::from(CERTAIN)).round() as u32);
    parts.ok_or_else(|| "a percentage from 0% to 100%, or a fraction such as 0.01".into())
}

fn duration(text: &str) -> Parsed<Duration> {
    let seconds = || Some(text.strip_suffix('s')?.parse::<f64>().ok()? * 1000.0);
    let millis = text.strip_suffix("ms").map_or_else(seconds, |digits| digits.parse().ok());
    let millis = millis.filter(|millis| (1.0..=86_400_000.0).contains(millis));
    let time = millis.map(|millis| Duration::from_millis(millis.round() as u64));
    time.ok_or_else(|| "a time from 1ms to 86400s, such as 250ms or 2s".into())
}

fn errno(text: &str) -> Parsed<i32> {
    let named = ERRNOS.iter().find(|(name, _)| *name == text).map(|&(_, errno)| errno);
    named.or(number(text, 1, MAX_ERRNO).ok().map(|errno| errno as i32)).ok_or_else(|| {
        let names = ERRNOS.map(|(name, _)| name.to_uppercase()).join(", ");
        format!("a number from 1 to {MAX_ERRNO}, or one of {names}")
    })
}

fn device(text: &str) -> Parsed<String> {
    is_device_name(text)
        .then(|| text.into())
        .ok_or_else(|| "a device's name, as `ibv_devices` lists them".into())
}

/// The value and mask of a service (`rc`), an operation (`ack`), both (`rc_ack`) or a number.
fn opcode(text: &str) -> Parsed<(u8, u8)> {
    const MASK: u8 = WireOpcode::SERVICE_MASK;
    let services = Service::NAMED.iter().map(|(it, name)| (name.to_string(), (it.0, MASK)));
    let operations = Operation::NAMED.iter().map(|(it, name)| (name.to_string(), (it.0, !MASK)));
    let whole = (0..=u8::MAX).map(|value| (WireOpcode(value).to_string(), (value, u8::MAX)));
    let mut names = services.chain(operations).chain(whole);
    names
        .find_map(|(name, pattern)| name.eq_ignore_ascii_case(text).then_some(pattern))
        .or(byte(text).ok().map(|value| (value, u8::MAX)))
        .ok_or_else(|| "a number from 0 to 255, or a name such as rc, send_only or rc_ack".into())
}

fn drop_action(words: &mut Words) -> Result<Action, RuleError> {
    let direction = words.operand(|word| match word {
        "rx" | "receive" => Some(Direction::Rx),
        "tx" | "transmit" => Some(Direction::Tx),
        _ => None,
    });
    let pattern = words.option("opcode", opcode)?;
    if pattern.is_none() {
        words.forbid("mask", "needs an opcode= to apply to")?;
    }
    let (opcode, implied_mask) = pattern.unwrap_or_default();
    let mask = words.option("mask", byte)?.unwrap_or(implied_mask);
    Ok(Action::Drop { direction: direction.unwrap_or(Direction::Rx), opcode: opcode & mask, mask })
}

fn status_action(words: &mut Words, named: StatusNames) -> Result<Action, RuleError> {
    let queue = words.operand(|word| match word {
        "send" => Some(Queue::Send),
        "recv" | "receive" => Some(Queue::Recv),
        _ => None,
    });
    let expected = "the number or name of a device's error, as `ferrule explain` lists them";
    let status = words
        .required(expected, |word| named(word).or(byte(word).ok()).filter(|&code| code != 0))?;
    Ok(Action::Status { queue: queue.unwrap_or(Queue::Send), status })
}

fn fail_action(words: &mut Words) -> Result<Action, RuleError> {
    let expected = format!("one of {}", Call::ALL.map(|call| call.to_string()).join(", "));
    let named = |word: &str| Call::ALL.into_iter().find(|call| call.to_string() == word);
    let call = words.required(&expected, named)?;
    let usual = if call == Call::Mmap { libc::EINVAL } else { libc::ENOMEM };
    Ok(Action::Fail { call, errno: words.option("errno", errno)?.unwrap_or(usual) })
}

fn connect_action(words: &mut Words) -> Result<Action, RuleError> {
    let is_lost = words.required("\"reject\" or \"lose\"", |word| match word {
        "reject" => Some(false),
        "lose" => Some(true),
        _ => None,
    })?;
    if is_lost {
        return Ok(Action::Connect(Answer::Lose));
    }
    let reason = words.option("reason", |text| number(text, 1, u8::MAX.into()))?;
    let reason = reason.map_or(RejectReason::CONSUMER_DEFINED.0, |reason| reason as u8);
    Ok(Action::Connect(Answer::Reject(reason)))
}

fn action(words: &mut Words, statuses: StatusNames) -> Result<Action, RuleError> {
    match words.action.to_ascii_lowercase().as_str() {
        "drop" => drop_action(words),
        "suppress" => Ok(Action::Suppress),
        "stall" => Ok(Action::Stall { duration: words.option("for", duration)? }),
        "status" => status_action(words, statuses),
        "fail" => fail_action(words),
        "connect" => connect_action(words),
        "link" => words.required("\"down\" (`ferrule fault link up` ends it)", |word| {
            (word == "down").then_some(Action::LinkDown)
        }),
        _ => Err(blame(words.action, format!("is not an action; use {ACTIONS}"))),
    }
}

fn schedule(words: &mut Words, rule: &mut Rule) -> Result<(), RuleError> {
    if let Some(nth) = words.option("nth", count)? {
        for key in ["after", "interval", "probability", "times"] {
            words.forbid(key, "contradicts nth=, which fires exactly once")?;
        }
        (rule.after, rule.times) = (nth.get() - 1, Some(NonZeroU64::MIN));
        return Ok(());
    }
    rule.after = words.option("after", |text| number(text, 0, u64::MAX))?.unwrap_or(rule.after);
    rule.interval = words.option("interval", count)?.unwrap_or(rule.interval);
    rule.probability = words.option("probability", probability)?.unwrap_or(rule.probability);
    rule.times = words.option("times", count)?;
    Ok(())
}

impl Rule {
    /// Reads a rule.
    pub fn parse(text: &str, statuses: StatusNames) -> Result<Self, RuleError> {
        if text.len() > MAX_LENGTH {
            return Err(RuleError::TooLong(text.len()));
        }
        let mut rest =
            text.split(|it: char| it.is_whitespace() || it == ',').filter(|word| !word.is_empty());
        let first = rest.next().ok_or(RuleError::Empty)?;
        let mut words = Words { action: first, rest: rest.collect(), known: Vec::new() };
        let mut rule = Self::from(action(&mut words, statuses)?);
        rule.device = words.option("device", device)?;
        if matches!(rule.action, Action::Drop { .. } | Action::Status { .. }) {
            rule.qp = words.option("qp", |text| number(text, 0, MAX_QPN))?.map(|qpn| qpn as u32);
        }
        if matches!(
            rule.action,
            Action::Drop { .. } | Action::Status { .. } | Action::Fail { .. } | Action::Connect(_)
        ) {
            schedule(&mut words, &mut rule)?;
        }
        words.finish()?;
        Ok(rule)
    }
}
