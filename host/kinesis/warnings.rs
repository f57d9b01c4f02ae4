//! What an operator should know of a stream. It is logged, and shown in the fleet's status.

use std::collections::{BTreeMap, VecDeque};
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
    events: VecDeque<LossEvent>,
    last_pass_failed: bool,
    failure: Option<String>,
    /// For each kind, the text for each subject that has it.
    faults: BTreeMap<Fault, BTreeMap<String, String>>,
}

struct LossEvent {
    at: Instant,
    subject: String,
    text: String,
}

/// What may be wrong with any number of subjects, such as shards. One warning stands for all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    Reads,
    FanOut,
    LongPause,
}

impl Warnings {
    pub fn note(&self, text: String) {
        self.note_once_for(&text.clone(), text);
    }

    /// Nothing is noted while an earlier event of this subject is shown.
    pub fn note_once_for(&self, subject: &str, text: String) {
        let events = &mut lock(&self.0).events;
        if !events.iter().any(|it| it.subject == subject) {
            tracing::warn!("{text}");
            events.push_front(LossEvent { at: Instant::now(), subject: subject.into(), text });
            events.truncate(SHOWN);
        }
    }

    pub fn begin(&self, fault: Fault, subject: &str, text: String) {
        let known = &mut *lock(&self.0);
        let subjects = known.faults.entry(fault).or_default();
        if subjects.is_empty() {
            tracing::warn!("{text}");
        }
        subjects.insert(subject.into(), text);
    }

    pub fn end(&self, fault: Fault, subject: &str) {
        lock(&self.0).faults.entry(fault).or_default().remove(subject);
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
        known.events.retain(|it| it.at.elapsed() < SHOWN_FOR);
        let faults = known.faults.values().filter_map(|subjects| subjects.values().next());
        let events = known.events.iter().map(|it| &it.text);
        known.failure.iter().chain(faults).chain(events).cloned().collect()
    }
}
