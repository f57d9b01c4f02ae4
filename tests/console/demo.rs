//! `leasehold demo`, used as it tells its user to.

use rustix::process::Signal;

use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

/// A demo on a store of its own choosing.
pub fn start_demo(site: &Site, flags: &str) -> (Process, Http) {
    let mut command = site.leasehold(&format!("demo --listen 127.0.0.1:0 {flags}"));
    let demo = Process::start(command.env_remove("LEASEHOLD_STORE"));
    let api = Http::new(demo.printed_after("Dashboard:"));
    (demo, api)
}

/// Runs the command that the demo printed under this heading.
fn follow_advice(site: &Site, demo: &Process, heading: &str) -> Process {
    let advice = demo.printed_after(&format!("{heading}:\n"));
    // So that signals reach the command, unless it is the shell's own.
    let advice = if advice.starts_with("kill ") { advice } else { format!("exec {advice}") };
    Process::start(site.command("sh").args(["-c", &advice]).env_remove("LEASEHOLD_STORE"))
}

#[test]
fn the_demo_runs_its_join_command_adds_a_worker_and_ctrl_c_leaves_nothing_behind() {
    let site = Site::sqlite();
    let (mut demo, api) = start_demo(&site, "--workers 2 --leases 12");
    let await_workers = |count: usize| {
        wait_until(&format!("{count} workers hold every lease"), || {
            let status = api.get("/api/v1/status").json();
            status["workers"] == count && status["leases"]["held"] == 12
        });
    };
    await_workers(2);
    assert_eq!(api.get("/api/v1/status").json()["policy"]["name"], "utilization-aware");

    let request = Http::new(demo.printed_after("through the router:\n  curl"));
    assert!(request.get("").text.starts_with("tenant-00 has had"));

    let mut joiner = follow_advice(&site, &demo, "from another terminal");
    await_workers(3);
    wait_until("each has a lease", || {
        api.column("/api/v1/workers", "leases").iter().all(|n| n != 0)
    });
    joiner.signal(Signal::INT);
    assert_eq!(joiner.exit_code(), Some(0));
    await_workers(2);
    let shown = |id: &str| {
        let page = api.get("/").text;
        page.split_once(&format!(r#"id="{id}">"#)).unwrap().1.split('<').next().unwrap().to_owned()
    };
    assert!(shown("requests") != "0" && shown("errors") == "0");
    assert_eq!(follow_advice(&site, &demo, "watch its leases move").exit_code(), Some(0));
    await_workers(1);

    demo.signal(Signal::INT);
    assert_eq!(demo.exit_code(), Some(0));
    let left = std::fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(left.collect::<Vec<_>>(), [] as [std::path::PathBuf; 0]);
}

#[test]
fn heating_up_names_a_running_lease_and_reaches_a_worker_that_joined() {
    let site = Site::sqlite();
    let (demo, api) = start_demo(&site, "--workers 0 --leases 4");
    let heat = || api.send("POST", "/demo/heat", &[], "");
    heat().assert_problem(409, "running");

    let _joiner = follow_advice(&site, &demo, "from another terminal");
    wait_until("they run", || api.get("/api/v1/status").json()["leases"]["held"] == 4);
    let key = heat().json()["key"].as_str().unwrap().to_owned();

    wait_until("it is hot, and marked", || {
        api.get(&super::about("lease", &key)).json()["load"].as_f64() > Some(100.0)
            && api.get("/").text.contains(&format!(r#" marked" href="lease?key={key}""#))
    });
}
