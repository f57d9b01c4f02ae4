//! Lays out the lease map, whose size is bounded however large the fleet is.

mod names;
mod tiles;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use self::names::natural_order;
use self::tiles::{Colouring, HOTTEST};
pub(super) use self::tiles::{Tiler, Tiles};
use super::display;
use super::url::{PageId, Query, link};
use crate::admin::spelling::fold;
use crate::admin::{FleetSnapshot, ListedLease};
use crate::info::{LeaseCounts, LeaseState, WorkerInfo, WorkerState};

/// More workers than this fall into buckets.
const MAX_CARDS: usize = 48;
const SMALLEST_BUCKET: usize = 20;
const MAX_BUCKETS: usize = 50;
/// A label with more values than this is not grouped by.
const MAX_GROUPS: usize = 24;

pub(super) struct Map<'a> {
    pub groups: Vec<WorkerGroup<'a>>,
    /// The leases that neither run nor are on their way to a worker.
    pub idle: Tiles,
    pub idle_count: usize,
    pub matches: usize,
    /// The labels that it can be grouped by.
    pub labels: Vec<&'a str>,
    pub grouped_by: Option<&'a str>,
    /// The words at the ends of the colours' legend.
    pub scale: Option<(&'static str, &'static str)>,
    /// Leads back from an open bucket.
    pub back_link: Option<String>,
}

pub(super) struct WorkerGroup<'a> {
    pub title: Option<String>,
    pub workers: usize,
    pub leases: usize,
    pub cards: Vec<Card<'a>>,
    pub buckets: Vec<Bucket<'a>>,
}

pub(super) struct Card<'a> {
    pub worker: &'a WorkerInfo,
    /// Its weight, relative to the heaviest worker.
    pub percent: f64,
    /// How many of others' leases it warms up for.
    warm_ups: usize,
    /// How many of its tiles are of leases that it has yet to take.
    arriving: usize,
    pub tiles: Tiles,
}

pub(super) struct Bucket<'a> {
    pub link: String,
    pub first: &'a str,
    pub last: &'a str,
    pub workers: usize,
    pub leases: usize,
    pub troubled: usize,
    /// How many of its leases have the hottest colour.
    pub hot: usize,
    /// The style of each worker, unless there are very many.
    pub cells: Vec<&'static str>,
}

/// A worker, with those of its leases that are to be shown.
type WorkerLeases<'a> = (&'a WorkerInfo, Vec<&'a ListedLease>);

impl<'a> Map<'a> {
    /// The leases that have the label `marking` are marked.
    pub fn new(fleet: &'a FleetSnapshot, query: &Query, marking: Option<&str>) -> Self {
        let labels = groupable_labels(&fleet.workers);
        let wanted = query.group.as_deref().unwrap_or("zone");
        let grouped_by = labels.iter().copied().find(|&label| label == wanted);
        let title = |worker: &WorkerInfo| {
            grouped_by.map(|label| match worker.labels.get(label) {
                Some(value) => format!("{label} {value}"),
                None => format!("no {label}"),
            })
        };
        let (mut holders, mut idle) = search(fleet, query);
        holders.sort_by_cached_key(|&(worker, _)| natural_order(&worker.name));
        let [from, to] = [&query.from, &query.to].map(|it| it.as_deref().map(natural_order));
        holders.retain(|(worker, _)| {
            from.as_ref().is_none_or(|from| natural_order(&worker.name) >= *from)
                && to.as_ref().is_none_or(|to| natural_order(&worker.name) <= *to)
                && (query.within.is_none() || grouped_by.is_none() || title(worker) == query.within)
        });
        let mut back_link = None;
        if query.from.is_some() {
            idle.clear();
            let query = Query { within: None, from: None, to: None, ..query.clone() };
            back_link = Some(link(PageId::Overview, query));
        }

        let lists = holders.iter().map(|(_, leases)| &leases[..]);
        let matches = lists.clone().map(<[_]>::len).sum::<usize>() + idle.len();
        let in_buckets =
            holders.len() > MAX_CARDS && (query.from.is_none() || query.from != query.to);
        let tiled = lists.take(if in_buckets { 0 } else { MAX_CARDS }).chain([&idle[..]]);
        let tiler = Tiler::new(fleet, query, marking, tiled);
        let builder = GroupBuilder::new(fleet, query, &tiler, in_buckets.then_some(holders.len()));
        holders.truncate(if in_buckets { usize::MAX } else { MAX_CARDS });

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for holder in holders {
            groups.entry(title(holder.0)).or_default().push(holder);
        }
        let groups = groups.into_iter().map(|(title, holders)| builder.group(title, &holders));
        Self {
            groups: groups.collect(),
            idle: tiler.tiles(&idle, None),
            idle_count: idle.len(),
            matches,
            labels,
            grouped_by,
            scale: tiler.colouring.scale(),
            back_link,
        }
    }
}

