//! The code of docs/recipes.md, as it stands there.

use std::fs;

use rustix::process::Signal;

use super::languages::{NODE_CLIENT, PYTHON_CLIENT};
use super::path_with_leasehold;
use crate::support::process::Process;
use crate::support::site::Site;

const RECIPES: &str = include_str!("../../docs/recipes.md");

/// All the blocks of code in that language.
fn blocks<const N: usize>(language: &str) -> [&'static str; N] {
    let fenced = RECIPES.split("```").skip(1).step_by(2);
    let blocks = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    Vec::from_iter(blocks).try_into().unwrap()
}

fn start(site: &Site, script: &str) -> Process {
    let mut shell = site.command("sh");
    shell.env("PATH", path_with_leasehold()).env("PYTHONPATH", PYTHON_CLIENT);
    Process::start(shell.args(["-e", "-c", script]))
}

#[track_caller]
fn run(site: &Site, script: &str) -> String {
    let mut shell = start(site, script);
    assert_eq!(shell.exit_code(), Some(0));
    shell.stdout()
}

#[test]
fn a_tenant_is_served_under_its_new_plan_after_a_sync() {
    let (site, [list, worker, change, _, _]) = (Site::sqlite().with_default_timing(), blocks("sh"));
    run(&site, list);
    let worker = start(&site, &format!("exec {worker}"));
    worker.printed_after("serving bolt on the plan free");
    run(&site, change);
    worker.printed_after("serving bolt on the plan gold");
}

#[test]
fn a_report_is_made_on_request_and_the_list_shows_the_next() {
    let (site, [list, _, _, worker, ask]) = (Site::sqlite().with_default_timing(), blocks("sh"));
    run(&site, list);
    let worker = start(&site, &format!("exec {worker}"));
    site.await_lease("acme", "has its schedule", |lease| lease["schedule"].is_object());
    assert!(run(&site, ask).contains("NEXT RUN"));
    assert!(worker.printed_after("report of acme for").ends_with(":00, on the plan gold"));
}

#[test]
#[ignore = "needs Python, and Node with the client that clients/node/check.sh builds"]
fn the_node_service_goes_on_where_the_asyncio_one_left_off() {
    let (site, [list, _, change, _, _]) = (Site::sqlite().with_default_timing(), blocks("sh"));
    let ([python], [node]) = (blocks("python"), blocks("js"));
    fs::write(site.path("feeds.py"), python).unwrap();
    fs::write(site.path("feeds.mjs"), node).unwrap();
    fs::create_dir(site.path("node_modules")).unwrap();
    std::os::unix::fs::symlink(NODE_CLIENT, site.path("node_modules/leasehold")).unwrap();
    run(&site, list);

    let mut python = start(&site, "exec python3 -B feeds.py");
    python.printed_after("page 2 of bolt, on the plan free");
    run(&site, change);
    python.printed_after("of bolt, on the plan gold");
    python.signal(Signal::INT);
    assert_eq!(python.exit_code(), Some(0));

    let node = start(&site, "exec node feeds.mjs");
    let next_page = python.stdout().matches("of bolt").count() + 1;
    node.printed_after(&format!("page {next_page} of bolt, on the plan gold"));
    assert!(!node.stdout().contains(&format!("page {} of bolt", next_page - 1)));
}
