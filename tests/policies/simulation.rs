//! `policy simulate`.

use std::fs;

use serde_json::Value;

use super::rig::{Ran, assert_says, hoarder, policy, quitter};
use crate::support::component::provocation;

const COUNT_BASED: &[u8] = include_bytes!("../../guest/built/count-based.wasm");
const SNAPSHOT: &str = include_str!("snapshot.json");

fn simulate(component: &[u8], snapshot: &[u8], arguments: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.wasm"), component).unwrap();
    fs::write(folder.path().join("s.json"), snapshot).unwrap();
    policy(&folder, &[&["simulate", "p.wasm"], arguments].concat())
}

fn on_snapshot(snapshot: impl AsRef<[u8]>) -> Ran {
    simulate(COUNT_BASED, snapshot.as_ref(), &["--snapshot", "s.json", "--json", "--rounds", "3"])
}

fn untimed(mut runs: Value) -> Value {
    runs.as_array_mut().unwrap().iter_mut().for_each(|run| run["slowest_call_ms"] = 0.into());
    runs
}

#[test]
fn a_policy_is_scored_beside_the_stock_ones_on_every_workload() {
    let settings = r#"{"version-label": null}"#;
    let runs = simulate(COUNT_BASED, b"", &["--json", "--settings", settings]).json();
    let figure = |workload: &str, name: &str| -> [f64; 3] {
        let runs = runs.as_array().unwrap().iter().filter(|run| run["workload"] == workload);
        runs.map(|run| run[name].as_f64().unwrap()).collect::<Vec<_>>().try_into().unwrap()
    };

    assert_eq!(figure("joins", "count_ratio")[..2], [1.0, 1.0]);
    assert!(figure("crashes", "moves").iter().all(|&moves| moves >= 120.0));
    let [without_label, by_default @ ..] = figure("rolling-deploy", "moves");
    assert!(by_default.iter().all(|it| (100.0..=105.0).contains(it)) && without_label > 120.0);
    let [_, by_count, by_utilization] = figure("hot-key", "cpu_ratio");
    assert!(by_count > 1.5 && by_utilization < 1.1);
    assert_eq!(figure("noisy-cpu", "moves")[..2], [0.0, 0.0]);
    assert_eq!(figure("idle-cpu", "moves"), [0.0; 3]);
}

#[test]
fn a_simulation_reports_dropped_moves_and_fails_with_its_policy() {
    let provoked =
        ["--workload", "joins", "--rounds", "2", "--settings", &provocation().to_string()];
    assert_says(simulate(&hoarder(), b"", &provoked).exited(0).out, "budget of moves is spent");
    let report = simulate(&quitter(), b"", &provoked).exited(1).out;
    assert_says(report, "trapped (it last logged: on a whim), in round 1");
    assert_says(simulate(COUNT_BASED, b"", &["--workload", "x"]).exited(2).err, "joins, crashes");
}

#[test]
fn a_snapshot_gives_the_same_result_however_an_editor_saved_it() {
    let plain = untimed(on_snapshot(SNAPSHOT).json());
    assert_eq!([&plain[0]["moves"], &plain[0]["count_ratio"]], [4.0, 1.0]);

    let windows = format!("\u{feff}{}", SNAPSHOT.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(untimed(on_snapshot(windows).json()), plain);
    assert_eq!(untimed(on_snapshot(utf16).json()), plain);
}

#[test]
fn a_snapshot_with_extreme_values_still_runs() {
    let extreme = (SNAPSHOT.replace("10.5", "1.7e308").replace("80.5", "-1.7e308"))
        .replace(r#""load": 20"#, r#""load": 1.7e308, "held_ms": 18446744073709551615"#)
        .replace(r#""name": "a""#, r#""name": "", "max_leases": 0"#);
    assert_eq!(on_snapshot(extreme).json()[0]["moves"], 6);
}

#[test]
fn a_snapshot_that_makes_no_sense_is_refused_by_name() {
    for (from, to, why) in [
        (r#""holder": 0}"#, r#""holder": 2}"#, r#"holder of "blue" is 2, but the workers are"#),
        (r#""holder": 0}"#, r#""holder": -1}"#, "line 9"),
        (r#""holder": 0}"#, r#""holdr": 0}"#, "unknown field `holdr`"),
        ("blue", "red", r#""red" is listed twice"#),
        ("10.5", "-1", r#"load of "café" is negative"#),
        (r#""capacity": 2"#, r#""capacity": 0"#, r#"capacity of "b" must be"#),
        (SNAPSHOT, r#"{"workers": [], "leases": []}"#, "it has no workers"),
        (r#""workers":"#, r#""requirements": ["a=b"], "workers":"#, "`requirements`: the required"),
        (r#""workers":"#, r#""lease_duration_ms": 0, "workers":"#, "`lease_duration_ms`: "),
        (SNAPSHOT, "", "s.json is not a usable snapshot: it is not valid JSON"),
    ] {
        assert_says(on_snapshot(SNAPSHOT.replace(from, to)).exited(2).err, why);
    }
}
