//! How a mirror finds the leases that have changed, and what that costs.

use std::collections::BTreeSet;

use leasehold::store::Kind;
use serde_json::json;

use super::viewer::{Viewer, numbered};
use crate::simulation::network::Verb;
use crate::simulation::tap::Treatment;
use crate::simulation::{BEAT, by_hand};

impl Viewer {
    fn pause(&self, number: usize) {
        self.edit(&numbered(number), json!({ "paused": true }));
    }

    fn assert_at_rest(&self, looks: usize) {
        for _ in 0..looks {
            self.look();
            assert_eq!((self.pages(), self.reread()), (vec![100], vec![]));
        }
    }
}

#[test]
fn a_mirror_loads_once_at_full_speed_and_then_reads_a_hundred_leases_a_beat() {
    for has_a_past in [false, true] {
        let viewer = Viewer::new(250);
        has_a_past.then(|| by_hand::overflow_change_log(&viewer.world));

        assert_eq!((viewer.look().leases.total, viewer.pages()), (250, vec![1_000]));

        viewer.assert_at_rest(7);
    }
}

#[test]
fn a_noted_change_shows_at_once_and_any_other_within_a_sweep() {
    let viewer = Viewer::new(250);
    viewer.look();

    viewer.pause(248);
    viewer.pause(249);
    by_hand::note_change(&viewer.world, &numbered(249));

    assert_eq!([(); 3].map(|()| viewer.look().leases.paused), [1, 1, 2]);
    viewer.assert_at_rest(1);
}

#[test]
fn a_row_that_is_gone_is_forgotten_after_a_sweep() {
    let viewer = Viewer::new(3);
    viewer.look();

    viewer.world.erase_row(Kind::Leases, &numbered(0));
    viewer.edit(&numbered(1), json!({ "deleted": true }));

    assert_eq!(viewer.look().leases.total, 1);
    viewer.assert_at_rest(3);
}

#[test]
fn a_row_with_no_valid_key_is_warned_of_until_it_is_deleted() {
    let viewer = Viewer::new(1);
    let is_warned = || viewer.look().concerns.iter().any(|it| it.summary.ends_with("be read: 1"));
    by_hand::add_lease(&viewer.world, "two\nlines", json!({}));
    assert!(is_warned() && is_warned());

    viewer.world.erase_row(Kind::Leases, "two\nlines");

    assert!(!is_warned());
}

#[test]
fn a_mirror_that_has_fallen_behind_the_change_log_reloads_every_lease_at_once() {
    let viewer = Viewer::new(1_100);
    viewer.look();
    viewer.assert_at_rest(1);

    viewer.pause(0);
    viewer.pause(1_099);
    by_hand::overflow_change_log(&viewer.world);

    assert_eq!((viewer.look().leases.paused, viewer.pages()), (2, vec![1_000; 2]));
    viewer.assert_at_rest(1);
}

#[test]
fn a_slow_reload_goes_on_a_beat_at_a_time_and_is_repeated_if_it_misses_changes() {
    let viewer = Viewer::new(2_100);
    viewer.tap.treat(Treatment::Delay(BEAT), |call| call.is(Verb::List, Kind::Leases));
    assert_eq!(viewer.look().leases.total, 2_100);
    by_hand::overflow_change_log(&viewer.world);
    viewer.look();
    assert_eq!(viewer.pages(), [1_000]);

    // The reload has passed the first of these.
    viewer.pause(900);
    viewer.pause(2_099);
    by_hand::overflow_change_log(&viewer.world);

    assert_eq!([(); 5].map(|()| viewer.look().leases.paused), [0, 1, 2, 2, 2]);
    viewer.assert_at_rest(1);
}

#[test]
fn unsettled_leases_are_read_4000_a_beat_in_turn_or_by_a_reload_if_they_are_over_a_fifth() {
    let viewer = Viewer::new(20_500);
    let member = by_hand::add_member(&viewer.world, 1, json!({}));
    let assign = |count| {
        by_hand::assign(&viewer.world, &member, &Vec::from_iter((0..count).map(numbered)));
    };
    assign(4_050);

    let [first, second, third] = [(); 3].map(|()| {
        viewer.look();
        BTreeSet::from_iter(viewer.reread())
    });
    assert_eq!([first.len(), first.union(&second).count(), third.len()], [4_000, 4_050, 4_000]);
    assert_eq!(viewer.pages(), [100]);

    assign(4_150);
    viewer.look();
    assert_eq!(viewer.pages()[0], 1_000);
}

#[test]
fn a_look_that_fails_loses_no_change() {
    let reads =
        [(Verb::List, Kind::Control), (Verb::List, Kind::Leases), (Verb::GetMany, Kind::Leases)];
    for (verb, kind) in reads {
        let viewer = Viewer::new(250);
        viewer.look();
        viewer.pause(249);
        by_hand::note_change(&viewer.world, &numbered(249));
        viewer.tap.treat(Treatment::Fail, move |call| call.is(verb, kind));
        assert!(viewer.try_look().is_err(), "{verb:?} of {kind:?}");

        viewer.tap.drop_rules();

        let leases = viewer.look().leases;
        assert_eq!((leases.total, leases.paused), (250, 1));
    }
}
