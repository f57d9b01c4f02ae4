//! The life cycle, through the library.

use leasehold::info::PolicyState;
use leasehold::store::{Change, Collection, Condition, Kind};
use leasehold::unstable::backend_of;
use leasehold::{Admin, Error, NewLease, Store};
use serde_json::json;

use super::rig::{Fleet, assert_says, eventually, hoarder, quitter};
use crate::support::component::{policy_that, provocation};

#[tokio::test]
async fn an_activation_does_what_its_preview_said_and_a_rollback_undoes_it() {
    let fleet = Fleet::start(Store::memory()).await;
    let (admin, before) = (fleet.admin(), fleet.holdings());
    admin.upload_policy("hoarder", hoarder()).await.unwrap();

    let preview = admin.preview_policy("hoarder", Some(provocation())).await.unwrap();
    assert_eq!(preview.moves.len(), 8);
    assert!(preview.moves.iter().all(|step| step.reason == "on a whim"));
    assert_eq!((preview.before.count_ratio, preview.after.count_ratio), (Some(1.0), Some(3.0)));

    admin.activate_policy("hoarder", Some(provocation())).await.unwrap();
    fleet.until_counts_are(&[0, 0, 12]).await;
    for (key, after) in fleet.holdings() {
        match preview.moves.iter().find(|step| *step.key == *key) {
            Some(step) => {
                assert_eq!(step.from.as_deref(), Some(&*before[&key].0));
                assert_eq!(step.to.as_deref(), Some(&*after.0));
            }
            None => assert_eq!(after, before[&key]),
        }
    }

    assert_eq!(&*admin.rollback_policy().await.unwrap().name, "count-based");
    fleet.until_counts_are(&[4, 4, 4]).await;
    let history = admin.policy_history().await.unwrap();
    let history: Vec<_> = history.iter().map(|it| (&*it.policy.name, it.rollback)).collect();
    assert_eq!(history, [("count-based", true), ("hoarder", false)]);
}

#[tokio::test]
async fn neither_a_preview_nor_a_shadow_moves_a_lease() {
    let fleet = Fleet::start(Store::memory()).await;
    let (admin, before) = (fleet.admin(), fleet.holdings());
    admin.upload_policy("hoarder", hoarder()).await.unwrap();
    admin.upload_policy("quitter", quitter()).await.unwrap();
    let preview = admin.preview_policy("hoarder", Some(provocation())).await.unwrap();

    admin.shadow_policy("hoarder", Some(provocation())).await.unwrap();
    let status = fleet.until_policy(|it| it.shadow.as_ref().is_some_and(|it| it.calls > 0)).await;
    assert_eq!(status.shadow.unwrap().plans[0].moves, preview.moves);

    admin.shadow_policy("quitter", Some(provocation())).await.unwrap();
    let status =
        fleet.until_policy(|it| it.shadow.as_ref().is_some_and(|it| it.failures > 0)).await;
    assert_says(status.shadow.unwrap().error.unwrap(), "trapped");
    assert_eq!((&*status.active.name, status.state), ("count-based", PolicyState::Healthy));

    admin.stop_shadowing().await.unwrap();
    assert_eq!(admin.status().await.unwrap().policy.shadow, None);
    assert_eq!(admin.policy_history().await.unwrap(), []);
    assert_eq!(fleet.holdings(), before);
}

#[tokio::test]
async fn a_new_leader_runs_the_activated_digest_and_not_a_later_upload() {
    let mut fleet = Fleet::start(Store::memory()).await;
    let activated = fleet.provoke("mine", hoarder()).await;
    fleet.admin().upload_policy("mine", quitter()).await.unwrap();

    fleet.crash_the_leader().await;
    fleet.until_counts_are(&[0, 12]).await;
    fleet.admin().add_keys(["late-1", "late-2"]).await.unwrap();

    // The fallback would have given these to the idle worker.
    fleet.until_counts_are(&[0, 14]).await;
    assert_eq!(fleet.admin().status().await.unwrap().policy.active, activated);
}

#[tokio::test]
async fn a_policy_that_keeps_failing_is_set_aside_with_its_error_and_last_lines() {
    let mut fleet = Fleet::start(Store::memory()).await;
    fleet.provoke("quitter", quitter()).await;

    let status = fleet.until_set_aside().await;
    assert_says(status.error.unwrap(), "it panicked or trapped");
    assert_eq!(status.log, ["on a whim"]);

    fleet.join("d", |worker| worker).await;
    fleet.until_counts_are(&[3, 3, 3, 3]).await;
}

