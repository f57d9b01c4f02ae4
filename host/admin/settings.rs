//! Reading and changing the fleet's settings, such as the freeze.

use std::future::ready;

use super::Admin;
use crate::fleet::hints::notify_leader;
use crate::fleet::rows::Settings;
use crate::history::{EventItem, EventKind};
use crate::store::{Change, Condition, Kind, Written};
use crate::{Cause, Error, Result};

const MAX_RACES: usize = 20;

impl Admin {
    /// Stops the policy from moving leases that have a holder. Failover, new keys, drains, pins and
    /// operators' moves go on.
    pub async fn freeze(&self) -> Result<()> {
        self.set_frozen(EventKind::Frozen, true).await
    }

    /// Lets the policy rebalance again.
    pub async fn thaw(&self) -> Result<()> {
        self.set_frozen(EventKind::Thawed, false).await
    }

    async fn set_frozen(&self, kind: EventKind, frozen: bool) -> Result<()> {
        let set = |settings| ready(Ok(Settings { frozen, ..settings }));
        self.edit_settings(kind, |_| EventItem::of("rebalancing"), set).await
    }

    pub(crate) async fn read_settings(&self) -> Result<Settings> {
        let row = self.client().get(Kind::Control, Settings::KEY).await?;
        Settings::from_row(row.as_ref()).map_err(|fault| {
            let message = format!(
                "the fleet's settings cannot be read ({fault}); repair or delete the row \
                 \"settings\""
            );
            Error::StoreUnusable(Cause::new(message, fault))
        })
    }

    /// `edit` must be idempotent: it runs again if its write lands and the reply is lost. `item`
    /// makes the history entry from the previous settings, if they changed.
    pub(super) async fn edit_settings<F: Future<Output = Result<Settings>>>(
        &self,
        kind: EventKind,
        item: impl FnOnce(&Settings) -> EventItem,
        edit: impl Fn(Settings) -> F,
    ) -> Result<()> {
        self.shared.source.admit(kind, &[]).await?;
        let replaced = self.write_settings(edit).await?;
        notify_leader(self.client()).await;
        self.invalidate_caches().await;
        if let Some(before) = replaced {
            self.record(kind, 1, vec![item(&before)]).await;
        }
        Ok(())
    }

    pub(super) async fn write_settings<F>(
        &self,
        edit: impl Fn(Settings) -> F,
    ) -> Result<Option<Settings>>
    where
        F: Future<Output = Result<Settings>>,
    {
        let mut replaced = None;
        for _ in 0..MAX_RACES {
            let present = self.read_settings().await?;
            let mut edited = edit(present.clone()).await?.in_lowest_format();
            if edited == present {
                return Ok(replaced);
            }
            edited.version = present.version.wrapping_add(1);
            let unchanged = match present.version {
                0 => Condition::default().not_at_least("version", 1),
                version => Condition::present().equals("version", version),
            };
            let change = Change::to(&edited);
            replaced = Some(present);
            let sent =
                self.client().write_idempotent(Kind::Control, Settings::KEY, &unchanged, &change);
            if let Written::Applied(_) = sent.await? {
                return Ok(replaced);
            }
        }
        Err(Error::Conflict("others keep changing the fleet's settings; try again".into()))
    }
}
