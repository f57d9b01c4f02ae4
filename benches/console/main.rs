//! The dashboard of a large fleet: `cargo bench --bench console`.
//!
//! The workers are real, and share this process and an in-memory store.
//!
//! Their handlers are idle, and report no load. Requests come over loopback, three a second. Store
//! calls are counted over 20 s, which may hold one refresh more or less, so 10% is allowed. A real
//! store adds its latency to each refresh, and a server's first page waits for every lease.

mod counting;
mod crowd;
#[path = "../../tests/support/http.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod http;
#[path = "../../tests/console/stream.rs"]
mod stream;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use leasehold::{Access, Admin, Coordinator, Lease, Store};
use serde_json::json;
use tokio::runtime::Runtime;

use self::crowd::Crowd;
use self::http::Http;
use self::stream::Stream;

const MOVES: usize = 10;
const WATCH: Duration = Duration::from_secs(20);

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 1_000)]
    workers: usize,
    #[arg(long, default_value_t = 100_000)]
    leases: usize,
    /// Measure only the first overview after a time with no viewer
    #[arg(long)]
    only_first: bool,
    /// Once it has measured, go on serving the fleet's dashboard
    #[arg(long)]
    stay: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The worker on which each key's handler last started, and when.
type Starts = Arc<Mutex<BTreeMap<String, (String, Instant)>>>;

async fn start_fleet(store: &Store, options: &Options, starts: &Starts) -> Vec<Coordinator> {
    let (mut workers, crowd) = (Vec::new(), Crowd::new());
    for number in 0..options.workers {
        let (name, starts) = (format!("worker-{number:04}"), Arc::clone(starts));
        let builder = Coordinator::builder(store.clone()).name(&name);
        let builder = builder.label("zone", ["a", "b", "c"][number % 3]);
        // The first three become the leader and its standbys, and keep their own threads.
        if number == 3 {
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
        let builder = if number < 3 { builder } else { crowd.admit(builder) };
        let worker = builder.start(move |lease: Lease| {
            starts.lock().unwrap().insert(lease.key().to_string(), (name.clone(), Instant::now()));
            async move {
                lease.stop_requested().await;
                Ok(())
            }
        });
        workers.push(worker.await.unwrap());
        // So that their beats are spread out, as those of separate machines are.
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    workers
}

/// A few at a time, because two cores cannot carry every worker's takes at once.
fn add_keys(api: &Http, starts: &Starts, leases: usize) {
    let keys: Vec<_> = (0..leases).map(|number| format!("tenant-{number:06}")).collect();
    for batch in keys.chunks(5_000) {
        let before = starts.lock().unwrap().len();
        api.post("/api/v1/leases", &json!({ "keys": batch })).json();
        while starts.lock().unwrap().len() < before + batch.len() {
            sleep(Duration::from_millis(100));
        }
    }
}

/// The server has a runtime of its own, as it would have a process.
fn serve(runtime: &Runtime, store: Store) -> Http {
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = leasehold::router(Admin::open(store).await.unwrap(), Access::default());
        tokio::spawn(async { axum::serve(listener, router).await });
        Http::new(url)
    })
}

/// The size of the overview, and how long each of some requests for it takes, shortest first.
fn fetch_overviews(api: &Http) -> (usize, Vec<Duration>) {
    let mut bytes = 0;
    let fetch = |_| {
        sleep(Duration::from_millis(330));
        let asked = Instant::now();
        let page = api.get("/");
        assert_eq!(page.status, 200);
        bytes = page.text.len().max(bytes);
        asked.elapsed()
    };
    let mut times: Vec<_> = (0..60).map(fetch).collect();
    times.sort();
    (bytes, times)
}

