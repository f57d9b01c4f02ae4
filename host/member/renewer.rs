use super::{Member, MemberRow};
use crate::metrics::{self, Outcome};
use crate::store::{Change, Client, Kind, StoreResult, Written};

impl Member {
    /// Beats until the member lapses. Run it on the renewer's lane, with that lane's client.
    pub async fn renew(&self, client: &Client) {
        tokio::select! {
            biased;
            () = self.validity.watch_deadline() => {}
            _ = self.validity.guard(self.keep_beating(client)) => self.validity.end_now(),
        }
    }

    async fn keep_beating(&self, client: &Client) {
        let env = &client.env;
        let mut next_beat = env.now() + self.timing.beat();
        loop {
            env.before(next_beat, self.beat_now.notified()).await;
            let started = env.now();
            next_beat = started + self.timing.beat();
            let beat = self.beat(client).await;
            let outcome = Outcome::of_write(&beat, |&applied| applied);
            metrics::operation("beat", outcome, env.now().since(started));
            match beat {
                Ok(true) if !self.last_beat_applied.send_replace(true) => {
                    tracing::info!("beats are answered again");
                }
                Ok(true) => {}
                Ok(false) => return tracing::warn!("this member's row is ended, gone or damaged"),
                Err(error) => {
                    if self.last_beat_applied.send_replace(false) {
                        tracing::warn!(%error, "a beat failed");
                    }
                    next_beat = env.now() + env.jitter(self.timing.retry());
                }
            }
        }
    }

    /// Each beat is a fresh increment, never a repeat. Returns whether the member lives on.
    async fn beat(&self, client: &Client) -> StoreResult<bool> {
        let news = *self.news.borrow();
        let change = (Change::default().increment("beats"))
            .set("beat_at_ms", client.env.wall_ms())
            .set("leaving", news.leaving)
            .set("report", news.report)
            .set("round_at_ms", news.round_at_ms);
        // Others count from a moment after the beat landed, so we count from one before it.
        let sent = client.env.now();
        let key = self.id.to_string();
        let reply = client.write(Kind::Members, &key, &MemberRow::is_live(), &change).await?;
        let Written::Applied(row) = reply else { return Ok(false) };
        let Some(row) = self.recognise(&row) else { return Ok(false) };
        self.validity.extend_to(sent + self.timing.term());
        self.observe_own_row(row, sent, client.env.now());
        Ok(true)
    }
}
