//! One line for each refused call, for `VERBS_LOG_LEVEL` and for `ferrule trace`.
//!
//! Code that refuses something knows why, and the boundary knows which call on which device it
//! was. So [`refuse!`](crate::refuse) leaves its reason with the thread, and the boundary prints
//! it on the way out. A later reason replaces an earlier one, which lets a caller improve on the
//! kernel's bare errno. Nothing is formatted unless somebody listens, and nothing is allocated.

use core::cell::RefCell;
use core::fmt::{self, Write as _};
use std::fs::OpenOptions;
use std::io::Write as _;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, io};

use crate::Errno;
use crate::observer::Observer;

/// Gives the named errno, and says why for the log: the value, the limit and the cure.
///
/// The arguments are moved into a cold closure, so they cost the success path nothing.
///
/// ```
/// # use ferrule_core::{Errno, refuse};
/// let (count, limit) = (3, 2);
/// assert_eq!(refuse!(EINVAL, "{count} SGEs exceed max_send_sge {limit}"), Errno::EINVAL);
/// ```
#[macro_export]
macro_rules! refuse {
    ($errno:ident, $($reason:tt)+) => {
        $crate::explain!($crate::Errno::$errno, $($reason)+)
    };
}

/// Returns the errno of a [`refuse!`] from the function.
#[macro_export]
macro_rules! bail {
    ($($refusal:tt)+) => {
        return Err($crate::refuse!($($refusal)+))
    };
}

/// As [`refuse!`], for an errno that is known only at run time.
#[macro_export]
macro_rules! explain {
    ($errno:expr, $($reason:tt)+) => {{
        let errno: $crate::Errno = $errno;
        $crate::log::note(errno, move |line| write!(line, $($reason)+));
        errno
    }};
}

/// As [`explain!`], for a reason that takes work to find.
pub(crate) fn diagnose(
    errno: Errno,
    find: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result,
) -> Errno {
    note(errno, find);
    errno
}

/// Text of bounded length. What does not fit is left out.
struct Line {
    bytes: [u8; 512],
    len: usize,
}

impl Line {
    const EMPTY: Self = Self { bytes: [0; 512], len: 0 };

    fn text(&self) -> &str {
        let bytes = self.bytes.get(..self.len).unwrap_or_default();
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }

    /// One `write`, so that lines from several threads or processes don't mix.
    fn send(mut self, mut sink: impl io::Write) {
        let end = self.len.min(self.bytes.len() - 1);
        self.bytes[end] = b'\n';
        // There is nobody to tell that the log is unwritable.
        let _ = sink.write_all(&self.bytes[..=end]);
    }
}

impl fmt::Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut room = self.bytes.get_mut(self.len..).unwrap_or_default();
        self.len += room.write(text.as_bytes()).unwrap_or(0);
        Ok(())
    }
}

/// Set if logging is on: the file to append to, or none for stderr.
static DESTINATION: OnceLock<Option<PathBuf>> = OnceLock::new();

thread_local! {
    static REASON: RefCell<Option<(Errno, Line)>> = const { RefCell::new(None) };
}

/// Reads `VERBS_LOG_LEVEL` and `VERBS_LOG_FILE`, and looks for an observer.
pub(crate) fn configure() {
    Observer::find();
    if env::var("VERBS_LOG_LEVEL").is_ok_and(|level| is_on(&level)) {
        let file = env::var_os("VERBS_LOG_FILE").filter(|path| !path.is_empty());
        DESTINATION.get_or_init(|| file.map(PathBuf::from));
    }
}

/// Refusals are errors, the lowest level, so every level but zero shows them.
fn is_on(level: &str) -> bool {
    let level = level.trim().to_ascii_lowercase();
    let digits = level.strip_prefix("0x").unwrap_or(&level);
    !matches!(digits.trim_start_matches('0'), "" | "none" | "off")
}

fn is_heard() -> bool {
    DESTINATION.get().is_some() || Observer::is_any()
}

#[doc(hidden)]
#[cold]
#[inline(never)]
pub fn note(errno: Errno, reason: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result) {
    if is_heard() {
        let mut line = Line::EMPTY;
        let _ = reason(&mut line);
        REASON.set(Some((errno, line)));
    }
}

/// Gives this thread its place for reasons now. glibc allocates it on first use, and aborts if
/// that is when memory has run out.
pub(crate) fn prepare() {
    if is_heard() {
        REASON.set(None);
    }
}

/// Logs that `call` on `device` is about to return `errno`.
#[cold]
pub(crate) fn report(device: &str, observer: Option<Observer>, call: &str, errno: Errno) {
    if is_heard() {
        let mut text = Line::EMPTY;
        let _ = write!(text, "{call}: {errno}");
        if let Some((_, reason)) = REASON.take().filter(|(noted, _)| *noted == errno) {
            let _ = write!(text, ": {}", reason.text());
        }
        publish(device, observer, errno.get(), text.text());
    }
}

/// Logs something that is allowed, but leaves programs waiting for ever.
#[cold]
pub(crate) fn warn(device: &str, observer: Option<Observer>, warning: fmt::Arguments<'_>) {
    let mut text = Line::EMPTY;
    let _ = text.write_fmt(warning);
    publish(device, observer, 0, text.text());
}

fn publish(device: &str, observer: Option<Observer>, errno: i32, text: &str) {
    observer.inspect(|observer| observer.tell(errno, text));
    let Some(destination) = DESTINATION.get() else { return };
    let mut line = Line::EMPTY;
    let _ = write!(line, "ferrule: {device}: {text}");
    // Opened for each line: a guest in someone's process keeps no descriptor of its own.
    match destination.as_ref().map(|path| OpenOptions::new().create(true).append(true).open(path)) {
        Some(Ok(file)) => line.send(file),
        _ => line.send(io::stderr()),
    }
}

/// Prints a line that the user must see whether or not logging is on.
pub(crate) fn announce(message: fmt::Arguments<'_>) {
    let mut line = Line::EMPTY;
    let _ = write!(line, "ferrule: {message}");
    line.send(io::stderr());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_level_but_zero_turns_logging_on() {
        for level in ["1", "4", " 2\r\n", "0x1", "0X4", "04", "10", "debug", "ERR"] {
            assert!(is_on(level), "{level:?}");
        }
        for level in ["", "0", "00", "0x0", " 0\r\n", "none", "OFF"] {
            assert!(!is_on(level), "{level:?}");
        }
    }

    #[test]
    fn a_long_line_is_cut_and_still_ends_in_a_newline() {
        let mut line = Line::EMPTY;
        write!(line, "x{}", "é".repeat(1000)).unwrap();
        assert_eq!(line.text().len(), 511);
        let mut sent = Vec::new();
        line.send(&mut sent);
        assert_eq!((sent.len(), sent.last()), (512, Some(&b'\n')));
    }
}
