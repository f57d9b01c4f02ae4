//! Writing this worker's report: its labels, metrics, leases and failures.

use super::Membership;

/// Measurements alone are written at most once in this many lease durations.
const MEASUREMENT_INTERVAL: u32 = 3;

/// Writes a report when there is news, at most once a beat.
pub(super) async fn report(membership: &Membership) {
    let (env, timing) = (&membership.client.env, membership.member.timing);
    // The report that this member joined with may be long out of date, so the first always goes out.
    let mut written = None;
    let mut next_sample = env.now();
    let mut next_measurements = env.now();
    loop {
        if env.now() >= next_sample {
            next_sample = env.now() + timing.lease;
            let cpu = env.cpu_percent();
            membership.state().cpu = cpu;
        }
        // Halfway between beats, so that the next one can carry the digest.
        let _ = membership.member.own_row().changed().await;
        env.sleep(timing.beat() / 2).await;

        let report = membership.report();
        let measure = env.now() >= next_measurements;
        let drifted =
            |last| report.has_news_since(last) || (measure && report.has_drifted_from(last));
        if !written.as_ref().is_none_or(drifted) {
            continue;
        }
        match membership.client.put_document(&report).await {
            Ok(digest) => {
                membership.member.announce_report(digest);
                // A report of new holdings has no loads for them yet, so those may follow sooner.
                let news = written.as_ref().is_none_or(|last| report.has_news_since(last));
                let wait = if news { 1 } else { MEASUREMENT_INTERVAL };
                (written, next_measurements) = (Some(report), env.now() + timing.lease * wait);
            }
            Err(error) => tracing::debug!(%error, "could not write a report"),
        }
    }
}
