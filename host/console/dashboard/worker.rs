//! The worker page, which shows all workers of one name.

use askama::Template;

use super::display;
use super::map::{Tiler, Tiles};
use super::renderer::{PageContent, PageData};
use super::url::Query;
use crate::info::{Drain, Event, WorkerInfo, WorkerState};
use crate::{Result, Topic, WorkerName};

const EVENTS: usize = 20;
const MAX_WORKERS: usize = 10;

#[derive(Template)]
#[template(path = "worker.html")]
struct WorkerSummary<'a> {
    name: &'a str,
    workers: Vec<&'a WorkerInfo>,
    drain: Option<&'a Drain>,
    demo: bool,
}

impl WorkerSummary<'_> {
    fn is_alive(&self) -> bool {
        self.workers.iter().any(|worker| worker.state != WorkerState::Dead)
    }

    fn has_name_conflict(&self) -> bool {
        self.workers.len() > 1 && self.workers[0].shares_name
    }
}

#[derive(Template)]
#[template(path = "worker-leases.html")]
struct HeldLeases<'a> {
    name: &'a str,
    tiles: Tiles,
    events: Vec<Event>,
}

/// A worker that is gone still has a page, for its drain and its history.
pub(super) fn render(data: &PageData, query: &Query) -> Result<PageContent> {
    let name = &WorkerName::new(query.worker.as_deref().unwrap_or_default())?;
    let fleet = &data.fleet;
    let held: Vec<_> = fleet.leases.iter().filter(|it| it.owner() == Some(name)).collect();
    let holdings = HeldLeases {
        name,
        tiles: Tiler::new(fleet, query, None, [&held[..]].into_iter()).tiles(&held, Some(name)),
        events: data.event_log.page(&Topic::Worker(name.to_string()), EVENTS, None)?.items,
    };
    let workers = fleet.workers_named(name).take(MAX_WORKERS).collect();
    let summary =
        WorkerSummary { name, workers, drain: fleet.drain_of(name), demo: data.demo.is_some() };
    PageContent::of(name, &holdings)?.with_top(&summary)
}
