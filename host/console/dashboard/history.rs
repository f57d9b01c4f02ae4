//! The page of what has happened.

use askama::Template;

use super::charts::Charts;
use super::place::{Page, Query, link};
use super::scene::{Drawing, Scene};
use super::words;
use crate::info::Event;
use crate::{Result, Topic};

const ROWS: usize = 50;

#[derive(Template)]
#[template(path = "history.html")]
struct History<'a> {
    query: &'a Query,
    events: Vec<Event>,
    first: Option<String>,
    next: Option<String>,
}

pub(super) fn draw(scene: &Scene, query: &Query) -> Result<Drawing> {
    let Query { key, worker, operators, cursor, .. } = query.clone();
    let topic = Topic::choose(key, worker, operators == Some(true))?;
    let page = scene.event_log.page(&topic, ROWS, cursor.as_deref())?;
    let at = |cursor| link(Page::History, Query { cursor, ..query.clone() });
    let history = History {
        query,
        events: page.items,
        first: cursor.map(|_| at(None)),
        next: page.next.map(|cursor| at(Some(cursor))),
    };
    Drawing::of("History", &history)?
        .under(&Charts::new(&scene.event_log, scene.fleet_snapshot.status.read_at_ms))
}
