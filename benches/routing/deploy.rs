//! A rolling deploy under a steady rate of requests.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustix::process::Signal;
use tokio::runtime::Runtime;
use tokio::time::{Instant, interval};
use tokio_util::sync::CancellationToken;

use crate::markdown::{markdown, number};
use crate::postgres::cluster::Cluster;
use crate::sample::Sample;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;
use crate::verdict::Bound::AtMost;
use crate::verdict::Verdict;
use crate::worker::LOADING;
use crate::{room, router};

const ROOMS: usize = 30;
const WORKERS: usize = 3;
const REQUEST_INTERVAL: Duration = Duration::from_millis(1);

struct Answer {
    room: usize,
    /// From the moment that the request was due, so that a stall counts for every request it delays.
    took: Duration,
    /// `None` if it failed.
    count: Option<usize>,
}

pub fn measure(runtime: &Runtime, runs: u32) -> Vec<Verdict> {
    let postgres = || Cluster::start().site();
    let stores: [(&str, &dyn Fn() -> Site, f64); 3] = [
        ("SQLite", &Site::sqlite, 100.0),
        ("PostgreSQL", &postgres, 100.0),
        ("DynamoDB", &Site::dynamodb, 500.0),
    ];
    let (mut rows, mut verdicts) = (Vec::new(), Vec::new());
    for (store, site, limit) in stores {
        let deploys =
            Vec::from_iter((0..runs).map(|_| deploy(runtime, &site().with_default_timing())));
        let failed = deploys.iter().flatten().filter(|it| it.count.is_none()).count();
        let miscounted: usize = deploys.iter().map(|answers| miscounted_rooms(answers)).sum();
        let latency =
            Sample::new(deploys.iter().flatten().map(|it| it.took.as_secs_f64() * 1e3)).unwrap();
        let counts = [latency.count(), failed, miscounted].map(|it| it.to_string());
        let times = [50, 99, 100].map(|rank| format!("{} ms", number(latency.percentile(rank))));
        rows.push([store.to_owned()].into_iter().chain(counts).chain(times).collect());
        let judge = |what, bound, result| Verdict {
            title: format!("A deploy on {store}: {what}"),
            bound,
            result: Some(result),
        };
        verdicts.push(judge(
            "failures and miscounts",
            AtMost(0.0, ""),
            (failed + miscounted) as f64,
        ));
        verdicts.push(judge("the slowest request", AtMost(limit, " ms"), latency.most()));
    }
    let head = ["Store", "Requests", "Failed", "Rooms miscounted", "Median", "p99", "Slowest"];
    println!("{}", markdown("A rolling deploy", head.map(String::from).into(), rows.into_iter()));
    verdicts
}

/// One new worker starts, and then one old one stops, as with Kubernetes' `maxSurge: 1`.
fn deploy(runtime: &Runtime, site: &Site) -> Vec<Answer> {
    let admin = runtime.block_on(site.admin());
    let program = std::env::current_exe().unwrap();
    let start_worker = || {
        let worker = Process::start(site.command(program.to_str().unwrap()).arg("--worker"));
        worker.printed_after("Joined:");
        worker
    };
    let await_even_shares = || {
        wait_until("the rooms are shared evenly", || {
            let workers = runtime.block_on(admin.workers()).unwrap();
            workers.len() == WORKERS && workers.iter().all(|it| it.leases == ROOMS / WORKERS)
        });
    };
    let old = [(); WORKERS].map(|()| start_worker());
    runtime.block_on(admin.add_keys((0..ROOMS).map(room))).unwrap();
    await_even_shares();
    // The first holders start cold.
    std::thread::sleep(LOADING + Duration::from_secs(1));

    let (router, done) = (Process::start(&mut router(site)), CancellationToken::new());
    let load = runtime.spawn(send_requests(router.printed_after("Router:"), done.clone()));
    let _new = old.map(|mut old| {
        let new = start_worker();
        old.signal(Signal::TERM);
        assert_eq!(old.exit_code(), Some(0));
        new
    });
    await_even_shares();
    done.cancel();
    runtime.block_on(load).unwrap()
}

async fn send_requests(router: String, done: CancellationToken) -> Vec<Answer> {
    let client: Client<_, Body> = Client::builder(TokioExecutor::new()).build_http();
    let (mut ticks, mut requests) = (interval(REQUEST_INTERVAL), Vec::new());
    while let Some(due) = done.run_until_cancelled(ticks.tick()).await {
        let number = requests.len() % ROOMS;
        let request = client.get(format!("{router}/{}", room(number)).parse().unwrap());
        requests.push(tokio::spawn(async move {
            let count = async {
                let response = request.await.ok().filter(|it| it.status().is_success())?;
                let body = to_bytes(Body::new(response.into_body()), 100).await.ok()?;
                str::from_utf8(&body).ok()?.parse().ok()
            };
            let count = count.await;
            Answer { room: number, took: Instant::now() - due, count }
        }));
    }
    let mut answers = Vec::new();
    for request in requests {
        answers.push(request.await.unwrap());
    }
    answers
}

/// A request that is lost or carried out twice leaves a repeat or a gap in its room's counts.
fn miscounted_rooms(answers: &[Answer]) -> usize {
    let mut rooms = BTreeMap::<usize, Vec<usize>>::new();
    answers.iter().for_each(|answer| rooms.entry(answer.room).or_default().extend(answer.count));
    rooms.values_mut().for_each(|counts| counts.sort_unstable());
    rooms.values().filter(|counts| !counts.iter().copied().eq(1..=counts.len())).count()
}
