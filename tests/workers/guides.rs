//! The commands of the five guides, and the programs of docs/clients.md, as they stand in the pages.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::process::Signal;

use super::languages::{NODE_CLIENT, PYTHON_CLIENT};
use super::path_with_leasehold;
use crate::kinesis::rig::{self, HIGH, LOW, STREAM};
use crate::kinesis::standin::{Kinesis, shard_id};
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const WORKERS: &str = include_str!("../../docs/guide-workers.md");
const SERVICE: &str = include_str!("../../docs/guide-service.md");
const SCHEDULES: &str = include_str!("../../docs/guide-schedules.md");
const LOCKS: &str = include_str!("../../docs/guide-locks.md");
const KINESIS: &str = include_str!("../../docs/guide-kinesis.md");
const CLIENTS: &str = include_str!("../../docs/clients.md");

/// All of a page's blocks of code in that language.
fn blocks<const N: usize>(page: &'static str, language: &str) -> [&'static str; N] {
    let fenced = page.split("```").skip(1).step_by(2);
    let blocks = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    Vec::from_iter(blocks).try_into().unwrap()
}

/// It has the store that the guides have their reader export.
fn site() -> Site {
    Site::sqlite().with_default_timing()
}

fn shell(site: &Site, script: &str) -> Command {
    let mut shell = site.command("sh");
    shell.env("PATH", path_with_leasehold()).env("PYTHONDONTWRITEBYTECODE", "1");
    // The default ports may be in use.
    for listen in ["LEASEHOLD_LISTEN", "LEASEHOLD_SIDECAR_LISTEN", "LEASEHOLD_ROUTE_LISTEN"] {
        shell.env(listen, "127.0.0.1:0");
    }
    shell.args(["-e", "-c", script]);
    shell
}

/// The last command takes the shell's place, so that signals reach it.
fn service(site: &Site, script: &str) -> Command {
    let last = script.rfind("\nleasehold ").map_or(0, |at| at + 1);
    shell(site, &format!("{}exec {}", &script[..last], &script[last..]))
}

fn start(site: &Site, script: &str) -> Process {
    Process::start(&mut service(site, script))
}

#[track_caller]
fn run(site: &Site, script: &str) -> String {
    let mut shell = Process::start(&mut shell(site, script));
    assert_eq!(shell.exit_code(), Some(0));
    shell.stdout()
}

#[track_caller]
fn press_ctrl_c(process: &mut Process) {
    process.signal(Signal::INT);
    assert_eq!(process.exit_code(), Some(0));
}

/// The number after `marker`, in each whole line that starts with it.
fn numbers_after(process: &Process, marker: &str) -> Vec<u64> {
    let number = |line: &str| {
        let rest = line.strip_suffix('\n')?.strip_prefix(marker)?;
        rest.split([' ', ',']).next()?.parse().ok()
    };
    process.stdout().split_inclusive('\n').filter_map(number).collect()
}

#[test]
fn a_second_worker_counts_on_for_both_tenants_and_follows_a_sync() {
    let (site, [list, worker, change, serve]) = (site(), blocks(WORKERS, "sh"));
    run(&site, list);
    let mut first = start(&site, worker);
    first.printed_after("acme did step 1 on the plan gold");
    first.printed_after("bolt did step 1 on the plan free");

    let second = start(&site, worker);
    second.printed_after("did step");
    press_ctrl_c(&mut first);
    for marker in ["acme did step ", "bolt did step "] {
        second.printed_after(marker);
        assert!(numbers_after(&second, marker)[0] > *numbers_after(&first, marker).last().unwrap());
    }

    run(&site, change);
    let is_on_gold = |line: &str| line.starts_with("bolt") && line.ends_with("plan gold");
    wait_until("bolt has its new plan", || second.stdout().lines().any(is_on_gold));

    let console = start(&site, serve);
    let http = Http::new(console.printed_after("Dashboard:"));
    wait_until("both are held", || http.column("/api/v1/leases", "state") == ["held", "held"]);
}

#[test]
#[ignore = "needs Python and curl"]
fn a_deploy_of_the_service_fails_no_visit_and_miscounts_none() {
    const VISITS: &str = "LOBBY has had ";
    let (site, [sidecar, worker, router, visit]) = (site(), blocks(SERVICE, "sh"));
    fs::create_dir(site.path("clients")).unwrap();
    symlink(PYTHON_CLIENT, site.path("clients/python")).unwrap();
    let sidecar = start(&site, sidecar);
    let url = sidecar.printed_after("Sidecar:");
    let start_worker = || Process::start(service(&site, worker).env("LEASEHOLD_SIDECAR_URL", &url));
    let mut old = start_worker();

    let router = start(&site, router);
    let address = router.printed_after("Router:").replace("http://", "");
    let redirect = format!("connect-to = \"127.0.0.1:8000:{}\"\n", address.trim_end_matches('/'));
    fs::write(site.path(".curlrc"), redirect).unwrap();
    let visitor = Process::start(shell(&site, visit).env("CURL_HOME", site.path("")));
    visitor.printed_after(VISITS);

    let _new = start_worker();
    wait_until("it has joined", || sidecar.stderr().matches("joined the fleet").count() == 2);
    press_ctrl_c(&mut old);
    let before = numbers_after(&visitor, VISITS).len();
    wait_until("the visits go on", || numbers_after(&visitor, VISITS).len() > before + 1);

    let counts = numbers_after(&visitor, VISITS);
    assert_eq!(counts, Vec::from_iter(1..=counts.len() as u64));
    assert_eq!(visitor.stderr(), "");
}

