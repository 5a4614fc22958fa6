//! Runs the cases on each provider and collects the figures in rows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ferrule_harness::paths;
use ferrule_harness::rig::Subject;

use crate::case::{Adapter, Case, Group, Rivals};
use crate::worker::{Reply, Worker};
use crate::{callgrind, probes, strace};

/// The columns of the table. Ours is last.
pub const SUBJECTS: [Subject; 3] = [Subject::C_SYSTEM, Subject::C_NEWEST, Subject::OURS_SYSTEM];
const NEWEST: usize = 1;
const OURS: usize = 2;

/// How many processes of each provider are timed. Where a process's memory happens to lie can
/// slow one case by half for as long as it lives.
pub const PROCESSES: usize = 7;
/// How often each of them takes its turn at a case.
const TURNS: usize = 3;
/// About how many requests are in a turn.
const REQUESTS_IN_A_TURN: u32 = 40_000;

/// One provider's figures for one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub instructions: Option<f64>,
    pub atomics: Option<f64>,
    /// The instructions that idle probes take.
    pub probes: Option<f64>,
    pub nanoseconds: Option<f64>,
    pub allocations: Option<f64>,
    pub system_calls: Option<f64>,
    /// The heap and the mapped queues together.
    pub bytes: Option<f64>,
    pub heap_bytes: Option<f64>,
}

/// Picks one of the [`Figures`].
pub type Metric = fn(&Figures) -> Option<f64>;

pub struct Row {
    pub case: Case,
    pub figures: [Figures; 3],
}

impl Row {
    pub fn ours(&self, metric: Metric) -> Option<f64> {
        metric(&self.figures[OURS])
    }

    /// Ours over the better of the C providers.
    pub fn ratio(&self, metric: Metric) -> Option<f64> {
        let best = self.figures[..OURS].iter().filter_map(metric).reduce(f64::min)?;
        Some(self.ours(metric)? / best)
    }

    /// Ours less the newest C provider's.
    pub fn excess(&self, metric: Metric) -> Option<f64> {
        Some(self.ours(metric)? - metric(&self.figures[NEWEST])?)
    }

    /// Ours over the newest C provider's.
    pub fn ratio_to_newest(&self, metric: Metric) -> Option<f64> {
        Some(self.ours(metric)? / metric(&self.figures[NEWEST])?)
    }

    fn runs_on(&self, column: usize) -> bool {
        column == OURS
            || self.case.rivals == Rivals::Both
            || (self.case.rivals == Rivals::Newest && column == NEWEST)
    }
}

pub struct Bench {
    pub rows: Vec<Row>,
    program: PathBuf,
}

