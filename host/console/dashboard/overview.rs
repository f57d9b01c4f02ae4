//! The overview page: health, concerns and the lease map.

use askama::Template;

use super::display;
use super::map::Map;
use super::renderer::{PageContent, PageData};
use super::url::Query;
use crate::info::{Event, Health, LeaseState, Status, WorkerState};
use crate::{Result, Topic};

const LATEST_EVENTS: usize = 5;

#[derive(Template)]
#[template(path = "verdict.html")]
struct HealthBanner<'a> {
    status: &'a Status,
    traffic: Option<DemoTraffic>,
}

/// What the demo's callers have seen of the requests that they sent through its router.
#[derive(Clone, Copy, Default)]
pub(crate) struct DemoTraffic {
    pub requests: usize,
    pub errors: usize,
    /// Over the last ten seconds.
    pub median_ms: f64,
    pub slowest_ms: f64,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    status: &'a Status,
    query: &'a Query,
    map: Map<'a>,
    events: Vec<Event>,
    demo: bool,
}

pub(super) fn render(data: &PageData, query: &Query) -> Result<PageContent> {
    let status = &data.fleet.status;
    let overview = Overview {
        status,
        query,
        map: Map::new(&data.fleet, query),
        events: data.event_log.page(&Topic::Everything, LATEST_EVENTS, None)?.items,
        demo: data.demo.is_some(),
    };
    let title = if status.health == Health::Good { "Overview" } else { &status.verdict };
    PageContent::of(title, &overview)?.with_top(&HealthBanner { status, traffic: data.demo })
}
