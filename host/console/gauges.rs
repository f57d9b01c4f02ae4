//! `/metrics`: what this process measures, and the fleet as it stands. No label is a user's text.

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

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Deserialize)]
pub(super) struct Scope {
    /// Every worker of a large fleet can be scraped this way, at no cost to the store.
    fleet: Option<bool>,
}

pub(super) async fn scrape(
    Extension(admin): Extension<Admin>,
    Params(scope): Params<Scope>,
) -> impl IntoResponse {
    let mut all = metrics::registry();
    if scope.fleet != Some(false) {
        let mut fleet = Gauges(all.sub_registry_with_prefix("fleet"));
        let fleet_snapshot = admin.fleet_snapshot().await;
        fleet.one(
            "readable",
            "Whether the store could be read",
            Some(u8::from(fleet_snapshot.is_ok()).into()),
        );
        if let Ok(fleet_snapshot) = fleet_snapshot {
            fleet.describe(&fleet_snapshot);
            admin.pools().await.iter().for_each(|pools| fleet.describe_pools(pools));
        }
    }
    ([(header::CONTENT_TYPE, MEDIA_TYPE)], metrics::encode(&all))
}

struct Gauges<'a>(&'a mut Registry);

impl Gauges<'_> {
    fn describe(&mut self, FleetSnapshot { status, workers, .. }: &FleetSnapshot) {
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

        let round_age = status.last_round_at_ms.map(|at| status.read_at_ms.saturating_sub(at));
        let flag = |is: bool| Some(u8::from(is).into());
        self.one("has_leader", "Whether a live worker leads", flag(status.leader.is_some()));
        self.one(
            "round_age_seconds",
            "Since the leader's last round",
            round_age.map(|ms| ms as f64 / 1e3),
        );
        self.one(
            "busiest_ratio",
            "The busiest worker against the mean",
            status.busiest.as_ref().map(|it| it.ratio),
        );
        self.one("frozen", "Whether rebalancing is frozen", flag(status.frozen));
        self.one("drains", "Worker names that are drained", Some(status.drains.len() as f64));
        self.one("pins", "Leases that are pinned", Some(status.leases.pinned as f64));
    }

    fn describe_pools(&mut self, pools: &[PoolInfo]) {
        let total = |of: fn(&PoolInfo) -> usize| pools.iter().map(of).sum::<usize>();
        let free = |pool: &PoolInfo| {
            (pool.size.unwrap_or_default() as usize).saturating_sub(pool.holders.len())
        };
        let permits = [("held", total(|it| it.holders.len())), ("free", total(free))];
        self.by_state("permits", "Ids in each state, over all pools", permits.into_iter());
        self.one(
            "permit_waiters",
            "Claimants that wait, over all pools",
            Some(total(|it| it.waiters.len()) as f64),
        );
        self.one("pools", "Pools of permits", Some(pools.len() as f64));
    }

    fn one(&mut self, name: &str, help: &str, value: Option<f64>) {
        value.into_iter().for_each(|value| self.0.register(name, help, ConstGauge::new(value)));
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