#[test]
fn a_report_is_made_on_request_and_the_list_shows_the_next() {
    let (site, [add, worker, ask, list]) = (site(), blocks(SCHEDULES, "sh"));
    run(&site, add);
    let worker = start(&site, worker);
    site.await_lease("acme", "has its schedule", |lease| lease["schedule"].is_object());
    run(&site, ask);
    assert!(worker.printed_after("report of acme for").ends_with(":00, on the plan gold"));
    assert!(run(&site, list).contains("NEXT RUN"));
}

#[test]
fn a_lock_is_refused_while_it_is_held() {
    let (site, [hold, attempt, _, _]) = (site(), blocks(LOCKS, "sh"));
    let mut holder = start(&site, hold);
    holder.printed_after("backing up under the token").parse::<u64>().unwrap();
    let mut refused = start(&site, attempt);
    assert_eq!((refused.exit_code(), refused.stdout()), (Some(4), String::new()));

    holder.signal(Signal::INT);
    holder.exit_code();
    assert_eq!(run(&site, attempt), "the lock was free\n");
}

#[test]
fn the_spare_crawler_gets_the_number_of_one_that_is_killed() {
    let (site, [_, _, crawler, show]) = (site(), blocks(LOCKS, "sh"));
    let [first, second] = ["crawler 0 of 2", "crawler 1 of 2"].map(|greeting| {
        let crawler = start(&site, crawler);
        crawler.printed_after(greeting);
        crawler
    });
    let spare = start(&site, crawler);
    let is_shown = |it: &Process| run(&site, show).contains(&it.pid().as_raw_pid().to_string());
    wait_until("all three are shown", || [&first, &second, &spare].into_iter().all(is_shown));
    assert_eq!(spare.stdout(), "");

    first.signal(Signal::KILL);
    spare.printed_after("crawler 0 of 2");
}

#[test]
#[ignore = "needs Python"]
fn a_second_consumer_goes_on_from_the_next_record() {
    let (site, [worker, list], [program]) =
        (site(), blocks(KINESIS, "sh"), blocks(KINESIS, "python"));
    fs::write(site.path("consume.py"), program).unwrap();
    let kinesis = Kinesis::start();
    kinesis.create(STREAM, 2);
    let settings = rig::leasehold(&site, &kinesis, "");
    let aws =
        Vec::from_iter(settings.get_envs().filter_map(|(name, value)| {
            name.to_str()?.starts_with("AWS_").then_some((name, value?))
        }));
    let start_worker = || Process::start(service(&site, worker).envs(aws.iter().copied()));
    let put_and_await = |data: &str, consumer: &Process| {
        for key in [LOW, HIGH] {
            kinesis.put(STREAM, key, data);
        }
        for key in [LOW, HIGH] {
            consumer.printed_after(&format!("{key} b'{data}'"));
        }
    };

    let mut first = start_worker();
    put_and_await("early", &first);
    let listed = run(&site, list);
    assert!(listed.contains(&shard_id(0)) && listed.contains(&shard_id(1)), "{listed}");

    let second = start_worker();
    second.printed_after("joined the fleet");
    press_ctrl_c(&mut first);
    put_and_await("late", &second);
    assert!(!second.stdout().contains("early"));
}

#[test]
#[ignore = "needs Python, and Node with the client that clients/node/check.sh builds"]
fn the_node_program_goes_on_where_the_asyncio_one_left_off() {
    const STEP: &str = "bolt did step ";
    let (site, [list, _, change, _]) = (site(), blocks(WORKERS, "sh"));
    let ([_, python], [node]) = (blocks(CLIENTS, "python"), blocks(CLIENTS, "js"));
    fs::write(site.path("count_async.py"), python).unwrap();
    fs::write(site.path("count.mjs"), node).unwrap();
    fs::create_dir(site.path("node_modules")).unwrap();
    symlink(NODE_CLIENT, site.path("node_modules/leasehold")).unwrap();
    run(&site, list);
    // The programs add four shards, which the guide's sync would refuse to remove.
    let shards = "shard-0,,\nshard-1,,\nshard-2,,\nshard-3,,\n";
    let tenants = fs::read_to_string(site.path("tenants.csv")).unwrap();
    fs::write(site.path("tenants.csv"), tenants + shards).unwrap();

    let mut python = service(&site, "python3 count_async.py");
    let mut python = Process::start(python.env("PYTHONPATH", PYTHON_CLIENT));
    python.printed_after("bolt did step 2, plan free");
    run(&site, change);
    let is_on_gold = |line: &str| line.starts_with(STEP) && line.ends_with("plan gold");
    wait_until("bolt has its new plan", || python.stdout().lines().any(is_on_gold));
    press_ctrl_c(&mut python);

    let node = start(&site, "node count.mjs");
    let next = numbers_after(&python, STEP).last().unwrap() + 1;
    assert_eq!(node.printed_after(STEP), format!("{next}, plan gold"));
}
