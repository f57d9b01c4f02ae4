//! The list of leases, and the page of one.

use askama::Template;

use super::place::{Page, Query, link};
use super::scene::{Drawing, Scene};
use super::words;
use crate::Result;
use crate::admin::no_such_lease;
use crate::info::{Event, Explanation, LeaseInfo, LeaseState, WorkerState};

const ROWS: usize = 100;
const WORKERS_OFFERED: usize = 200;

#[derive(Template)]
#[template(path = "leases.html")]
struct List<'a> {
    query: &'a Query,
    leases: Vec<&'a LeaseInfo>,
    matches: usize,
    first: Option<String>,
    next: Option<String>,
}

pub(super) fn draw_list(scene: &Scene, query: &Query) -> Result<Drawing> {
    let filter = query.filter();
    let page = scene.fleet_snapshot.page_of_leases(&filter, ROWS, query.cursor.as_deref())?;
    let (at, matches) =
        (|cursor| link(Page::Leases, Query { cursor, ..query.clone() }), filter.matcher());
    let list = List {
        query,
        leases: page.items,
        matches: scene.fleet_snapshot.leases.iter().filter(|lease| matches(lease)).count(),
        first: query.cursor.as_ref().map(|_| at(None)),
        next: page.next.map(|cursor| at(Some(cursor))),
    };
    Drawing::of("Leases", &list)
}

/// A key, and its state unless it was removed.
type Relative<'a> = (&'a str, Option<LeaseState>);

#[derive(Template)]
#[template(path = "lease.html")]
struct One<'a> {
    summary: String,
    lease: LeaseInfo,
    family: [(&'static str, Vec<Relative<'a>>); 2],
    events: Vec<Event>,
    receivers: Vec<&'a str>,
    demo: bool,
}

pub(super) fn draw_one(scene: &Scene, query: &Query) -> Result<Drawing> {
    let (key, fleet_snapshot) = (query.key.as_deref().unwrap_or_default(), &scene.fleet_snapshot);
    let found = scene.leases.iter().find(|it| *it.key == *key).ok_or_else(|| no_such_lease(key))?;
    let Explanation { summary, lease, children, events } =
        Explanation::new(found.clone(), fleet_snapshot, &scene.event_log);
    let relative = |key| (key, fleet_snapshot.lease(key).map(|lease| lease.state));
    let live = fleet_snapshot.workers.iter().filter(|worker| worker.state == WorkerState::Live);
    let one = One {
        family: [
            ("Parents", found.parents.iter().map(|key| relative(key.as_str())).collect()),
            ("Children", children.iter().take(ROWS).map(|key| relative(key.as_str())).collect()),
        ],
        receivers: live.take(WORKERS_OFFERED).map(|worker| worker.name.as_str()).collect(),
        summary,
        lease,
        events,
        demo: scene.demo,
    };
    Drawing::of(key, &one)
}
