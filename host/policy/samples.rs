//! The checks that a component must pass before it is accepted.

use serde_json::Value;

use super::contract::{Description, Label, Lease, Metric, Snapshot, Worker};
use super::{Policy, PolicyFailure};

const MAX_SETTINGS_BYTES: usize = 4096;

/// What a component that passed says of itself.
pub(crate) struct Vetted {
    pub description: Description,
    pub default_settings: Value,
}

impl Policy {
    /// It must describe itself, accept its own default settings, and plan each sample fleet.
    pub fn vet(&self) -> Result<Vetted, PolicyFailure> {
        let vetted = self.introduce()?;
        self.accepts(&vetted.default_settings).map_err(|it| it.during("checking its defaults"))?;
        for (name, mut fleet) in samples() {
            fleet.settings = vetted.default_settings.to_string();
            self.plan(&fleet).map_err(|failure| failure.during(&format!("planning {name}")))?;
        }
        Ok(vetted)
    }

    pub fn introduce(&self) -> Result<Vetted, PolicyFailure> {
        let description = self.describe().map_err(|failure| failure.during("describing itself"))?;
        let default_settings =
            serde_json::from_str(&description.default_settings).map_err(|error| {
                PolicyFailure::new(format!("its default settings are not JSON: {error}"))
            })?;
        Ok(Vetted { description, default_settings })
    }

    pub fn accepts(&self, settings: &Value) -> Result<(), PolicyFailure> {
        let text = settings.to_string();
        if !settings.is_object() {
            Err(PolicyFailure::new(r#"settings must be a JSON object, such as {"name": 1}"#))
        } else if text.len() > MAX_SETTINGS_BYTES {
            Err(PolicyFailure::new(format!("settings may have at most {MAX_SETTINGS_BYTES} bytes")))
        } else {
            self.validate(&text)
        }
    }
}

impl PolicyFailure {
    fn during(self, step: &str) -> Self {
        Self { cause: format!("{}, while {step}", self.cause), ..self }
    }
}

/// Named fleets, without settings.
pub(crate) fn samples() -> [(&'static str, Snapshot); 5] {
    let mut capped = fleet(2, 12, |lease| (lease < 3).then_some(0));
    capped.workers.iter_mut().for_each(|worker| worker.max_leases = 4);
    [
        ("a fleet with no leases", fleet(2, 0, |_| None)),
        ("a cold start", fleet(3, 30, |_| None)),
        ("a fleet that a worker has joined", fleet(4, 60, |lease| Some(lease % 3))),
        ("a fleet with too little room", capped),
        (
            "1,000 leases after a crash",
            fleet(9, 1_000, |lease| Some(lease % 10).filter(|&it| it < 9)),
        ),
    ]
}

fn fleet(workers: u32, leases: u32, holder: impl Fn(u32) -> Option<u32>) -> Snapshot {
    let zone =
        |index: u32| vec![Label { name: "zone".into(), value: format!("zone-{}", index % 2) }];
    let worker = |index| Worker {
        id: format!("{index:016x}"),
        name: format!("worker-{index}"),
        labels: zone(index),
        capacity: 1.0,
        max_leases: u32::MAX,
        metrics: (index > 0)
            .then(|| Metric { name: "cpu".into(), value: f64::from(10 * index), age_ms: 1_000 })
            .into_iter()
            .collect(),
        age_ms: 600_000,
    };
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
        settings: String::new(),
        seed: 1,
        now_ms: 0,
        budget: 32.max(leases / 10),
        state: Vec::new(),
    }
}
