//! Agreeing on a pool's size, and changing it.

use leasehold::permit::{AcquireError, MAX_SIZE, Pool};
use leasehold::unstable::Kind;
use leasehold::{Error, Store};

use super::{Claimant, world_of};
use crate::simulation::{BEAT, D};

impl Claimant<'_> {
    fn resize(&self, size: u32) -> leasehold::Result<u32> {
        self.run(BEAT, async move |pool| pool.resize(size).await)
    }
}

#[test]
fn another_size_is_refused_with_both_numbers_until_the_pool_is_idle() {
    let (world, [one, other]) = world_of();
    let (four, five) = (world.claimant(one, 4), world.claimant(other, 5));
    let permit = four.acquire().unwrap();
    world.run_for(BEAT);
    let before = world.rows(Kind::Pools);

    let error = five.acquire().unwrap_err();
    assert!(matches!(error, AcquireError::SizeMismatch { named: 5, actual: 4, .. }));
    assert!(error.to_string().contains("size 4, not 5"), "{error}");
    assert!(five.run(BEAT, async |pool| pool.try_acquire().await).is_err());
    assert!(permit.is_held() && world.rows(Kind::Pools) == before);

    let token = permit.token();
    four.release(permit);
    let permit = five.acquire().unwrap();
    assert!((permit.id(), permit.size()) == (0, 5) && permit.token() > token);
}

#[test]
fn a_pool_whose_holders_are_long_dead_takes_a_new_size() {
    let (world, [one, other]) = world_of();
    let _permit = world.claimant(one, 4).acquire().unwrap();
    world.executor.crash(one);
    world.run_for(D * 2);
    let permit = world.permit(&world.claimant(other, 2).queue(), D + BEAT);
    assert_eq!((permit.id(), permit.size()), (0, 2));
}

#[test]
fn of_two_sizes_that_race_for_an_idle_pool_one_wins() {
    let (world, [one, other]) = world_of();
    let first = world.claimant(one, 1);
    first.release(first.acquire().unwrap());
    let calls = [(one, 2), (other, 3)].map(|(process, size)| world.claimant(process, size)).map(
        |Claimant { process, pool, .. }| world.call(process, async move { pool.acquire().await }),
    );
    match calls.map(|call| world.answer(&call, "it is answered", BEAT)) {
        [Ok(permit), Err(AcquireError::SizeMismatch { actual, .. })]
        | [Err(AcquireError::SizeMismatch { actual, .. }), Ok(permit)] => {
            assert_eq!(permit.size(), actual);
        }
        outcomes => panic!("{outcomes:?}"),
    }
}

#[test]
fn growing_a_busy_pool_serves_its_waiters() {
    let (world, processes) = world_of();
    let [holder, first, second] = processes.map(|process| world.claimant(process, 1));
    let (_permit, waiters) = (holder.acquire().unwrap(), [first.queue(), second.queue()]);
    assert_eq!(holder.resize(2).unwrap(), 1);

    let permit = world.permit(&waiters[0], BEAT);
    assert_eq!((permit.id(), permit.size()), (1, 2));
    assert!(matches!(
        holder.acquire(),
        Err(AcquireError::SizeMismatch { named: 1, actual: 2, .. })
    ));
    assert!(!waiters[1].is_done());
}

#[test]
fn shrinking_a_busy_pool_evicts_no_one_and_admits_no_one_until_there_is_room() {
    let (world, processes) = world_of();
    let [holder, next] = processes.map(|process| world.claimant(process, 4));
    let [zero, one, two, three] = [(); 4].map(|()| holder.acquire().unwrap());
    let waiter = next.queue();
    assert_eq!(holder.resize(2).unwrap(), 4);

    drop((zero, one));
    world.run_for(D * 2);
    assert!(two.is_held() && three.is_held() && !waiter.is_done());
    assert!(next.info().holders.iter().map(|it| it.id).eq([2, 3]));
    drop(three);
    let permit = world.permit(&waiter, BEAT);
    assert_eq!((permit.id(), permit.size()), (0, 2));
}

#[test]
fn resizing_needs_a_pool_and_a_size_in_range() {
    let (world, [process]) = world_of();
    let claimant = world.claimant(process, 1);
    assert!(matches!(claimant.resize(2), Err(Error::NotFound(_))));
    let _permit = claimant.acquire().unwrap();
    assert!(matches!(claimant.resize(0), Err(Error::Invalid(_))));
    assert_eq!(claimant.resize(MAX_SIZE).unwrap(), 1);
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let refusal = async |pool: &str, size| {
        Pool::builder(Store::memory(), pool, size).open().await.unwrap_err().to_string()
    };
    assert_eq!(
        refusal("p", 0).await,
        "a pool size of 0 is out of range; choose between 1 and 1024"
    );
    assert!(refusal("p", MAX_SIZE + 1).await.contains("1025 is out of range"));
    assert!(refusal(" ", 1).await.contains("the pool name is empty"));
    assert!(refusal("a/1", 1).await.contains("contains '/'"));
}
