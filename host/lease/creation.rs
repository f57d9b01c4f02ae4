//! Sending an operator's write to a lease's row, so that it does no harm however late it lands.

use super::{LeaseRow, RowWrite};
use crate::names::{Incarnation, Labels};
use crate::store::{Client, Condition, Kind, StoreResult, Written};

impl RowWrite {
    /// A plain creation that landed after its key had been removed and collected would bring the
    /// key back. So a creation first writes a tombstone, and then replaces just that tombstone.
    pub async fn send_edit(self, client: &Client, key: &str) -> StoreResult<Written> {
        let mut condition = self.condition;
        if condition == Condition::absent() {
            let written = client.retry(|| reserve(client, key)).await?;
            let (Written::Applied(row) | Written::Refused(Some(row))) = written else {
                return Ok(written);
            };
            match row.decode::<LeaseRow>() {
                Ok(tombstone) if is_reservation(&tombstone) => condition = tombstone.unchanged(),
                _ => return Ok(Written::Refused(Some(row))),
            }
        }
        client.write_idempotent(Kind::Leases, key, &condition, &self.change).await
    }
}

/// Each attempt has an incarnation of its own, so none can restore one that another has used.
async fn reserve(client: &Client, key: &str) -> StoreResult<Written> {
    let row = LeaseRow::new(Incarnation(client.env.random()), Vec::new(), Labels::new());
    let RowWrite { condition, change } = LeaseRow { deleted: true, ..row }.creation();
    client.write(Kind::Leases, key, &condition, &change).await
}

/// Removing a key is an edit, so no other tombstone is without one.
fn is_reservation(row: &LeaseRow) -> bool {
    row.deleted && row.edits == 0
}
