//! A Java leader, as far as the lock shows it. It assigns nothing.

use std::sync::Arc;
use std::time::Duration;

use leasehold::kcl::Written;
use leasehold::unstable::Executor;
use leasehold::unstable::kcl::ItemUpdate;

use super::tables::{LOCK, text};
use crate::simulation::D;
use crate::simulation::scheduler::NETWORK;
use crate::simulation::world::World;

const VERSION: &str = "recordVersionNumber";

/// It takes the free lock now, and is cut off after this many heartbeats. It trusts the lock until
/// one is refused or `duration` runs out, and then completes the pass that it has begun.
pub fn start(world: &World, duration: Duration, heartbeats: u32) {
    let (checker, tables) = (world.checker.clone(), Arc::clone(&world.kcl.tables));
    let (scheduler, table) = (world.scheduler.clone(), world.kcl.coordinator_table());
    world.scheduler.spawn(NETWORK, Executor::Protocol, async move {
        let mut version = None;
        for heartbeat in 0..=heartbeats {
            let (now, next) = (scheduler.now(), text(&format!("java-{heartbeat}")));
            let write = (ItemUpdate::default().expect(VERSION, version.replace(next.clone())))
                .set(VERSION, next)
                .set("ownerName", text("java"))
                .set("leaseDuration", text(&duration.as_millis().to_string()))
                .set("entityType", text("LEADER"));
            if let Written::Refused(_) = tables.lock().unwrap().write(table, LOCK, &write, now) {
                checker.journal.count("a Java leader was preempted");
                checker.facts().kcl.java_acts_until = now + D;
                return;
            }
            checker.facts().kcl.java_acts_until = now + duration + D;
            scheduler.sleep(duration / 4).await;
        }
    });
    world.run_for(Duration::ZERO);
}
