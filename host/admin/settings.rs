//! Changing the fleet's settings row.

use super::Admin;
use crate::fleet::rows::Settings;
use crate::names::WorkerName;
use crate::store::{Change, Condition, Kind, Written};
use crate::{Error, Result};

const MAX_DRAINS: usize = 1_000;
const MAX_RACES: usize = 20;

impl Admin {
    /// Moves every lease off the workers of this name, now and after they restart. A lease stays
    /// if it is pinned there, or if no other worker has room.
    pub async fn drain(&self, worker: &str) -> Result<()> {
        let worker = WorkerName::new(worker)?;
        self.edit_settings(|mut settings| {
            settings.drains.insert(worker.clone());
            std::future::ready(match settings.drains.len() {
                ..=MAX_DRAINS => Ok(settings),
                _ => Err(Error::Conflict(format!(
                    "{MAX_DRAINS} names are drained; undrain some first"
                ))),
            })
        })
        .await
    }

    /// Lets the workers of this name have leases again.
    pub async fn undrain(&self, worker: &str) -> Result<()> {
        self.edit_settings(|mut settings| {
            settings.drains.remove(worker);
            std::future::ready(Ok(settings))
        })
        .await
    }

    pub(super) async fn read_settings(&self) -> Result<Settings> {
        let row = self.client().get(Kind::Control, Settings::KEY).await?;
        Settings::from_row(row.as_ref()).map_err(|fault| {
            Error::StoreUnusable(format!(
                "the fleet's settings cannot be read ({fault}); mend or delete the row \"settings\""
            ))
        })
    }

    /// `edit` must be idempotent: it runs again if its write lands and the reply is lost.
    pub(super) async fn edit_settings<F>(&self, edit: impl Fn(Settings) -> F) -> Result<()>
    where
        F: Future<Output = Result<Settings>>,
    {
        for _ in 0..MAX_RACES {
            let present = self.read_settings().await?;
            let mut edited = edit(present.clone()).await?;
            if edited == present {
                self.forget_what_was_read().await;
                return Ok(());
            }
            edited.version = present.version.wrapping_add(1);
            let unchanged = match present.version {
                0 => Condition::default().not_at_least("version", 1),
                version => Condition::present().equals("version", version),
            };
            let change = Change::to(&edited);
            let sent =
                self.client().write_repeatably(Kind::Control, Settings::KEY, &unchanged, &change);
            if let Written::Applied(_) = sent.await? {
                self.forget_what_was_read().await;
                return Ok(());
            }
        }
        Err(Error::Conflict("others keep changing the fleet's settings; try again".into()))
    }
}
