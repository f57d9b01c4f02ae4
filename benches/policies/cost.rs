//! The time of one call: as a component in a fresh instance, and as the same code natively.

use std::hint::black_box;
use std::time::{Duration, Instant};

use leasehold::unstable::contract::{Label, Lease, Metric, Snapshot, Worker};
use leasehold::unstable::planner;
use leasehold_policy::Planner;

use crate::{COUNT_BASED, UTILIZATION_AWARE, native, verdict};

const LEASES_A_WORKER: u32 = 100;
const SAMPLES: usize = 7;
const LEASES_A_TENANT: u32 = 10;
const ZONES: u32 = 3;
const PREFERENCES: &str = r#"{"prefer-label": "zone", "spread-label": "tenant"}"#;
/// How many leases, whether preferences are on, and the longest that a call may take.
const TARGETS: [(u32, bool, Duration); 3] = [
    (100_000, false, Duration::from_millis(100)),
    (100_000, true, Duration::from_millis(100)),
    (1_000_000, false, Duration::from_secs(1)),
];

type Holder = fn(lease: u32, workers: u32) -> Option<u32>;

const SITUATIONS: [(&str, Holder); 3] = [
    ("even counts", |lease, workers| Some(lease % workers)),
    ("a tenth of the workers are new", |lease, workers| Some(lease % (workers / 10 * 9))),
    ("no lease has a holder", |_, _| None),
];

pub fn report() -> Result<(), Box<dyn std::error::Error>> {
    println!("| Policy | Leases | Preferences | Fleet | Moves | Native | Component | Target |");
    println!("|---|--:|---|---|--:|--:|--:|---|");
    rows::<count_based::Policy>(COUNT_BASED)?;
    rows::<utilization_aware::Policy>(UTILIZATION_AWARE)
}

fn rows<Native: Planner>(component: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
    let (name, plan) = (Native::describe().name, planner(component)?);
    for (leases, has_preferences, target) in TARGETS {
        for (situation, holder) in SITUATIONS {
            let mut fleet = fleet(leases, holder);
            if has_preferences {
                add_preferences(&mut fleet);
            }
            let moves = plan(&fleet)?.moves.len();
            assert_eq!(Native::plan(native::copy(&fleet))?.moves.len(), moves);
            let natively = median(|| native::copy(&fleet), Native::plan);
            let sandboxed = median(|| &fleet, &plan);
            println!(
                "| `{name}` | {leases} | {} | {situation} | {moves} | {} ms | {} ms | {target:?}: {} |",
                if has_preferences { "on" } else { "off" },
                natively.as_millis(),
                sandboxed.as_millis(),
                verdict(sandboxed <= target),
            );
        }
    }
    Ok(())
}

fn median<I, O>(prepare: impl Fn() -> I, call: impl Fn(I) -> Result<O, String>) -> Duration {
    let mut times = [(); SAMPLES].map(|()| {
        let (input, began) = (prepare(), Instant::now());
        black_box(call(input).expect("the same call succeeded before"));
        began.elapsed()
    });
    times.sort();
    times[SAMPLES / 2]
}

/// Each tenant prefers one zone, and its leases are to be spread over workers. Most start elsewhere.
fn add_preferences(fleet: &mut Snapshot) {
    let label =
        |name: &str, number: u32| Label { name: name.into(), value: format!("{name}-{number}") };
    let tenants = fleet.leases.len() as u32 / LEASES_A_TENANT;
    let labels = |tenant| vec![label("tenant", tenant), label("zone", tenant % ZONES)];
    fleet.label_sets = (0..tenants).map(labels).collect();
    for (lease, index) in fleet.leases.iter_mut().zip(0..) {
        lease.label_set = index / LEASES_A_TENANT;
    }
    for (worker, index) in fleet.workers.iter_mut().zip(0..) {
        worker.labels.push(label("zone", index % ZONES));
    }
    fleet.settings = PREFERENCES.into();
}

/// Loads have a long tail, and each worker's CPU follows its load.
fn fleet(leases: u32, holder: Holder) -> Snapshot {
    let (workers, mut rng) = (leases / LEASES_A_WORKER, fastrand::Rng::with_seed(1));
    let lease = |index| Lease {
        key: format!("shardId-{index:012}"),
        label_set: 0,
        load: Some(1.0 / (0.01 + rng.f64())),
        holder: holder(index, workers),
        held_ms: 600_000,
        movable: true,
    };
    let leases: Vec<_> = (0..leases).map(lease).collect();
    let mut loads = vec![0.0; workers as usize];
    for (holder, load) in leases.iter().filter_map(|lease| lease.holder.zip(lease.load)) {
        loads[holder as usize] += load;
    }
    let worker = |(index, load): (usize, f64)| Worker {
        id: format!("{index:016x}"),
        name: format!("worker-{index}"),
        labels: Vec::new(),
        capacity: 1.0,
        max_leases: u32::MAX,
        metrics: vec![Metric { name: "cpu".into(), value: load / 10.0, age_ms: 0 }],
        age_ms: 600_000,
    };
    Snapshot {
        workers: loads.into_iter().enumerate().map(worker).collect(),
        budget: leases.len() as u32 / 10,
        leases,
        label_sets: vec![Vec::new()],
        lease_metrics: Vec::new(),
        labels: Vec::new(),
        settings: "{}".into(),
        seed: 1,
        now_ms: 0,
        state: Vec::new(),
    }
}
