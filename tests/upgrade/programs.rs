//! The programs of 0.1.0's manual, on this release's library, client, SDK and binary.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::built;
use crate::fleet::Release::{New, Old};
use crate::standin::Kinesis;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python");

fn rust(site: &Site, name: &str) -> Command {
    site.command(&built(&format!("debug/examples/old_{name}")))
}

#[track_caller]
fn interrupt(mut process: Process) {
    process.signal(Signal::INT);
    assert_eq!(process.exit_code(), Some(0));
}

fn await_checkpoint(site: &Site, holds: impl Fn(&str) -> bool) {
    wait_until("it is stored", || {
        New.json(site, "lease list")[0]["checkpoint"].as_str().is_some_and(&holds)
    });
}

/// The stream `orders` has one record.
fn orders() -> Kinesis {
    let kinesis = Kinesis::start();
    kinesis.create("orders", 1);
    kinesis.put("orders", "1", "tea");
    kinesis
}

fn start_on(kinesis: &Kinesis, command: &mut Command) -> Process {
    Process::start(command.env("AWS_ENDPOINT_URL_KINESIS", &kinesis.url))
}

#[test]
fn the_workers_count() {
    for name in ["readme", "worker"] {
        let site = Site::sqlite();
        let worker = Process::start(&mut rust(&site, name));
        worker.printed_after("red did step 2");
        interrupt(worker);
    }
}

#[test]
fn the_claimants_get_a_permit_and_the_fence_holds() {
    let programs = [("permit", "done"), ("crawler", "crawler 0"), ("fencing", "of 90: refused")];
    for (name, words) in programs {
        let site = Site::sqlite();
        let mut program = Process::start(&mut rust(&site, name));
        assert_eq!(program.exit_code(), Some(0), "{name}");
        assert!(program.stdout().contains(words), "{name}");
    }
}

#[test]
fn the_rust_consumer_reads_its_stream() {
    let (site, kinesis) = (Site::dynamodb(), orders());
    let consumer = start_on(&kinesis, &mut rust(&site, "kinesis"));
    consumer.printed_after("1: tea");
    interrupt(consumer);
}

#[test]
fn the_python_consumer_reads_its_stream_and_checkpoints() {
    let (site, kinesis) = (Site::dynamodb(), orders());
    let mut run = site.leasehold("run --kinesis-stream orders --records -- python3");
    let binaries = Path::new(LEASEHOLD).parent().unwrap().display();
    run.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
    let consumer = start_on(&kinesis, run.arg(built("consume.py")));
    consumer.printed_after("1 b'tea'");
    interrupt(consumer);
    await_checkpoint(&site, |it| it.starts_with(|letter: char| letter.is_ascii_digit()));
}

#[test]
fn the_kcl_worker_is_given_a_shard() {
    let (site, kinesis) = (Site::dynamodb(), orders());
    let run = "run --kcl-table orders --kinesis-stream orders -- sh -c 'echo held; exec sleep 600'";
    let creator = start_on(&kinesis, &mut site.leasehold(run));
    wait_until("the table has a lease", || creator.stdout().contains("held"));
    interrupt(creator);
    let worker = Process::start(rust(&site, "kcl").arg("orders"));
    assert_eq!(worker.printed_after("resumes from"), "TRIM_HORIZON");
    interrupt(worker);
}

/// The sidecar is upgraded first, so it must serve the old client too.
#[test]
fn the_python_workers_count_with_either_client() {
    for client in [CLIENT, &built("source/clients/python")] {
        for program in ["count.py", "example.py"] {
            let site = Site::sqlite();
            let mut sidecar = site.leasehold("sidecar --listen 127.0.0.1:0 --shards 1");
            let sidecar = Process::start(&mut sidecar);
            let address = sidecar.printed_after("http://");
            let url = format!("http://{}", address.split_whitespace().next().unwrap());
            let mut python = site.command("python3");
            python.env("PYTHONPATH", client).env("LEASEHOLD_SIDECAR_URL", url);
            let worker = Process::start(python.arg(built(program)));
            await_checkpoint(&site, |it| it.parse::<u64>().unwrap() >= 2);
            interrupt(worker);
        }
    }
}

#[test]
fn the_policies_keep_the_contract() {
    let site = Site::sqlite();
    for policy in ["zones.wasm", "sticky.wasm"] {
        // Compiling Python's interpreter in a debug build can outlast the usual patience.
        let output = site.leasehold("policy test").arg(built(policy)).output().unwrap();
        assert!(output.status.success(), "{policy}: {output:?}");
    }
}

/// It heeds no cap, so it failed one check under 0.1.0 too.
#[test]
fn the_smallest_policy_passes_the_checks_that_it_did() {
    let site = Site::sqlite();
    let [then, now] = [Old, New].map(|release| {
        let output = release.command(&site, "policy test").arg(built("smallest.wasm")).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    });
    assert_eq!(then.matches("FAIL").count(), 1, "{then}");
    assert_eq!(now, then);
}
