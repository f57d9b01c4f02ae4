//! Today's binary, on what earlier releases left.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::items::restore;
use super::{
    ITEMS, NODES, POLICY, SHOWN, SQL, SQLITE, fixtures, fixtures_since_0_2, nodes, other_apps, sql,
};
use crate::support::process::Process;
use crate::support::site::{SQLITE_FILE, Site};
use crate::support::wait::wait_until;

pub const WORK: &str =
    r#"echo "runs $LEASEHOLD_KEY $LEASEHOLD_TOKEN $LEASEHOLD_CHECKPOINT"; exec sleep 600"#;

#[test]
fn an_sqlite_store_shows_what_it_did_and_its_fleet_carries_on() {
    for fixture in fixtures() {
        let site = Site::sqlite();
        fs::copy(fixture.join(SQLITE), site.path(SQLITE_FILE)).unwrap();
        open_and_run(&site, &fixture);
    }
}

#[tokio::test]
async fn a_dynamodb_store_shows_what_it_did_and_its_fleet_carries_on() {
    for fixture in fixtures() {
        open_and_run(&restore(&fs::read_to_string(fixture.join(ITEMS)).unwrap()).await, &fixture);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_postgres_store_shows_what_it_did_and_its_fleet_carries_on() {
    for fixture in fixtures_since_0_2() {
        open_and_run(&sql::restore(&fixture.join(SQL)), &fixture);
    }
}

#[test]
#[ignore = "needs Java and ZooKeeper"]
fn a_zookeeper_store_shows_what_it_did_and_its_fleet_carries_on() {
    for fixture in fixtures_since_0_2() {
        open_and_run(&nodes::restore(&fs::read_to_string(fixture.join(NODES)).unwrap()), &fixture);
    }
}

#[test]
fn a_built_policy_keeps_the_contract_and_can_be_uploaded() {
    for fixture in fixtures() {
        let site = Site::sqlite();
        fs::copy(fixture.join(POLICY), site.path(POLICY)).unwrap();
        site.output("lease add red");
        site.output("policy test policy.wasm");
        site.output("policy upload old policy.wasm");
    }
}

fn open_and_run(site: &Site, fixture: &Path) {
    let shown: Value = serde_json::from_slice(&fs::read(fixture.join(SHOWN)).unwrap()).unwrap();
    assert_shows(site, &shown);
    site.output("policy download zones stored.wasm");
    assert!(fs::read(site.path("stored.wasm")).unwrap() == fs::read(fixture.join(POLICY)).unwrap());
    if fixtures_since_0_2().iter().any(|it| it == fixture) {
        other_apps::carry_on(site, &shown);
    }

    site.output("lease add removed forgotten --label zone=east");
    site.output("thaw");
    let workers = ["east", "west"].map(|zone| {
        let mut run = site.leasehold(&format!("run --name {zone} --label zone={zone} -- sh -c"));
        Process::start(run.arg(WORK))
    });
    // Any policy but the stored one would even these out.
    let expected = "child:east east-1:east east-2:east east-3:east forgotten:east pinned:west \
                    removed:east";
    wait_until("each lease is in its zone, or where it is pinned", || {
        let leases = show(site, "lease list --state held");
        let place = |it: &Value| format!("{}:{}", it["key"], it["owner"]).replace('"', "");
        let all_ran = (expected.split(' ').filter_map(|it| it.split_once(':')))
            .all(|(key, zone)| workers[usize::from(zone == "west")].stdout().contains(key));
        all_ran
            && Vec::from_iter(leases.as_array().unwrap().iter().map(place)).join(" ") == expected
    });
    for run in (workers[0].stdout() + &workers[1].stdout()).lines() {
        let [_, key, token, checkpoint] = run.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            panic!("{run}")
        };
        assert!(expected.contains(&format!("{key}:")), "{key} must not run");
        assert_rose(&shown, key, token);
        let is_new = matches!(key, "removed" | "forgotten");
        assert_eq!(checkpoint, if is_new { String::new() } else { format!("within {key}") });
    }

    let token = site.output("permit --pool lock --size 1 -- printenv LEASEHOLD_TOKEN");
    assert_rose(&shown, "lock/0", token.trim());
    // The stock policy of that release runs on, with its settings, and keeps to requirements.
    site.output("policy rollback");
    let (active, activated) =
        (site.status()["policy"].clone(), &shown["views"]["policy history"][1]);
    assert_eq!(active["name"], "utilization-aware");
    assert_eq!(
        [&active["digest"], &active["settings"]],
        [&activated["digest"], &activated["settings"]]
    );
    let _joiner = Process::start(&mut site.leasehold("run --name north -- sleep 600"));
    wait_until("it evens out the leases", || {
        site.output("history").contains("evens out load")
            && site.status()["policy"]["state"] == "healthy"
    });
    site.output("requirements set zone --yes");
    wait_until("each lease is back in its zone", || {
        let leases = show(site, "lease list --state held");
        let is_home =
            |it: &Value| it["labels"]["zone"].is_null() || it["labels"]["zone"] == it["owner"];
        leases.as_array().is_some_and(|it| it.len() >= 6 && it.iter().all(is_home))
    });
}

#[track_caller]
pub fn assert_rose(shown: &Value, key: &str, token: &str) {
    let before = shown["tokens"][key].as_u64().unwrap();
    assert!(token.parse::<u64>().unwrap() > before, "{key}: {token} after {before}");
}

pub fn show(site: &Site, command: &str) -> Value {
    serde_json::from_str(&site.output(&format!("{command} --json"))).unwrap()
}

pub fn assert_shows(site: &Site, shown: &Value) {
    for (command, then) in shown["views"].as_object().unwrap() {
        assert!(![Value::Array(vec![]), Value::Object(<_>::default())].contains(then), "{command}");
        let now = show(site, command);
        assert!(includes(&now, then), "{command} showed {then:#}\nand now shows {now:#}");
    }
}

/// A later release may add fields.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| includes(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}
