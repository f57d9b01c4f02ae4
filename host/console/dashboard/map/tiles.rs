//! The map's tiles: one for each lease or, if there are too many, for each range of keys.

use crate::admin::{FleetSnapshot, ListedLease, cursor_after};
use crate::console::dashboard::display;
use crate::console::dashboard::url::{PageId, Query, link};
use crate::info::{LeaseState, WorkerInfo};

/// About how much of a page its tiles may take.
const PAGE_BYTES: usize = 220_000;
const MAX_RUNS: usize = 18;
/// The leases without a holder, and the workers of a small fleet, may need very many tiles.
const MAX_TILES_PER_CARD: usize = 400;
const HEATS: [&str; 5] = ["h0", "h1", "h2", "h3", "h4"];
const BEHIND_STEPS_MS: [u64; 4] = [10_000, 60_000, 600_000, 3_600_000];

pub(in crate::console::dashboard) struct Tile {
    pub link: String,
    pub style: String,
    pub text: String,
    pub title: String,
}

pub(in crate::console::dashboard) struct Tiler<'a> {
    pub colouring: Colouring,
    query: &'a Query,
    max_tiles: usize,
}

/// What the colour of a held lease shows.
#[derive(Clone, Copy)]
pub(in crate::console::dashboard) enum Colouring {
    State,
    Load { mean: f64 },
    Backlog { mean: f64 },
    TimeBehind,
}

impl Colouring {
    fn choose(fleet: &FleetSnapshot, query: &Query) -> Self {
        let load: f64 = fleet.workers.iter().map(|worker| worker.load).sum();
        let held = fleet.workers.iter().map(|worker| worker.leases).sum::<usize>().max(1) as f64;
        match (query.colour.as_deref(), &fleet.status.backlog) {
            (Some("backlog"), Some(backlog)) if backlog.behind_ms.is_some() => Self::TimeBehind,
            (Some("backlog"), Some(backlog)) => Self::Backlog { mean: backlog.total as f64 / held },
            (Some("backlog" | "state"), _) => Self::State,
            _ if load > 0.0 => Self::Load { mean: load / held },
            _ => Self::State,
        }
    }

    /// The words at the two ends of the legend.
    pub fn scale(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::State => None,
            Self::Load { .. } => Some(("lighter", "heavier")),
            Self::Backlog { .. } => Some(("less backlog", "more")),
            Self::TimeBehind => Some(("under 10 s behind", "over an hour")),
        }
    }

    /// By the mean load of these leases, or by the worst lag.
    pub fn heat(self, leases: &[&ListedLease]) -> Option<&'static str> {
        let lags = || leases.iter().filter_map(|lease| lease.lag());
        match self {
            Self::State => None,
            Self::Load { mean } => {
                let load: f64 = leases.iter().filter_map(|lease| lease.load).sum();
                Some(heat(load / leases.len() as f64 / mean))
            }
            Self::Backlog { mean } => {
                Some(heat(lags().map(|it| it.backlog).max().unwrap_or_default() as f64 / mean))
            }
            Self::TimeBehind => {
                let worst = lags().filter_map(|it| it.behind_ms).max().unwrap_or_default();
                Some(HEATS[BEHIND_STEPS_MS.into_iter().filter(|&step| worst >= step).count()])
            }
        }
    }
}