impl Bench {
    /// New objects are always set beside C's, as they have no recorded figure to be judged by.
    pub fn new(mut cases: Vec<Case>, only_ours: bool) -> Self {
        for case in cases.iter_mut().filter(|case| only_ours && case.group != Group::Create) {
            case.rivals = Rivals::None;
        }
        let rows = cases.into_iter().map(|case| Row { case, figures: Default::default() });
        Self { rows: rows.collect(), program: ferrule_harness::rig::program("benches/c") }
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Counts instructions, leaving callgrind's dumps in `folder`.
    pub fn count(&mut self, folder: &Path) {
        let counted = |group| !matches!(group, Group::Threads | Group::Create);
        self.for_each_process(counted, |column, adapter, program, rows| {
            let output = folder.join(format!("{adapter:?}-{column}").to_lowercase());
            let replies = replies(column, adapter, &callgrind::tool(&output), program, rows);
            let probes = if column == OURS {
                probes::tests(&paths::built("lib").join(adapter.device().library()))
            } else {
                HashMap::new()
            };
            for (index, (row, reply)) in rows.iter_mut().zip(replies).enumerate() {
                let counts = callgrind::read(&output, index, program, &probes);
                let figures = &mut row.figures[column];
                figures.instructions = Some(counts.instructions as f64 / reply.calls);
                figures.atomics = Some(counts.atomics as f64 / reply.calls);
                figures.probes = (!probes.is_empty()).then_some(counts.probes as f64 / reply.calls);
                figures.allocations = Some(reply.allocations);
                figures.system_calls = Some(reply.system_calls);
            }
        });
    }

    /// Counts the system calls and memory of new objects, leaving strace's logs in `folder`.
    pub fn create(&mut self, folder: &Path) {
        let creates = |group| group == Group::Create;
        self.for_each_process(creates, |column, adapter, program, rows| {
            let log = folder.join(format!("{adapter:?}-{column}.strace").to_lowercase());
            let replies = replies(column, adapter, &strace::tool(&log), program, rows);
            for ((row, reply), others) in rows.iter_mut().zip(replies).zip(strace::read(&log)) {
                let figures = &mut row.figures[column];
                figures.system_calls = Some(reply.system_calls + f64::from(others));
                figures.bytes = Some(reply.heap_bytes + reply.mapped_bytes);
                figures.heap_bytes = Some(reply.heap_bytes);
            }
        });
    }

    /// Times each case with the providers taking turns.
    pub fn time(&mut self, processes: usize) {
        let mut times = vec![<[Vec<f64>; 3]>::default(); self.rows.len()];
        for adapter in Adapter::ALL {
            // A trace's buffer takes a few turns to get past its first lap, with its page faults.
            let (processes, turns) = match adapter {
                Adapter::EfaTraced => (1, 3 * TURNS),
                _ => (processes, TURNS),
            };
            (0..processes).for_each(|_| self.take_turns(adapter, turns, &mut times));
        }
        for (row, times) in self.rows.iter_mut().zip(times) {
            for (figures, turns) in row.figures.iter_mut().zip(&times) {
                figures.nanoseconds = median_beside(turns, &times[OURS]);
            }
        }
    }

    /// Starts a process for each provider, and adds its `turns` at each row to `times`.
    fn take_turns(&self, adapter: Adapter, turns: usize, times: &mut [[Vec<f64>; 3]]) {
        let mut workers: [Option<Worker>; 3] = Default::default();
        let start = |column: usize| Worker::start(SUBJECTS[column], adapter, &[], &self.program);
        let rows = self.rows.iter().zip(times).filter(|(row, _)| row.case.adapter == adapter);
        for (row, times) in rows {
            let rounds = match row.case.group {
                Group::Scaling | Group::Create => continue,
                Group::Threads => 1,
                // So few that the trace's buffer holds them all.
                Group::Traced => 3,
                _ => REQUESTS_IN_A_TURN.div_ceil(row.case.requests()),
            };
            for _ in 0..turns {
                for column in (0..SUBJECTS.len()).filter(|&column| row.runs_on(column)) {
                    let worker = workers[column].get_or_insert_with(|| start(column));
                    times[column].push(worker.run(&row.case, rounds).nanoseconds);
                }
            }
        }
    }

    /// Calls `measure` once for each provider and adapter that has rows in the `wanted` groups.
    fn for_each_process(
        &mut self,
        wanted: impl Fn(Group) -> bool,
        measure: impl Fn(usize, Adapter, &Path, &mut [&mut Row]),
    ) {
        for column in 0..SUBJECTS.len() {
            for adapter in Adapter::ALL {
                let rows = self.rows.iter_mut().filter(|row| {
                    row.case.adapter == adapter && wanted(row.case.group) && row.runs_on(column)
                });
                let mut rows: Vec<_> = rows.collect();
                if !rows.is_empty() {
                    measure(column, adapter, &self.program, &mut rows);
                }
            }
        }
    }
}

/// Runs one round of each row under `tool`, and waits for the tool to finish.
fn replies(
    column: usize,
    adapter: Adapter,
    tool: &[std::ffi::OsString],
    program: &Path,
    rows: &[&mut Row],
) -> Vec<Reply> {
    let mut worker = Worker::start(SUBJECTS[column], adapter, tool, program);
    rows.iter().map(|row| worker.run(&row.case, 1)).collect()
}

/// The median of `turns`, in step with that of `others`, each of which was taken just before or
/// after one of them. A shared machine changes speed from one moment to the next, so two plain medians
/// can come from different speeds. The ratio of these two is the median of the turns' ratios.
pub fn median_beside(turns: &[f64], others: &[f64]) -> Option<f64> {
    let ratios = turns.iter().zip(others).map(|(turn, other)| turn / other);
    Some(median(ratios.collect())? * median(others.to_vec())?)
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::median_beside;

    #[test]
    fn a_change_of_speed_in_the_middle_turn_leaves_the_ratio_alone() {
        let (ours, theirs) = ([1.0, 1.0, 3.0, 3.0, 3.0], [2.0, 2.0, 2.0, 6.0, 6.0]);
        assert_eq!(median_beside(&ours, &ours), Some(3.0));
        assert_eq!(median_beside(&theirs, &ours), Some(6.0));
    }
}
