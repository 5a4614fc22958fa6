//! `ferrule trace`: runs a program and records what its requests do.
//!
//! Records come from the ring (the program and the simulator) and from the kernel. They are put in
//! order of time, matched up into requests, and written out as they arrive. This process owns the
//! ring, so a program that crashes takes none of its trace with it.

mod causes;
mod child;
mod fields;
mod histogram;
mod kernel;
mod output;
mod perfetto;
mod requests;
mod summary;
mod timeline;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use ferrule_protocol::client::Connection;
use ferrule_protocol::control::Request;
use ferrule_trace::{RING_VARIABLE, SharedRing};

use crate::Result;
use crate::fabric::{self, ask};
use crate::run::{Launch, RunArgs};
use child::Child;
use kernel::Tracepoints;
use output::{Format, Output};
use requests::Requests;
use summary::Summary;
use timeline::Timeline;

const MAX_BUFFER: i64 = 1 << 22;

/// Unless this is off, libfabric writes EFA's queues by itself, unseen.
const DIRECT_PATH: &str = "FI_EFA_USE_DATA_PATH_DIRECT";
const DIRECT_PATH_IS_OFF: &str = "libfabric's direct data path on EFA was turned off, to see its \
    requests. FI_EFA_USE_DATA_PATH_DIRECT=1 keeps it, and hides them.";

/// The end of the help. It is given from outside, or that of the flattened `run` would win.
pub const EXAMPLES: &str = "\
Examples:
  ferrule trace -- ib_send_lat                             Real devices; events go to stderr
  ferrule trace --sim hfi1 --summary -- ./my_test          Only the summary, with each error's cause
  ferrule trace --format json -o trace.jsonl -- ./app      JSON lines
  ferrule trace --format perfetto -o trace.json -- ./app   A timeline for Perfetto's viewer

`ferrule run --help` lists the keys of --set.";

/// The options of `run`, and those of the trace.
#[derive(clap::Args)]
pub struct TraceArgs {
    /// How to write the trace
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Write the trace to this file (- is stdout) instead of stderr
    #[arg(long, short, value_name = "FILE", required_if_eq("format", "perfetto"))]
    output: Option<PathBuf>,
    /// Write only the summary
    #[arg(long)]
    summary: bool,
    /// Stop writing events at this size; the summary still counts them
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..))]
    max_size: u32,
    /// How many events can wait to be written before more are lost
    #[arg(long, value_name = "EVENTS", default_value_t = 1 << 18, value_parser = clap::value_parser!(u32).range(1..=MAX_BUFFER))]
    buffer: u32,
    #[command(flatten)]
    run: RunArgs,
}

/// Takes records in order of time, and makes the trace of them.
struct Writer {
    requests: Requests,
    summary: Summary,
    output: Output,
}

impl Writer {
    fn drain(&mut self, timeline: &mut Timeline, everything: bool) {
        let Self { requests, summary, output } = self;
        for record in timeline.take_settled(everything) {
            let mut latency = None;
            requests.track(&record, &mut |span| {
                latency = span.latency();
                summary.count_request(&span);
                output.span(&span);
            });
            summary.count_event(&record);
            output.event(&record, latency);
        }
        output.flush();
    }

    fn finish(mut self, lost: u64, succeeded: bool, libfabric: Option<&'static str>) -> Result<()> {
        self.requests.abandon_all(ferrule_trace::now(), &mut |span| {
            self.summary.count_request(&span);
            self.output.span(&span);
        });
        self.output.finish(self.summary.report(lost, succeeded, libfabric))
    }
}

fn follow(mut child: Child, timeline: &mut Timeline, writer: &mut Writer) -> Result<ExitStatus> {
    loop {
        let was_busy = timeline.gather();
        writer.drain(timeline, false);
        if let Some(status) = child.check(!was_busy)? {
            return Ok(status);
        }
    }
}

/// Runs the program, and ends as it did.
pub fn run(args: &TraceArgs) -> Result<ExitCode> {
    let (ring, file) = SharedRing::create((args.buffer as usize).next_power_of_two())
        .map_err(|error| format!("cannot make the trace's buffer: {error}"))?;
    let mut launch = Launch::prepare(&args.run)?;
    launch.preload(launch.libraries().private("libferrule-tracer.so")?);
    let mut enclosing = fabric::enclosing().and_then(|name| Connection::existing(&name).ok());
    let kernel = match launch.connection().or(enclosing.as_mut()) {
        Some(fabric) => ask(fabric, &Request::Trace(file.path())).map(|()| None)?,
        None => Tracepoints::start().unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "ferrule: the kernel's events are left out: {error}");
            None
        }),
    };
    let limit = if args.summary { None } else { Some(u64::from(args.max_size) << 20) };
    let output = Output::open(args.output.as_deref(), args.format, limit)?;
    let mut writer = Writer { requests: Requests::default(), summary: Summary::default(), output };
    let mut timeline = Timeline::new(ring.ring(), kernel);

    let direct_path = std::env::var_os(DIRECT_PATH).is_none().then_some((DIRECT_PATH, "0"));
    let child =
        match Child::spawn(launch.command().envs(direct_path).env(RING_VARIABLE, file.path())) {
            Ok(child) => child,
            Err(error) => return Ok(launch.report_failure(&error)),
        };
    let status = follow(child, &mut timeline, &mut writer)?;
    timeline.close(|timeline| writer.drain(timeline, false));
    writer.drain(&mut timeline, true);
    let lost = timeline.lost();
    drop((timeline, launch));
    writer.finish(lost, status.success(), direct_path.and(Some(DIRECT_PATH_IS_OFF)))?;
    Ok(child::end_like(status))
}
