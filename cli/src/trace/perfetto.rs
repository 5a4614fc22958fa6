//! Entries of the Trace Event Format, the JSON that Perfetto's viewer opens.
//!
//! Requests overlap without nesting, so each is an asynchronous span. The viewer gives spans of one
//! name a track, so the name holds the QP.

use std::io::{self, Write};

use ferrule_trace::{Event, Record};
use serde_json::json;

use super::fields::{FORMAT_VERSION, Fields};
use super::requests::{Ending, Span};
use super::summary::Report;

/// Where the events of devices go. No process has this id.
const DEVICES_PID: u32 = 1 << 30;

fn microseconds(time: u64, origin: u64) -> f64 {
    time.saturating_sub(origin) as f64 / 1e3
}

/// Begins the file, with one entry, so that every later one can start with a comma.
pub fn header(out: &mut impl Write) -> io::Result<()> {
    let name = json!({ "ph": "M", "name": "process_name", "pid": DEVICES_PID, "args": { "name": "RDMA devices" } });
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{name}")
}

/// Writes a request. `id` tells it from every other.
pub fn span(out: &mut impl Write, span: &Span, id: u64, origin: u64) -> io::Result<()> {
    let Span { queue, operation, wr_id, length, start, end, ending } = *span;
    let name = format!("{} QP {} {operation}", queue.device, queue.number);
    let status = match ending {
        Ending::Completed(status) => status.to_string(),
        Ending::Unsignalled => "unsignalled".into(),
        Ending::Outstanding => "outstanding".into(),
    };
    let args = json!({ "wr_id": format!("{wr_id:#x}"), "length": length, "status": status });
    for (phase, time, args) in [("b", start.unwrap_or(end), args), ("e", end, json!({}))] {
        let entry = json!({
            "ph": phase, "cat": "request", "name": name, "id2": { "local": format!("{id:#x}") },
            "pid": queue.pid, "tid": queue.pid, "ts": microseconds(time, origin), "args": args,
        });
        write!(out, ",\n{entry}")?;
    }
    Ok(())
}

/// Whether a span shows the event already.
pub fn is_in_a_span(event: &Event) -> bool {
    use Event::{Completion, PostRecv, PostSend, PostSrqRecv};
    matches!(event, PostSend { .. } | PostRecv { .. } | PostSrqRecv { .. } | Completion { .. })
}

/// Writes an event as a mark on its process, or on the devices.
pub fn mark(out: &mut impl Write, record: &Record, origin: u64) -> io::Result<()> {
    let pid = if record.pid == 0 { DEVICES_PID } else { record.pid };
    let entry = json!({
        "ph": "i", "s": "p", "cat": record.device.as_str(), "name": record.event.name(),
        "pid": pid, "tid": pid, "ts": microseconds(record.time, origin), "args": Fields(&record.event),
    });
    write!(out, ",\n{entry}")
}

/// Ends the file.
pub fn footer(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let metadata =
        json!({ "format": "ferrule-trace", "version": FORMAT_VERSION, "summary": report });
    writeln!(out, "\n],\"metadata\":{metadata}}}")
}
