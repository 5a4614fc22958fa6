//! Writes the trace in its format, up to its limit.
//!
//! A failure to write must not disturb the program, so it is kept and reported at the end.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use ferrule_trace::Record;
use serde::Serialize;
use serde_json::json;

use super::fields::{FORMAT_VERSION, Fields};
use super::perfetto;
use super::requests::Span;
use super::summary::Report;
use crate::Result;

/// A way to write a trace.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A line for each event
    #[default]
    Text,
    /// A JSON object for each event, one to a line
    Json,
    /// A timeline on which each request is a span
    Perfetto,
}

/// An event as a line: of JSON when it is serialised, and of text when it is displayed.
#[derive(Serialize)]
struct Line<'a> {
    event: &'a str,
    time_ns: u64,
    device: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(flatten)]
    fields: Fields<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_ns: Option<u64>,
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { event, time_ns: time, device, pid, fields, latency_ns } = self;
        let source = pid.as_ref().map_or(&"device" as &dyn fmt::Display, |pid| pid);
        let (seconds, micros) = (time / 1_000_000_000, time / 1000 % 1_000_000);
        write!(out, "{seconds:4}.{micros:06} {device} {source:>7} {event:15}{fields}")?;
        latency_ns.map_or(Ok(()), |it| write!(out, " latency={}.{}us", it / 1000, it / 100 % 10))
    }
}

fn json_line(out: &mut Vec<u8>, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// A trace that is being written.
pub struct Output {
    file: Box<dyn Write>,
    /// Whether the file is stderr, which otherwise gets a copy of the summary.
    is_stderr: bool,
    format: Format,
    /// Whole entries that wait to be written, so that the program's output can't split a line.
    pending: Vec<u8>,
    /// The time that is shown as zero.
    origin: u64,
    /// How many more bytes of events may be written; `None` if none are wanted.
    room: Option<u64>,
    omitted: u64,
    spans: u64,
    status: io::Result<()>,
}

impl Output {
    /// Begins a trace in `path`, or on stderr.
    pub fn open(path: Option<&Path>, format: Format, limit: Option<u64>) -> Result<Self> {
        let file: Box<dyn Write> = match path {
            None => Box::new(io::stderr()),
            Some(path) if path == Path::new("-") => Box::new(io::stdout()),
            Some(path) => Box::new(
                File::create(path)
                    .map_err(|error| format!("cannot write {}: {error}", path.display()))?,
            ),
        };
        let (mut pending, origin) = (Vec::new(), ferrule_trace::now());
        let header = json!({ "event": "header", "format": "ferrule-trace", "version": FORMAT_VERSION, "monotonic_ns": origin });
        match format {
            Format::Text => {}
            Format::Json => json_line(&mut pending, &header)?,
            Format::Perfetto => perfetto::header(&mut pending)?,
        }
        let (is_stderr, status) = (path.is_none(), Ok(()));
        Ok(Self {
            file,
            is_stderr,
            format,
            pending,
            origin,
            room: limit,
            omitted: 0,
            spans: 0,
            status,
        })
    }

    fn entry(&mut self, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) {
        let Some(room) = self.room else { return };
        let start = self.pending.len();
        let written =
            (room > 0 && write(&mut self.pending).is_ok()).then(|| self.pending.len() - start);
        let left = written.and_then(|size| room.checked_sub(size as u64));
        if left.is_none() {
            self.pending.truncate(start);
            self.omitted += 1;
        }
        self.room = left.or(Some(0));
    }

    /// Adds an event. A completion comes with its request's latency, if that is known.
    pub fn event(&mut self, record: &Record, latency_ns: Option<u64>) {
        let (origin, time_ns) = (self.origin, record.time.saturating_sub(self.origin));
        let (event, device) = (record.event.name(), record.device.as_str());
        let pid = Some(record.pid).filter(|&pid| pid != 0);
        let line = Line { event, time_ns, device, pid, fields: Fields(&record.event), latency_ns };
        match self.format {
            Format::Text => self.entry(|out| writeln!(out, "{line}")),
            Format::Json => self.entry(|out| json_line(out, &line)),
            Format::Perfetto if perfetto::is_in_a_span(&record.event) => {}
            Format::Perfetto => self.entry(|out| perfetto::mark(out, record, origin)),
        }
    }

    /// Adds a request that has ended.
    pub fn span(&mut self, span: &Span) {
        if self.format == Format::Perfetto {
            self.spans += 1;
            let (id, origin) = (self.spans, self.origin);
            self.entry(|out| perfetto::span(out, span, id, origin));
        }
    }

    /// Writes what has been added.
    pub fn flush(&mut self) {
        if self.status.is_ok() {
            self.status = self.file.write_all(&self.pending);
        }
        self.pending.clear();
    }

    /// Ends the trace with its summary.
    pub fn finish(mut self, mut report: Report) -> Result<()> {
        #[derive(Serialize)]
        struct SummaryLine<'a> {
            event: &'a str,
            #[serde(flatten)]
            report: &'a Report,
        }
        report.omitted = self.omitted;
        match self.format {
            Format::Text => write!(self.pending, "{report}")?,
            Format::Json => {
                json_line(&mut self.pending, &SummaryLine { event: "summary", report: &report })?
            }
            Format::Perfetto => perfetto::footer(&mut self.pending, &report)?,
        }
        self.flush();
        if !self.is_stderr {
            write!(io::stderr(), "{report}")?;
        }
        match self.status {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                bail!("the trace is incomplete: {error}")
            }
            _ => Ok(()),
        }
    }
}
