//! `/metrics`: this process's metrics, and gauges for the whole fleet. No label holds user input.

use std::sync::atomic::AtomicU64;

use axum::Extension;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use serde::Deserialize;

use super::Params;
use crate::admin::FleetSnapshot;
use crate::info::{Health, PolicyState, WorkerState};
use crate::permit::PoolInfo;
use crate::{Admin, metrics};

#[derive(Deserialize)]
pub(super) struct ScrapeQuery {
    /// With `false` the store is not read, so every worker of a large fleet can be scraped.
    fleet: Option<bool>,
}

pub(super) async fn scrape(
    admin: Extension<Admin>,
    query: Params<ScrapeQuery>,
) -> impl IntoResponse {
    let mut all = metrics::registry();
    if query.fleet != Some(false) {
        let mut gauges = Gauges(all.sub_registry_with_prefix("fleet"));
        let fleet = admin.fleet_snapshot().await;
        gauges.add("readable", "Whether the store could be read", fleet.is_ok());
        if let Ok(fleet) = fleet {
            gauges.add_fleet(&fleet);
            if let Ok(pools) = admin.pools().await {
                gauges.add_pools(&pools);
            }
        }
    }
    ([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], metrics::encode(&all))
}

struct Gauges<'a>(&'a mut Registry);

impl Gauges<'_> {
    fn add_fleet(&mut self, FleetSnapshot { status, workers, .. }: &FleetSnapshot) {
        let leases = status.leases.by_state().map(|(state, count)| (state.as_str(), count));
        self.by_state("leases", "Leases in each state", leases);
        let in_state = |&state| workers.iter().filter(|it| it.state == state).count();
        let counts = WorkerState::ALL.iter().map(|state| (state.as_str(), in_state(state)));
        self.by_state("workers", "Workers in each state", counts);
        let health = Health::ALL.iter().map(|&it| (it.as_str(), usize::from(it == status.health)));
        self.by_state("health", "1 for the state that the fleet is in", health);
        let policy = PolicyState::ALL
            .iter()
            .map(|&it| (it.as_str(), usize::from(it == status.policy.state)));
        self.by_state("policy", "1 for the state that the active policy is in", policy);

        self.add("has_leader", "Whether a live worker leads", status.leader.is_some());
        if let Some(at_ms) = status.last_round_at_ms {
            let age = status.read_at_ms.saturating_sub(at_ms) as f64 / 1e3;
            self.add("round_age_seconds", "Since the leader's last round", age);
        }
        if let Some(busiest) = &status.busiest {
            self.add("busiest_ratio", "The busiest worker against the mean", busiest.ratio);
        }
        let backlog = status.backlog.as_ref();
        let (total, worst) = backlog.map_or((0, 0), |it| (it.total, it.worst));
        self.add("backlog", "The sum of the leases' backlogs", total as f64);
        self.add("worst_backlog", "The largest backlog of a lease", worst as f64);
        let behind = backlog.and_then(|it| it.behind_ms).unwrap_or_default() as f64 / 1e3;
        self.add("worst_behind_seconds", "The age of the oldest record that waits", behind);
        let used = backlog.and_then(|it| it.retention_used).unwrap_or_default();
        self.add("retention_used_ratio", "A shard's time behind against its retention", used);
        self.add("frozen", "Whether rebalancing is frozen", status.frozen);
        self.add("drains", "Worker names that are drained", status.drains.len() as f64);
        self.add("pins", "Leases that are pinned", status.leases.pinned as f64);
    }

    fn add_pools(&mut self, pools: &[PoolInfo]) {
        let total = |of: fn(&PoolInfo) -> usize| pools.iter().map(of).sum::<usize>();
        let free = |pool: &PoolInfo| {
            (pool.size.unwrap_or_default() as usize).saturating_sub(pool.holders.len())
        };
        let permits = [("held", total(|it| it.holders.len())), ("free", total(free))];
        self.by_state("permits", "Ids in each state, over all pools", permits.into_iter());
        let waiters = total(|it| it.waiters.len());
        self.add("permit_waiters", "Claimants that wait, over all pools", waiters as f64);
        self.add("pools", "Pools of permits", pools.len() as f64);
    }

    fn add(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.0.register(name, help, ConstGauge::new(value.into()));
    }

    fn by_state(
        &mut self,
        name: &str,
        help: &str,
        counts: impl Iterator<Item = (&'static str, usize)>,
    ) {
        let family = Family::<_, Gauge<u64, AtomicU64>>::default();
        for (state, count) in counts {
            family.get_or_create(&[("state", state)]).set(count as u64);
        }
        self.0.register(name, help, family);
    }
}
