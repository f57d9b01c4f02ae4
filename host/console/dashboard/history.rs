//! The history page.

use askama::Template;

use super::charts::Charts;
use super::display;
use super::renderer::{PageContent, PageData};
use super::url::{PageId, Query, link};
use crate::info::Event;
use crate::{Result, Topic};

const ROWS: usize = 50;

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
    let topic = Topic::choose(key, worker, operators == Some(true))?;
    let page = data.event_log.page(&topic, ROWS, cursor.as_deref())?;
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
