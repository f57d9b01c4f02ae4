//! What one more router reads while its fleet is at rest on DynamoDB.

use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::router;
use crate::support::process::Process;
use crate::support::proxy::Proxy;
use crate::support::site::Site;
use crate::verdict::Bound::AtMost;
use crate::verdict::Verdict;
use crate::worker::idle_fleet;

/// Until the leader has published the last takes.
const SETTLING: Duration = Duration::from_secs(5);
/// A beat is a second, so units a second are units a beat.
const WINDOW: Duration = Duration::from_secs(30);

pub fn measure(runtime: &Runtime) -> Vec<Verdict> {
    let measure = |(workers, rooms): (usize, usize)| {
        let site = Site::dynamodb().with_default_timing();
        let addresses = Vec::from_iter((0..workers).map(|it| format!("rooms-{it}:8080")));
        let fleet =
            runtime.block_on(async { idle_fleet(site.store().await, &addresses, rooms).await });
        let counter = Proxy::counting(site.emulator.as_ref().unwrap());
        let router = Process::start(router(&site).env("AWS_ENDPOINT_URL", counter.url()));
        router.printed_after("Router:");
        std::thread::sleep(SETTLING);

        let units = runtime.block_on(counter.rates_during(async { sleep(WINDOW).await }));

        assert!(units.read > 0.0 && units.write == 0.0);
        runtime.block_on(futures_util::future::join_all(fleet.iter().map(|it| it.shutdown())));
        let title =
            format!("A router's read units a beat, with {workers} workers and {rooms} leases");
        Verdict { title, bound: AtMost(1.0, ""), result: Some(units.read) }
    };
    [(3, 30), (20, 2_000)].map(measure).into()
}
