//! Server-sent events that keep open pages up to date.
//!
//! One task reads the fleet once a beat, and renders each open URL once for all its viewers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use futures_util::stream;
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

use super::renderer::{PageContent, PageState, Renderer};
use super::url::PageUrl;
use crate::console::Problem;
use crate::runtime::lock;

const MAX_STREAMS: usize = 256;
/// After a longer silence, the page assumes that the server is gone.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct LiveUpdates {
    pub renderer: Renderer,
    /// The task runs for exactly as long as this is not empty.
    open: Mutex<BTreeMap<PageUrl, watch::Sender<Arc<PageState>>>>,
    slots: Arc<Semaphore>,
}

#[derive(Serialize)]
struct PageUpdate<'a> {
    now_ms: u64,
    read_at_ms: Option<u64>,
    trouble: Option<&'a str>,
    title: Option<&'a str>,
    top: Option<&'a str>,
    body: Option<&'a str>,
}

impl LiveUpdates {
    pub fn new(renderer: Renderer) -> Self {
        Self { renderer, open: Mutex::default(), slots: Arc::new(Semaphore::new(MAX_STREAMS)) }
    }

    pub async fn stream(self: Arc<Self>, url: PageUrl) -> Result<Response, Problem> {
        let slot = Arc::clone(&self.slots).try_acquire_owned().map_err(|_| {
            let detail = format!("this server has its limit of {MAX_STREAMS} live pages open");
            Problem(StatusCode::SERVICE_UNAVAILABLE, detail)
        })?;
        // Rendered anew, because a page reconnects after making a change in order to see it.
        let fleet = self.renderer.admin.fleet_snapshot().await;
        let first = Arc::new(self.renderer.render_one(fleet, url.clone()).await);
        let mut states = self.subscribe(url, first);
        states.mark_changed();
        let env = self.renderer.admin.client().env.clone();
        let start = (states, None::<Arc<PageState>>, env, slot);
        let events = stream::unfold(start, |(mut states, sent, env, slot)| async move {
            let _ = tokio::time::timeout(KEEP_ALIVE_INTERVAL, states.changed()).await;
            let state = Arc::clone(&states.borrow_and_update());
            let update = PageUpdate::new(&state, sent.as_deref(), env.wall_ms());
            let event = Event::default().json_data(update);
            Some((event, (states, Some(state), env, slot)))
        });
        // Without the header, nginx would hold the events back.
        Ok(([("x-accel-buffering", "no")], Sse::new(events)).into_response())
    }

    fn subscribe(
        self: &Arc<Self>,
        url: PageUrl,
        state: Arc<PageState>,
    ) -> watch::Receiver<Arc<PageState>> {
        let mut open = lock(&self.open);
        if open.is_empty() {
            tokio::spawn(Arc::clone(self).run());
        }
        let states = open.entry(url).or_default();
        states.send_replace(state);
        states.subscribe()
    }

    async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.renderer.admin.refresh_interval()).await;
            let (urls, senders): (Vec<_>, Vec<_>) = {
                let mut open = lock(&self.open);
                open.retain(|_, states| !states.is_closed());
                if open.is_empty() {
                    return;
                }
                open.clone().into_iter().unzip()
            };
            let fleet = self.renderer.admin.fleet_snapshot().await;
            let states = self.renderer.render(fleet, urls).await;
            for (sender, state) in senders.iter().zip(states) {
                sender.send_replace(Arc::new(state));
            }
        }
    }
}

impl<'a> PageUpdate<'a> {
    /// Leaves out the parts that the page has already.
    fn new(state: &'a PageState, sent: Option<&PageState>, now_ms: u64) -> Self {
        let known = sent.and_then(|sent| sent.content.as_ref());
        let changed = |part: fn(&PageContent) -> &str| {
            state.content.as_ref().map(part).filter(|&text| known.map(part) != Some(text))
        };
        Self {
            now_ms,
            read_at_ms: state.read_at_ms,
            trouble: state.error.as_deref(),
            title: changed(|content| &content.title),
            top: changed(|content| &content.top),
            body: changed(|content| &content.body),
        }
    }
}
