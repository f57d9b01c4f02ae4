//! The first page: the verdict, what needs attention, and the map.

use askama::Template;

use super::map::Map;
use super::place::Query;
use super::scene::{Drawing, Scene};
use super::words;
use crate::info::{Event, Health, LeaseState, Status, WorkerState};
use crate::{Result, Topic};

const LATEST_EVENTS: usize = 5;

#[derive(Template)]
#[template(path = "verdict.html")]
struct Verdict<'a> {
    status: &'a Status,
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

pub(super) fn draw(scene: &Scene, query: &Query) -> Result<Drawing> {
    let status = &scene.fleet_snapshot.status;
    let overview = Overview {
        status,
        query,
        map: Map::new(&scene.fleet_snapshot, query),
        events: scene.event_log.page(&Topic::Everything, LATEST_EVENTS, None)?.items,
        demo: scene.demo,
    };
    let title = if status.health == Health::Good { "Overview" } else { &status.verdict };
    Drawing::of(title, &overview)?.under(&Verdict { status })
}
