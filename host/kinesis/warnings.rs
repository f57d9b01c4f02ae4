//! What an operator should know of a stream. It is logged, and shown in the fleet's status.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::runtime::lock;

/// How long something that has happened is shown, and how many such things.
const SHOWN_FOR: Duration = Duration::from_secs(3600);
const SHOWN: usize = 5;

#[derive(Default)]
pub(super) struct Warnings(Mutex<WarningState>);

#[derive(Default)]
struct WarningState {
    events: VecDeque<(Instant, String)>,
    last_pass_failed: bool,
    failure: Option<String>,
}

impl Warnings {
    pub fn note(&self, event: String) {
        let events = &mut lock(&self.0).events;
        if !events.iter().any(|(_, known)| *known == event) {
            tracing::warn!("{event}");
            events.push_front((Instant::now(), event));
            events.truncate(SHOWN);
        }
    }

    /// A single failure is not reported, since a listing can fall in the middle of a split.
    pub fn note_pass(&self, failure: Option<String>) {
        let known = &mut *lock(&self.0);
        let failed_before = std::mem::replace(&mut known.last_pass_failed, failure.is_some());
        match failure {
            Some(text) if !failed_before => tracing::debug!("{text}"),
            Some(text) if known.failure.as_ref() != Some(&text) => {
                tracing::warn!("{text}");
                known.failure = Some(text);
            }
            Some(_) => {}
            None => known.failure = None,
        }
    }

    pub fn current(&self) -> Vec<String> {
        let known = &mut *lock(&self.0);
        known.events.retain(|(at, _)| at.elapsed() < SHOWN_FOR);
        known.failure.iter().chain(known.events.iter().map(|(_, it)| it)).cloned().collect()
    }
}
