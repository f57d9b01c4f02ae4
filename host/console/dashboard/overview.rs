//! The overview page: health, concerns and the lease map.

use askama::Template;

use super::map::Map;
use super::renderer::{PageContent, PageData};
use super::url::{PageId, Query, link};
use super::{display, history};
use crate::Result;
use crate::info::{Event, Health, LeaseState, Status, WorkerState};

const LATEST_EVENTS: usize = 6;
/// The demo gives this label to a lease that it has heated up, and the map marks that.
pub(crate) const HOT_LABEL: &str = "hot-until";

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
    unfiltered: String,
    events: Vec<Event>,
    demo: bool,
}

pub(super) fn render(data: &PageData, query: &Query) -> Result<PageContent> {
    let status = &data.fleet.status;
    let overview = Overview {
        status,
        query,
        unfiltered: link(PageId::Overview, query.unfiltered()),
        map: Map::new(&data.fleet, query, data.demo.map(|_| HOT_LABEL)),
        events: data.event_log.page_of(history::notable, LATEST_EVENTS, None)?.items,
        demo: data.demo.is_some(),
    };
    let title = if status.health == Health::Good { "Overview" } else { &status.verdict };
    PageContent::of(title, &overview)?.with_top(&HealthBanner { status, traffic: data.demo })
}
