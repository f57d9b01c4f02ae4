//! What operators do in the middle of a storm. Their calls meet the same faults, and may fail.

use std::sync::LazyLock;

use fastrand::Rng;
use leasehold::unstable::Executor;
use leasehold::{Admin, NewLease, Result};
use tokio_util::sync::CancellationToken;

use super::requirements;
use super::world::World;
use crate::support::component::{policy_that, provocation};

pub const KEYS: [&str; 8] =
    ["key-0", "key-1", "key-2", "key-3", "key-4", "key-5", "key-6", "key-7"];
pub const NAMES: [&str; 5] = ["ant", "bee", "cat", "dog", "eel"];

/// Moves 20 leases at random. Some indices are out of range, and some leases come up twice.
const NONSENSE: &str = "
    (local.set $at (i32.load offset=48 (local.get $fleet)))
    (loop $next
      (local.set $at (i32.add (i32.mul (local.get $at) (i32.const 1103515245)) (i32.const 12345)))
      (call $add_move (i32.rem_u (i32.shr_u (local.get $at) (i32.const 8)) (i32.const 10))
                      (i32.rem_u (i32.shr_u (local.get $at) (i32.const 20)) (i32.const 6)))
      (br_if $next (i32.lt_u (global.get $count) (i32.const 20))))";

static BAD_POLICIES: LazyLock<[(&str, Vec<u8>); 4]> = LazyLock::new(|| {
    [
        ("traps", "unreachable"),
        ("loops", "(loop $again (br $again))"),
        ("silent", ""),
        ("nonsense", NONSENSE),
    ]
    .map(|(name, misdeed)| (name, policy_that(misdeed)))
});

#[derive(Clone, Copy, Debug)]
pub enum Command {
    AddKey,
    AddChild,
    RemoveKey,
    /// Long enough apart for the tombstone to be collected, if the storm allows.
    RemoveAndAddAgain,
    Pause,
    Resume,
    Rewind,
    Pin,
    Unpin,
    Move,
    Label,
    Freeze,
    Thaw,
    Drain,
    Undrain,
    ActivateStock,
    ActivateBad,
    RollBack,
    /// These two are only for fleets with required labels.
    Relabel,
    ChangeRequirements,
}

impl Command {
    pub const ALL: [Self; 18] = [
        Self::AddKey,
        Self::AddChild,
        Self::RemoveKey,
        Self::RemoveAndAddAgain,
        Self::Pause,
        Self::Resume,
        Self::Rewind,
        Self::Pin,
        Self::Unpin,
        Self::Move,
        Self::Label,
        Self::Freeze,
        Self::Thaw,
        Self::Drain,
        Self::Undrain,
        Self::ActivateStock,
        Self::ActivateBad,
        Self::RollBack,
    ];
}

/// Starts the command, and does not wait for it. It is broken off when the storm ends.
pub fn issue(world: &World, command: Command, mut rng: Rng, calm: CancellationToken) {
    let (admin, scheduler) = (world.admin.clone(), world.scheduler.clone());
    let wait = super::D.mul_f64([0.1, 1.0, 12.0][rng.usize(..3)]);
    world.scheduler.spawn(world.operator, Executor::User, async move {
        tokio::select! {
            biased;
            () = calm.cancelled() => {}
            _ = carry_out(&admin, command, rng, scheduler.sleep(wait)) => {}
        }
    });
}

async fn carry_out(
    admin: &Admin,
    command: Command,
    mut rng: Rng,
    interval: impl Future,
) -> Result<()> {
    let (key, name) = (KEYS[rng.usize(..KEYS.len())], NAMES[rng.usize(..NAMES.len())]);
    match command {
        Command::AddKey => admin.add_keys([key]).await.map(drop),
        Command::AddChild => {
            let child = NewLease::new(format!("child-{}", rng.u8(..3))).parent(key);
            admin.add_lease(child).await.map(drop)
        }
        Command::RemoveKey => admin.remove_keys([key]).await.map(drop),
        Command::RemoveAndAddAgain => {
            admin.remove_keys([key]).await?;
            interval.await;
            admin.add_keys([key]).await.map(drop)
        }
        Command::Pause => admin.pause(key).await,
        Command::Resume => admin.resume(key).await,
        Command::Rewind => {
            admin.pause(key).await?;
            admin.rewind(key, rng.bool().then_some("0:0")).await?;
            admin.resume(key).await
        }
        Command::Pin => admin.pin(key, name).await,
        Command::Unpin => admin.unpin(key).await,
        Command::Move => admin.move_lease(key, name).await,
        Command::Label => {
            let value = rng.bool().then(|| name.to_owned());
            admin.label(key, [("owner".to_owned(), value)].into()).await
        }
        Command::Freeze => admin.freeze().await,
        Command::Thaw => admin.thaw().await,
        Command::Drain => admin.drain(name).await,
        Command::Undrain => admin.undrain(name).await,
        Command::ActivateStock => {
            let policy = if rng.bool() { "count-based" } else { "utilization-aware" };
            admin.activate_policy(policy, None).await.map(drop)
        }
        Command::ActivateBad => {
            let (name, component) = &BAD_POLICIES[rng.usize(..BAD_POLICIES.len())];
            admin.upload_policy(name, component.clone()).await?;
            admin.activate_policy(name, Some(provocation())).await.map(drop)
        }
        Command::Relabel => requirements::relabel(admin, key, &mut rng).await,
        Command::ChangeRequirements => requirements::change(admin, &mut rng).await,
        Command::RollBack => admin.rollback_policy().await.map(drop),
    }
}
