//! Where the simulator's events go: to every running `ferrule trace`, and, for the causes of
//! errors, into a short history that `ferrule explain recent` reads.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;

use ferrule_trace::{DeviceName, Event, Record, SharedRing};

const MAX_TRACES: usize = 64;
const HISTORY: usize = 100;

/// Why a trace can't follow this fabric.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    /// The limit on traces is reached.
    #[error("{MAX_TRACES} traces already follow this fabric, which is the limit")]
    TooMany,
    /// The ring is out of the daemon's reach.
    #[error("the fabric cannot open the trace's ring {0}: {1}")]
    Open(PathBuf, io::Error),
}

struct Trace {
    ring: SharedRing,
    path: PathBuf,
}

/// The listeners of one fabric.
#[derive(Default)]
pub struct Sink {
    traces: Vec<Trace>,
    errors: VecDeque<Record>,
}

impl Sink {
    /// Starts writing to the ring at `path`, until its reader closes it or dies.
    pub fn attach(&mut self, path: PathBuf) -> Result<(), TraceError> {
        self.traces.retain(|trace| !trace.ring.ring().is_closed() && trace.path.exists());
        if self.traces.len() == MAX_TRACES {
            return Err(TraceError::TooMany);
        }
        let ring =
            SharedRing::open(&path).map_err(|error| TraceError::Open(path.clone(), error))?;
        self.traces.push(Trace { ring, path });
        Ok(())
    }

    /// The latest causes and refusals, oldest first.
    pub fn recent_errors(&self) -> impl Iterator<Item = &Record> {
        self.errors.iter()
    }

    pub(super) fn is_attached(&self) -> bool {
        !self.traces.is_empty()
    }

    pub(super) fn record(&mut self, device: DeviceName, event: Event) {
        let record = Record { time: ferrule_trace::now(), pid: 0, device, event };
        // A reader that was killed never closes its ring. That shows once the ring is full.
        self.traces.retain(|trace| {
            let ring = trace.ring.ring();
            !ring.is_closed() && (ring.push(&record) || trace.path.exists())
        });
        if let Event::Cause { .. }
        | Event::Undelivered { .. }
        | Event::Refusal { .. }
        | Event::Warning { .. } = event
        {
            self.remember(device, event);
        }
    }

    /// Keeps an event among the recent errors, and out of the traces. A repeat takes the place of
    /// the original, so that it can't push its own cause out.
    pub(super) fn remember(&mut self, device: DeviceName, event: Event) {
        self.errors.retain(|record| (record.device, record.event) != (device, event));
        if self.errors.len() == HISTORY {
            self.errors.pop_front();
        }
        self.errors.push_back(Record { time: ferrule_trace::now(), pid: 0, device, event });
    }
}
