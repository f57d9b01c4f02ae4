//! Which side's row a copy keeps, when both have one or have had one.

use leasehold::store::Kind;
use serde_json::{Value, json};

use super::FUTURE;
use super::rig::{copy, expect, hold, put, remove_and_collect, rows};
use crate::support::site::Site;

/// Two stores, of which the second has just been copied from the first. Each key is at `1`.
fn copied(keys: &str) -> (Site, Site) {
    let (old, new) = (Site::sqlite(), Site::sqlite());
    old.output(&format!("lease add {keys}"));
    keys.split(' ').for_each(|key| hold(&old, key, "1"));
    expect(&mut copy(&old, &new, ""), 0, &[]);
    (old, new)
}

/// Copies, and checks the exit status and each lease's action, as `KEY:ACTION`.
#[track_caller]
fn assert_copies(source: &Site, target: &Site, code: i32, expected: &str) {
    let report = expect(&mut copy(source, target, "--json"), code, &[]);
    let report: Value = serde_json::from_str(&report).unwrap();
    let leases =
        report["rows"].as_array().unwrap().iter().filter(|it| it["collection"] == "leases");
    let mut actions = Vec::from_iter(leases.map(|it| format!("{}:{}", it["key"], it["action"])));
    actions.sort();
    assert_eq!(actions.join(" ").replace('"', ""), expected);
}

/// Each key that is not removed, as `KEY:CHECKPOINT`.
fn checkpoints(site: &Site) -> String {
    let leases = rows(site, Kind::Leases).into_iter().filter(|(_, row)| row["deleted"] != true);
    let text =
        |(key, row): (_, Value)| format!("{key}:{}", row["checkpoint"].as_str().unwrap_or("-"));
    Vec::from_iter(leases.map(text)).join(" ")
}

fn token(site: &Site, key: &str) -> u64 {
    rows(site, Kind::Leases)[key]["token"].as_u64().unwrap()
}

fn rewind(site: &Site, key: &str, checkpoint: &str) {
    site.output(&format!("lease pause {key}"));
    site.output(&format!("lease rewind {key} {checkpoint} --yes"));
    site.output(&format!("lease resume {key}"));
}

#[test]
fn the_row_that_has_gone_on_is_kept_in_either_direction() {
    let (old, new) = copied("a b c");
    hold(&old, "a", "2");
    hold(&new, "b", "2");
    assert_copies(&old, &new, 0, "a:update b:ahead c:same");
    assert_eq!(checkpoints(&new), "a:2 b:2 c:1");
    hold(&new, "a", "3");
    hold(&old, "c", "2");
    assert_copies(&new, &old, 0, "a:update b:update c:ahead");
    assert_eq!(checkpoints(&old), "a:3 b:2 c:2");
    assert_copies(&old, &new, 0, "a:same b:same c:update");
}