#[tokio::test]
async fn a_damaged_component_stops_neither_a_start_nor_a_rollback() {
    let store = Store::memory();
    let admin = Admin::open(store.clone()).await.unwrap();
    let digest = admin.upload_policy("hoarder", hoarder()).await.unwrap().digest.to_string();
    admin.activate_policy("hoarder", Some(provocation())).await.unwrap();
    let blobs = Collection { app: "default".into(), kind: Kind::Blobs };
    let damage = Change::default().set("data", "rubbish");
    backend_of(&store).write(&blobs, &digest, &Condition::present(), &damage).await.unwrap();

    let fleet = Fleet::start(store).await;
    assert_says(fleet.until_set_aside().await.error.unwrap(), "missing or damaged");
    assert_says(admin.download_policy("hoarder").await.unwrap_err(), "upload it again");

    admin.rollback_policy().await.unwrap();
    let status = fleet.until_policy(|it| &*it.active.name == "count-based").await;
    assert_eq!(status.state, PolicyState::Healthy);

    admin.upload_policy("hoarder", hoarder()).await.unwrap();
    admin.rollback_policy().await.unwrap();
    fleet.until_counts_are(&[0, 0, 12]).await;
}

#[tokio::test]
async fn only_runnable_leases_count_against_a_cap() {
    let mut fleet = Fleet::without_workers(Store::memory());
    for name in ["a", "b", "c", "d"] {
        fleet.join(name, |worker| worker.max_leases(2)).await;
    }
    let admin = fleet.admin();
    admin.add_keys((0..8).map(|index| format!("done-{index}"))).await.unwrap();
    eventually(async || {
        let leases = admin.status().await.unwrap().leases;
        (leases.finished == 8).then_some(()).ok_or(format!("{leases:?}"))
    })
    .await;
    for index in 0..8 {
        let [done, runs, waits] = ["done", "runs", "waits"].map(|it| format!("{it}-{index}"));
        admin.add_lease(NewLease::new(&runs).parent(done)).await.unwrap();
        admin.add_lease(NewLease::new(waits).parent(runs)).await.unwrap();
    }

    fleet.until_counts_are(&[2, 2, 2, 2]).await;
    assert!(fleet.holdings().keys().all(|key| key.starts_with("runs")));
    let leases = admin.status().await.unwrap().leases;
    assert_eq!((leases.held, leases.finished, leases.waiting), (8, 8, 8));
}

#[tokio::test]
async fn a_name_means_its_latest_upload_and_a_digest_any_other() {
    let admin = Admin::open(Store::memory()).await.unwrap();
    let first = admin.upload_policy("mine", hoarder()).await.unwrap();
    let second = admin.upload_policy("mine", quitter()).await.unwrap();

    assert_eq!(admin.policy("mine").await.unwrap(), second);
    let by_digest = format!("mine@{}", first.digest.short());
    assert_eq!(admin.download_policy(&by_digest).await.unwrap(), hoarder());
    assert_says(admin.policy("mine@").await.unwrap_err(), "give more digits");
    assert_says(admin.policy("yours").await.unwrap_err(), "count-based, mine, utilization-aware");

    admin.upload_policy("mine", hoarder()).await.unwrap();
    assert_eq!(admin.policy("mine").await.unwrap().digest, first.digest);
    assert_eq!(admin.remove_policy("mine").await.unwrap().len(), 2);
    assert!(matches!(admin.policy("mine").await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn a_version_that_is_in_use_or_built_in_cannot_be_removed() {
    let admin = Admin::open(Store::memory()).await.unwrap();
    for name in ["old", "new", "next"] {
        admin.upload_policy(name, policy_that("")).await.unwrap();
    }
    admin.activate_policy("old", None).await.unwrap();
    admin.activate_policy("new", None).await.unwrap();
    admin.shadow_policy("next", None).await.unwrap();

    for (name, why) in [
        ("new", "is active"),
        ("old", "a rollback would return to"),
        ("next", "is the shadow"),
        ("count-based", "is built in"),
    ] {
        assert_says(admin.remove_policy(name).await.unwrap_err(), why);
    }
    assert_says(admin.upload_policy("count-based", hoarder()).await.unwrap_err(), "stock policy");

    admin.activate_policy("next", None).await.unwrap();
    admin.remove_policy("old").await.unwrap();
    assert_eq!(admin.download_policy("new").await.unwrap(), policy_that(""));
}

#[tokio::test]
async fn refused_settings_say_why_and_activate_nothing() {
    let admin = Admin::open(Store::memory()).await.unwrap();
    for (settings, why) in [
        (json!({"threshold": 5}), "`threshold` must be above 0 and below 1"),
        (json!({"treshold": 0.1}), "unknown setting `treshold`"),
        (json!([]), "must be a JSON object"),
        (json!({"metric": "x".repeat(5_000)}), "at most 4096 bytes"),
    ] {
        let refusal = admin.activate_policy("utilization-aware", Some(settings)).await;
        assert_says(refusal.unwrap_err(), why);
    }
    assert_says(admin.rollback_policy().await.unwrap_err(), "no other policy has been active");
}
