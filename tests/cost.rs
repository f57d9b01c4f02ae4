//! The formula of `docs/benchmarks.md`, against what a proxy counts of real workers.

use std::time::{Duration, Instant};

use leasehold::{Admin, Coordinator, HandlerResult, Lease, Store};
use tokio::time::{sleep, timeout};

use crate::support::emulator::{Endpoint, emulator, table_at};
use crate::support::proxy::{Proxy, Units};

const TOLERANCE: f64 = 0.05;
const PATIENCE: Duration = Duration::from_secs(180);

/// The formula's inputs.
#[derive(Clone, Copy, Debug)]
struct Fleet {
    workers: f64,
    leases: f64,
    lease_seconds: f64,
    checkpoints_a_second: f64,
    moves_a_second: f64,
    row_bytes: f64,
    report_bytes: f64,
    loads_shift: bool,
}

impl Fleet {
    /// With short keys and checkpoints, and nothing happening.
    fn at_rest(workers: f64, leases: f64, lease_seconds: f64) -> Self {
        Self {
            workers,
            leases,
            lease_seconds,
            checkpoints_a_second: 0.0,
            moves_a_second: 0.0,
            row_bytes: 260.0,
            report_bytes: 400.0 + 25.0 * leases / workers,
            loads_shift: false,
        }
    }

    fn units_a_second(self) -> Units {
        let Self { workers, leases, lease_seconds, row_bytes, report_bytes, .. } = self;
        let query = |bytes: f64| (bytes / 4096.0 + 0.5).max(1.0);
        let (standbys, shifting) = (workers.min(3.0) - 1.0, f64::from(self.loads_shift));
        let reports = shifting * workers / (3.0 * lease_seconds);
        let listing = 4.0 * query(350.0 * workers / 4.0);
        let members = if workers <= 4.0 { workers - 1.0 } else { listing };
        let full_read = listing + 1.0 + query(row_bytes * (leases / 16.0).min(100.0));
        let collection = 1.0 + 16.0 * query((2.0 + 8.0 * shifting) * workers * report_bytes / 16.0);
        let leader = 9.0 * (members + 1.0) + full_read + collection / 12.0;
        let standby = 10.0 + full_read / 6.0;
        Units {
            write: 10.0 * workers / lease_seconds
                + self.checkpoints_a_second * (row_bytes / 1024.0).ceil()
                + 2.0 * reports * (report_bytes / 1024.0).ceil()
                + 13.0 * self.moves_a_second,
            read: (leader + standbys * standby + 2.0 * (workers - standbys - 1.0)) / lease_seconds
                + reports * (1.0 + standbys / 2.0) * (report_bytes / 4096.0).ceil()
                + (35.0 + 20.0 * standbys) * self.moves_a_second,
        }
    }
}

struct Metered {
    fleet: Fleet,
    workers: Vec<Coordinator>,
    /// Its calls are not counted.
    admin: Admin,
    proxy: Proxy,
    _emulator: Endpoint,
}

impl Metered {
    async fn start<F>(
        fleet: Fleet,
        key: impl FnMut(usize) -> String,
        handler: fn(Lease) -> F,
    ) -> Self
    where
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let (_emulator, mut workers) = (emulator(), Vec::new());
        let proxy = Proxy::counting(&_emulator);
        let store = Store::dynamodb(table_at(proxy.url())).await.unwrap();
        let uncounted = Store::dynamodb(table_at(&_emulator.url)).await.unwrap();
        let admin = Admin::open(uncounted).await.unwrap();
        admin.add_keys(Vec::from_iter((0..fleet.leases as usize).map(key))).await.unwrap();
        for number in 0..fleet.workers as usize {
            let builder = Coordinator::builder(store.clone()).name(format!("worker-{number}"));
            let builder = builder.lease_duration(Duration::from_secs_f64(fleet.lease_seconds));
            let worker = builder.start(handler).await.unwrap();
            // The machine's own CPU use would be a shifting load.
            worker.set_metric("cpu", 10.0).unwrap();
            workers.push(worker);
        }
        Self { fleet, workers, admin, proxy, _emulator }
    }

    /// Counts over one period of the slowest loop after another, because the first shows the fleet's
    /// start, and a busy machine can spoil any.
    async fn assert_billed_by_the_formula(&self) {
        let (wanted, give_up) = (self.fleet.units_a_second(), Instant::now() + PATIENCE);
        let period = Duration::from_secs_f64(12.0 * self.fleet.lease_seconds);
        let close = |counted: f64, wanted: f64| (counted / wanted - 1.0).abs() <= TOLERANCE;
        loop {
            let counted = self.proxy.rates_during(sleep(period)).await;
            println!("counted {counted:.1?}");
            let held: usize = self.workers.iter().map(|worker| worker.held().len()).sum();
            if close(counted.write, wanted.write)
                && close(counted.read, wanted.read)
                && held == self.fleet.leases as usize
            {
                return;
            }
            assert!(Instant::now() < give_up, "the formula says {wanted:.1?}");
        }
    }
}

