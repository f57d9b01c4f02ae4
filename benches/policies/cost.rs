//! The time of one call: as a component in a fresh instance, and as the same code natively.

use std::hint::black_box;
use std::time::{Duration, Instant};

use leasehold::unstable::contract::{Lease, Metric, Snapshot, Worker};
use leasehold::unstable::planner;
use leasehold_policy::Planner;

use crate::{COUNT_BASED, UTILIZATION_AWARE, native};

const LEASES_A_WORKER: u32 = 100;
const SAMPLES: usize = 7;
const TARGETS: [(u32, Duration); 2] =
    [(100_000, Duration::from_millis(100)), (1_000_000, Duration::from_secs(1))];

type Holder = fn(lease: u32, workers: u32) -> Option<u32>;

const SITUATIONS: [(&str, Holder); 3] = [
    ("even counts", |lease, workers| Some(lease % workers)),
    ("a tenth of the workers are new", |lease, workers| Some(lease % (workers / 10 * 9))),
    ("no lease has a holder", |_, _| None),
];

pub fn report() -> Result<(), Box<dyn std::error::Error>> {
    println!("| Policy | Leases | Fleet | Moves | Native | Component | Ratio | Target |");
    println!("|---|--:|---|--:|--:|--:|--:|---|");
    rows::<count_based::Policy>(COUNT_BASED)?;
    rows::<utilization_aware::Policy>(UTILIZATION_AWARE)
}

fn rows<Native: Planner>(component: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
    let (name, plan) = (Native::describe().name, planner(component)?);
    for (leases, target) in TARGETS {
        for (situation, holder) in SITUATIONS {
            let fleet = fleet(leases, holder);
            let moves = plan(&fleet)?.moves.len();
            assert_eq!(Native::plan(native::copy(&fleet))?.moves.len(), moves);
            let natively = median(|| native::copy(&fleet), Native::plan);
            let sandboxed = median(|| &fleet, &plan);
            println!(
                "| `{name}` | {leases} | {situation} | {moves} | {} ms | {} ms | {:.1} | {target:?}: {} |",
                natively.as_millis(),
                sandboxed.as_millis(),
                sandboxed.div_duration_f64(natively),
                if sandboxed <= target { "met" } else { "missed" },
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
