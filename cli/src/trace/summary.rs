//! The summary that ends a trace: each QP's operations, and the causes of what went wrong.

use std::collections::BTreeMap;
use std::fmt;

use ferrule_abi::verbs::WcStatus;
use ferrule_trace::Record;
use serde::{Serialize, Serializer};

use super::causes::{Cause, Causes};
use super::histogram::Histogram;
use super::requests::{Ending, Operation, QueueId, Span};
use crate::table::Table;

#[derive(Default, Serialize)]
struct Totals {
    /// Every request that was seen.
    requests: u64,
    /// The bytes of those that succeeded.
    bytes: u64,
    outstanding: u64,
    /// Error completions by status.
    errors: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Latency {
    p50: Option<u64>,
    p90: Option<u64>,
    p99: Option<u64>,
    max: Option<u64>,
}

#[derive(Serialize)]
struct Row {
    device: String,
    qpn: u32,
    pid: u32,
    operation: String,
    #[serde(flatten)]
    totals: Totals,
    latency_ns: Latency,
}

/// The finished summary.
#[derive(Serialize)]
pub struct Report {
    qps: Vec<Row>,
    /// How many there were of each event.
    events: BTreeMap<&'static str, u64>,
    #[serde(flatten, serialize_with = "texts_and_counts")]
    causes: Vec<Cause>,
    /// Whether the program ended with status 0.
    #[serde(skip)]
    succeeded: bool,
    /// What became of libfabric's direct data path, if the program has that library.
    #[serde(skip)]
    libfabric: Option<&'static str>,
    /// Events that never arrived.
    lost: u64,
    /// Events that arrived after the output had reached its limit.
    pub omitted: u64,
}

fn texts_and_counts<S: Serializer>(causes: &[Cause], out: S) -> Result<S::Ok, S::Error> {
    let (texts, counts): (Vec<_>, Vec<_>) = causes.iter().map(|it| (&it.text, it.count)).unzip();
    serde_json::json!({ "causes": texts, "cause_counts": counts }).serialize(out)
}

/// The counts so far.
#[derive(Default)]
pub struct Summary {
    rows: BTreeMap<(QueueId, Operation), (Totals, Histogram)>,
    events: BTreeMap<&'static str, u64>,
    causes: Causes,
}

impl Summary {
    /// Counts a request that has ended.
    pub fn count_request(&mut self, span: &Span) {
        let (totals, latencies) = self.rows.entry((span.queue, span.operation)).or_default();
        totals.requests += 1;
        match span.ending {
            Ending::Completed(WcStatus::SUCCESS) | Ending::Unsignalled => {
                totals.bytes = totals.bytes.saturating_add(span.length);
                span.latency().into_iter().for_each(|latency| latencies.add(latency));
            }
            Ending::Completed(status) => *totals.errors.entry(status.to_string()).or_default() += 1,
            Ending::Outstanding => totals.outstanding += 1,
        }
    }

    pub fn count_event(&mut self, record: &Record) {
        *self.events.entry(record.event.name()).or_default() += 1;
        self.causes.count(record);
    }

    /// Ends the counting. `libfabric` is said if the program turned out to have that library.
    pub fn report(self, lost: u64, succeeded: bool, libfabric: Option<&'static str>) -> Report {
        let mut qps = Vec::new();
        for ((QueueId { device, number, pid }, operation), (totals, latencies)) in self.rows {
            let [p50, p90, p99] = [50, 90, 99].map(|percent| latencies.percentile(percent));
            let latency_ns = Latency { p50, p90, p99, max: latencies.max() };
            let (device, operation) = (device.to_string(), operation.to_string());
            qps.push(Row { device, qpn: number, pid, operation, totals, latency_ns });
        }
        let libfabric = libfabric.filter(|_| self.events.contains_key("libfabric"));
        let causes = self.causes.ranked();
        Report { qps, events: self.events, causes, succeeded, libfabric, lost, omitted: 0 }
    }
}

fn counts<'a>(counts: impl IntoIterator<Item = (impl fmt::Display, &'a u64)>) -> String {
    let counts: Vec<_> =
        counts.into_iter().map(|(name, count)| format!("{count} {name}")).collect();
    if counts.is_empty() { "none".into() } else { counts.join(", ") }
}

impl Report {
    fn table(&self) -> Table {
        let titles =
            "DEVICE QP PID OPERATION REQUESTS BYTES P50_US P90_US P99_US MAX_US OUTSTANDING ERRORS";
        let mut table = Table::new(titles.split(' '));
        for Row { device, qpn, pid, operation, totals, latency_ns } in &self.qps {
            let latencies = [latency_ns.p50, latency_ns.p90, latency_ns.p99, latency_ns.max]
                .map(|latency| latency.map_or("-".into(), |it| format!("{:.1}", it as f64 / 1e3)));
            let first =
                [device as &dyn ToString, qpn, pid, operation, &totals.requests, &totals.bytes];
            let last = [totals.outstanding.to_string(), counts(&totals.errors)];
            table.row(first.map(ToString::to_string).into_iter().chain(latencies).chain(last));
        }
        table
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.qps.is_empty() {
            true => writeln!(out, "\nNo request was seen.")?,
            false => write!(out, "\n{}", self.table())?,
        }
        writeln!(out, "Events: {}", counts(&self.events))?;
        for cause in self.causes.iter().filter(|it| !self.succeeded || it.failed_a_request()) {
            match cause.count {
                1 => writeln!(out, "Cause: {}", cause.text)?,
                count => writeln!(out, "Cause: {} ({count} like this)", cause.text)?,
            }
        }
        if let Some(note) = self.libfabric {
            writeln!(out, "{note}")?;
        }
        let cure =
            if self.lost > 0 { ", so these figures are incomplete; raise --buffer" } else { "" };
        writeln!(out, "Lost events: {}{cure}", self.lost)?;
        if self.omitted > 0 {
            writeln!(
                out,
                "Not written: {} entries, past the limit; raise --max-size",
                self.omitted
            )?;
        }
        Ok(())
    }
}