fn short_key(number: usize) -> String {
    format!("shard-{number}")
}

async fn idle(lease: Lease) -> HandlerResult {
    lease.stop_requested().await;
    Ok(())
}

#[tokio::test]
async fn a_fleet_at_rest_is_billed_by_the_formula() {
    let billed = async |workers| {
        let metered = Metered::start(Fleet::at_rest(workers, 24.0, 3.0), short_key, idle).await;
        metered.assert_billed_by_the_formula().await;
    };
    // The leader of the larger fleet lists its members.
    tokio::join!(billed(3.0), billed(5.0));
}

#[tokio::test]
async fn moves_are_billed_by_the_formula() {
    let fleet = Fleet { moves_a_second: 0.5, ..Fleet::at_rest(3.0, 12.0, 1.5) };
    let metered = Metered::start(fleet, short_key, idle).await;
    metered.admin.freeze().await.unwrap();
    let keep_moving = async {
        let mut ticks = tokio::time::interval(Duration::from_secs(2));
        for number in 0.. {
            ticks.tick().await;
            // A move that is refused shows in the count.
            let _ = metered.admin.move_lease("shard-0", &format!("worker-{}", number % 3)).await;
        }
    };
    tokio::select! {
        () = metered.assert_billed_by_the_formula() => {}
        () = keep_moving => {}
    }
}

#[tokio::test]
async fn large_checkpoints_are_billed_by_the_formula() {
    async fn save_every_six_seconds(lease: Lease) -> HandlerResult {
        let mut ticks = tokio::time::interval(Duration::from_secs(6));
        while !lease.is_stop_requested() {
            ticks.tick().await;
            lease.checkpoint(String::from_iter((0..4_000).map(|_| fastrand::alphabetic()))).await?;
        }
        Ok(())
    }
    let fleet =
        Fleet { checkpoints_a_second: 8.0, row_bytes: 4_260.0, ..Fleet::at_rest(2.0, 48.0, 2.0) };
    let metered = Metered::start(fleet, short_key, save_every_six_seconds).await;
    metered.assert_billed_by_the_formula().await;
}

#[tokio::test]
async fn shifting_loads_are_billed_by_the_formula() {
    async fn ever_busier(lease: Lease) -> HandlerResult {
        let mut load = 1.0;
        while timeout(Duration::from_millis(200), lease.stop_requested()).await.is_err() {
            load *= 1.1;
            lease.record_load(load);
        }
        Ok(())
    }
    // Keys that do not compress make reports large enough to stand out from the beats.
    let mut rng = fastrand::Rng::with_seed(1);
    let long_key = move |_| String::from_iter((0..200).map(|_| rng.alphabetic()));
    let small = Fleet::at_rest(1.0, 14.0, 1.0);
    let (row_bytes, report_bytes) = (small.row_bytes + 200.0, small.report_bytes + 200.0 * 14.0);
    let fleet = Fleet { loads_shift: true, row_bytes, report_bytes, ..small };
    let metered = Metered::start(fleet, long_key, ever_busier).await;
    // Until old reports are deleted as fast as new ones are written, the bill is still rising.
    sleep(Duration::from_secs(24)).await;
    metered.assert_billed_by_the_formula().await;
}

#[test]
fn the_examples_in_the_docs_follow_from_the_formula() {
    let page = include_str!("../docs/benchmarks.md");
    for (workers, leases, lease_seconds) in [
        (3.0, 12.0, 10.0),
        (3.0, 120.0, 10.0),
        (3.0, 120.0, 1.2),
        (3.0, 120.0, 30.0),
        (10.0, 1_000.0, 10.0),
        (100.0, 10_000.0, 10.0),
        (1_000.0, 100_000.0, 10.0),
    ] {
        let fleet = Fleet::at_rest(workers, leases, lease_seconds);
        let units @ Units { read, write } = fleet.units_a_second();
        let at_rest = units.dollars_a_month();
        let shifting = Fleet { loads_shift: true, ..fleet }.units_a_second().dollars_a_month();
        let kcl = Units { write: leases / 3.308, read: 0.0 }.dollars_a_month();
        let row = format!(
            "| {workers} | {leases} | {lease_seconds} s | {write:.0} | {read:.0} | ${at_rest:.0} | ${shifting:.0} | ${kcl:.0} |"
        );
        assert!(page.contains(&row), "docs/benchmarks.md lacks the row\n{row}");
    }
}
