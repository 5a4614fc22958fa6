//! The targets, judged on one run's figures. A target whose figures are missing is left out.

use crate::case::{self, Group};
use crate::measure::{Metric, Row};

pub const INSTRUCTIONS: Metric = |figures| figures.instructions;
pub const TIME: Metric = |figures| figures.nanoseconds;

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub what: String,
    pub measured: f64,
    /// `None` for a figure that is only reported.
    pub limit: Option<Limit>,
    /// Whether the manual shows it.
    pub is_headline: bool,
}

impl Verdict {
    pub fn new(what: impl Into<String>, measured: f64, limit: Limit) -> Self {
        Self { what: what.into(), measured, limit: Some(limit), is_headline: false }
    }

    pub fn reported(what: impl Into<String>, measured: f64) -> Self {
        Self { what: what.into(), measured, limit: None, is_headline: false }
    }

    pub fn headline(self) -> Self {
        Self { is_headline: true, ..self }
    }

    pub fn is_met(&self) -> bool {
        match self.limit {
            Some(Limit::AtMost(limit)) => self.measured <= limit,
            Some(Limit::AtLeast(limit)) => self.measured >= limit,
            None => true,
        }
    }
}

pub fn judge(rows: &[Row]) -> Vec<Verdict> {
    use Limit::{AtLeast, AtMost};

    let of = |group| rows.iter().filter(move |row| row.case.group == group);
    let mean = |what: &str, group, metric, limit| {
        Some(Verdict::new(what, geometric_mean(rows, group, metric)?, AtMost(limit)))
    };
    let worst = |what: &str, group, figure: &dyn Fn(&Row) -> Option<f64>, limit| {
        highest(what, of(group), figure, limit)
    };
    let instructions = |row: &Row| row.ratio(INSTRUCTIONS);
    let time = |row: &Row| row.ratio(TIME);
    let allocations = |row: &Row| row.ours(|figures| figures.allocations);
    let all_system_calls = |row: &Row| row.ratio(|figures| figures.system_calls);
    let data_path =
        rows.iter().filter(|row| !matches!(row.case.group, Group::Create | Group::Traced));
    let empty_polls = data_path.clone().filter(|row| row.case.batch() == 0);
    let atomics = |row: &Row| row.ours(|figures| figures.atomics);
    let probes =
        |row: &Row| Some(row.ours(|figures| figures.probes)? / f64::from(row.case.batch().max(1)));
    let system_calls = |row: &Row| row.ours(|f| f.system_calls).filter(|_| row.case.batch() == 64);
    let more_system_calls = |row: &Row| row.excess(|figures| figures.system_calls);
    let is_queue =
        |row: &Row| ["new_qp", "new_cq", "new_gid_cq"].iter().any(|new| row.case.is(new));
    // Older releases ask EFA for CQ entries too short to hold an RDMA write's length.
    let memory = |row: &Row| row.ratio_to_newest(|figures| figures.bytes).filter(|_| is_queue(row));
    let growth = |row: &Row| {
        let twin = case::smaller_twin(&row.case)?;
        let twin = of(Group::Scaling).find(|other| other.case.name == twin)?;
        Some(row.ours(INSTRUCTIONS)? / twin.ours(INSTRUCTIONS)?)
    };
    let threads = of(Group::Threads).find_map(|row| row.ratio(TIME)).map(|ratio| {
        Verdict::new("A poster and a poller thread, rate over C's", ratio.recip(), AtLeast(2.0))
    });
    let headline = [
        mean("EFA time over C's, geometric mean", Group::Efa, TIME, 0.33),
        worst("EFA time over C's", Group::Efa, &time, 0.70),
        worst("libfabric's and UCX's calls, time over C's", Group::Stacks, &time, 0.70),
        worst("Queues that another thread used first, time over C's", Group::Moved, &time, 1.0),
        threads,
        mean("EFA instructions over C's, geometric mean", Group::Efa, INSTRUCTIONS, 0.47),
        worst("hfi1 time over C's", Group::Hfi1, &time, 0.80),
        mean("hfi1 instructions over C's, geometric mean", Group::Hfi1, INSTRUCTIONS, 0.48),
        mean("rxe instructions over C's, geometric mean", Group::Rxe, INSTRUCTIONS, 0.60),
    ];
    let others = [
        worst("EFA instructions over C's", Group::Efa, &instructions, 0.70),
        worst("hfi1 instructions over C's", Group::Hfi1, &instructions, 0.90),
        worst("hfi1 system calls for 64 requests", Group::Hfi1, &system_calls, 1.0),
        worst("rxe instructions over C's", Group::Rxe, &instructions, 1.0),
        worst("rxe system calls beyond C's", Group::Rxe, &more_system_calls, 0.0),
        worst("Harder cases, instructions over C's", Group::Harder, &instructions, 0.60),
        worst(
            "Growth in instructions with ten times the QPs or depth",
            Group::Scaling,
            &growth,
            1.1,
        ),
        highest(
            "Instructions for a request in probes that are off",
            data_path.clone(),
            &probes,
            3.0,
        ),
        highest("Atomics in an empty poll", empty_polls, &atomics, 0.0),
        worst("Atomics in a call under a thread domain", Group::ThreadDomain, &atomics, 0.0),
        highest("Allocations in a post or poll", data_path, &allocations, 0.0),
        worst("System calls for a new object over C's", Group::Create, &all_system_calls, 1.0),
        worst("Memory of a QP or CQ over C 65's", Group::Create, &memory, 1.25),
    ];
    let headline = headline.into_iter().flatten().map(Verdict::headline);
    headline.chain(others.into_iter().flatten()).collect()
}

/// Of our ratios in a group, if every case of the group has one.
pub fn geometric_mean(rows: &[Row], group: Group, metric: Metric) -> Option<f64> {
    let rows = rows.iter().filter(|row| row.case.group == group);
    let logarithms = rows.map(|row| Some(row.ratio(metric)?.ln())).collect::<Option<Vec<_>>>()?;
    let expected = case::all().iter().filter(|case| case.group == group).count();
    (logarithms.len() == expected).then(|| (logarithms.iter().sum::<f64>() / expected as f64).exp())
}

/// The highest figure among `rows`, naming its case if that tells the reader anything.
fn highest<'a>(
    what: &str,
    rows: impl Iterator<Item = &'a Row>,
    figure: &dyn Fn(&Row) -> Option<f64>,
    limit: f64,
) -> Option<Verdict> {
    let figures: Vec<_> = rows.filter_map(|row| Some((figure(row)?, &row.case.name))).collect();
    let &(measured, name) = figures.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let all_equal = figures.iter().all(|&(other, _)| other == measured);
    let what = if all_equal { what.to_owned() } else { format!("{what}, worst ({name})") };
    Some(Verdict::new(what, measured, Limit::AtMost(limit)))
}
