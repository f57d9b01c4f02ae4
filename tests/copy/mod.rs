//! `leasehold store copy`.

mod deciding;
mod interrupting;
mod refusing;
mod rig;
mod servers;

use std::fs;

use leasehold::store::Kind;
use rustix::process::Signal;
use serde_json::{Value, json};

use self::rig::{all_rows, copy, expect, put, rows};
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, SQLITE_FILE, Site};
use crate::support::wait::wait_until;

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/0.1.0");
/// A token that no clock has reached.
const FUTURE: u64 = 1 << 51;
const WORK: &str = r#"
    [ "$LEASEHOLD_KEY" = finished ] && exec "$0" finish
    "$0" checkpoint "$LEASEHOLD_CHECKPOINT+"
    echo "ran $LEASEHOLD_KEY:$LEASEHOLD_TOKEN"; exec sleep 600"#;

/// Fills `source`, moves its fleet to `target` and back, and checks each step. Both must be empty,
/// and at most one may be on DynamoDB. Call it outside a tokio runtime.
fn moves_a_fleet_there_and_back(source: &Site, target: &Site) {
    fill(source);
    let worker = work(source, &["plain", "pinned", "child", "ahead"]);
    expect(&mut copy(source, target, ""), 4, &["the source's fleet is running", "\"east\""]);
    // It leaves a member that has not ended, and rows that name it as their holder.
    drop(worker);
    source.output("lease remove removed --yes");
    source.output("freeze");
    put(source, Kind::Control, "floor", json!({ "version": FUTURE + 200 }));
    put(source, Kind::Permits, "lock/0", json!({ "token": FUTURE, "version": FUTURE }));
    for (kind, key) in WITH_UNKNOWN_ATTRIBUTE {
        put(source, kind, key, json!({ "novel": { "list": [1, "two"] } }));
    }

    let before = all_rows(source);
    expect(&mut copy(source, target, ""), 0, &["Watching", "Copied"]);
    assert!(all_rows(source) == before, "the source has changed");
    assert_alike(source, target);
    assert!(rows(target, Kind::Leases).values().all(|row| row["holder"].is_null()));
    for (kind, key) in WITH_UNKNOWN_ATTRIBUTE {
        assert_eq!(rows(target, kind)[key]["novel"], json!({ "list": [1, "two"] }), "{key}");
    }
    let copied = all_rows(target);
    expect(&mut copy(source, target, ""), 0, &[]);
    assert!(all_rows(target) == copied, "a second copy has changed the target");

    target.output("lease add removed collected --label zone=east");
    let mut worker = work(target, &["plain", "pinned", "child", "ahead", "removed", "collected"]);
    let token = |key: &str| worker.printed_after(&format!("ran {key}:")).parse::<u64>().unwrap();
    assert!(token("plain") > rows(source, Kind::Leases)["plain"]["token"].as_u64().unwrap());
    assert!(token("ahead") > FUTURE + 1);
    assert!(token("removed") > FUTURE + 300);
    assert!(token("collected") > FUTURE + 200);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    let permit = target.output("permit --pool lock -- printenv LEASEHOLD_TOKEN");
    assert!(permit.trim().parse::<u64>().unwrap() > FUTURE);
    target.output("thaw");
    target.output("pool resize lock 5");

    let ran = rows(target, Kind::Leases);
    let checkpoint = |rows: &rig::Rows| rows["plain"]["checkpoint"].as_str().unwrap().len();
    assert!(checkpoint(&ran) > checkpoint(&rows(source, Kind::Leases)));
    expect(&mut copy(source, target, ""), 0, &["is ahead in the target"]);
    assert_eq!(rows(target, Kind::Leases), ran);
    expect(&mut copy(target, source, ""), 0, &[]);
    assert_alike(target, source);
}

const WITH_UNKNOWN_ATTRIBUTE: [(Kind, &str); 5] = [
    (Kind::Leases, "plain"),
    (Kind::Permits, "lock/0"),
    (Kind::Pools, "lock"),
    (Kind::Control, "settings"),
    (Kind::History, "operators/1"),
];

fn fill(site: &Site) {
    fs::copy(format!("{RELEASE}/policy.wasm"), site.path("policy.wasm")).unwrap();
    for command in [
        "lease add plain pinned paused finished removed ahead --label zone=east",
        "lease add child --parent finished --label zone=east",
        "lease add waiting --parent paused",
        "lease pin pinned east --yes",
        "lease pause paused",
        "lease pause removed",
        "policy upload zones policy.wasm",
        "policy activate zones",
        "worker drain west --yes",
        "permit --pool lock --size 3 -- true",
    ] {
        site.output(command);
    }
    for (key, token) in [("ahead", FUTURE), ("removed", FUTURE + 300)] {
        put(site, Kind::Leases, key, json!({ "token": token, "version": token }));
    }
}

/// Returns once a worker has added a `+` to the checkpoint of each of these keys.
fn work(site: &Site, keys: &[&str]) -> Process {
    let mut command = site.leasehold("run --name east --label zone=east -- sh -c");
    let worker = Process::start(command.args([WORK, LEASEHOLD]));
    wait_until("each lease has run", || {
        keys.iter().all(|key| worker.stdout().contains(&format!("ran {key}:")))
    });
    worker
}

