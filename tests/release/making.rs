//! Giving a fleet a short life that leaves every kind of row, and keeping that as a fixture.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use leasehold::store::Kind;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::items::{self, Stored, rows_in};
use super::opening::{assert_shows, show};
use super::{ITEMS, NODES, POLICY, SHOWN, SQL, SQLITE, fixture_of, nodes, other_apps, sql};
use crate::simulation::snapshot::KINDS;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, SQLITE_FILE, Site};
use crate::support::wait::wait_until;

/// Each with the fields of its JSON that depend on the rows alone, and not on the time.
const VIEWS: [(&str, &str); 7] = [
    ("status", "policy name digest frozen drains worker"),
    ("lease list", "key token checkpoint checkpoint_at_ms taken_at_ms pin parents labels zone"),
    ("worker list", "name id capacity max_leases labels zone"),
    ("pool list", "name size holders id token waiters taken_at_ms joined_at_ms unreadable"),
    ("policy show zones", "name digest revision bytes uploaded_at_ms version summary"),
    ("policy history", "name digest settings metric at_ms rollback"),
    ("history --limit 1000", "at_ms kind by reason worker_id count items subject old new"),
];

const WORK: &str = r#"
    [ "$LEASEHOLD_KEY" = finished ] && exec "$0" finish
    "$0" load 5; "$0" checkpoint "within $LEASEHOLD_KEY"; exec sleep 600"#;

/// With `LEASEHOLD_TEST_SAVE_FIXTURE` set, this also writes the fixture of this version.
#[test]
fn a_fleet_leaves_every_kind_of_row_and_the_manual_names_all_that_they_hold() {
    let (site, fixture) = (Site::sqlite(), fixture_of(env!("CARGO_PKG_VERSION")));
    fs::copy(fixture.join(POLICY), site.path(POLICY)).unwrap();
    other_apps::live_and_crash(&site);
    let tokens = live_and_crash(&site);
    lead_a_kcl_fleet(&site);

    let rows = rows(&site);
    assert!(KINDS.iter().all(|&kind| rows.iter().any(|row| row.kind == kind)));
    assert_documented(&rows);
    let views = (VIEWS.into_iter().chain(other_apps::VIEWS))
        .map(|(command, fields)| (command, only(fields, &show(&site, command))));
    let shown = json!({ "views": BTreeMap::from_iter(views), "tokens": tokens });
    assert_shows(&site, &shown);

    let items = items::dump(&rows);
    if std::env::var_os("LEASEHOLD_TEST_SAVE_FIXTURE").is_some() {
        fs::write(fixture.join(SHOWN), format!("{shown:#}\n")).unwrap();
        fs::write(fixture.join(ITEMS), items).unwrap();
        fs::write(fixture.join(SQL), sql::dump(&rows)).unwrap();
        fs::write(fixture.join(NODES), nodes::dump(&rows)).unwrap();
        save_as_one_file(&site.path(SQLITE_FILE), &fixture.join(SQLITE));
    }
}

