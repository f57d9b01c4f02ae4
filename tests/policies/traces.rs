//! `policy record`, and `policy simulate --trace`.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use super::rig::{assert_says, policy};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

/// Two hours of 120 leases. Every five minutes, a tenth of them draw a new load with a long tail.
fn shifting_trace() -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut loads = [10.0; 120];
    let header = String::from_iter((0..loads.len()).map(|lease| format!(",lease-{lease}")));
    let rows = (0..24).map(|row| {
        (0..12).for_each(|_| loads[rng.usize(..120)] = 1.0 + 80.0 * rng.f64().powi(4));
        format!("{}{}\n", row * 300, String::from_iter(loads.map(|load| format!(",{load:.1}"))))
    });
    format!("seconds{header}\n{}", String::from_iter(rows))
}

#[test]
fn a_trace_is_played_through_several_policies_and_reported_over_time() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t.csv"), shifting_trace()).unwrap();
    let play = |more: &[&str]| policy(&folder, &[&["simulate", "--trace", "t.csv"], more].concat());

    let by_load = r#"utilization-aware={"metric": "load", "prefer-label": "<b>&"}"#;
    let runs = play(&["--compare", by_load, "--chart", "c.svg", "--json"]).json();
    let [by_load, by_count, by_default, unmoved] = &runs.as_array().unwrap()[..] else {
        panic!("{runs}")
    };
    let figure = |run: &Value, name: &str| run[name].as_f64().unwrap();
    assert_eq!(by_count["timeline"], unmoved["timeline"]);
    assert_eq!(unmoved["timeline"].as_array().unwrap().len(), 240);
    assert!(figure(unmoved, "mean_load_ratio") > 1.25 && unmoved["moves"] == 0);
    assert!(figure(by_default, "mean_load_ratio") < 1.06);
    assert!((0.01..0.4).contains(&figure(by_default, "moves_per_lease_hour")));
    assert_eq!(figure(by_default, "moves_per_lease_hour"), figure(by_default, "moves") / 240.0);
    for cpu in ["shared", "none"] {
        assert_eq!(play(&["--cpu", cpu, "--json"]).json()[1]["timeline"], by_load["timeline"]);
    }

    let chart = fs::read_to_string(folder.path().join("c.svg")).unwrap();
    assert_eq!(chart.matches("<polyline").count(), 8);
    assert!(chart.contains("prefer-label") && !chart.contains("<b>"));
    assert_says(play(&["--chart", "t.csv"]).exited(2).err, "a name that ends in .svg");
    assert_says(play(&["--rounds", "3"]).exited(0).out, "no moves");

    fs::write(folder.path().join("t.csv"), "seconds,a\n0,1\n30,much\n").unwrap();
    assert_says(play(&[]).exited(2).err, r#"t.csv is not a usable trace: line 3, column "a""#);
    fs::write(folder.path().join("t.csv"), "seconds,a\n0,1\n1e12,1\n").unwrap();
    assert_says(play(&[]).exited(2).err, "check that its times are in seconds");
}

#[test]
fn a_recording_takes_in_new_leases_survives_ctrl_c_and_can_be_played() {
    let site = Site::sqlite();
    site.output("lease add first");
    let work = format!("while {} load 50; do sleep 0.2; done", env!("CARGO_BIN_EXE_leasehold"));
    let _worker = Process::start(site.leasehold("run -- sh -c").arg(work));
    let mut recorder = Process::start(&mut site.leasehold("policy record t.csv --every 1s"));
    let table = || fs::read_to_string(site.path("t.csv")).unwrap_or_default();
    let loads_in_last_row = || {
        let last = table().lines().last().unwrap_or_default().to_owned();
        last.split(',').skip(1).filter(|cell| cell.parse().is_ok_and(|it: f64| it > 0.0)).count()
    };
    wait_until("a load is recorded", || loads_in_last_row() == 1);
    site.output("lease add '=SUM(1,2)'");
    wait_until("the new lease's is too", || loads_in_last_row() == 2);
    recorder.signal(Signal::INT);
    assert_eq!(recorder.exit_code(), Some(0));

    let saved = table();
    assert!(saved.starts_with("seconds,first,\"'=SUM(1,2)\"\n"), "{saved}");
    let advice = recorder.stdout().split_once("    leasehold ").unwrap().1.to_owned();
    assert_says(site.output(&advice), "utilization-aware (stock)");
    let mut again = Process::start(&mut site.leasehold("policy record t.csv --for 1s"));
    assert_eq!((again.exit_code(), table()), (Some(2), saved));
}

#[test]
fn a_recording_with_no_loads_fails_and_leaves_no_file() {
    let site = Site::sqlite();
    site.output("lease add idle");
    let mut recorder = Process::start(&mut site.leasehold("policy record t.csv --for 1s"));
    assert_eq!(recorder.exit_code(), Some(4));
    assert_says(recorder.stderr(), "no lease reported any load");
    assert!(!site.path("t.csv").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_an_error() {
    let site = Site::sqlite();
    let mut simulate = site.leasehold("policy simulate --workload joins --rounds 1 --json");
    let output = simulate.stdout(fs::File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_says(String::from_utf8_lossy(&output.stderr), "cannot write the output");
}
