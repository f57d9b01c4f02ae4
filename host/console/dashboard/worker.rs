//! The page of the workers of one name.

use askama::Template;

use super::map::{Tile, Tiler};
use super::place::Query;
use super::scene::{Drawing, Scene};
use super::words;
use crate::info::{Drain, Event, WorkerInfo};
use crate::{Result, Topic, WorkerName};

const EVENTS: usize = 20;
const NAMESAKES: usize = 10;

#[derive(Template)]
#[template(path = "worker.html")]
struct Vitals<'a> {
    name: &'a str,
    workers: Vec<&'a WorkerInfo>,
    drain: Option<&'a Drain>,
    demo: bool,
}

impl Vitals<'_> {
    fn clash(&self) -> bool {
        self.workers.len() > 1 && self.workers[0].shares_name
    }
}

#[derive(Template)]
#[template(path = "worker-leases.html")]
struct Holdings<'a> {
    name: &'a str,
    tiles: Vec<Tile>,
    events: Vec<Event>,
}

/// A worker that is gone still has a page, for its drain and its history.
pub(super) fn draw(scene: &Scene, query: &Query) -> Result<Drawing> {
    let (name, fleet_snapshot) =
        (&WorkerName::new(query.worker.as_deref().unwrap_or_default())?, &scene.fleet_snapshot);
    let held: Vec<_> =
        fleet_snapshot.leases.iter().filter(|it| it.owner.as_ref() == Some(name)).collect();
    let holdings = Holdings {
        name,
        tiles: Tiler::new(fleet_snapshot, query, [&held[..]].into_iter()).tiles(&held, Some(name)),
        events: scene.event_log.page(&Topic::Worker(name.to_string()), EVENTS, None)?.items,
    };
    let workers = fleet_snapshot.workers_named(name).take(NAMESAKES).collect();
    let vitals = Vitals { name, workers, drain: fleet_snapshot.drain_of(name), demo: scene.demo };
    Drawing::of(name, &holdings)?.under(&vitals)
}