fn groupable_labels(workers: &[WorkerInfo]) -> Vec<&str> {
    let mut values = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, value) in workers.iter().flat_map(|worker| &worker.labels) {
        values.entry(name).or_default().insert(value);
    }
    values.into_iter().filter(|(_, it)| it.len() <= MAX_GROUPS).map(|(name, _)| name).collect()
}

fn is_found(name: &str, search: &str) -> bool {
    fold(name).contains(&fold(search))
}

/// The workers that match or hold a match, and the other matches. A lease between two holders is
/// with the next.
fn search<'a>(
    fleet: &'a FleetSnapshot,
    query: &Query,
) -> (Vec<WorkerLeases<'a>>, Vec<&'a ListedLease>) {
    let filters = [query.filter(), Query { search: None, ..query.clone() }.filter()];
    let [matches, matches_but_for_search] = filters.each_ref().map(|it| it.matcher());
    let name_matches = |worker: &WorkerInfo| {
        filters[0].search.as_ref().is_some_and(|it| is_found(&worker.name, it))
    };

    let mut holders: Vec<WorkerLeases> = fleet.workers.iter().map(|it| (it, Vec::new())).collect();
    let by_id: HashMap<_, _, foldhash::fast::FixedState> = fleet
        .workers
        .iter()
        .enumerate()
        .map(|(at, it)| (&*it.id, (at, name_matches(it))))
        .collect();
    let by_name: HashMap<_, _> = fleet.workers.iter().map(|it| (&it.name, &*it.id)).collect();
    let next_holder = |lease: &ListedLease| {
        let is_passing = matches!(lease.state, LeaseState::Moving | LeaseState::Failing);
        by_name.get(lease.destination().filter(|_| is_passing)?).copied()
    };
    let mut idle = Vec::new();
    for lease in fleet.leases.iter() {
        match lease.owner_id().or_else(|| next_holder(lease)).and_then(|id| by_id.get(id)) {
            Some(&(at, true)) if matches_but_for_search(lease) => holders[at].1.push(lease),
            Some(&(at, false)) if matches(lease) => holders[at].1.push(lease),
            None if matches(lease) => idle.push(lease),
            _ => {}
        }
    }
    if query.is_filtering() {
        holders.retain(|(worker, leases)| !leases.is_empty() || name_matches(worker));
    }
    (holders, idle)
}

struct GroupBuilder<'a> {
    query: &'a Query,
    tiler: &'a Tiler<'a>,
    counts: LeaseCounts,
    /// By the name of the worker that warms up.
    warm_ups: BTreeMap<&'a str, usize>,
    heaviest: f64,
    mean: f64,
    bucket_size: Option<usize>,
}

impl<'a> GroupBuilder<'a> {
    fn new(
        fleet: &'a FleetSnapshot,
        query: &'a Query,
        tiler: &'a Tiler,
        bucketed: Option<usize>,
    ) -> Self {
        let weights = || fleet.workers.iter().map(|worker| tiler.weight(worker));
        let mut warm_ups = BTreeMap::new();
        let warming = fleet.leases.iter().filter(|lease| lease.state == LeaseState::Warming);
        for worker in warming.take(fleet.status.leases.warming).filter_map(ListedLease::destination)
        {
            *warm_ups.entry(worker.as_str()).or_default() += 1;
        }
        Self {
            query,
            tiler,
            warm_ups,
            counts: fleet.status.leases,
            heaviest: weights().fold(f64::MIN_POSITIVE, f64::max),
            mean: weights().sum::<f64>() / fleet.workers.len().max(1) as f64,
            bucket_size: bucketed.map(|workers| workers.div_ceil(MAX_BUCKETS).max(SMALLEST_BUCKET)),
        }
    }

