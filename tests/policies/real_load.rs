//! `utilization-aware` at its defaults, on real workers.

use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router};
use leasehold::{Coordinator, HandlerResult, Lease, Store};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::rig::eventually;
use crate::support::process::Process;
use crate::support::site::Site;

const LEASE_DURATION: Duration = Duration::from_secs(2);

async fn start<F: Future<Output = HandlerResult> + Send + 'static>(
    handler: fn(Lease) -> F,
) -> Vec<Arc<Coordinator>> {
    let (store, mut workers) = (Store::memory(), Vec::new());
    for name in ["a", "b", "c"] {
        let builder = Coordinator::builder(store.clone()).name(name).lease_duration(LEASE_DURATION);
        workers.push(Arc::new(builder.start(handler).await.unwrap()));
    }
    workers[0].admin().add_keys((0..90).map(|index| format!("key-{index:02}"))).await.unwrap();
    eventually(async || {
        let counts = counts(&workers);
        (counts == [30; 3]).then_some(()).ok_or(format!("{counts:?}"))
    })
    .await;
    workers
}

fn counts(workers: &[Arc<Coordinator>]) -> Vec<usize> {
    workers.iter().map(|worker| worker.held().len()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preview_matches_what_then_happens_on_workers_of_differing_cpu() {
    let workers = start(|lease: Lease| async move {
        lease.stop_requested().await;
        Ok(())
    })
    .await;
    for (worker, cpu_at_first) in workers.iter().zip([86.0, 56.0, 53.0]) {
        let worker = Arc::clone(worker);
        tokio::spawn(async move {
            loop {
                worker.set_metric("cpu", cpu_at_first * worker.held().len() as f64 / 30.0).unwrap();
                sleep(Duration::from_millis(50)).await;
            }
        });
    }
    let admin = workers[0].admin();
    let preview = eventually(async || {
        let preview = admin.preview_policy("utilization-aware", None).await.unwrap();
        let cpu = Vec::from_iter(preview.before.workers.iter().map(|worker| worker.metric));
        (cpu == [86.0, 56.0, 53.0].map(Some)).then_some(preview).ok_or(format!("{cpu:?}"))
    })
    .await;
    let foreseen = Vec::from_iter(preview.after.workers.iter().map(|it| it.leases as usize));
    assert_eq!(preview.evens_out.as_deref(), Some("cpu"));
    assert!(preview.before.metric_ratio > Some(1.3) && preview.after.metric_ratio < Some(1.05));
    assert!(preview.moves.len() >= 7 && foreseen[0] <= 23, "{preview:?}");

    admin.activate_policy("utilization-aware", None).await.unwrap();
    sleep(Duration::from_millis(preview.settles_after_ms.unwrap()) + LEASE_DURATION * 6).await;
    eventually(async || {
        let counts = counts(&workers);
        let is_near =
            counts.iter().zip(&foreseen).all(|(is, foreseen)| is.abs_diff(*foreseen) <= 1);
        is_near.then_some(()).ok_or(format!("{counts:?} is not {foreseen:?}"))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hot_spot_is_relieved_among_workers_on_one_machine() {
    fn load_of(lease: &Lease) -> f64 {
        if lease.key().ends_with('0') { 30.0 } else { 1.0 }
    }
    let workers = start(|lease: Lease| async move {
        let mut last = Instant::now();
        while timeout(Duration::from_millis(100), lease.stop_requested()).await.is_err() {
            let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
            lease.record_load(load_of(&lease) * elapsed.as_secs_f64());
        }
        Ok(())
    })
    .await;
    let admin = workers[0].admin();
    let loads =
        || Vec::from_iter(workers.iter().map(|it| it.held().iter().map(load_of).sum::<f64>()));
    admin.freeze().await.unwrap();
    for tens in 0..9 {
        admin.move_lease(&format!("key-{tens}0"), "a").await.unwrap();
    }
    eventually(async || {
        let warnings = admin.preview_policy("utilization-aware", None).await.unwrap().warnings;
        let is_shared = warnings.iter().any(|it| it.starts_with("3 of 3 workers share their cpu"));
        (is_shared && loads()[0] > 270.0).then_some(()).ok_or(format!("{warnings:?} {:?}", loads()))
    })
    .await;

    admin.activate_policy("utilization-aware", None).await.unwrap();
    admin.thaw().await.unwrap();
    eventually(async || {
        let (loads, mean) = (loads(), (9.0 * 30.0 + 81.0) / 3.0);
        let is_even = loads.iter().all(|load| (0.85 * mean..1.06 * mean).contains(load));
        is_even.then_some(()).ok_or(format!("{loads:?}"))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_ecs_cpu_is_a_share_of_the_tasks_limit() {
    let began = Instant::now();
    // Two containers use 0.3 and 0.1 of the task's 0.5 vCPU.
    let stats = async move || {
        let elapsed = began.elapsed();
        let read = humantime::format_rfc3339_nanos(std::time::UNIX_EPOCH + elapsed).to_string();
        let container = |cores: f64| {
            let used = elapsed.mul_f64(cores).as_nanos() as u64;
            json!({ "read": read, "cpu_stats": { "cpu_usage": { "total_usage": used } } })
        };
        Json(json!({ "app": container(0.3), "sidecar": container(0.1) }))
    };
    let task = async || Json(json!({ "TaskARN": "task/1", "Limits": { "CPU": 0.5 } }));
    let routes =
        Router::new().route("/v4/id/task", get(task)).route("/v4/id/task/stats", get(stats));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}/v4/id", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());

    let site = Site::sqlite();
    let admin = site.admin().await;
    let mut run = site.leasehold("run -- sleep 600");
    let _worker = Process::start(run.env("ECS_CONTAINER_METADATA_URI_V4", endpoint));
    let cpu = eventually(async || {
        let workers = admin.workers().await.unwrap();
        workers.first().and_then(|it| it.metrics.get("cpu").copied()).ok_or("no reading".into())
    })
    .await;
    assert!((cpu - 80.0).abs() < 0.01, "{cpu}");
}