/// Returns the last token of each lease and permit that was ever held.
fn live_and_crash(site: &Site) -> BTreeMap<String, u64> {
    let operate = |commands: &[&str]| commands.iter().for_each(|it| drop(site.output(it)));
    let worker = |flags: &str| {
        let mut command = site.leasehold(&format!("run {flags} -- sh -c"));
        Process::start(command.args([WORK, LEASEHOLD]))
    };
    let await_attribute = |kind, key, name| await_row_with(site, ("default", kind, key), name);
    operate(&[
        "lease add east-1 east-2 east-3 paused removed forgotten finished --label zone=east",
        "lease add pinned --label zone=east",
        "lease add child --parent finished --label zone=east",
        "lease add waiting --parent paused",
        "lease pin pinned west --yes",
        r#"policy activate utilization-aware --settings '{"metric": "load"}'"#,
        "policy upload zones policy.wasm",
        "policy activate zones",
        "policy shadow utilization-aware",
    ]);
    let east = worker("--name east --label zone=east --capacity 1.5");
    let west = worker("--name west --label zone=west --max-leases 20");
    for key in ["east-1", "east-2", "east-3", "paused", "removed", "forgotten", "pinned", "child"] {
        await_attribute(Kind::Leases, key, "checkpoint");
    }
    let mut tokens = tokens_in(site);
    operate(&["lease remove forgotten --yes", "lease pause paused", "lease move east-3 west"]);

    let claim = |name: &str| {
        let arguments = format!("permit --pool lock --size 1 --name {name} -- sleep 600");
        Process::start(&mut site.leasehold(&arguments))
    };
    let holder = claim("holder");
    await_attribute(Kind::Permits, "lock/0", "holder");
    let waiter = claim("waiter");
    wait_until("it queues", || show(site, "pool show lock")["waiters"][0]["name"] == "waiter");
    await_attribute(Kind::Control, "floor", "version");
    await_attribute(Kind::History, "counts", "balance");

    let mut leaver = worker("--name leaver");
    leaver.printed_after("joined the fleet");
    operate(&["worker drain leaver --yes", "freeze"]);
    leaver.signal(Signal::TERM);
    assert_eq!(leaver.exit_code(), Some(0));

    [waiter, holder, east, west].iter().for_each(Process::kill_with_its_watchdog);
    operate(&["lease remove removed --yes"]);
    tokens.extend(tokens_in(site));
    tokens
}

/// That leaves a row of its own, under another application.
fn lead_a_kcl_fleet(site: &Site) {
    let aws = Site::dynamodb();
    let mut command = aws.leasehold("run --kcl-table java --kcl-leader-mode --name one -- true");
    let store = format!("sqlite:{}", site.path(SQLITE_FILE).display());
    let _leader =
        Process::start(command.env("LEASEHOLD_STORE", store).env("LEASEHOLD_APP", "java"));
    wait_until("it posts a bulletin", || rows(site).iter().any(|row| row.key == "kcl-leader"));
}

pub fn await_row_with(site: &Site, (app, kind, key): (&str, Kind, &str), attribute: &str) {
    wait_until(&format!("{kind:?} {key:?} of {app} has {attribute}"), || {
        let is_it = |row: &Stored| (&*row.app, row.kind, &*row.key) == (app, kind, key);
        rows(site).iter().any(|row| is_it(row) && !row.attributes[attribute].is_null())
    });
}

fn rows(site: &Site) -> Vec<Stored> {
    rows_in(&site.path(SQLITE_FILE))
}

fn tokens_in(site: &Site) -> BTreeMap<String, u64> {
    let held = rows(site).into_iter().filter(|it| matches!(it.kind, Kind::Leases | Kind::Permits));
    held.filter_map(|row| Some((row.key, row.attributes["token"].as_u64()?))).collect()
}

fn assert_documented(rows: &[Stored]) {
    let manual = include_str!("../../docs/format.md");
    for row in rows {
        let heading = format!("\n## `{:?}`\n", row.kind).to_lowercase();
        let section = manual.split_once(&heading).expect(&heading).1.split("\n## ").next().unwrap();
        // These have a lease's attributes, and the manual says so.
        let is_like_a_lease = row.kind == Kind::Permits || row.key == "leader";
        let text = if is_like_a_lease { manual } else { section };
        let own_key = (row.kind == Kind::Control).then_some(&row.key);
        for name in row.attributes.as_object().unwrap().keys().chain(own_key) {
            assert!(text.contains(&format!("`{name}`")), "{heading} lacks `{name}`");
        }
    }
}

fn only(fields: &str, value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| only(fields, item)).collect(),
        Value::Object(all) => (all.iter())
            .filter(|(name, _)| fields.split(' ').any(|field| field == *name))
            .map(|(name, value)| (name.clone(), only(fields, value)))
            .collect(),
        plain => plain.clone(),
    }
}

/// The last connection to close folds the write-ahead log into the file.
fn save_as_one_file(store: &Path, to: &Path) {
    rusqlite::Connection::open(store).unwrap().execute_batch("VACUUM").unwrap();
    fs::copy(store, to).unwrap();
}