/// Both show the same to an operator, but for who holds what.
#[track_caller]
fn assert_alike(source: &Site, target: &Site) {
    let views = [
        ("lease list", "key token checkpoint checkpoint_at_ms taken_at_ms pin parents labels"),
        ("lease list --state paused", "key"),
        ("lease list --state finished", "key"),
        ("pool list", "name size"),
        ("policy list", "name digest revision bytes uploaded_at_ms"),
        ("policy history", "name digest settings at_ms"),
        ("history --limit 1000", "at_ms kind by reason count items"),
    ];
    for (command, fields) in views {
        let [source, target] = [source, target].map(|site| {
            let list = site.output(&format!("{command} --json"));
            let list: Vec<Value> = serde_json::from_str(&list).unwrap();
            let only =
                |item: &Value| Value::from_iter(fields.split(' ').map(|it| item[it].clone()));
            Vec::from_iter(list.iter().map(only))
        });
        assert!(!source.is_empty() && source[0][0] != Value::Null, "{command}");
        assert_eq!(source, target, "{command}");
    }
    let [ours, theirs] = [source, target].map(|site| rows(site, Kind::Control)["settings"].clone());
    for name in ["format", "policy", "previous", "shadow", "drains", "frozen"] {
        assert_eq!(ours[name], theirs[name], "{name}");
    }
    target.output("policy download zones stored.wasm");
    let component = fs::read(target.path("stored.wasm")).unwrap();
    assert!(component == fs::read(format!("{RELEASE}/policy.wasm")).unwrap());
}

#[test]
fn a_fleet_moves_from_sqlite_to_dynamodb_and_back() {
    moves_a_fleet_there_and_back(&Site::sqlite(), &Site::dynamodb());
}

#[test]
fn the_first_releases_store_is_copied_whole() {
    let (source, target) = (Site::sqlite(), Site::sqlite());
    fs::copy(format!("{RELEASE}/store.sqlite"), source.path(SQLITE_FILE)).unwrap();
    expect(&mut copy(&source, &target, ""), 0, &[]);
    assert_alike(&source, &target);
    assert_eq!(rows(&target, Kind::Control)["floor"], rows(&source, Kind::Control)["floor"]);
    assert_eq!(rows(&target, Kind::Leases)["removed"]["deleted"], true);
    assert!(rows(&target, Kind::Members).is_empty());
    assert_eq!(rows(&target, Kind::Pools)["lock"]["queue"], json!([]));
    assert_eq!(rows(&target, Kind::Permits)["lock/0"]["holder"], Value::Null);

    let _worker = work(&target, &["east-1", "child"]);
    let checkpoint = &rows(&target, Kind::Leases)["east-1"]["checkpoint"];
    assert!(checkpoint.as_str().unwrap().starts_with("within east-1+"), "{checkpoint}");
}

#[test]
fn a_dry_run_creates_and_writes_nothing() {
    let (source, target) = (Site::sqlite(), Site::sqlite());
    source.output("lease add red");
    expect(&mut copy(&source, &target, "--dry-run"), 0, &["does not exist yet", "red", "create"]);
    assert!(!target.path(SQLITE_FILE).exists());

    target.output("lease add blue");
    let before = all_rows(&target);
    let report = expect(&mut copy(&source, &target, "--dry-run --json"), 0, &[]);
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        report["rows"][0],
        json!({ "collection": "leases", "key": "red", "action": "create" })
    );
    assert_eq!(report["history_pages"], 1);
    assert_eq!(all_rows(&target), before);
}

#[test]
fn an_application_can_be_copied_under_another_name_in_its_own_store() {
    let site = Site::sqlite();
    site.output("lease add red");
    site.output("lease add blue --app other");
    expect(&mut copy(&site, &site, "--to-app new"), 0, &[]);
    let listed = site.output("lease list --app new");
    assert!(listed.contains("red") && !listed.contains("blue"), "{listed}");
}

#[test]
fn a_copy_leaves_its_target_closed_to_old_workers_only_if_a_label_is_required() {
    let format = |site: &Site| rows(site, Kind::Control)["settings"]["format"].clone();
    let (source, target) = (Site::sqlite(), Site::sqlite());
    source.output("lease add red");
    target.output("lease add blue");
    // The target keeps its own settings, and loses only the mark of an incomplete copy.
    for (change, expected) in [("requirements set zone --yes", 2), ("freeze", 1)] {
        target.output("requirements clear --yes");
        target.output(change);
        let mark = json!({ "format": 1_000_000, "copying": "elsewhere" });
        put(&target, Kind::Control, "settings", mark);
        expect(&mut copy(&source, &target, ""), 0, &[]);
        assert_eq!(format(&target), expected);
    }
    let fresh = Site::sqlite();
    source.output("requirements set zone --yes");
    expect(&mut copy(&source, &fresh, ""), 0, &[]);
    assert_eq!(format(&fresh), 2);
}
