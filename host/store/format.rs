//! Refusing a fleet whose stored format is later than this release's.

use serde::de::IgnoredAny;

use super::{Row, Unreadable};
use crate::{Error, Result};

/// The control row of a fleet's settings, which names its format.
pub(crate) const SETTINGS: &str = "settings";
/// While `store copy` is incomplete that row names this format, which every release refuses.
pub(crate) const INCOMPLETE_FORMAT: u64 = 1_000_000;

pub(crate) fn refuse_newer_format(settings: Option<&Row>) -> Result<()> {
    let fault = match settings.map(Row::decode::<IgnoredAny>) {
        Some(Err(Unreadable::Newer(INCOMPLETE_FORMAT))) => {
            "a copy into it is incomplete; wait for `leasehold store copy`, or run it again".into()
        }
        Some(Err(newer @ Unreadable::Newer(_))) => newer.to_string(),
        _ => return Ok(()),
    };
    Err(Error::StoreUnusable(format!("this store cannot be opened: {fault}").into()))
}
