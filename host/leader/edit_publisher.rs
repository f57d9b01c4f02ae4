//! Telling each worker which of its leases an operator has changed since it took them.
//!
//! The lists follow from the rows alone, so a lost write or a new leader loses no change.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};

use crate::fleet::hints::WorkerHint;
use crate::fleet::rows::EditedLeases;
use crate::fleet::view::FleetView;
use crate::member::MemberRow;
use crate::names::MemberId;
use crate::store::blob::pack;
use crate::store::{Change, Client, Digest, Kind, StoreResult, WIDE_FAN_OUT};

#[derive(Default)]
pub(super) struct EditPublisher {
    /// That of the view from which the lists were made.
    revision: Option<u64>,
    lists: BTreeMap<MemberId, PackedList>,
}

struct PackedList {
    digest: Digest,
    bytes: Vec<u8>,
}

impl EditPublisher {
    /// The next round finds out if a write failed.
    pub async fn tick(&mut self, client: &Client, view: &FleetView) {
        let revision = view.revision_without_measurements();
        if self.revision.replace(revision) != Some(revision) {
            self.lists = lists(view);
        }
        let outdated = self.lists.iter().filter(|(id, list)| {
            view.workers().get(id).is_some_and(|it| it.row.edited_leases != Some(list.digest))
        });
        let writes = Vec::from_iter(outdated.map(|(&id, list)| publish(client, id, list)));
        let mut writes = stream::iter(writes).buffer_unordered(WIDE_FAN_OUT);
        while let Some(written) = writes.next().await {
            if let Err(error) = written {
                tracing::debug!(%error, "could not tell a worker of its edited leases");
            }
        }
    }
}

fn lists(view: &FleetView) -> BTreeMap<MemberId, PackedList> {
    let mut lists = BTreeMap::<MemberId, EditedLeases>::new();
    for (key, row) in view.leases.edited() {
        if let Some(holder) = row.holder {
            lists.entry(holder).or_default().insert(key.clone(), row.edits);
        }
    }
    let packed = lists.into_iter().map(|(id, list)| (id, pack(&list)));
    packed.map(|(id, bytes)| (id, PackedList { digest: Digest::of(&bytes), bytes })).collect()
}

async fn publish(client: &Client, id: MemberId, list: &PackedList) -> StoreResult<()> {
    let change = Change::default().set("edited_leases", client.put_blob(&list.bytes).await?);
    client.write(Kind::Members, &id.to_string(), &MemberRow::if_not_ended(), &change).await?;
    WorkerHint::RowChanged.send(client, id).await;
    Ok(())
}
