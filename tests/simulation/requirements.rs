//! Required labels in a storm: no handler starts on the wrong worker, and no lease waits in vain.

use std::time::Duration;

use fastrand::Rng;
use leasehold::store::{Kind, Row};
use leasehold::{Admin, Builder, Lease, NewLease, Result};
use serde_json::Value;

use super::checker::Checker;
use super::operator::KEYS;
use super::work::Work;
use super::world::World;
use super::{by_hand, recovery};

/// It is required from before the first worker starts. `gpu` comes and goes.
const REGION: &str = "region";
const GPU: &str = "gpu";
/// No worker is in the last.
const REGIONS: [&str; 3] = ["eu", "us", "moon"];

pub const RARE_PATHS: &[&str] = &[
    "a lease is refused for its required labels",
    "some of the policy's moves were dropped",
    "the policy is set aside for the fallback",
    "a deposed leader wrote an assignment",
];

fn labels_of(worker: &str) -> &'static [(&'static str, &'static str)] {
    match worker {
        "ant" | "rescuer-eu" => &[(REGION, "eu"), (GPU, "yes")],
        "bee" | "rescuer-us" => &[(REGION, "us"), (GPU, "yes")],
        "cat" => &[(REGION, "eu")],
        "dog" => &[(REGION, "us")],
        _ => &[],
    }
}

pub fn with_labels(builder: Builder, worker: &str) -> Builder {
    labels_of(worker).iter().fold(builder, |builder, &(name, value)| builder.label(name, value))
}

pub fn set_up(world: &World, rng: &mut Rng) {
    let leases = KEYS.map(|key| {
        let lease = NewLease::new(key).label(REGION, REGIONS[rng.usize(..2)]);
        if rng.bool() { lease.label(GPU, "yes") } else { lease }
    });
    let add = async |admin: Admin| {
        for lease in leases {
            admin.add_lease(lease).await?;
        }
        admin.set_requirements([REGION]).await
    };
    world.operate(add).unwrap();
}

pub async fn relabel(admin: &Admin, key: &str, rng: &mut Rng) -> Result<()> {
    let region = REGIONS.get(rng.usize(..=REGIONS.len())).map(|&region| region.to_owned());
    admin.label(key, [(REGION.to_owned(), region)].into()).await
}

pub async fn change(admin: &Admin, rng: &mut Rng) -> Result<()> {
    admin.set_requirements(&[REGION, GPU][..rng.usize(1..=2)]).await
}

/// A lease's labels are those that it had at its take.
pub fn check_start(checker: &Checker, worker: &str, lease: &Lease) {
    let has = |region: &String| labels_of(worker).contains(&(REGION, region));
    checker.facts().require(lease.labels().get(REGION).is_none_or(has), Some(lease.key()), || {
        format!("required labels: it starts on {worker}, with {:?}", lease.labels())
    });
}

/// By the requirements that the store has now.
pub fn may_run(world: &World, worker: &str, row: &Row) -> bool {
    let settings = by_hand::get(world, Kind::Control, "settings");
    let mut required = settings["requirements"].as_array().into_iter().flatten();
    required.all(|name| {
        let name = name.as_str().unwrap();
        let value = row.0.get("labels").and_then(|labels| labels.get(name)).and_then(Value::as_str);
        value.is_none_or(|value| labels_of(worker).contains(&(name, value)))
    })
}

pub fn recover(world: &mut World) -> Duration {
    for name in ["rescuer-eu", "rescuer-us"] {
        world.start_with(name, move |builder| with_labels(builder, name), Work::steadily);
    }
    recovery::recover(world)
}
