//! Formats times, numbers and links for the templates.

use std::time::Duration;

use askama::filters::Safe;

use super::url::{PageId, Query, link};
use crate::admin::wording;
use crate::history::Subject;
use crate::info::{Event, EventKind};
use crate::runtime::printable_time;

/// The page's script replaces the text with a relative time.
pub fn ago(at_ms: &u64) -> Safe<String> {
    Safe(format!(r#"<time datetime="{0}">{0}</time>"#, timestamp(at_ms)))
}

pub fn timestamp(at_ms: &u64) -> String {
    humantime::format_rfc3339_millis(printable_time(*at_ms)).to_string()
}

pub fn moment(at_ms: &u64) -> String {
    humantime::format_rfc3339_seconds(printable_time(*at_ms)).to_string()
}

pub fn span(ms: &u64) -> String {
    humantime::format_duration(Duration::from_millis(*ms)).to_string()
}

pub fn rough_span(ms: &u64) -> String {
    crate::admin::format_span(*ms)
}

pub fn backlog(waiting: &u64) -> String {
    count(&usize::try_from(*waiting).unwrap_or(usize::MAX))
}

pub fn count(number: &usize) -> String {
    wording::count(*number)
}

pub fn plural(number: &usize, noun: &str) -> String {
    wording::plural(*number, noun)
}

pub fn amount(value: &f64) -> String {
    wording::amount(*value)
}

pub fn percent(value: &f64) -> String {
    wording::percent(*value)
}

pub fn role_meaning(role: &str) -> &'static str {
    match role {
        "leader" => "It decides which worker gets which lease",
        _ => "It follows the fleet, and is ready to take over from the leader",
    }
}

pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub fn lease_link(key: &str) -> String {
    link(PageId::Lease, Query { key: Some(key.into()), ..Query::default() })
}

pub fn worker_link(name: &str) -> String {
    link(PageId::Worker, Query { worker: Some(name.into()), ..Query::default() })
}

pub fn subject_link(event: &Event, name: &str) -> Option<String> {
    match event.kind.subject() {
        Subject::Lease => Some(lease_link(name)),
        Subject::Worker => Some(worker_link(name)),
        _ => None,
    }
}

pub fn tone(event: &Event) -> &'static str {
    match event.kind {
        EventKind::Died | EventKind::Lapsed | EventKind::SetAside | EventKind::WarmUpFailed => {
            "bad"
        }
        kind if kind.is_operator_action() => "accent",
        _ => "plain",
    }
}
