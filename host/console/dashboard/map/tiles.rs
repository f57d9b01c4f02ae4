//! The map's tiles: one for each lease or, if there are too many, for those that most need a look.

use std::collections::BTreeMap;

use super::names::Abbreviator;
use crate::admin::{FleetSnapshot, ListedLease};
use crate::console::dashboard::display;
use crate::console::dashboard::url::{PageId, Query, link};
use crate::info::{LeaseState, WorkerInfo};

/// About how much of a page its tiles may take.
const PAGE_BYTES: usize = 220_000;
/// For texts of up to so many columns: the tiles' class, and how many of them a card may have.
const SIZES: [(usize, &str, usize); 4] =
    [(4, "narrow", 300), (8, "medium", 120), (13, "wide", 80), (usize::MAX, "widest", 60)];
/// How many tiles a card has when it cannot have all.
const SAMPLE: usize = 12;
const HEATS: [&str; 5] = ["h0", "h1", "h2", "h3", "h4"];
pub(super) const HOTTEST: &str = HEATS[4];
const BEHIND_STEPS_MS: [u64; 4] = [10_000, 60_000, 600_000, 3_600_000];

pub(in crate::console::dashboard) struct Tiles {
    pub size: &'static str,
    pub shown: Vec<Tile>,
    /// If some leases have no tile: how many are in each state, and the link to their list.
    pub counts: Vec<(LeaseState, usize, String)>,
}

pub(in crate::console::dashboard) struct Tile {
    pub link: String,
    pub style: String,
    pub text: String,
    pub title: String,
}

pub(in crate::console::dashboard) struct Tiler<'a> {
    pub colouring: Colouring,
    query: &'a Query,
    /// The leases that have this label are marked.
    marking: Option<&'a str>,
    abbreviator: Abbreviator,
    size: &'static str,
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

    fn measure(self, lease: &ListedLease) -> f64 {
        match self {
            Self::State => 0.0,
            Self::Load { .. } => lease.load.unwrap_or_default(),
            Self::Backlog { .. } => lease.lag().map_or(0, |it| it.backlog) as f64,
            Self::TimeBehind => lease.lag().and_then(|it| it.behind_ms).unwrap_or_default() as f64,
        }
    }

    pub fn heat(self, lease: &ListedLease) -> Option<&'static str> {
        let measure = self.measure(lease);
        match self {
            Self::State => None,
            Self::Load { mean } | Self::Backlog { mean } => Some(heat(measure / mean)),
            Self::TimeBehind => Some(
                HEATS[BEHIND_STEPS_MS.into_iter().filter(|&step| measure >= step as f64).count()],
            ),
        }
    }
}

impl<'a> Tiler<'a> {
    /// `lists` are all that it will be asked to tile.
    pub fn new<'l>(
        fleet: &FleetSnapshot,
        query: &'a Query,
        marking: Option<&'a str>,
        lists: impl Iterator<Item = &'l [&'l ListedLease]> + Clone,
    ) -> Self {
        let abbreviator = Abbreviator::new(&fleet.leases);
        let widest = lists.clone().flatten().map(|it| abbreviator.width(&it.key)).max();
        let fits = |&(columns, ..): &(usize, _, _)| widest.unwrap_or_default() <= columns;
        let (_, size, most) = SIZES.into_iter().find(fits).unwrap_or(SIZES[0]);
        let tiled = || lists.clone().map(|list| &list[..list.len().min(most)]);
        let bytes: usize = tiled().flatten().map(|lease| 110 + 2 * lease.key.len()).sum();
        let room = tiled().map(<[_]>::len).sum::<usize>() * PAGE_BYTES / bytes.max(1);
        let max_tiles =
            if bytes <= PAGE_BYTES { most } else { (room / tiled().count()).clamp(1, most) };
        let colouring = Colouring::choose(fleet, query);
        Self { colouring, query, marking, abbreviator, size, max_tiles }
    }

    pub fn weight(&self, worker: &WorkerInfo) -> f64 {
        let by_load = matches!(self.colouring, Colouring::Load { .. });
        let amount = if by_load { worker.load } else { worker.leases as f64 };
        (amount / worker.capacity).min(f64::MAX)
    }

    pub fn tiles(&self, leases: &[&ListedLease], holder: Option<&str>) -> Tiles {
        let (mut shown, mut counts) = (leases.to_vec(), Vec::new());
        if leases.len() > self.max_tiles {
            let sample = SAMPLE.min(self.max_tiles);
            shown.select_nth_unstable_by(sample, |one, other| {
                let [first, second] = [one, other].map(|it| self.urgency(it));
                (second.0.cmp(&first.0).then(second.1.total_cmp(&first.1)))
                    .then(one.key.cmp(&other.key))
            });
            shown.truncate(sample);
            // In any other order they would change places with each report.
            shown.sort_by_key(|lease| &lease.key);
            counts = self.counts(leases, holder);
        }
        Tiles {
            size: self.size,
            shown: shown.into_iter().map(|it| self.tile(it)).collect(),
            counts,
        }
    }

    fn urgency(&self, lease: &ListedLease) -> (u8, f64) {
        use LeaseState::{Failing, Stalled, Unheld, Unreadable};
        let is_troubled = matches!(lease.state, Failing | Stalled | Unheld | Unreadable);
        let rank = if is_troubled { 2 } else { self.is_marked(lease).into() };
        (rank, self.colouring.measure(lease))
    }

    fn is_marked(&self, lease: &ListedLease) -> bool {
        self.marking.is_some_and(|label| lease.labels().contains_key(label))
    }

    /// A lease that is only on its way to the holder is not in that holder's list.
    fn counts(
        &self,
        leases: &[&ListedLease],
        holder: Option<&str>,
    ) -> Vec<(LeaseState, usize, String)> {
        let mut counts = BTreeMap::<_, usize>::new();
        for lease in leases.iter().filter(|it| it.owner().is_some() == holder.is_some()) {
            *counts.entry(lease.state).or_default() += 1;
        }
        let Query { search, label, pinned, .. } = self.query.clone();
        // The map also finds a worker by its name, and then shows all its leases.
        let search = search.filter(|text| !holder.is_some_and(|name| super::is_found(name, text)));
        let query =
            Query { worker: holder.map(str::to_owned), search, label, pinned, ..Query::default() };
        let list = |state| link(PageId::Leases, Query { state: Some(state), ..query.clone() });
        counts.into_iter().map(|(state, count)| (state, count, list(state))).collect()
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
        let heat = self.colouring.heat(lease).filter(|_| lease.state == LeaseState::Held);
        let styles = [
            Some(heat.unwrap_or(lease.state.as_str())),
            lease.pin().map(|_| " pinned"),
            self.is_marked(lease).then_some(" marked"),
        ];
        Tile {
            link: display::lease_link(&lease.key),
            style: styles.into_iter().flatten().collect(),
            text: self.abbreviator.text(&lease.key),
            title: facts.into_iter().flatten().collect(),
        }
    }
}

/// Each step is twice the last, and `h2` is the mean.
pub(super) fn heat(against_the_mean: f64) -> &'static str {
    let steps = [0.35, 0.7, 1.4, 2.8].into_iter().filter(|&step| against_the_mean >= step);
    HEATS[steps.count()]
}
