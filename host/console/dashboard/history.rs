//! The history page.

use askama::Template;

use super::charts::Charts;
use super::display;
use super::renderer::{PageContent, PageData};
use super::url::{PageId, Query, link};
use crate::info::{Event, EventKind};
use crate::{Result, Topic};

const ROWS: usize = 50;
const ROWS_IN_FULL: usize = 3;

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryPage<'a> {
    query: &'a Query,
    events: Vec<Event>,
    first: Option<String>,
    next: Option<String>,
}

pub(super) fn render(data: &PageData, query: &Query) -> Result<PageContent> {
    let Query { key, worker, operators, cursor, .. } = query.clone();
    let (topic, log) = (Topic::choose(key, worker, operators == Some(true))?, &data.event_log);
    let page = match query.at {
        Some(at_ms) => {
            let at_that_time = |event: &Event| (event.at_ms == at_ms).then(|| event.clone());
            log.page_of(at_that_time, ROWS_IN_FULL, cursor.as_deref())?
        }
        None if query.notable.is_some() => log.page_of(notable, ROWS, cursor.as_deref())?,
        None => log.page(&topic, ROWS, cursor.as_deref())?,
    };
    let at = |cursor| link(PageId::History, Query { cursor, ..query.clone() });
    let history = HistoryPage {
        query,
        events: page.items,
        first: cursor.map(|_| at(None)),
        next: page.next.map(|cursor| at(Some(cursor))),
    };
    PageContent::of("History", &history)?
        .with_top(&Charts::new(&data.event_log, data.fleet.status.read_at_ms))
}

/// Routine moves would soon hide a death.
pub(super) fn notable(event: &Event) -> Option<Event> {
    (event.kind != EventKind::Moved).then(|| event.clone())
}
