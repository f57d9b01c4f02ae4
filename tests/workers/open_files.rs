//! A worker near its limit of open files.

use std::process::Command;

use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const LEASES: usize = 60;

/// Both the soft limit and the hard one.
pub(super) fn with_file_limit(site: &Site, limit: usize, command: &Command) -> Command {
    let mut shell = site.command("sh");
    shell.arg("-c").arg(format!("ulimit -n {limit}; exec \"$@\"")).arg("sh");
    shell.arg(command.get_program()).args(command.get_args());
    shell
}

#[test]
fn a_worker_near_its_file_limit_says_so_fails_no_lease_and_leaves_the_rest_to_others() {
    let site = Site::sqlite().with_default_timing();
    let work = "echo $LEASEHOLD_KEY >>started; exec sleep 600";
    let run = site.script(&format!("run --shards {LEASES} --prefix --name short"), work);
    let short = Process::start(&mut with_file_limit(&site, 128, &run));
    short.printed_after("near the limit of open files");
    let warning = "short is near its limit of 128 open files";
    wait_until("the status says so", || site.status()["concerns"].to_string().contains(warning));
    assert!((10..LEASES / 2).contains(&site.lines("started").len()));

    let _other = Process::start(&mut site.script("run", work));
    wait_until("every lease runs", || site.status()["leases"]["held"] == LEASES);
    assert!(!short.stderr().contains("failed"));
}

#[test]
fn scheduled_runs_wait_their_turn_near_the_file_limit() {
    let site = Site::sqlite().with_default_timing();
    let run =
        site.script(&format!("run --shards {LEASES} --prefix --every 1h"), "sleep 2; echo >>done");
    let worker = Process::start(&mut with_file_limit(&site, 128, &run));
    site.await_lines("done", LEASES);
    assert!(!worker.stderr().contains("failed"));
}
