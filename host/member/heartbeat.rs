use std::sync::Arc;

use super::{Member, MemberRow};
use crate::metrics::{self, Outcome};
use crate::store::{Change, Client, Kind, StoreError, StoreResult, Written};

/// The store's answer to a beat.
#[derive(PartialEq)]
enum Beat {
    Applied,
    /// The member has ended, or its row is no longer its own.
    Refused,
    /// The store has lost the row, or a beat that it had acknowledged.
    WritesLost,
}

/// The renewer's task has the only timer for the deadline, so the member must not outlive it.
struct LapseOnDrop<'a>(&'a Member);

impl Drop for LapseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.deadline.end_now();
    }
}

impl Member {
    /// Beats until the member lapses. Run it on the renewer's lane, with that lane's client.
    pub async fn renew(self: &Arc<Self>, client: &Client) {
        let _lapse = LapseOnDrop(self);
        tokio::select! {
            biased;
            () = self.deadline.watch_deadline() => {}
            _ = self.deadline.guard(self.keep_beating(client)) => {}
        }
    }

    async fn keep_beating(self: &Arc<Self>, client: &Client) {
        let env = &client.env;
        let mut next_beat = env.now() + self.timing.beat();
        let (mut acknowledged, mut takes) = (0, Vec::new());
        for number in 1.. {
            env.before(next_beat, self.beat_now.notified()).await;
            let started = env.now();
            next_beat = started + self.timing.beat();
            takes.extend(self.new_takes());
            let beat = self.beat(client, acknowledged, number).await;
            let outcome = Outcome::of_write(&beat, |beat| *beat == Beat::Applied);
            metrics::operation("beat", outcome, env.now().since(started));
            match beat {
                Ok(Beat::Applied) => {
                    acknowledged = number;
                    self.confirm_takes(std::mem::take(&mut takes));
                    if self.beat_error.send_replace(None).is_some() {
                        env.log(|| tracing::info!("beats are answered again"));
                    }
                }
                Ok(Beat::Refused) => {
                    return env.log(|| tracing::warn!("this member's row is ended or damaged"));
                }
                Ok(Beat::WritesLost) => return self.lapse_on_lost_writes(env),
                Err(error) => {
                    if self.beat_error.send_replace(Some(error.clone())).is_none() {
                        env.log(move || tracing::warn!(%error, "a beat failed"));
                    }
                    next_beat = started + env.jitter(self.timing.retry());
                }
            }
        }
    }

    /// Each attempt has a number of its own, and applies only on top of the last that was
    /// acknowledged. So neither it nor a late one can hide that the store has gone back in time.
    async fn beat(&self, client: &Client, acknowledged: u64, number: u64) -> StoreResult<Beat> {
        if self.protocol.is_stuck() {
            let cause = "none is sent while this process's protocol thread is stuck";
            return Err(StoreError::Unavailable(cause.into()));
        }
        let announcement = *self.announcement.borrow();
        let change = (Change::default().set("beats", number))
            .set("beat_at_ms", client.env.wall_ms())
            .set("leaving", announcement.leaving)
            .set("report", announcement.report)
            .set("round_at_ms", announcement.round_at_ms);
        let follows_the_last =
            MemberRow::is_live().at_least("beats", acknowledged).not_at_least("beats", number);
        // Others count from a moment after the beat landed, so we count from one before it.
        let sent = client.env.now();
        let key = self.id.to_string();
        Ok(match client.write(Kind::Members, &key, &follows_the_last, &change).await? {
            Written::Applied(row) => {
                let Some(row) = self.recognise(&row) else { return Ok(Beat::Refused) };
                self.deadline.extend_to(sent + self.timing.term());
                self.observe_own_row(row, sent, client.env.now());
                Beat::Applied
            }
            Written::Refused(None) => Beat::WritesLost,
            Written::Refused(Some(row)) => match self.recognise(&row) {
                Some(row) if row.beats < acknowledged => Beat::WritesLost,
                _ => Beat::Refused,
            },
        })
    }
}
