//! Page URLs, which hold all the state of a view.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::info::LeaseState;
use crate::{Error, LeaseFilter, LeaseOrder};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PageId {
    #[default]
    Overview,
    Leases,
    Lease,
    Worker,
    Policies,
    Permits,
    History,
}

impl PageId {
    pub const ALL: [Self; 7] = [
        Self::Overview,
        Self::Leases,
        Self::Lease,
        Self::Worker,
        Self::Policies,
        Self::Permits,
        Self::History,
    ];

    pub const MENU: [(Self, &str); 5] = [
        (Self::Overview, "Overview"),
        (Self::Leases, "Leases"),
        (Self::Policies, "Policies"),
        (Self::Permits, "Permits"),
        (Self::History, "History"),
    ];

    /// All pages lie in one folder, so the same relative links work from each.
    pub fn path(self) -> &'static str {
        match self {
            Self::Overview => "overview",
            Self::Leases => "leases",
            Self::Lease => "lease",
            Self::Worker => "worker",
            Self::Policies => "policies",
            Self::Permits => "permits",
            Self::History => "history",
        }
    }

    pub fn is_under(self, entry: &Self) -> bool {
        matches!((self, entry), (Self::Lease, Self::Leases) | (Self::Worker, Self::Overview))
            || self == *entry
    }
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Query {
    pub key: Option<String>,
    pub worker: Option<String>,
    pub search: Option<String>,
    pub label: Option<String>,
    #[serde(deserialize_with = "word")]
    pub state: Option<LeaseState>,
    #[serde(deserialize_with = "switch")]
    pub pinned: Option<bool>,
    #[serde(deserialize_with = "word")]
    pub sort: Option<LeaseOrder>,
    #[serde(deserialize_with = "switch")]
    pub operators: Option<bool>,
    /// Leaves the leader's moves out of the history.
    #[serde(deserialize_with = "switch")]
    pub notable: Option<bool>,
    /// The time of the events to list in full.
    pub at: Option<u64>,
    /// The label that workers are grouped by.
    pub group: Option<String>,
    pub colour: Option<String>,
    /// An open bucket: its group's title, and its first and last worker.
    pub within: Option<String>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub cursor: Option<String>,
}

/// People type these, so their letter case does not matter.
fn word<'de, D: Deserializer<'de>, T: FromStr<Err = Error>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    String::deserialize(input)?.parse().map(Some).map_err(de::Error::custom)
}

fn switch<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    match String::deserialize(input)?.trim().to_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(Some(true)),
        "false" | "0" | "no" | "off" => Ok(None),
        other => Err(de::Error::custom(format!("{other:?} is neither true nor false"))),
    }
}

impl Query {
    pub fn filter(&self) -> LeaseFilter {
        let Self { search, label, state, worker, pinned, .. } = self.clone();
        let (search, pinned) = (search.filter(|it| !it.trim().is_empty()), pinned == Some(true));
        LeaseFilter { search, label, state, worker, pinned, ..LeaseFilter::default() }
    }

    /// The same view of every lease.
    pub fn unfiltered(&self) -> Self {
        let Self { group, colour, sort, .. } = self.clone();
        Self { group, colour, sort, ..Self::default() }
    }

    pub fn is_filtering(&self) -> bool {
        self.filter() != LeaseFilter::default()
    }
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PageUrl {
    pub page: PageId,
    pub query: Query,
}

impl PageUrl {
    pub fn parse(link: &str) -> Option<Self> {
        let (path, query) = link.split_once('?').unwrap_or((link, ""));
        let page = PageId::ALL.into_iter().find(|page| page.path() == path || path.is_empty())?;
        Some(Self { page, query: serde_urlencoded::from_str(query).unwrap_or_default() })
    }
}

impl fmt::Display for PageUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match serde_urlencoded::to_string(&self.query).map_err(|_| fmt::Error)?.as_str() {
            "" => out.write_str(self.page.path()),
            query => write!(out, "{}?{query}", self.page.path()),
        }
    }
}

pub(super) fn link(page: PageId, query: Query) -> String {
    PageUrl { page, query }.to_string()
}
