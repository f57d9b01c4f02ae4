//! Real components that misbehave, each in charge of a running fleet.

use std::collections::BTreeSet;

use leasehold::Store;
use leasehold::info::PolicyState;

use super::rig::{Fleet, LEASES, assert_says, eventually};
use crate::support::component::{policy_that, provocation};

/// A policy that imports WASI and, once provoked, calls this function of `wasi.wat`.
fn wasi_policy(probe: &str) -> Vec<u8> {
    let code = "(core module $code";
    let text = include_str!("../support/policy.wat")
        .replace(code, &format!("{}{code}", include_str!("wasi.wat")))
        .replace(r#""log" (func $log))"#, &format!(r#""log" (func $probe "{probe}"))"#))
        .replace(";; MISDEED", "(call $log (i32.const 0) (i32.const 0))");
    wat::parse_str(text).unwrap()
}

/// A worker that misses its beats rejoins under another id.
async fn member_ids(fleet: &Fleet) -> BTreeSet<String> {
    fleet.admin().workers().await.unwrap().into_iter().map(|worker| worker.id).collect()
}

async fn survives_its_leader(mut fleet: Fleet, ids_before: BTreeSet<String>) {
    assert_eq!(member_ids(&fleet).await, ids_before);
    fleet.crash_the_leader().await;
    eventually(async || {
        let (held, member_ids) = (fleet.holdings(), member_ids(&fleet).await);
        (held.len() == LEASES && member_ids.len() == 2).then_some(()).ok_or(format!("{held:?}"))
    })
    .await;
    assert!(member_ids(&fleet).await.is_subset(&ids_before));
}

async fn is_cut_off(component: Vec<u8>, why: &str) {
    let fleet = Fleet::start(Store::memory()).await;
    let (holdings, member_ids) = (fleet.holdings(), member_ids(&fleet).await);
    fleet.provoke("rogue", component).await;
    assert_says(fleet.until_set_aside().await.error.unwrap(), why);
    assert_eq!(fleet.holdings(), holdings);
    survives_its_leader(fleet, member_ids).await;
}

async fn is_corrected(misdeed: &str, why: &str) {
    let fleet = Fleet::start(Store::memory()).await;
    let member_ids = member_ids(&fleet).await;
    fleet.provoke("rogue", policy_that(misdeed)).await;
    let status = fleet.until_policy(|policy| policy.dropped.contains_key(why)).await;
    assert_eq!(status.state, PolicyState::Healthy);
    survives_its_leader(fleet, member_ids).await;
}

// Most of a fleet's time goes in waiting for a failover, so each test runs several at once.

#[tokio::test]
async fn a_policy_that_runs_wild_is_cut_off_and_costs_no_lease() {
    let grow = "(loop $more (drop (memory.grow (i32.const 100))) (br $more))";
    let flood = "(loop $more (call $log (i32.const 22) (i32.const 9)) (br $more))";
    let huge_plan = "(global.set $moves (call $alloc (i32.const 120000000)))
                     (global.set $count (i32.const 10000000))";
    tokio::join!(
        is_cut_off(policy_that("(loop $ever (br $ever))"), "ran past its time limit of 2s"),
        is_cut_off(policy_that(flood), "ran past its time limit of 2s"),
        is_cut_off(policy_that(grow), "grew past its memory limit of 256 MiB"),
        is_cut_off(policy_that("(call $recurse)"), "its stack overflowed"),
        is_cut_off(policy_that("unreachable"), "it panicked or trapped"),
        is_cut_off(policy_that(huge_plan), "more than its limit of 4 MiB"),
        is_cut_off(wasi_policy("dial"), "a policy has no files and no network"),
        is_cut_off(wasi_policy("exit"), "it exited"),
    );
}

#[tokio::test]
async fn an_impossible_move_is_dropped_and_costs_no_lease() {
    let twice = "(call $add_move (i32.const 0) (i32.const 0))
                 (call $add_move (i32.const 0) (i32.const 1))";
    tokio::join!(
        is_corrected("(call $add_move (i32.const 0) (i32.const 99))", "there is no such worker"),
        is_corrected("(call $add_move (i32.const -1) (i32.const 0))", "there is no such lease"),
        is_corrected(twice, "the plan moves the lease twice"),
    );
}

async fn log_of(component: Vec<u8>) -> Vec<String> {
    let mut fleet = Fleet::without_workers(Store::memory());
    fleet.join("a", |worker| worker).await;
    fleet.admin().upload_policy("talker", component).await.unwrap();
    fleet.admin().preview_policy("talker", Some(provocation())).await.unwrap().log
}

#[tokio::test]
async fn a_flood_of_long_lines_is_cut_to_a_few_short_ones() {
    let log = log_of(policy_that(
        "(local.set $at (call $alloc (i32.const 400)))
         (memory.fill (local.get $at) (i32.const 120) (i32.const 400))
         (loop $more
           (call $log (local.get $at) (i32.const 400))
           (local.set $i (i32.add (local.get $i) (i32.const 1)))
           (br_if $more (i32.lt_u (local.get $i) (i32.const 1500))))",
    ))
    .await;
    assert_eq!(log[..19], vec!["x".repeat(300); 19]);
    assert_eq!(log[19..], ["(the log is cut off after 1000 lines)"]);
}

#[tokio::test]
async fn a_policy_that_imports_wasi_loads_and_finds_nothing_behind_it() {
    let seen = log_of(wasi_policy("look")).await;
    assert_eq!(seen, ["no variables", "no folders", "no date", "no clock", "no entropy"]);
}
