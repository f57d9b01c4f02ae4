//! What an operator should know of a stream. It is logged, and shown in the fleet's status.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::runtime::lock;

/// How long something that has happened is shown, and how many such things.
const SHOWN_FOR: Duration = Duration::from_secs(3600);
const SHOWN: usize = 5;

#[derive(Default)]
pub(super) struct Warnings(Mutex<Known>);

#[derive(Default)]
struct Known {
    events: VecDeque<(Instant, String)>,
    last_pass_failed: bool,
    trouble: Option<String>,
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

    /// One failure is no news, since a listing can fall in the middle of a split.
    pub fn note_pass(&self, trouble: Option<String>) {
        let known = &mut *lock(&self.0);
        let failed_before = std::mem::replace(&mut known.last_pass_failed, trouble.is_some());
        match trouble {
            Some(text) if !failed_before => tracing::debug!("{text}"),
            Some(text) if known.trouble.as_ref() != Some(&text) => {
                tracing::warn!("{text}");
                known.trouble = Some(text);
            }
            Some(_) => {}
            None => known.trouble = None,
        }
    }

    pub fn current(&self) -> Vec<String> {
        let known = &mut *lock(&self.0);
        known.events.retain(|(at, _)| at.elapsed() < SHOWN_FOR);
        known.trouble.iter().chain(known.events.iter().map(|(_, it)| it)).cloned().collect()
    }
}
