//! Reading once what any number of pages need, and drawing them.

use std::collections::BTreeSet;
use std::sync::Arc;

use askama::Template;
use axum::http::StatusCode;

use super::place::{Page, Place};
use super::{history, leases, overview, policies, render, words, worker};
use crate::admin::FleetSnapshot;
use crate::console::Problem;
use crate::history::EventLog;
use crate::info::{LeaseInfo, PolicyInfo};
use crate::permit::PoolInfo;
use crate::{Admin, Error, Key, Result};

pub(super) struct Studio {
    pub admin: Admin,
    pub demo: bool,
}

pub(super) struct Scene {
    pub fleet_snapshot: Arc<FleetSnapshot>,
    pub event_log: Arc<EventLog>,
    /// The leases whose pages are open, with their checkpoints.
    pub leases: Vec<LeaseInfo>,
    pub policies: Vec<PolicyInfo>,
    pub pools: Vec<PoolInfo>,
    pub demo: bool,
}

/// A page without its surroundings.
#[derive(Default)]
pub(super) struct Drawing {
    pub title: String,
    /// What changes at every beat goes here, so that the body is sent only when it has news.
    pub top: String,
    pub body: String,
}

/// One state of a page.
#[derive(Default)]
pub(super) struct Frame {
    pub status: StatusCode,
    /// `None` while the store cannot be read.
    pub drawing: Option<Drawing>,
    pub trouble: Option<String>,
    pub read_at_ms: Option<u64>,
}

#[derive(Template)]
#[template(path = "permits.html")]
struct Permits<'a> {
    pools: &'a [PoolInfo],
}

#[derive(Template)]
#[template(path = "nothing.html")]
struct Nothing<'a> {
    detail: &'a str,
}

impl Studio {
    pub async fn draw_one(
        &self,
        fleet_snapshot: Result<Arc<FleetSnapshot>>,
        place: Place,
    ) -> Frame {
        self.draw(fleet_snapshot, vec![place]).await.pop().unwrap_or_default()
    }

    /// A frame for each place.
    pub async fn draw(
        &self,
        fleet_snapshot: Result<Arc<FleetSnapshot>>,
        places: Vec<Place>,
    ) -> Vec<Frame> {
        let scene = self.gather(fleet_snapshot, &places).await;
        let frame = move |place| match &scene {
            Ok(scene) => scene.frame(&place),
            Err(error) => Frame {
                status: StatusCode::SERVICE_UNAVAILABLE,
                trouble: Some(words::sentence(&error.to_string())),
                ..Frame::default()
            },
        };
        let frames = tokio::task::spawn_blocking(move || places.into_iter().map(frame).collect());
        frames.await.unwrap_or_default()
    }

    async fn gather(
        &self,
        fleet_snapshot: Result<Arc<FleetSnapshot>>,
        places: &[Place],
    ) -> Result<Scene> {
        let (admin, shows) = (&self.admin, |page| places.iter().any(|it| it.page == page));
        let open = places.iter().filter(|place| place.page == Page::Lease);
        let keys: BTreeSet<_> =
            open.filter_map(|it| Key::new(it.query.key.as_ref()?).ok()).collect();
        Ok(Scene {
            fleet_snapshot: fleet_snapshot?,
            event_log: admin.event_log().await?,
            leases: match keys.is_empty() {
                true => Vec::new(),
                false => admin.read_leases(&Vec::from_iter(keys)).await?,
            },
            policies: if shows(Page::Policies) { admin.policies().await? } else { Vec::new() },
            pools: if shows(Page::Permits) { admin.pools().await? } else { Vec::new() },
            demo: self.demo,
        })
    }
}

impl Scene {
    fn frame(&self, Place { page, query }: &Place) -> Frame {
        let drawn = match page {
            Page::Overview => overview::draw(self, query),
            Page::Leases => leases::draw_list(self, query),
            Page::Lease => leases::draw_one(self, query),
            Page::Worker => worker::draw(self, query),
            Page::Policies => policies::draw(self),
            Page::Permits => Drawing::of("Permits", &Permits { pools: &self.pools }),
            Page::History => history::draw(self, query),
        };
        let (status, drawing) = drawn.map_or_else(apology, |it| (StatusCode::OK, Some(it)));
        Frame {
            status,
            drawing,
            trouble: None,
            read_at_ms: Some(self.fleet_snapshot.status.read_at_ms),
        }
    }
}

fn apology(error: Error) -> (StatusCode, Option<Drawing>) {
    let Problem(status, detail) = error.into();
    (status, Drawing::of("Nothing here", &Nothing { detail: &detail }).ok())
}

impl Drawing {
    pub fn of(title: &str, body: &impl Template) -> Result<Self> {
        Ok(Self { title: title.to_owned(), top: String::new(), body: render(body)? })
    }

    pub fn under(self, top: &impl Template) -> Result<Self> {
        Ok(Self { top: render(top)?, ..self })
    }
}
