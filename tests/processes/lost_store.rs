//! An SQLite store that is deleted, replaced or emptied under running workers.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::http::Http;
use crate::support::journal::OBEDIENT;
use crate::support::process::Process;
use crate::support::site::{SQLITE_FILE, Site};
use crate::support::wait::wait_until;

/// Afterwards an old worker and a new one must share the keys, which takes one store.
fn a_newcomer_joins_the_same_fleet_after(damage: impl FnOnce(&Site)) {
    let site = Site::sqlite();
    let journal = site.journal();
    let _old = Process::start(&mut site.worker("old", 2, OBEDIENT));
    journal.await_even(2, &["old"]);

    damage(&site);
    let _new = Process::start(&mut site.worker("new", 2, OBEDIENT));

    journal.await_even(2, &["old", "new"]);
    wait_until("the store shows both", || {
        let status = site.status();
        status["workers"] == 2 && status["leases"]["held"] == 2
    });
    assert_eq!(journal.stale_starts(), []);
}

fn delete(site: &Site, suffixes: &[&str]) {
    suffixes
        .iter()
        .for_each(|it| fs::remove_file(site.path(&format!("{SQLITE_FILE}{it}"))).unwrap());
}

#[test]
fn all_the_files_are_deleted() {
    a_newcomer_joins_the_same_fleet_after(|site| delete(site, &["", "-wal", "-shm"]));
}

#[test]
fn some_of_the_files_are_deleted() {
    for suffixes in [&[""][..], &["-wal"], &["-shm"], &["-wal", "-shm"]] {
        a_newcomer_joins_the_same_fleet_after(|site| delete(site, suffixes));
    }
}

#[test]
fn the_file_is_cut_to_nothing() {
    a_newcomer_joins_the_same_fleet_after(|site| fs::write(site.path(SQLITE_FILE), "").unwrap());
}

#[test]
fn the_file_is_replaced_by_another_store() {
    a_newcomer_joins_the_same_fleet_after(|site| {
        site.output("lease add shard-0 --store sqlite:other.db");
        fs::rename(site.path("other.db"), site.path(SQLITE_FILE)).unwrap();
    });
}

#[test]
fn shards_come_back_when_the_store_is_emptied_but_not_when_an_operator_removes_them() {
    let site = Site::sqlite();
    let journal = site.journal();
    let _worker = Process::start(&mut site.worker("a", 2, OBEDIENT));
    journal.await_even(2, &["a"]);
    let rows = |sql| site.lock_sqlite().query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();

    site.output("lease remove shard-1 --yes");
    wait_until("its row is collected", || {
        rows("SELECT count(*) FROM leasehold_rows WHERE collection = 'default#leases'") == 1
    });
    let beats = || rows("SELECT max(attributes ->> 'beats') FROM leasehold_rows");
    let collected = beats();
    wait_until("the worker has checked on its keys", || beats() > collected + 25);
    let before = journal.await_even(1, &["a"]);

    site.lock_sqlite().execute_batch("DELETE FROM leasehold_rows; COMMIT").unwrap();

    wait_until("both run afresh", || {
        let running = journal.running();
        running.len() == 2 && running["shard-0"] != before["shard-0"]
    });
    journal.assert_one_holder_and_rising_tokens();
}

/// A server makes no call until it is asked something, so it notices nothing until then.
fn idle_server(site: &Site) -> (Process, Http) {
    let (server, api) = site.serve();
    add(&api, "old");
    (server, api)
}

fn add(api: &Http, key: &str) {
    assert_eq!(api.post("/api/v1/leases", &json!({ "keys": [key] })).json()["added"], 1);
}

fn keys(site: &Site) -> Vec<String> {
    let leases: Vec<Value> = serde_json::from_str(&site.output("lease list --json")).unwrap();
    leases.iter().map(|lease| lease["key"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_newcomer_does_not_share_the_wal_of_a_deleted_database() {
    let site = Site::sqlite();
    let (_server, api) = idle_server(&site);
    let index = || fs::metadata(site.path(&format!("{SQLITE_FILE}-shm"))).unwrap().ino();
    let old_index = index();

    delete(&site, &[""]);
    let (_newcomer, its_api) = site.serve();
    assert_ne!(index(), old_index);

    add(&its_api, "new");
    add(&api, "later");
    assert_eq!(keys(&site), ["later", "new"]);
}

#[test]
fn a_deleted_wal_is_not_written_over_a_database_that_has_moved_on() {
    let site = Site::sqlite();
    site.output("lease add first");
    let (_server, api) = idle_server(&site);

    delete(&site, &["-wal", "-shm"]);
    site.output("lease add new");
    site.lock_sqlite().execute_batch("COMMIT; PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    add(&api, "later");

    assert_eq!(keys(&site), ["first", "later", "new"]);
}

#[test]
fn a_second_process_does_not_move_commits_into_a_database_that_was_replaced() {
    let site = Site::sqlite();
    let (_server, api) = idle_server(&site);
    let (_second, second_api) = site.serve();
    site.output("lease add other --store sqlite:other.db");

    fs::rename(site.path("other.db"), site.path(SQLITE_FILE)).unwrap();
    add(&api, "new");
    add(&second_api, "later");

    assert_eq!(keys(&site), ["later", "new", "other"]);
}