impl<'a> Tiler<'a> {
    /// `lists` are all that it will be asked to tile.
    pub fn new<'l>(
        fleet: &FleetSnapshot,
        query: &'a Query,
        lists: impl Iterator<Item = &'l [&'l ListedLease]> + Clone,
    ) -> Self {
        let tiled = || lists.clone().filter(|list| list.len() <= MAX_TILES_PER_CARD);
        let bytes: usize = tiled().flatten().map(|lease| 75 + 2 * lease.key.len()).sum();
        let room = tiled().map(<[_]>::len).sum::<usize>() * PAGE_BYTES / bytes.max(1);
        let max_tiles =
            if bytes <= PAGE_BYTES { MAX_TILES_PER_CARD } else { room / tiled().count() };
        Self { colouring: Colouring::choose(fleet, query), query, max_tiles }
    }

    pub fn weight(&self, worker: &WorkerInfo) -> f64 {
        let by_load = matches!(self.colouring, Colouring::Load { .. });
        (if by_load { worker.load } else { worker.leases as f64 }) / worker.capacity
    }

    pub fn tiles(&self, leases: &[&ListedLease], holder: Option<&str>) -> Vec<Tile> {
        if leases.len() <= self.max_tiles {
            return leases.iter().map(|lease| self.tile(lease)).collect();
        }
        // Leases without a holder can be listed only by state, so a run has one state.
        let mut kinds = vec![(self.query.state, leases.to_vec())];
        if holder.is_none() {
            let of = |state| leases.iter().copied().filter(|it| it.state == state).collect();
            kinds = LeaseState::ALL.iter().map(|&state| (Some(state), of(state))).collect();
        }
        let mut tiles = Vec::new();
        for (state, leases) in kinds {
            let mut query = Query { worker: holder.map(str::to_owned), state, ..Query::default() };
            (query.search, query.pinned) = (self.query.search.clone(), self.query.pinned);
            query.label.clone_from(&self.query.label);
            let runs = MAX_RUNS.min(self.max_tiles.max(1));
            for run in leases.chunks(leases.len().div_ceil(runs).max(1)) {
                tiles.push(self.run(run, query.clone()));
                query.cursor = run.last().map(|lease| cursor_after(&lease.key));
            }
        }
        tiles
    }

    fn tile(&self, lease: &ListedLease) -> Tile {
        let facts = [
            Some(lease.key.to_string()),
            (lease.state != LeaseState::Held).then(|| format!(", {}", lease.state)),
            lease.destination().map(|worker| match lease.state {
                LeaseState::Warming => format!(" on {worker}"),
                _ => format!(", bound for {worker}"),
            }),
            lease.load.map(|load| format!(", load {}", display::amount(&load))),
            lease.lag().filter(|it| it.backlog > 0).map(|lag| match lag.behind_ms {
                Some(ms) => format!(", {} behind", display::rough_span(&ms)),
                None => format!(", backlog {}", display::backlog(&lag.backlog)),
            }),
            lease.pin().map(|_| ", pinned".to_owned()),
        ];
        let pin = if lease.pin().is_some() { " pinned" } else { "" };
        Tile {
            link: display::lease_link(&lease.key),
            style: self.style(lease.state, &[lease]) + pin,
            text: key_suffix(&lease.key),
            title: facts.into_iter().flatten().collect(),
        }
    }

    fn run(&self, run: &[&ListedLease], query: Query) -> Tile {
        let state = run.iter().map(|lease| lease.state).max().unwrap_or(LeaseState::Held);
        let (first, last) = (&run[0].key, &run[run.len() - 1].key);
        let count = display::plural(&run.len(), "lease");
        Tile {
            link: link(PageId::Leases, query),
            style: self.style(state, run) + " run",
            text: display::count(&run.len()),
            title: format!("{count}, from {first:.60} to {last:.60}"),
        }
    }

    fn style(&self, state: LeaseState, leases: &[&ListedLease]) -> String {
        let heat = self.colouring.heat(leases).filter(|_| state == LeaseState::Held);
        heat.unwrap_or(state.as_str()).to_owned()
    }
}

/// Each step is twice the last, and `h2` is the mean.
pub(super) fn heat(against_the_mean: f64) -> &'static str {
    let steps = [0.35, 0.7, 1.4, 2.8].into_iter().filter(|&step| against_the_mean >= step);
    HEATS[steps.count()]
}

/// What fits on a tile: the end of the key, which is where keys usually differ.
fn key_suffix(key: &str) -> String {
    let tail = key.rsplit(['-', '_', '/', ':', '.', ' ']).find(|it| !it.is_empty()).unwrap_or(key);
    tail.chars().skip(tail.chars().count().saturating_sub(4)).collect()
}
