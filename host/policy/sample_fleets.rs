//! Small sample fleets, which together give a policy the chance to break each rule.

use super::contract::{Label, Lease, Metric, Snapshot, Worker};

/// Each has a name that fits after "in".
pub(crate) fn all() -> [(&'static str, Snapshot); 6] {
    let mut capped = fleet(2, 12, |lease| (lease < 3).then_some(0));
    for worker in &mut capped.workers {
        worker.max_leases = 4;
    }
    [
        ("a fleet with no leases", fleet(2, 0, |_| None)),
        ("a cold start", fleet(3, 30, |_| None)),
        ("a fleet that a worker has joined", fleet(4, 60, |lease| Some(lease % 3))),
        ("a fleet with too little room", capped),
        ("a fleet too lopsided for one budget", fleet(4, 200, |_| Some(0))),
        (
            "1,000 leases after a crash",
            fleet(9, 1_000, |lease| Some(lease % 10).filter(|&it| it < 9)),
        ),
    ]
}

pub(crate) fn fleet(workers: u32, leases: u32, holder: impl Fn(u32) -> Option<u32>) -> Snapshot {
    let lease = |index| Lease {
        key: format!("key-{index:04}"),
        label_set: index % 3,
        load: holder(index).map(|_| f64::from(index % 7 * 10)),
        holder: holder(index),
        held_ms: holder(index).map_or(0, |_| 600_000),
        movable: index % 11 != 1 || holder(index).is_none(),
    };
    Snapshot {
        workers: (0..workers).map(worker).collect(),
        leases: (0..leases).map(lease).collect(),
        label_sets: vec![Vec::new(), zone(0), zone(1)],
        lease_metrics: Vec::new(),
        labels: Vec::new(),
        settings: "{}".into(),
        seed: 1,
        now_ms: 0,
        budget: 32.max(leases / 10),
        state: Vec::new(),
    }
}

pub(crate) fn worker(index: u32) -> Worker {
    let cpu = Metric { name: "cpu".into(), value: f64::from(10 * index), age_ms: 1_000 };
    Worker {
        id: format!("{index:016x}"),
        name: format!("worker-{index}"),
        labels: zone(index),
        capacity: 1.0,
        max_leases: u32::MAX,
        metrics: if index == 0 { Vec::new() } else { vec![cpu] },
        age_ms: 600_000,
    }
}

fn zone(index: u32) -> Vec<Label> {
    vec![Label { name: "zone".into(), value: format!("zone-{}", index % 2) }]
}
