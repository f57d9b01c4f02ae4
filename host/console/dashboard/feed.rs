//! Keeping pages current. While anyone watches, one task reads the fleet once a beat, and draws
//! each page that is open once, however many have it open.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use futures_util::stream;
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

use super::place::Place;
use super::scene::{Drawing, Frame, Studio};
use crate::console::Problem;
use crate::runtime::lock;

const MAX_STREAMS: usize = 256;
/// The page takes a longer silence for a server that is gone.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

pub(super) struct Feed {
    pub studio: Studio,
    /// The task runs for exactly as long as this is not empty.
    open: Mutex<BTreeMap<Place, watch::Sender<Arc<Frame>>>>,
    seats: Arc<Semaphore>,
}

#[derive(Serialize)]
struct Update<'a> {
    now_ms: u64,
    read_at_ms: Option<u64>,
    trouble: Option<&'a str>,
    title: Option<&'a str>,
    top: Option<&'a str>,
    body: Option<&'a str>,
}

impl Feed {
    pub fn new(studio: Studio) -> Self {
        Self { studio, open: Mutex::default(), seats: Arc::new(Semaphore::new(MAX_STREAMS)) }
    }

    pub async fn follow(self: Arc<Self>, place: Place) -> Result<Response, Problem> {
        let seat = Arc::clone(&self.seats).try_acquire_owned().map_err(|_| {
            let detail = format!("this server has its limit of {MAX_STREAMS} live pages open");
            Problem(StatusCode::SERVICE_UNAVAILABLE, detail)
        })?;
        // Drawn afresh, because a page that has just made a change follows again to see it.
        let fleet_snapshot = self.studio.admin.fleet_snapshot().await;
        let first = Arc::new(self.studio.draw_one(fleet_snapshot, place.clone()).await);
        let mut frames = self.subscribe(place, first);
        frames.mark_changed();
        let env = self.studio.admin.client().env.clone();
        let updates = stream::unfold((frames, None::<Arc<Frame>>, env, seat), |state| async move {
            let (mut frames, sent, env, seat) = state;
            let _ = tokio::time::timeout(LONGEST_SILENCE, frames.changed()).await.map(Result::ok);
            let frame = Arc::clone(&frames.borrow_and_update());
            let event =
                Event::default().json_data(Update::new(&frame, sent.as_deref(), env.wall_ms()));
            Some((event, (frames, Some(frame), env, seat)))
        });
        // Without the header, nginx would hold the events back.
        Ok(([("x-accel-buffering", "no")], Sse::new(updates)).into_response())
    }

    fn subscribe(self: &Arc<Self>, place: Place, frame: Arc<Frame>) -> watch::Receiver<Arc<Frame>> {
        let mut open = lock(&self.open);
        if open.is_empty() {
            tokio::spawn(Arc::clone(self).run());
        }
        let frames = open.entry(place).or_default();
        frames.send_replace(frame);
        frames.subscribe()
    }

    async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.studio.admin.refresh_interval()).await;
            let (places, senders): (Vec<_>, Vec<_>) = {
                let mut open = lock(&self.open);
                open.retain(|_, frames| !frames.is_closed());
                if open.is_empty() {
                    return;
                }
                open.clone().into_iter().unzip()
            };
            let fleet_snapshot = self.studio.admin.fleet_snapshot().await;
            for (frames, frame) in
                senders.iter().zip(self.studio.draw(fleet_snapshot, places).await)
            {
                frames.send_replace(Arc::new(frame));
            }
        }
    }
}

impl<'a> Update<'a> {
    /// Leaves out the parts that the page has already.
    fn new(frame: &'a Frame, sent: Option<&Frame>, now_ms: u64) -> Self {
        let known = sent.and_then(|sent| sent.drawing.as_ref());
        let news = |part: fn(&Drawing) -> &str| {
            frame.drawing.as_ref().map(part).filter(|&text| known.map(part) != Some(text))
        };
        Self {
            now_ms,
            read_at_ms: frame.read_at_ms,
            trouble: frame.trouble.as_deref(),
            title: news(|drawing| &drawing.title),
            top: news(|drawing| &drawing.top),
            body: news(|drawing| &drawing.body),
        }
    }
}
