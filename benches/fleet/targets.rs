//! What Leasehold must achieve. Each target is judged by Leasehold's worst run and KCL's best.

use crate::contender::Contender::{
    self, KclLeader, KclTaker, Leasehold, LeaseholdSqlite, LeaseholdTuned,
};
use crate::figures::{Figures, Measure};
use crate::table::{markdown, number};

const OURS: [Contender; 3] = [Leasehold, LeaseholdTuned, LeaseholdSqlite];

pub struct Verdict {
    title: &'static str,
    bound: Bound,
    /// `None` if a run that it needs is missing.
    result: Option<f64>,
}

enum Bound {
    AtMost(f64, &'static str),
    TimesBetter(f64),
}

pub fn judge(figures: &Figures) -> Vec<Verdict> {
    use Bound::{AtMost, TimesBetter};
    use Measure::*;
    let highest = |rank, contenders: &[Contender], measures: &[Measure]| {
        let mut pairs = contenders.iter().flat_map(|&it| measures.iter().map(move |&of| (it, of)));
        pairs.try_fold(f64::MIN, |most, (it, of)| {
            Some(most.max(figures.of(it, of)?.percentile(rank)))
        })
    };
    let worst = |contenders: &[Contender], measures: &[Measure]| highest(100, contenders, measures);
    let ratio = |ours, theirs: &[Contender], measure| {
        let best = |best: f64, &it| Some(best.min(figures.of(it, measure)?.least()));
        Some(theirs.iter().try_fold(f64::MAX, best)? / worst(&[ours], &[measure])?)
    };
    let fewer_writes = |ours, measure| ratio(ours, &[KclTaker, KclLeader], measure);
    let (at_defaults, failovers) = ([Leasehold, LeaseholdSqlite], [WorkerKilled, LeaderKilled]);
    [
        (
            "Failover at 10 s, the leader's included",
            AtMost(12.5, " s"),
            worst(&at_defaults, &failovers),
        ),
        (
            "Failover of the leader: KCL's over Leasehold's, at their defaults",
            TimesBetter(10.0),
            ratio(Leasehold, &[KclLeader], LeaderKilled),
        ),
        (
            "Failover at 1 s, the leader's included",
            AtMost(1.5, " s"),
            worst(&[LeaseholdTuned], &failovers),
        ),
        (
            "Write units: KCL's at its defaults over Leasehold's at 1 s",
            TimesBetter(1.0),
            fewer_writes(LeaseholdTuned, WritesAtRest),
        ),
        (
            "Gap in a move or a rolling restart, at p99",
            AtMost(0.5, " s"),
            highest(99, &OURS, &[MoveGap, RestartGap]),
        ),
        ("Leases that run twice at once", AtMost(0.0, ""), worst(&OURS, &[Overlaps])),
        (
            "Write units with 100 leases a worker: KCL's over Leasehold's",
            TimesBetter(20.0),
            fewer_writes(Leasehold, WritesWith100),
        ),
        (
            "Write units with 1,000 leases a worker: KCL's over Leasehold's",
            TimesBetter(100.0),
            fewer_writes(Leasehold, WritesWith1000),
        ),
        ("Memory of a worker that leads 120 leases", AtMost(50.0, " MiB"), worst(&OURS, &[Memory])),
        ("CPU of a worker at rest, at 10 s", AtMost(1.0, "%"), worst(&at_defaults, &[Cpu])),
        ("Moves at rest", AtMost(0.0, ""), worst(&OURS, &[MovesAtRest])),
        ("Cold start", AtMost(3.0, " s"), worst(&OURS, &[ColdStart])),
        ("A newcomer has its whole share", AtMost(8.0, " s"), worst(&OURS, &[JoinInFull])),
        ("From SIGTERM to the exit", AtMost(5.0, " s"), worst(&OURS, &[Exit])),
    ]
    .map(|(title, bound, result)| Verdict { title, bound, result })
    .into()
}

impl Verdict {
    pub fn is_met(&self) -> bool {
        self.result.is_some_and(|result| match self.bound {
            Bound::AtMost(limit, _) => result <= limit,
            Bound::TimesBetter(factor) => result >= factor,
        })
    }

    fn cells(&self) -> Vec<String> {
        let (target, unit) = match self.bound {
            Bound::AtMost(limit, unit) => (format!("at most {limit}"), unit),
            Bound::TimesBetter(factor) => (format!("at least {factor}"), "×"),
        };
        let result = match self.result.map(number) {
            Some(result) if self.is_met() => format!("{result}{unit}"),
            Some(result) => format!("**{result}{unit}, missed**"),
            None => "**not measured**".into(),
        };
        vec![self.title.into(), format!("{target}{unit}"), result]
    }
}

pub fn table(verdicts: &[Verdict]) -> String {
    let head = ["Measure", "Target", "Worst run"].map(String::from);
    markdown("Targets", head.into(), verdicts.iter().map(Verdict::cells))
}
