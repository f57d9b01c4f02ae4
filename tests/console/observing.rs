//! Metrics and logs.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::{wait_for, wait_until};

const BEATS: &str = r#"operation_seconds_count{operation="beat",outcome="ok"}"#;

/// Each series, without the prefix that all share.
fn scrape(api: &Http, query: &str) -> BTreeMap<String, f64> {
    let text = api.get(&format!("/metrics{query}")).text;
    let series = text.lines().filter_map(|line| line.strip_prefix("leasehold_")?.rsplit_once(' '));
    series.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
}

#[track_caller]
fn await_series(api: &Http, series: &str, at_least: f64) {
    let what = format!("{series} reaches {at_least}");
    wait_until(&what, || scrape(api, "").get(series) >= Some(&at_least));
}

fn start_worker(site: &Site, flags: &str) -> (Process, Http) {
    let work = format!("sh -c '{} checkpoint 1; exec sleep 600'", crate::support::site::LEASEHOLD);
    let mut command =
        site.leasehold(&format!("run --listen 127.0.0.1:0 --shards 4 {flags} -- {work}"));
    let worker = Process::start(&mut command);
    let url = worker.printed_after("the dashboard is at");
    (worker, Http::new(url.split('"').next().unwrap().to_owned()))
}

#[test]
fn metrics_follow_takes_handoffs_and_a_lapse_and_the_alert_rules_name_only_those() {
    let site = Site::dynamodb();
    let (first, api) = start_worker(&site, "--name first");
    await_series(&api, "leases_held", 4.0);
    await_series(&api, r#"fleet_leases{state="held"}"#, 4.0);
    for operation in ["beat", "take", "checkpoint", "round", "policy"] {
        let series = format!(r#"operation_seconds_count{{operation="{operation}",outcome="ok"}}"#);
        await_series(&api, &series, 1.0);
    }
    await_series(&api, r#"store_call_seconds_count{call="write",outcome="ok"}"#, 4.0);
    await_series(&api, r#"store_capacity_units_total{kind="write"}"#, 4.0);
    await_series(&api, r#"store_capacity_units_total{kind="read"}"#, 1.0);

    let (_second, seconds_api) = start_worker(&site, "--name second");
    await_series(&seconds_api, "handoff_gap_seconds_count", 2.0);
    first.signal(Signal::STOP);
    await_series(&seconds_api, "leases_held", 4.0);
    first.signal(Signal::CONT);
    await_series(&api, r#"leases_lost_total{reason="lapsed"}"#, 2.0);

    assert!(scrape(&api, "?fleet=false").keys().all(|series| !series.starts_with("fleet")));
    let all = wait_for("the fleet has a leader", || {
        Some(scrape(&api, "")).filter(|all| all.contains_key("fleet_round_age_seconds"))
    });
    assert!(all.keys().all(|series| !series.contains("shard") && !series.contains("first")));
    let names: BTreeSet<_> = all.keys().map(|series| series.split('{').next().unwrap()).collect();
    let documented = include_str!("../../docs/metrics.md").split("leasehold_").skip(1);
    let documented = documented
        .filter_map(|rest| rest.split(|it: char| it != '_' && !it.is_alphabetic()).next());
    for name in documented.filter(|name| !name.is_empty()) {
        assert!(names.contains(name), "there is no metric {name}");
    }
}

#[test]
fn a_fleet_at_rest_logs_nothing_and_logs_can_be_json() {
    let site = Site::sqlite().with_default_timing();
    let (worker, api) = start_worker(&site, "--log-format json");
    await_series(&api, r#"operation_seconds_count{operation="checkpoint",outcome="ok"}"#, 4.0);
    await_series(&api, BEATS, 1.0);
    let pass_beats = |beats| await_series(&api, BEATS, scrape(&api, "")[BEATS] + beats);
    pass_beats(2.0);
    let log = worker.stderr();

    pass_beats(12.0);

    assert_eq!(worker.stderr(), log);
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["message"].is_string());
    }
}