#[test]
fn a_key_that_both_fleets_ran_keeps_the_targets_checkpoint_under_the_higher_token() {
    let (old, new) = copied("a");
    hold(&new, "a", "theirs");
    hold(&old, "a", "2");
    hold(&old, "a", "ours");
    for _ in 0..2 {
        expect(&mut copy(&old, &new, ""), 1, &[r#""a" of leases: it has changed in both"#]);
        assert_eq!(checkpoints(&new), "a:theirs");
        assert_eq!(token(&new, "a"), token(&old, "a"));
    }
    rewind(&new, "a", "ours");
    assert_copies(&old, &new, 0, "a:update");
    assert_copies(&old, &new, 0, "a:same");
}

#[test]
fn two_copies_of_one_store_are_told_apart() {
    let ((old, left), right) = (copied("a"), Site::sqlite());
    assert_copies(&old, &right, 0, "a:create");
    hold(&left, "a", "left");
    assert_copies(&left, &old, 0, "a:update");
    hold(&right, "a", "2");
    hold(&right, "a", "right");
    assert_copies(&right, &old, 1, "a:conflict");
    assert_eq!(checkpoints(&old), "a:left");
}

#[test]
fn a_rewind_is_neither_undone_nor_copied_over_a_checkpoint() {
    let (old, new) = copied("a b c d");
    rewind(&old, "a", "0");
    rewind(&new, "b", "0");
    rewind(&old, "c", "--clear");
    put(&old, Kind::Leases, "c", json!({ "taken_at_ms": 5_000 }));
    old.output("lease label d zone=east");
    assert_copies(&old, &new, 1, "a:conflict b:ahead c:conflict d:update");
    assert_eq!(checkpoints(&new), "a:1 b:0 c:1 d:1");
    // What the fleet has done since a rewind is progress.
    hold(&old, "a", "2");
    assert_copies(&old, &new, 1, "a:update b:ahead c:conflict d:same");
}

#[test]
fn a_finished_lease_is_not_opened_again() {
    let (old, new) = (Site::sqlite(), Site::sqlite());
    old.output("lease add a");
    hold(&old, "a", "1");
    put(&old, Kind::Leases, "a", json!({ "finished": true }));
    assert_copies(&old, &new, 0, "a:create");
    rewind(&old, "a", "1");
    assert_copies(&old, &new, 1, "a:conflict");
    assert_eq!(rows(&new, Kind::Leases)["a"]["finished"], true);
}

#[test]
fn a_key_that_the_target_has_removed_does_not_come_back() {
    let (old, new) = copied("collected ran removed");
    new.output("lease remove removed --yes");
    remove_and_collect(&new, "collected");
    remove_and_collect(&new, "ran");
    hold(&old, "ran", "2");
    old.output("lease add added");
    old.output("lease add child --parent ran");
    old.output("lease add grandchild --parent child");
    let others = "child:conflict collected:ahead grandchild:conflict ran:conflict removed:ahead";
    assert_copies(&old, &new, 1, &format!("added:create {others}"));
    assert_copies(&old, &new, 1, &format!("added:same {others}"));
    assert_eq!(checkpoints(&new), "added:-");
    let floor = rows(&new, Kind::Control)["floor"]["version"].as_u64().unwrap();
    assert!(floor >= token(&old, "ran"));
}

#[test]
fn a_removal_in_the_source_is_copied_unless_the_target_has_gone_on() {
    let (old, new) = copied("again collected ran removed");
    new.output("lease remove again removed --yes");
    new.output("lease add again");
    ["2", "3"].into_iter().for_each(|checkpoint| hold(&new, "collected", checkpoint));
    remove_and_collect(&new, "collected");
    remove_and_collect(&new, "ran");
    hold(&old, "ran", "2");
    old.output("lease add own");
    assert_copies(&new, &old, 1, "again:conflict collected:remove ran:conflict removed:remove");
    assert_eq!(checkpoints(&old), "again:1 own:- ran:2");
}

#[test]
fn a_key_that_its_first_store_has_collected_is_reported_in_either_direction() {
    let (old, new) = copied("a b");
    remove_and_collect(&old, "a");
    assert_copies(&old, &new, 1, "a:conflict b:same");
    assert_copies(&new, &old, 1, "a:conflict b:same");
    assert_eq!([checkpoints(&old), checkpoints(&new)], ["b:1", "a:1 b:1"]);
}

#[test]
fn an_unrelated_key_is_replaced_only_if_it_has_nothing_to_lose() {
    let (old, new) = (Site::sqlite(), Site::sqlite());
    old.output("lease add forgotten unused used");
    new.output("lease add forgotten own unused used");
    ["forgotten", "unused", "used"].into_iter().for_each(|key| hold(&old, key, "ours"));
    hold(&new, "used", "theirs");
    for key in ["forgotten", "unused"] {
        put(&new, Kind::Leases, key, json!({ "token": FUTURE, "version": FUTURE }));
    }
    remove_and_collect(&new, "forgotten");
    assert_copies(&old, &new, 1, "forgotten:create unused:update used:conflict");
    assert_eq!(checkpoints(&new), "forgotten:ours own:- unused:ours used:theirs");
    assert!(token(&new, "forgotten") >= FUTURE && token(&new, "unused") >= FUTURE);

    new.output("lease remove used --yes");
    hold(&old, "unused", "later");
    assert_copies(&old, &new, 0, "forgotten:same unused:update used:update");
}

#[test]
fn settings_and_sizes_that_were_changed_in_the_target_stay() {
    let (old, new) = copied("a");
    old.output("permit --pool lock --size 1 -- true");
    expect(&mut copy(&old, &new, ""), 0, &[]);
    new.output("freeze");
    new.output("pool resize lock 2");
    expect(&mut copy(&old, &new, ""), 0, &["is ahead"]);
    old.output("worker drain west --yes");
    old.output("pool resize lock 3");
    expect(&mut copy(&old, &new, ""), 1, &[r#""settings" of control"#, r#""lock" of pools"#]);
    assert_eq!(new.status()["frozen"], true);
    assert_eq!(rows(&new, Kind::Pools)["lock"]["size"], 2);
}

#[test]
fn tokens_rise_above_those_of_successors_and_of_collected_permits() {
    const FAR: u64 = 1 << 50;
    let (old, new) = (Site::sqlite(), Site::sqlite());
    old.output("permit --pool lock --size 1 -- true");
    let reserved = json!({ "next_holder": "00000000000000aa", "next_token": FAR, "version": FAR });
    put(&old, Kind::Permits, "lock/0", reserved);
    put(&old, Kind::Permits, "floor", json!({ "version": FAR - 100 }));
    put(&old, Kind::Permits, "lock/00000000000000bb/1", json!({ "after": 0 }));
    expect(&mut copy(&old, &new, ""), 0, &[]);

    assert!(rows(&new, Kind::Permits).keys().eq(["floor", "lock/0"]));
    assert_eq!(rows(&new, Kind::Permits)["lock/0"]["token"], FAR);
    let token =
        |pool| new.output(&format!("permit --pool {pool} --size 1 -- printenv LEASEHOLD_TOKEN"));
    assert_eq!([token("lock"), token("other")], [FAR + 1, FAR - 99].map(|it| format!("{it}\n")));
}

#[test]
fn an_unreadable_row_is_reported_and_still_holds_up_its_children() {
    let (old, new) = (Site::sqlite(), Site::sqlite());
    old.output("lease add damaged newer spoilt");
    old.output("lease add child --parent damaged");
    put(&old, Kind::Leases, "damaged", json!({ "version": "many" }));
    put(&old, Kind::Leases, "newer", json!({ "format": 3 }));
    put(&new, Kind::Leases, "spoilt", json!({ "by": "hand" }));
    put(&old, Kind::Pools, "pool", json!({ "format": 3 }));
    put(&old, Kind::Policies, &format!("policy@{}", "0".repeat(64)), json!({ "by": "hand" }));
    put(&old, Kind::History, "fleet/1", json!({ "by": "hand" }));
    put(&old, Kind::Control, "novel", json!({ "by": "hand" }));
    let named = [
        r#""damaged" of leases"#,
        r#""newer" of leases: the source's row cannot be read (it is in format 3"#,
        r#""spoilt" of leases: the target's row"#,
        r#""pool" of pools"#,
        r#"00" of policies"#,
        r#"00" of blobs"#,
        r#""fleet/1" of history"#,
        r#""novel" of control"#,
    ];
    expect(&mut copy(&old, &new, ""), 1, &named);
    let (ours, theirs) = (rows(&old, Kind::Leases), rows(&new, Kind::Leases));
    assert_eq!([&theirs["damaged"], &theirs["newer"]], [&ours["damaged"], &ours["newer"]]);
    assert_eq!(theirs["spoilt"], json!({ "by": "hand" }));
    assert!(new.output("lease list --state waiting").contains("child"));
}
