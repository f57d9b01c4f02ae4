//! Writing this worker's report: its labels, metrics, leases and failures.

use super::Membership;
use super::file_budget::count_files;
use crate::fleet::hints::notify_leader;
use crate::store::Digest;

/// On average, measurements alone are written at most once in this many lease durations.
const MEASUREMENT_INTERVAL: u32 = 3;
/// A sharp change of load may be written this many reports ahead. The later ones then wait longer.
const REPORTS_AHEAD_FOR_LOAD: u32 = 2;
/// It is less, so that a backlog that swings cannot delay the news of a load.
const REPORTS_AHEAD_FOR_LAG: u32 = 1;

/// Writes a report when there is news, at most once a beat unless a handoff waits for it.
pub(super) async fn report(membership: &Membership) {
    let (env, timing) = (&membership.client.env, membership.member.timing);
    // The report that this member joined with may be long out of date, so the first always goes out.
    let mut written = None;
    let mut next_sample = env.now();
    let mut next_measurements = env.now();
    loop {
        if env.now() >= next_sample || membership.state().file_shortage.is_some() {
            count_files(membership);
        }
        if env.now() >= next_sample {
            next_sample = env.now() + timing.lease;
            let cpu = (env.cpu_percent(), env.cpu_scope());
            let mut state = membership.state();
            (state.cpu, state.cpu_scope) = cpu;
        }
        // Halfway between beats, so that the next one can carry the digest.
        let between_beats = async {
            let _ = membership.member.own_row().changed().await;
            env.sleep(timing.beat() / 2).await;
        };
        let is_urgent = tokio::select! {
            biased;
            () = membership.report_now.notified() => true,
            () = between_beats => false,
        };

        let report = membership.report();
        let measure = env.now() >= next_measurements;
        let may_be_early =
            |ahead| env.now() + timing.lease * MEASUREMENT_INTERVAL * ahead >= next_measurements;
        let drifted = |last| {
            report.has_news_since(last)
                || (measure && report.has_drifted_from(last))
                || (may_be_early(REPORTS_AHEAD_FOR_LOAD) && report.has_changed_sharply_from(last))
                || (may_be_early(REPORTS_AHEAD_FOR_LAG)
                    && report.lease_metrics.has_lag_changed_sharply_from(&last.lease_metrics))
        };
        if !written.as_ref().is_none_or(drifted) {
            continue;
        }
        match membership.client.put_document(&report).await {
            Ok(digest) => {
                membership.member.announce_report(digest);
                // A report of new holdings has no loads for them yet, so those may follow sooner.
                let news = written.as_ref().is_none_or(|last| report.has_news_since(last));
                let wait = if news { 1 } else { MEASUREMENT_INTERVAL };
                let from = if news { env.now() } else { env.now().max(next_measurements) };
                (written, next_measurements) = (Some(report), from + timing.lease * wait);
                if is_urgent {
                    bring_to_the_leader(membership, digest).await;
                }
            }
            Err(error) => tracing::debug!(%error, "could not write a report"),
        }
    }
}

/// Ends with a pause, so that many warm-ups share few reports and beats.
async fn bring_to_the_leader(membership: &Membership, report: Digest) {
    let (env, member) = (&membership.client.env, &membership.member);
    member.beat_at_once();
    let mut own_row = member.own_row();
    let named = own_row.wait_for(|own| own.row.report == Some(report));
    if env.within(member.timing.beat(), named).await.is_some() {
        notify_leader(&membership.client).await;
    }
    env.sleep(member.timing.fast_poll()).await;
}
