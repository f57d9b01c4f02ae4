//! Fleets with the real Kinesis Client Library in them.

pub mod fleet;

use leasehold::kcl::Mode;
use rustix::process::Signal;
use serde_json::json;

use self::fleet::{FAILOVER, Fleet, REPORT};
use super::command_line::leasehold;
use super::peer::{Kind, now_ms};
use super::rig::{find, until};
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::Site;

/// Java logs this at the start of each pass that it makes as leader.
const JAVA_LEADS: &str = "is a leader, performing assignment";

/// The first Java worker leads, if the fleet has a leader, and is spared.
async fn share_move_and_survive(version: &'static str) -> Fleet {
    let mut fleet = Fleet::new(version).await;
    fleet.start_java(&["java-1", "java-2"]).await;
    fleet.start_ours("ours").await;
    fleet.await_even(&["java-1", "java-2", "ours"]).await;

    fleet.kill("java-2");
    fleet.await_split("the shards of a dead Java worker run again", |_| true).await;
    until("a checkpoint comes from Java", async || {
        fleet.has_carried_a_checkpoint("java", "ours", 0)
    })
    .await;
    let died = now_ms();
    fleet.kill("ours");
    fleet.await_even(&["java-1"]).await;
    assert!(fleet.has_carried_a_checkpoint("ours", "java", died));
    fleet.assert_sound();
    fleet
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Java and KCL: tests/kcl/peer/setup.sh"]
async fn takers_of_both_kinds_share_the_shards_and_survive_each_other() {
    let fleet = share_move_and_survive("kcl2").await;
    assert!(!fleet.log_of("java-1").contains(JAVA_LEADS));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Java and KCL: tests/kcl/peer/setup.sh"]
async fn a_java_leader_assigns_to_us_as_to_any_worker() {
    let fleet = share_move_and_survive("kcl3").await;
    assert!(fleet.log_of("java-1").contains(JAVA_LEADS));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Java and KCL: tests/kcl/peer/setup.sh"]
async fn a_running_mixed_fleet_changes_mode_and_changes_back() {
    let mut fleet = Fleet::new("kcl2").await;
    // Ours has every shard, so whatever Java gets, it gets from a live worker of ours.
    fleet.start_ours("ours").await;
    fleet.start_java(&["java"]).await;
    until("Java steals", async || fleet.has_carried_a_checkpoint("ours", "java", 0)).await;

    fleet.rig.migrate_to("3X_WITH_ROLLBACK").await;
    until("both have changed", async || {
        fleet.worker("ours").mode() == Mode::Leader && fleet.log_of("java").contains(JAVA_LEADS)
    })
    .await;
    fleet.await_even(&["java", "ours"]).await;
    let changed = now_ms();
    fleet.start_ours("ours-2").await;
    fleet.await_even(&["java", "ours", "ours-2"]).await;
    let gave = |name| {
        fleet
            .events()
            .iter()
            .any(|it| it.worker == name && it.kind == Kind::HandedOver && it.ms > changed)
    };
    assert!(gave("java") && gave("ours"), "both kinds hand over gracefully");

    fleet.rig.migrate_to("2X").await;
    until("both have changed back", async || {
        fleet.worker("ours").mode() == Mode::Taker && fleet.rig.lock_holder().await.is_none()
    })
    .await;
    fleet.worker("ours-2").shutdown().await;
    fleet.await_even(&["java", "ours"]).await;
    fleet.assert_sound();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Java and KCL: tests/kcl/peer/setup.sh"]
async fn we_lead_three_java_workers_swap_the_policy_drain_one_and_hand_the_lead_back() {
    const JAVA: [&str; 3] = ["java-1", "java-2", "java-3"];
    let (mut fleet, site) = (Fleet::new("kcl3").await, Site::dynamodb());
    fleet.start_java(&JAVA).await;
    let [failover, report] = [FAILOVER, REPORT].map(humantime::format_duration);
    let flags = format!(
        "--store sqlite:books.db --lease-duration {failover} --kcl-report-interval {report}"
    );
    let lead = |fleet: &Fleet| {
        Process::start(&mut leasehold(
            &site,
            &fleet.rig,
            &format!("serve --lead --listen 127.0.0.1:0 {flags}"),
        ))
    };
    let java_passes =
        |fleet: &Fleet| JAVA.map(|name| fleet.log_of(name).matches(JAVA_LEADS).count());

    let mut leader = lead(&fleet);
    let http = Http::new(leader.printed_after("Dashboard:"));
    let has_acted = || http.column("/api/v1/history", "kind").contains(&"elected".into());
    until("we act", async || has_acted()).await;
    let passes = java_passes(&fleet);
    assert!(leader.stderr().contains("no one audits the shards"));

    let activation = json!({ "name": "count-based" }).to_string();
    http.send("PUT", "/api/v1/policy", &[("content-type", "application/json")], &activation).json();
    leader.printed_after("running a policy policy=count-based");
    fleet.await_even(&JAVA).await;
    let mut drain =
        Process::start(&mut leasehold(&site, &fleet.rig, &format!("worker drain java-1 {flags}")));
    assert_eq!(drain.exit_code(), Some(0));
    fleet.await_even(&JAVA[1..]).await;
    assert_eq!(java_passes(&fleet), passes, "no Java worker has led meanwhile");

    leader.signal(Signal::TERM);
    assert_eq!(leader.exit_code(), Some(0));
    fleet
        .await_split("Java, which knows no drain, evens it out", |count| count("java-1") > 0)
        .await;

    let leader = lead(&fleet);
    leader.printed_after("took the leader's lock");
    leader.signal(Signal::KILL);
    let heir = find("Java takes the lock of a dead leader", async || {
        fleet.rig.lock_holder().await.filter(|holder| holder.starts_with("java"))
    });
    assert!(JAVA.contains(&heir.await.as_str()));
    fleet.assert_sound();
}
