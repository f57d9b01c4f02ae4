//! The SDK as a policy's author meets it.

use leasehold_policy::{Claim, Decision, Fleet, NoSettings, Planner, Settings, Snapshot, shares};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Favourite {
    worker: usize,
    max_moves: usize,
}

impl Default for Favourite {
    fn default() -> Self {
        Self { worker: 0, max_moves: 2 }
    }
}

impl Settings for Favourite {
    fn check(&self) -> Result<(), String> {
        match self.max_moves {
            0 => Err("`max-moves` must be above 0".into()),
            _ => Ok(()),
        }
    }
}

fn plan(fleet: &Snapshot, settings: &Favourite) -> Result<Decision, String> {
    fleet.workers.get(settings.worker).ok_or("no such worker")?;
    let mut decision = Decision::default();
    for lease in fleet.unheld().take(settings.max_moves) {
        decision.assign(lease, settings.worker, "favourite");
    }
    Ok(decision)
}

leasehold_policy::policy!(plan);

#[test]
fn describe_reports_the_manifest_and_the_defaults() {
    let description = Policy::describe();
    assert_eq!(description.name, "leasehold-policy");
    assert_eq!(description.default_settings, r#"{"worker":0,"max-moves":2}"#);
}

#[test]
fn plan_gets_the_given_settings_over_the_defaults() {
    let mut fleet = Fleet::with_workers(2);
    fleet.add_leases(5, None);
    fleet.settings = r#"{"worker": 1}"#.into();
    let decision = Policy::plan(Snapshot::clone(&fleet)).unwrap();
    fleet.apply(&decision).unwrap();
    assert_eq!(fleet.counts(), [0, 2]);
    assert_eq!(decision.reasons, ["favourite"]);

    fleet.remove_worker(1);
    assert_eq!(Policy::plan(Snapshot::clone(&fleet)).unwrap_err(), "no such worker");
}

#[test]
fn bad_settings_are_refused_with_the_cause() {
    for (json, cause) in [
        (r#"{"wroker": 1}"#, "unknown setting `wroker`; this policy has `max-moves`, `worker`"),
        (r#"{"worker": "one"}"#, "`worker`: invalid type"),
        (r#"{"worker": -1}"#, "`worker`: invalid value"),
        (r#"{"max-moves": 0}"#, "`max-moves` must be above 0"),
        ("[0, 2]", "settings must be a JSON object"),
        ("{", "settings are not valid JSON"),
        ("", "settings are not valid JSON"),
    ] {
        let error = Policy::validate(json.into()).unwrap_err();
        assert!(error.starts_with(cause), "{json}: {error}");
    }
    let error = NoSettings::from_json(r#"{"a": 1}"#).unwrap_err();
    assert_eq!(error, "unknown setting `a`; this policy has none");
}

#[test]
fn a_fleet_refuses_a_decision_that_breaks_a_rule() {
    let mut fleet = Fleet::with_workers(3);
    fleet.add_leases(3, Some(0))[2].movable = false;
    fleet.workers[2].max_leases = 0;
    fleet.budget = 1;
    for (moves, rule) in [
        (&[(9, 1)][..], "no such lease or worker"),
        (&[(0, 9)], "no such lease or worker"),
        (&[(2, 1)], "not movable"),
        (&[(0, 1), (0, 0)], "moved twice"),
        (&[(0, 0)], "there already"),
        (&[(0, 2)], "full"),
        (&[(0, 1), (1, 1)], "budget"),
    ] {
        let mut decision = Decision::default();
        for &(lease, to) in moves {
            decision.assign(lease, to, "test");
        }
        let error = fleet.apply(&decision).unwrap_err();
        assert!(error.contains(rule), "{moves:?}: {error}");
        assert_eq!(fleet.counts(), [3, 0, 0]);
    }
}

#[test]
fn removing_a_worker_frees_its_leases_and_no_others() {
    let mut fleet = Fleet::with_workers(3);
    for worker in 0..3 {
        fleet.add_leases(worker + 1, Some(worker));
    }
    fleet.remove_worker(1);
    assert_eq!(fleet.counts(), [1, 3]);
    assert_eq!(fleet.unheld().collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn shares_follow_weight_within_bounds() {
    let claims = [(1.0, 0.0, 99.0), (3.0, 0.0, 99.0), (1.0, 50.0, 99.0), (9.0, 0.0, 10.0)]
        .map(|(weight, min, max)| Claim { weight, min, max });
    for (share, exact) in shares(100.0, &claims).into_iter().zip([10.0, 30.0, 50.0, 10.0]) {
        assert!((share - exact).abs() < 1e-12, "{share} is not {exact}");
    }
    assert_eq!(shares(1.0, &claims), [0.0, 0.0, 50.0, 0.0]);
    assert_eq!(shares(999.0, &claims), [99.0, 99.0, 99.0, 10.0]);
}
