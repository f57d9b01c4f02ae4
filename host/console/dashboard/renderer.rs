//! Loads the data for a batch of pages once, and renders them.

use std::collections::BTreeSet;
use std::sync::Arc;

use askama::Template;
use axum::http::StatusCode;
use tokio::sync::watch;

use super::overview::DemoTraffic;
use super::url::{PageId, PageUrl, Query};
use super::{display, history, leases, overview, permits, policies, to_html, worker};
use crate::admin::FleetSnapshot;
use crate::console::Problem;
use crate::history::EventLog;
use crate::info::{Event, LeaseInfo, PolicyInfo};
use crate::permit::PoolInfo;
use crate::{Admin, Error, Key, Result, Topic};

const PAST_EVENTS: usize = 20;

pub(super) struct Renderer {
    pub admin: Admin,
    pub demo: Option<watch::Receiver<DemoTraffic>>,
}

pub(super) struct PageData {
    pub fleet: Arc<FleetSnapshot>,
    pub event_log: Arc<EventLog>,
    /// The leases whose pages are open, with their checkpoints.
    pub leases: Vec<LeaseInfo>,
    pub policies: Vec<PolicyInfo>,
    pub pools: Vec<PoolInfo>,
    /// `None` unless this is the demo.
    pub demo: Option<DemoTraffic>,
}

/// A rendered page, without the layout.
#[derive(Default)]
pub(super) struct PageContent {
    pub title: String,
    /// What changes at every beat goes here, so that the body is sent only when it changes.
    pub top: String,
    pub body: String,
}

/// One state of a page.
#[derive(Default)]
pub(super) struct PageState {
    pub status: StatusCode,
    /// `None` while the store cannot be read.
    pub content: Option<PageContent>,
    pub error: Option<String>,
    pub read_at_ms: Option<u64>,
}

#[derive(Template)]
#[template(path = "nothing.html")]
struct ErrorPage<'a> {
    detail: &'a str,
    /// What is known of a lease that is gone.
    events: Vec<Event>,
}

impl Renderer {
    pub async fn render_one(&self, fleet: Result<Arc<FleetSnapshot>>, url: PageUrl) -> PageState {
        self.render(fleet, vec![url]).await.pop().unwrap_or_default()
    }

    pub async fn render(
        &self,
        fleet: Result<Arc<FleetSnapshot>>,
        urls: Vec<PageUrl>,
    ) -> Vec<PageState> {
        let data = self.load(fleet, &urls).await;
        let state = move |url| match &data {
            Ok(data) => data.state(&url),
            Err(error) => PageState {
                status: StatusCode::SERVICE_UNAVAILABLE,
                error: Some(display::sentence(&error.to_string())),
                ..PageState::default()
            },
        };
        let states = tokio::task::spawn_blocking(move || urls.into_iter().map(state).collect());
        states.await.unwrap_or_default()
    }

    async fn load(&self, fleet: Result<Arc<FleetSnapshot>>, urls: &[PageUrl]) -> Result<PageData> {
        let (admin, shows) = (&self.admin, |page| urls.iter().any(|it| it.page == page));
        let open = urls.iter().filter(|url| url.page == PageId::Lease);
        let keys: BTreeSet<_> =
            open.filter_map(|it| Key::new(it.query.key.as_ref()?).ok()).collect();
        let keys = Vec::from_iter(keys);
        Ok(PageData {
            fleet: fleet?,
            event_log: admin.event_log().await?,
            leases: if keys.is_empty() { Vec::new() } else { admin.read_leases(&keys).await? },
            policies: if shows(PageId::Policies) { admin.policies().await? } else { Vec::new() },
            pools: if shows(PageId::Permits) { admin.pools().await? } else { Vec::new() },
            demo: self.demo.as_ref().map(|traffic| *traffic.borrow()),
        })
    }
}

impl PageData {
    fn state(&self, PageUrl { page, query }: &PageUrl) -> PageState {
        let rendered = match page {
            PageId::Overview => overview::render(self, query),
            PageId::Leases => leases::render_list(self, query),
            PageId::Lease => leases::render_one(self, query),
            PageId::Worker => worker::render(self, query),
            PageId::Policies => policies::render(self),
            PageId::Permits => permits::render(self, query),
            PageId::History => history::render(self, query),
        };
        let (status, content) = rendered
            .map_or_else(|error| self.error_page(error, query), |it| (StatusCode::OK, Some(it)));
        PageState { status, content, error: None, read_at_ms: Some(self.fleet.status.read_at_ms) }
    }

    fn error_page(&self, error: Error, query: &Query) -> (StatusCode, Option<PageContent>) {
        let Problem(status, detail) = error.into();
        let past =
            |key: &String| self.event_log.page(&Topic::Lease(key.clone()), PAST_EVENTS, None).ok();
        let events = query.key.as_ref().and_then(past).map(|it| it.items).unwrap_or_default();
        (status, PageContent::of("Nothing here", &ErrorPage { detail: &detail, events }).ok())
    }
}

impl PageContent {
    pub fn of(title: &str, body: &impl Template) -> Result<Self> {
        Ok(Self { title: title.to_owned(), top: String::new(), body: to_html(body)? })
    }

    pub fn with_top(self, top: &impl Template) -> Result<Self> {
        Ok(Self { top: to_html(top)?, ..self })
    }
}
