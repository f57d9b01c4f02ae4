//! The live part of the dashboard: each worker with its leases, and the leases that have none.

use std::collections::BTreeMap;

use askama::Template;

use crate::info::{LeaseInfo, LeaseState, Status, WorkerInfo, WorkerState};

/// The page stays small however large the fleet is: the tiles are shared out among the workers.
const MAX_TILES: usize = 2_000;
const MAX_KEYS_PER_REASON: usize = 12;
const MAX_REASONS: usize = 20;

#[derive(Template)]
#[template(path = "map.html")]
pub(super) struct Map {
    status: Status,
    cards: Vec<Card>,
    idle: Vec<Idle>,
    mean_load: f64,
}

struct Card {
    worker: WorkerInfo,
    tiles: Vec<LeaseInfo>,
}

/// The leases that have no holder for one reason.
struct Idle {
    state: LeaseState,
    why: String,
    count: usize,
    keys: Vec<String>,
}

impl Map {
    pub fn new(
        status: Status,
        workers: Vec<WorkerInfo>,
        leases: impl Iterator<Item = LeaseInfo>,
    ) -> Self {
        let tiles_each = MAX_TILES / workers.len().max(1);
        let mut tiles = BTreeMap::<String, Vec<_>>::new();
        let mut idle = BTreeMap::new();
        for mut lease in leases {
            if let Some(owner) = lease.owner_id.take() {
                let tiles = tiles.entry(owner).or_default();
                tiles.extend((tiles.len() < tiles_each).then_some(lease));
            } else {
                let (state, why) = (lease.state, lease.why.take().unwrap_or_default());
                let order = (state != LeaseState::Unheld, why.clone());
                let group =
                    idle.entry(order).or_insert(Idle { state, why, count: 0, keys: Vec::new() });
                group.count += 1;
                group
                    .keys
                    .extend((group.count <= MAX_KEYS_PER_REASON).then(|| lease.key.to_string()));
            }
        }
        let held: usize = workers.iter().map(|worker| worker.leases).sum();
        let mean_load = workers.iter().map(|worker| worker.load).sum::<f64>() / held.max(1) as f64;
        let card = |worker: WorkerInfo| Card {
            tiles: tiles.remove(&worker.id).unwrap_or_default(),
            worker,
        };
        let cards = workers.into_iter().map(card).collect();
        Self { status, cards, idle: idle.into_values().take(MAX_REASONS).collect(), mean_load }
    }

    /// A style, and the words.
    fn verdict(&self) -> (&'static str, String) {
        let leases = self.status.leases;
        match (self.status.workers, leases.total, leases.unheld) {
            (0, ..) => ("bad", "No worker is running".into()),
            (_, 0, _) => ("calm", "There are no leases yet".into()),
            (_, _, 1) => ("bad", "1 lease has no holder".into()),
            (_, _, unheld @ 2..) => ("bad", format!("{unheld} leases have no holder")),
            _ if self.cards.iter().any(|card| card.worker.state == WorkerState::Silent) => {
                ("warn", "A worker has gone silent".into())
            }
            _ if self.status.policy.error.is_some() => ("warn", "The policy is failing".into()),
            _ => ("good", "Every lease that can run has a holder".into()),
        }
    }

    /// From 0 to 4: each step is twice the load, and 2 is the mean.
    fn heat(&self, lease: &LeaseInfo) -> u8 {
        let relative = lease.load.unwrap_or_default() / self.mean_load;
        [0.35, 0.7, 1.4, 2.8].into_iter().filter(|&step| relative >= step).count() as u8
    }

    fn heaviest_worker(&self) -> f64 {
        self.cards.iter().map(|card| card.worker.load).fold(f64::MIN_POSITIVE, f64::max)
    }
}

/// What fits on a tile: the end of the key, which is where keys usually differ.
fn tile_label(key: &str) -> String {
    let tail = key.rsplit(['-', '_', '/', ':', '.', ' ']).find(|it| !it.is_empty()).unwrap_or(key);
    tail.chars().skip(tail.chars().count().saturating_sub(4)).collect()
}

fn tile_summary(lease: &LeaseInfo) -> String {
    let facts = [
        Some(format!("{}: {}", lease.key, lease.state)),
        lease.destination.as_ref().map(|worker| format!("to {worker}")),
        lease.token.map(|token| format!("token {token}")),
        lease.load.map(|load| format!("load {load:.1}")),
        lease.pin.as_ref().map(|_| "pinned".to_owned()),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
