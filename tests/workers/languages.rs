//! Workers in shell, Python, Node and Rust, in one fleet.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use leasehold::{Coordinator, HandlerResult, Lease};
use rustix::process::Signal;

use super::sidecar::start_sidecar;
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const SHELL_COUNTER: &str = include_str!("counter.sh");
pub(super) const PYTHON_CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python");
pub(super) const NODE_CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/node");

fn python(site: &Site, sidecar: &Http, program: &str) -> Process {
    let mut python = site.command("python3");
    python.arg("-B").arg(format!("{PYTHON_CLIENT}/{program}"));
    Process::start(
        python.env("PYTHONPATH", PYTHON_CLIENT).env("LEASEHOLD_SIDECAR_URL", &sidecar.url),
    )
}

async fn rust_counter(lease: Lease, folder: PathBuf) -> HandlerResult {
    let mut step: u64 = lease.last_checkpoint().map_or(Ok(0), |saved| saved.parse())?;
    let mut steps = File::options().create(true).append(true).open(folder.join(&**lease.key()))?;
    while !lease.is_stop_requested() {
        step += 1;
        steps.write_all(format!("{step} rust {}\n", lease.token()).as_bytes())?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(lease.checkpoint(step.to_string()).await?)
}

struct Step {
    number: u64,
    language: String,
    token: u64,
}

fn steps(site: &Site, key: &str) -> Vec<Step> {
    let parse = |line: &String| {
        let [number, language, token] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line:?}")
        };
        Step {
            number: number.parse().unwrap(),
            language: language.into(),
            token: token.parse().unwrap(),
        }
    };
    site.lines(key).iter().map(parse).collect()
}

#[track_caller]
fn await_turn(site: &Site, key: &str, language: &str) {
    let has_it = || steps(site, key).last().is_some_and(|step| step.language == language);
    wait_until(&format!("{language} works on {key}"), has_it);
}

/// A step under an older token than the one before it shows two holders at once.
#[track_caller]
fn assert_no_overlap(site: &Site, key: &str) {
    assert!(steps(site, key).iter().map(|step| step.token).is_sorted(), "{:?}", site.lines(key));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Python, and Node with the client that clients/node/check.sh builds"]
async fn all_languages_hand_leases_to_each_other_and_no_step_is_missed_or_repeated() {
    const KEYS: [&str; 5] = ["shard-0", "shard-1", "shard-2", "shard-3", "shard-4"];
    const LANGUAGES: [&str; 5] = ["shell", "python", "asyncio", "node", "rust"];
    let site = Site::sqlite().with_default_timing();
    let mut shell = Process::start(&mut site.script("run --shards 5 --name shell", SHELL_COUNTER));
    let (_sidecar, http) = start_sidecar(&site, "");
    let mut asyncio = python(&site, &http, "tests/counter_async.py");
    let mut python = python(&site, &http, "tests/counter.py");
    let mut node = site.command("node");
    node.arg(format!("{NODE_CLIENT}/test/counter.mjs")).env("LEASEHOLD_SIDECAR_URL", &http.url);
    let mut node = Process::start(&mut node);
    let (folder, rust) = (site.path(""), Coordinator::builder(site.store().await).name("rust"));
    let rust = rust.start(move |lease| rust_counter(lease, folder.clone())).await.unwrap();
    rust.admin().add_keys(KEYS).await.unwrap();

    // Turns of one, two, three and four places make each of the twenty handoffs.
    for turn in [0, 1, 3, 6, 10] {
        let holders = || KEYS.into_iter().zip(LANGUAGES.into_iter().cycle().skip(turn));
        for (key, language) in holders() {
            rust.admin().pin(key, language).await.unwrap();
        }
        holders().for_each(|(key, language)| await_turn(&site, key, language));
    }
    for key in KEYS {
        rust.admin().unpin(key).await.unwrap();
    }
    for leaver in [&mut shell, &mut python, &mut asyncio, &mut node] {
        // Twice, as from `timeout`, and far enough apart not to be merged.
        leaver.signal(Signal::TERM);
        std::thread::sleep(Duration::from_millis(20));
        leaver.signal(Signal::TERM);
        assert_eq!(leaver.exit_code(), Some(0));
    }
    KEYS.iter().for_each(|key| await_turn(&site, key, "rust"));
    rust.shutdown().await;

    for key in KEYS {
        let numbers: Vec<_> = steps(&site, key).iter().map(|step| step.number).collect();
        assert_eq!(numbers, Vec::from_iter(1..=numbers.len() as u64), "{key}");
        assert_no_overlap(&site, key);
    }
}

#[test]
#[ignore = "needs Python"]
fn python_stops_by_its_own_clock_when_its_sidecar_is_frozen_and_comes_back_with_it() {
    let site = Site::sqlite();
    let (sidecar, http) = start_sidecar(&site, "--shards 1");
    let python = python(&site, &http, "tests/counter.py");
    await_turn(&site, "shard-0", "python");

    site.freeze_between_writes(&sidecar);
    let mut shell = Process::start(&mut site.script("run", SHELL_COUNTER));
    let by_shell = || steps(&site, "shard-0").iter().filter(|it| it.language == "shell").count();
    wait_until("the shell is well under way", || by_shell() >= 5);
    assert_no_overlap(&site, "shard-0");
    assert!(python.printed_after("lost 'shard-0'").contains("did not extend the lease"));

    sidecar.signal(Signal::CONT);
    shell.signal(Signal::TERM);
    assert_eq!(shell.exit_code(), Some(0));
    await_turn(&site, "shard-0", "python");
    assert_no_overlap(&site, "shard-0");
}

#[test]
#[ignore = "needs Python"]
fn the_example_resumes_where_a_frozen_copy_of_it_stopped() {
    let site = Site::sqlite();
    let (_sidecar, http) = start_sidecar(&site, "--shards 1");
    let frozen = python(&site, &http, "example.py");
    frozen.printed_after("shard-0 did step 2");
    frozen.signal(Signal::STOP);

    let mut next = python(&site, &http, "example.py");
    assert!(next.printed_after("shard-0 did step").parse::<u64>().unwrap() >= 2);
    frozen.signal(Signal::CONT);
    next.signal(Signal::INT);
    assert_eq!(next.exit_code(), Some(0));
    let reached = site.await_lease("shard-0", "exists", |_| true)["checkpoint"].clone();
    let reached: u64 = reached.as_str().unwrap().parse().unwrap();
    frozen.printed_after(&format!("shard-0 did step {}", reached + 1));
}
