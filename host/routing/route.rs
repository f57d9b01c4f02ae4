//! What a lease's row says of where its requests go.

use serde::Serialize;

use crate::lease::{Address, LeaseRow};
use crate::names::Token;

/// Where a key's requests go, or why they have nowhere to go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(tag = "state", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Route {
    /// To this holder.
    Held(Holder),
    /// It has no holder, or none that has given an address.
    Unheld,
    /// An operator has paused it.
    Paused,
    /// Its work is done for good.
    Finished,
    /// There is no such lease.
    Unknown,
}

/// One holding, as callers see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Holder {
    /// Where it takes requests.
    pub address: Address,
    /// Its fencing token.
    pub token: Token,
}

impl Route {
    pub(crate) fn of(row: &LeaseRow) -> Self {
        match row.holder_address() {
            _ if row.deleted => Self::Unknown,
            _ if row.finished => Self::Finished,
            _ if row.paused => Self::Paused,
            Some((address, token)) => Self::Held(Holder { address: address.clone(), token }),
            None => Self::Unheld,
        }
    }

    /// The holder, if it is held.
    pub fn holder(&self) -> Option<&Holder> {
        if let Self::Held(holder) = self { Some(holder) } else { None }
    }
}
