//! The child process that compiles a policy, as the real binary starts it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use super::rig::{assert_says, hoarder};
use crate::support::component::{costly_policy, policy_that, provocation};
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::{wait_for, wait_until};

/// Runs the binary with no cache, after a line of bash.
fn start(site: &Site, set_up: &str, arguments: &str) -> Process {
    let mut command = site.command("bash");
    command.arg("-c").arg(format!(r#"{set_up}; exec "$0" {arguments}"#)).arg(LEASEHOLD);
    Process::start(command.env("LEASEHOLD_CACHE_DIR", ""))
}

fn test_policy(site: &Site, set_up: &str, component: Vec<u8>) -> Process {
    fs::write(site.path("p.wasm"), component).unwrap();
    start(site, set_up, "policy test p.wasm")
}

fn about(process: Pid, file: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{file}", process.as_raw_pid())).unwrap_or_default()
}

/// It takes its name once its limits are set.
fn compiler_of(parent: &Process) -> Pid {
    let parent = format!("PPid:\t{}\n", parent.pid().as_raw_pid());
    wait_for("the compiler starts", || {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?)).find(|pid| {
            let status = about(*pid, "status");
            status.contains(&parent) && status.starts_with("Name:\tpolicy-compiler")
        })
    })
}

#[test]
fn the_compiler_keeps_no_descriptor_is_first_for_the_oom_killer_and_dies_with_its_parent() {
    let site = Site::sqlite();
    let parent = test_policy(&site, "exec 5<p.wasm 200<p.wasm", costly_policy(8000));
    let compiler = compiler_of(&parent);
    // Stopped, it cannot end by itself.
    kill_process(compiler, Signal::STOP).unwrap();

    let descriptors = fs::read_dir(format!("/proc/{}/fd", compiler.as_raw_pid())).unwrap();
    assert_eq!(descriptors.count(), 2, "its output and its standard error");
    assert_eq!(about(compiler, "oom_score_adj"), "1000\n");
    let limits = about(compiler, "limits");
    let data = limits.lines().find_map(|line| line.strip_prefix("Max data size")).unwrap();
    assert!(data.split_whitespace().next().unwrap().parse::<u64>().unwrap() < 1 << 30);

    parent.signal(Signal::KILL);
    wait_until("the compiler dies", || {
        let status = about(compiler, "status");
        status.is_empty() || status.contains("zombie")
    });
}

#[test]
fn a_crash_of_the_compiler_only_refuses_the_policy() {
    for signal in [Signal::SEGV, Signal::KILL] {
        let site = Site::sqlite();
        let mut parent = test_policy(&site, "true", costly_policy(8000));
        kill_process(compiler_of(&parent), signal).unwrap();
        assert_eq!(parent.exit_code(), Some(2));
        assert_says(parent.stderr(), "the compiler crashed or was killed");
    }
}

#[test]
fn a_program_that_ignores_sigchld_compiles_and_learns_why_it_cannot() {
    let site = Site::sqlite();
    assert_eq!(test_policy(&site, "trap '' CHLD", hoarder()).exit_code(), Some(0));

    let mut slow = test_policy(&site, "trap '' CHLD", costly_policy(8000));
    kill_process(compiler_of(&slow), Signal::XCPU).unwrap();
    assert_eq!(slow.exit_code(), Some(2));
    assert_says(slow.stderr(), "s of CPU time");
}

fn put(url: &str, name: &str, component: &[u8]) -> (u16, String) {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let request = config.build().new_agent().put(format!("{url}/api/v1/policies/{name}"));
    let mut reply = request.send(component).unwrap();
    (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
}

#[test]
fn a_worker_with_little_memory_outlives_a_costly_upload_and_a_greedy_policy() {
    let site = Site::sqlite().with_default_timing();
    let run = "run --shards 3 --listen 127.0.0.1:0 -- sleep 600";
    // Each of tokio's threads takes some of the limit, so their number must not follow the machine.
    let worker = start(&site, "ulimit -d 200000; export TOKIO_WORKER_THREADS=2", run);
    let url = worker.printed_after("the dashboard is at");
    wait_until("it holds its leases", || site.status()["leases"]["held"] == 3);

    let (status, reply) = put(&url, "costly", &costly_policy(8000));
    assert_eq!(status, 400);
    assert_says(reply, "left under this process's memory limit");

    let greedy = "(drop (memory.grow (i32.const 3900)))
                  (memory.fill (i32.const 65536) (i32.const 1) (i32.const 255000000))";
    assert_eq!(put(&url, "greedy", &policy_that(greedy)).0, 200);
    site.output(&format!("policy activate greedy --settings '{}'", provocation()));
    wait_until("it is set aside", || site.output("status").contains("it needs more than"));
    assert_eq!(site.status()["leases"]["held"], 3);
}

#[test]
fn an_upload_that_does_not_fit_in_the_memory_that_is_left_is_refused() {
    let site = Site::sqlite();
    let (server, http) = site.serve();
    let status = about(server.pid(), "status");
    let used = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
    let used: u64 = used.trim_end_matches("kB").trim().parse().unwrap();
    let limit = Rlimit { current: Some((used << 10) + (40 << 20)), maximum: None };
    prlimit(Some(server.pid()), Resource::Data, limit).unwrap();

    let (status, reply) = put(&http.url, "big", &vec![0; 30 << 20]);
    assert_eq!(status, 413);
    assert_says(reply, "for the memory that is left");
}

#[test]
fn a_large_upload_is_not_read_while_another_is_in_memory() {
    let site = Site::sqlite();
    let (_server, http) = site.serve();
    let announce = || {
        let address = http.url.trim_start_matches("http://");
        let mut link = TcpStream::connect(address).unwrap();
        let headers =
            format!("Host: {address}\r\nExpect: 100-continue\r\nContent-Length: 30000000");
        write!(link, "PUT /api/v1/policies/big HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        link
    };
    let is_asked_for = |mut link: &TcpStream, seconds| {
        link.set_read_timeout(Some(Duration::from_secs(seconds))).unwrap();
        let mut line = [0; 12];
        link.read_exact(&mut line).is_ok() && &line == b"HTTP/1.1 100"
    };

    let first = announce();
    assert!(is_asked_for(&first, 60));
    let second = announce();
    assert!(!is_asked_for(&second, 1));
    drop(first);
    assert!(is_asked_for(&second, 60));
}
