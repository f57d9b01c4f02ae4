//! Extreme numbers, damaged state and bad settings.

use fastrand::Rng;
use leasehold_policy::{Fleet, Planner};
use utilization_aware::Policy;

use crate::run;

const NUMBERS: [f64; 10] =
    [f64::NAN, f64::INFINITY, -1.0, 0.0, 5e-324, 1.0, 7.0, 40.0, 90.0, f64::MAX];

#[test]
fn every_plan_is_legal_and_places_all_that_fits() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        // Half of the fleets keep to ordinary numbers, which extreme ones would drown.
        let numbers = if rng.bool() { &NUMBERS[..] } else { &NUMBERS[5..9] };
        let mut fleet = Fleet::with_workers(rng.usize(..6));
        for worker in 0..fleet.workers.len() {
            for lease in fleet.add_leases(rng.usize(..12), Some(worker)) {
                lease.movable = rng.u8(..5) > 0;
            }
        }
        for _ in 0..6 {
            let unheld = fleet.unheld().count() + fleet.add_leases(rng.usize(..4), None).len();
            for lease in &mut fleet.leases {
                lease.load = rng.choice(numbers).copied().filter(|_| rng.u8(..5) > 0);
            }
            for worker in &mut fleet.workers {
                worker.capacity = rng.choice([5e-324, 0.5, 1.0, 1.0, 1.0, 1.0, f64::MAX]).unwrap();
                worker.max_leases = rng.choice([0, 3, 8, u32::MAX, u32::MAX]).unwrap();
                worker.set_metric("cpu", *rng.choice(numbers).unwrap());
            }
            if let Some(byte) = rng.choice(&mut fleet.state) {
                *byte = rng.u8(..);
            }
            fleet.budget = rng.u32(..8);
            let room: usize = (fleet.workers.iter().zip(fleet.counts()))
                .map(|(worker, count)| (worker.max_leases as usize).saturating_sub(count))
                .sum();

            run(&mut fleet, 3);

            assert_eq!(fleet.unheld().count(), unheld.saturating_sub(room), "seed {seed}");
        }
    }
}

#[test]
fn settings_are_described_and_checked() {
    let defaults = Policy::describe().default_settings;
    assert_eq!(
        defaults,
        concat!(
            r#"{"metric":"cpu","threshold":0.05,"dampening":0.8,"idle-below":20.0,"settle-ms":null,"#,
            r#""prefer-label":null,"spread-label":null,"spread-over":null,"tolerance":0.2,"#,
            r#""version-label":"version","roll-timeout-ms":600000}"#
        )
    );
    assert_eq!(Policy::validate(defaults), Ok(()));
    for (name, value) in [
        ("metric", "\"\""),
        ("threshold", "0"),
        ("threshold", "10"),
        ("dampening", "0"),
        ("dampening", "80"),
        ("idle-below", "-1"),
        ("settle-ms", "-1"),
    ] {
        let error = Policy::validate(format!(r#"{{"{name}": {value}}}"#)).unwrap_err();
        assert!(error.starts_with(&format!("`{name}`")), "{error}");
    }
}