    fn group<'w>(&self, title: Option<String>, holders: &[WorkerLeases<'w>]) -> WorkerGroup<'w> {
        let card = |(worker, leases): &WorkerLeases<'w>| Card {
            worker,
            percent: self.tiler.weight(worker) / self.heaviest * 100.0,
            warm_ups: self.warm_ups.get(worker.name.as_str()).copied().unwrap_or_default(),
            arriving: leases.iter().filter(|lease| lease.owner().is_none()).count(),
            tiles: self.tiler.tiles(leases, Some(&worker.name)),
        };
        let (cards, buckets) = match self.bucket_size {
            None => (holders.iter().map(card).collect(), Vec::new()),
            Some(size) => {
                (Vec::new(), holders.chunks(size).map(|it| self.bucket(&title, it)).collect())
            }
        };
        let leases = holders.iter().map(|(_, leases)| leases.len()).sum();
        WorkerGroup { title, workers: holders.len(), leases, cards, buckets }
    }

    fn bucket<'w>(&self, within: &Option<String>, holders: &[WorkerLeases<'w>]) -> Bucket<'w> {
        let (first, last) = (&holders[0].0.name, &holders[holders.len() - 1].0.name);
        let (from, to) = (Some(first.to_string()), Some(last.to_string()));
        let cells: Vec<_> = holders.iter().map(|holder| self.cell(holder)).collect();
        let query = Query { within: within.clone(), from, to, ..self.query.clone() };
        Bucket {
            link: link(PageId::Overview, query),
            first,
            last,
            workers: holders.len(),
            leases: holders.iter().map(|(_, leases)| leases.len()).sum(),
            troubled: cells.iter().filter(|&&cell| cell == "troubled").count(),
            hot: (holders.iter().flat_map(|(_, leases)| leases))
                .filter(|lease| self.tiler.colouring.heat(lease) == Some(HOTTEST))
                .count(),
            cells: if cells.len() <= 3 * SMALLEST_BUCKET { cells } else { Vec::new() },
        }
    }

    fn cell(&self, (worker, leases): &WorkerLeases) -> &'static str {
        // The fleet-wide counts usually make a scan of the leases unnecessary.
        let has = |state, in_all| in_all > 0 && leases.iter().any(|lease| lease.state == state);
        let is_away = matches!(worker.state, WorkerState::Silent | WorkerState::Dead);
        let has_trouble = has(LeaseState::Stalled, self.counts.stalled)
            || has(LeaseState::Failing, self.counts.failing);
        if is_away || worker.state == WorkerState::SetAside || has_trouble {
            "troubled"
        } else if has(LeaseState::Moving, self.counts.moving) {
            "moving"
        } else if has(LeaseState::Warming, self.counts.warming) {
            "warming"
        } else if let by_lag @ (Colouring::Backlog { .. } | Colouring::TimeBehind) =
            self.tiler.colouring
        {
            leases.iter().filter_map(|lease| by_lag.heat(lease)).max().unwrap_or("h0")
        } else {
            tiles::heat(self.tiler.weight(worker) / self.mean)
        }
    }
}

impl Card<'_> {
    pub fn facts(&self) -> String {
        let WorkerInfo { leases, load, metrics, .. } = self.worker;
        let load = (*load > 0.0).then(|| format!(" · load {}", display::amount(load)));
        let cpu = metrics.get("cpu").map(|cpu| format!(" · CPU {}", display::percent(cpu)));
        let warm_ups = (self.warm_ups > 0).then(|| format!(" · warming up for {}", self.warm_ups));
        let arriving = (self.arriving > 0).then(|| format!(" · {} to take", self.arriving));
        [Some(display::plural(leases, "lease")), arriving, warm_ups, load, cpu]
            .into_iter()
            .flatten()
            .collect()
    }
}