/// From the start of the handler on its new worker until that worker's part of the map shows it.
fn delay_of_a_move(api: &Http, starts: &Starts, key: &str) -> Duration {
    let start_of = || starts.lock().unwrap()[key].clone();
    let receiver = if start_of().0 == "worker-0001" { "worker-0002" } else { "worker-0001" };
    let mut map = Stream::open(&api.url, &format!("/overview?from={receiver}&to={receiver}"));
    api.post(&format!("/api/v1/lease/move?key={key}"), &json!({ "worker": receiver })).json();
    let tile = format!(r#"href="lease?key={key}" title="{key}""#);
    while !map.next_update()["body"].as_str().is_some_and(|body| body.contains(&tile)) {}
    let shown = Instant::now();
    sleep(Duration::from_millis(370));
    let (holder, started) = start_of();
    assert_eq!(holder, receiver);
    shown.saturating_duration_since(started)
}

/// The server's calls to the store, a second, while so many have the overview open.
fn calls_for(api: &Http, calls: &AtomicUsize, viewers: usize) -> f64 {
    let streams: Vec<_> = (0..viewers).map(|_| Stream::open(&api.url, "/overview")).collect();
    let (began, before) = (Instant::now(), calls.load(Ordering::Relaxed));
    std::thread::scope(|scope| {
        for mut stream in streams {
            assert_eq!(stream.status, 200);
            scope.spawn(move || {
                while began.elapsed() < WATCH {
                    stream.next_update();
                }
            });
        }
    });
    (calls.load(Ordering::Relaxed) - before) as f64 / began.elapsed().as_secs_f64()
}

/// What is measured, the target, the result, and whether that meets it.
type Row = (&'static str, &'static str, String, bool);

fn measure_first_overview(api: &Http) -> Row {
    sleep(WATCH);
    let asked = Instant::now();
    assert_eq!(api.get("/").status, 200);
    let took = asked.elapsed().as_secs_f64() * 1e3;
    (
        "The first overview, after 20 s with no viewer",
        "100 ms",
        format!("{took:.0} ms"),
        took <= 100.0,
    )
}

fn measure_with_viewers(api: &Http, calls: &AtomicUsize, starts: &Starts) -> [Row; 5] {
    let (bytes, times) = fetch_overviews(api);
    let [median, slowest] =
        [times[times.len() / 2], times[times.len() - 1]].map(|it| it.as_secs_f64() * 1e3);
    let [one, hundred] = [1, 100].map(|viewers| calls_for(api, calls, viewers));
    let delays =
        (0..MOVES).map(|number| delay_of_a_move(api, starts, &format!("tenant-{number:06}")));
    let delay = delays.max().unwrap_or_default().as_secs_f64();
    [
        ("The overview's size", "300 KB", format!("{} KB", bytes / 1000), bytes < 300_000),
        ("Serving it, the median of 60", "100 ms", format!("{median:.0} ms"), median <= 100.0),
        ("Serving it, the slowest of 60", "100 ms", format!("{slowest:.0} ms"), slowest <= 100.0),
        ("A move shows, the slowest of 10", "3.5 s", format!("{delay:.1} s"), delay <= 3.5),
        // A window may hold one refresh more or less.
        (
            "Store calls a second, for 1 viewer and for 100",
            "the same",
            format!("{one:.1} and {hundred:.1}"),
            hundred <= one * 1.1,
        ),
    ]
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (store, starts, calls) =
        (Store::memory(), Starts::default(), Arc::<AtomicUsize>::default());
    let (fleets_runtime, servers_runtime) = (Runtime::new().unwrap(), Runtime::new().unwrap());
    let _workers = fleets_runtime.block_on(start_fleet(&store, &options, &starts));
    let api = serve(&servers_runtime, counting::store(&store, &calls));
    add_keys(&api, &starts, options.leases);
    while api.get("/api/v1/status").json()["leases"]["held"] != options.leases {
        sleep(Duration::from_secs(1));
    }
    eprintln!("Every lease is held. The dashboard is at {}", api.url);
    // So that the moves stay where they were sent.
    api.post("/api/v1/freeze", &json!({})).assert_done();

    let mut rows = vec![measure_first_overview(&api)];
    if !options.only_first {
        rows.extend(measure_with_viewers(&api, &calls, &starts));
    }

    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("\n{} leases on {} workers; {build} build.\n", options.leases, options.workers);
    println!("| Measure | Target | Result |\n|---|---|---|");
    for (measure, target, result, met) in &rows {
        println!("| {measure} | {target} | {result}{} |", if *met { "" } else { ", missed" });
    }
    if options.stay {
        fleets_runtime.block_on(tokio::signal::ctrl_c()).unwrap();
    }
    ExitCode::from(u8::from(rows.iter().any(|(.., met)| !met)))
}
