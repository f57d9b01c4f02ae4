//! Changing lease rows from outside their holders, for operators and for key sources alike.

use futures_util::{StreamExt, stream};

use super::rows::note_changes;
use crate::history::EventItem;
use crate::lease::{LeaseRow, RowWrite};
use crate::names::Key;
use crate::store::{Client, FAN_OUT, Row, Written};
use crate::{Error, Result};

const MAX_RACES: usize = 100;

/// A write, and how the history describes it.
pub(crate) type Edit = (RowWrite, EventItem);

/// The edit that a row needs, if any.
pub(crate) trait Decide: Fn(&Key, Option<&LeaseRow>) -> Result<Option<Edit>> + Sync {}
impl<F: Fn(&Key, Option<&LeaseRow>) -> Result<Option<Edit>> + Sync> Decide for F {}

/// Makes the edit that each of these rows needs, and notes the keys in the change log.
/// `made` gets each edit that was made, also if a later one fails.
pub(crate) async fn edit_leases(
    client: &Client,
    rows: Vec<(&Key, Option<LeaseRow>)>,
    decide: &impl Decide,
    made: &mut Vec<EventItem>,
) -> Result<()> {
    let (mut changed, mut writes) = (Vec::new(), Vec::new());
    for (key, row) in rows {
        if let Some(edit) = decide(key, row.as_ref())? {
            changed.push(key.clone());
            writes.push(write(client, key, edit, decide));
        }
    }
    let (mut writes, mut outcome) = (stream::iter(writes).buffered(FAN_OUT), Ok(()));
    while outcome.is_ok()
        && let Some(written) = writes.next().await
    {
        outcome = written.map(|item| made.push(item));
    }
    drop(writes);
    note_changes(client, &changed).await;
    outcome
}

/// After a refusal it decides again, which also recognises a write that had landed.
async fn write(
    client: &Client,
    key: &Key,
    mut edit: Edit,
    decide: &impl Decide,
) -> Result<EventItem> {
    for _ in 0..MAX_RACES {
        let (write, item) = edit;
        let Written::Refused(present) = write.send_edit(client, key).await? else {
            return Ok(item);
        };
        let Some(next) = decide(key, decode(key, present.as_ref())?.as_ref())? else {
            return Ok(item);
        };
        edit = next;
    }
    Err(Error::Conflict(format!("others keep changing the lease {key:?}; try again")))
}

pub(crate) fn decode(key: &Key, row: Option<&Row>) -> Result<Option<LeaseRow>> {
    row.map(Row::decode).transpose().map_err(|fault| {
        Error::Conflict(format!(
            "the row of the lease {key:?} cannot be read ({fault}); fix or delete it in the store"
        ))
    })
}
