//! The lease list, and the page of one lease.

use askama::Template;
use itertools::Itertools;

use super::display;
use super::renderer::{PageContent, PageData};
use super::url::{PageId, Query, link};
use crate::admin::spelling::fold;
use crate::admin::{FleetSnapshot, ListedLease, no_such_lease};
use crate::info::{Event, Explanation, LeaseInfo, LeaseState, WorkerState};
use crate::{LeaseFilter, LeaseOrder, Result};

const ROWS: usize = 100;
const WORKERS_OFFERED: usize = 200;

#[derive(Template)]
#[template(path = "leases.html")]
struct LeaseList<'a> {
    query: &'a Query,
    leases: Vec<&'a ListedLease>,
    matches: usize,
    /// As JSON, for the forms that change what matches.
    filter: String,
    holders: Vec<&'a str>,
    unfiltered: String,
    has_backlog: bool,
    has_behind: bool,
    first: Option<String>,
    next: Option<String>,
}

impl LeaseList<'_> {
    fn order(&self) -> LeaseOrder {
        self.query.sort.unwrap_or_default()
    }

    fn link_sorted_by(&self, order: &LeaseOrder) -> String {
        let sort = Some(*order).filter(|&it| it != LeaseOrder::Key);
        link(PageId::Leases, Query { sort, cursor: None, ..self.query.clone() })
    }
}

pub(super) fn render_list(data: &PageData, query: &Query) -> Result<PageContent> {
    let worker = query.worker.as_deref().and_then(|typed| holder_meant(&data.fleet, typed));
    let filter = LeaseFilter { order: query.sort.unwrap_or_default(), worker, ..query.filter() };
    let backlog = data.fleet.status.backlog.as_ref();
    let page = data.fleet.page_of_leases(&filter, ROWS, query.cursor.as_deref())?;
    let at = |cursor| link(PageId::Leases, Query { cursor, ..query.clone() });
    let matches = filter.matcher();
    let list = LeaseList {
        query,
        leases: page.items,
        matches: data.fleet.leases.iter().filter(|lease| matches(lease)).count(),
        filter: serde_json::json!(filter).to_string(),
        holders: worker_names(&data.fleet).take(WORKERS_OFFERED).collect(),
        unfiltered: link(PageId::Leases, query.unfiltered()),
        has_backlog: backlog.is_some(),
        has_behind: backlog.is_some_and(|it| it.behind_ms.is_some()),
        first: query.cursor.as_ref().map(|_| at(None)),
        next: page.next.map(|cursor| at(Some(cursor))),
    };
    PageContent::of("Leases", &list)
}

fn worker_names(fleet: &FleetSnapshot) -> impl Iterator<Item = &str> {
    fleet.workers.iter().map(|worker| worker.name.as_str()).dedup()
}

/// The one name that the typed text can mean, or else that text. `None` if it is blank.
fn holder_meant(fleet: &FleetSnapshot, typed: &str) -> Option<String> {
    let folded = Some(fold(typed)).filter(|it| !it.is_empty())?;
    let only =
        |fits: &dyn Fn(&str) -> bool| worker_names(fleet).filter(|it| fits(it)).exactly_one().ok();
    let name = only(&|name| name == typed)
        .or_else(|| only(&|name| fold(name) == folded))
        .or_else(|| only(&|name| fold(name).contains(&folded)));
    Some(name.unwrap_or(typed).to_owned())
}

/// A key, and its state unless it was removed.
type Relative<'a> = (&'a str, Option<LeaseState>);

#[derive(Template)]
#[template(path = "lease.html")]
struct LeaseDetails<'a> {
    summary: String,
    lease: LeaseInfo,
    relations: [(&'static str, Vec<Relative<'a>>); 2],
    events: Vec<Event>,
    move_targets: Vec<&'a str>,
    demo: bool,
}

pub(super) fn render_one(data: &PageData, query: &Query) -> Result<PageContent> {
    let (key, fleet) = (query.key.as_deref().unwrap_or_default(), &data.fleet);
    let found = data.leases.iter().find(|it| *it.key == *key).ok_or_else(|| no_such_lease(key))?;
    let Explanation { summary, lease, children, events } =
        Explanation::new(found.clone(), fleet, &data.event_log);
    let relative = |key| (key, fleet.lease(key).map(|lease| lease.state));
    let live = fleet.workers.iter().filter(|worker| worker.state == WorkerState::Live);
    let details = LeaseDetails {
        relations: [
            ("Parents", found.parents.iter().map(|key| relative(key.as_str())).collect()),
            ("Children", children.iter().take(ROWS).map(|key| relative(key.as_str())).collect()),
        ],
        move_targets: live.take(WORKERS_OFFERED).map(|worker| worker.name.as_str()).collect(),
        summary,
        lease,
        events,
        demo: data.demo.is_some(),
    };
    PageContent::of(key, &details)
}
