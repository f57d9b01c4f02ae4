//! The page of pools.

use askama::Template;

use super::display;
use super::renderer::{PageContent, PageData};
use super::url::{PageId, Query, link};
use crate::Result;
use crate::admin::spelling::fold;
use crate::permit::PoolInfo;

const POOLS_A_PAGE: usize = 20;

#[derive(Template)]
#[template(path = "permits.html")]
struct PermitsPage<'a> {
    query: &'a Query,
    has_pools: bool,
    matches: usize,
    pools: Vec<&'a PoolInfo>,
    first: Option<String>,
    next: Option<String>,
}

/// Pools that are in use come first. The cursor counts the pools of the pages before.
pub(super) fn render(data: &PageData, query: &Query) -> Result<PageContent> {
    let search = fold(query.search.as_deref().unwrap_or_default());
    let mut pools = Vec::from_iter(data.pools.iter().filter(|it| fold(&it.name).contains(&search)));
    pools.sort_by_key(|it| {
        it.holders.is_empty() && it.waiters.is_empty() && it.unreadable.is_empty()
    });
    let start: usize = query.cursor.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default();
    let end = start.saturating_add(POOLS_A_PAGE);
    let at = |cursor| link(PageId::Permits, Query { cursor, ..query.clone() });
    let page = PermitsPage {
        query,
        has_pools: !data.pools.is_empty(),
        matches: pools.len(),
        first: (start > 0).then(|| at(None)),
        next: (end < pools.len()).then(|| at(Some(end.to_string()))),
        pools: pools.into_iter().skip(start).take(POOLS_A_PAGE).collect(),
    };
    PageContent::of("Permits", &page)
}
