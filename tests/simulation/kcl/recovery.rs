//! Once the faults stop, every lease that can run does.

use std::time::Duration;

use super::DELAY;
use crate::simulation::D;
use crate::simulation::operator::NAMES;
use crate::simulation::work::Work;
use crate::simulation::world::World;

/// The longest way: a lock expires, its next holder waits, a lease expires, and is discovered.
const BOUND: Duration = D.saturating_mul(12);

/// Returns how long it took after the last late write, and the end of all pins and drains.
pub fn recover(world: &mut World) -> Duration {
    let staying = world.kcl.dependable.iter().copied().find(|it| world.workers[it].is_staying());
    let process =
        staying.unwrap_or_else(|| world.start_kcl_worker("spare", |it| it, Work::steadily));
    world.run_for(DELAY);

    let coordinator = world.kcl.coordinator(process).expect("it has joined");
    let keys: Vec<_> = world.checker.facts().kcl.shards.keys().cloned().collect();
    let clearing = world.call(process, async move {
        // Each is refused if there is nothing to undo.
        for key in keys {
            coordinator.admin().unpin(&key).await.ok();
        }
        for name in NAMES {
            coordinator.admin().undrain(name).await.ok();
        }
    });
    world.answer(&clearing, "pins and drains are cleared", D);

    let since = world.now();
    world.run_until("every lease that can run is held, and checkpoints", BOUND, |world| {
        let facts = world.checker.facts();
        facts.kcl.shards.iter().all(|(key, shard)| {
            shard.is_finished
                || !facts.kcl.parents_have_finished(key)
                || (shard.last_acknowledged_at > since && facts.holders(key).next().is_some())
        })
    })
}
