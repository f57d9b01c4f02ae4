use super::*;
use crate::policy::{Activation, Preview, Shadowing};

/// Each lease is given by its origin.
fn placement(
    workers: u64,
    cap: u32,
    leases: impl IntoIterator<Item = Option<usize>>,
) -> PlacementState {
    let workers = (0..workers).map(|number| WorkerSlot {
        cap,
        ..WorkerSlot::named(MemberId(number), WorkerName::new(format!("worker-{number}")).unwrap())
    });
    let leases = leases.into_iter().enumerate().map(|(number, origin)| {
        (LeaseSlot::at(Key::new(format!("{number:06}")).unwrap(), origin), Labels::new())
    });
    PlacementState::with_workers(workers.collect(), false).filled(leases)
}

#[test]
fn the_budget_is_a_tenth_of_the_leases_within_its_bounds() {
    assert_eq!([10, 5_000, 1_000_000].map(full_budget), [32, 500, 2_000]);
}

#[test]
fn only_assignments_that_differ_or_are_lost_are_made_anew() {
    let mut placement = placement(6, u32::MAX, [0, 1, 2, 3, 4, 5].map(Some));
    // Two trade their leases, so neither count changes.
    placement.put(0, 1, "");
    placement.put(1, 0, "");
    // One is lost, one lists a lease that is gone, and one lists another in place of its own.
    let stored = [Some(1), Some(1), None, Some(2), Some(1), Some(1)];
    placement.leases[4].listed = false;

    let made = placement.new_assignments(|id| stored[id.0 as usize]);

    let made: Vec<_> = made.iter().map(|(id, keys)| format!("{} {keys:?}", id.0)).collect();
    let expected = [(0, 1), (1, 0), (2, 2), (3, 3), (4, 4)];
    assert_eq!(made, expected.map(|(id, key)| format!(r#"{id} {{"00000{key}"}}"#)));
}

#[test]
fn the_fallback_fills_the_emptiest_first_and_stops_at_the_caps() {
    let counts_after = |unplaced| {
        let mut placement =
            placement(3, 3, [Some(0), Some(0)].into_iter().chain(vec![None; unplaced]));
        placement.place_unassigned();
        placement.workers.iter().map(|worker| worker.count).collect::<Vec<_>>()
    };
    assert_eq!([4, 5, 20].map(counts_after), [[2, 2, 2], [3, 2, 2], [3, 3, 3]]);
}

#[test]
fn the_fallback_shares_by_capacity_and_evens_out_within_the_budget() {
    let counts_after = |leases: Vec<_>| {
        let mut placement = placement(3, u32::MAX, leases);
        placement.workers[2].capacity = 2.0;
        placement.place_unassigned();
        placement.even_out_counts();
        placement.workers.iter().map(|worker| worker.count).collect::<Vec<_>>()
    };
    assert_eq!(counts_after(vec![None; 8]), [2, 2, 4]);
    assert_eq!(counts_after(vec![Some(0); 8]), [2, 2, 4]);
    assert_eq!(counts_after(vec![Some(0); 100]), [68, 11, 21]);
}

#[test]
fn a_shadows_record_does_not_grow_with_the_fleet() {
    let mut placement = placement(1_000, u32::MAX, vec![Some(0); 500]);
    let before = placement.resulting_balance();
    (0..500).for_each(|lease| placement.put(lease, lease + 1, ""));
    let (moves, after) = (placement.moves().collect(), placement.resulting_balance());
    let mut record = Shadowing::new(Activation::standard());

    record.record(Ok(Preview { moves, before, after, ..Preview::default() }));

    let Preview { moves, before, after, .. } = &record.plans[0];
    assert_eq!([moves.len(), before.workers.len(), after.workers.len()], [100, 101, 101]);
}
