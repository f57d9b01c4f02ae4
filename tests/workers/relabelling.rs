//! How a child of `run` learns that its labels have changed.

use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const NOTE_LABELS: &str = "echo \"$LEASEHOLD_LABELS\" >>started";

/// Once its command has started with `tier=gold`, and the tier has become `free`.
fn relabelled(flags: &str, work: &str) -> (Site, Process) {
    let site = Site::sqlite().with_default_timing();
    site.output("lease add acme --label tier=gold");
    let worker = Process::start(&mut site.script(flags, &format!("{NOTE_LABELS}; {work}")));
    site.await_lines("started", 1);
    site.output("lease label acme tier=free");
    (site, worker)
}

#[test]
fn a_child_runs_on_and_can_ask_for_its_labels() {
    let ask = "until [ $(leasehold labels tier) = free ]; do sleep 0.1; done";
    let work =
        format!("{ask}; leasehold labels >>now; leasehold labels zone; echo $? >>now; sleep 600");
    let (site, _worker) = relabelled("run", &work);
    assert_eq!(site.await_lines("now", 2), [r#"{"tier":"free"}"#, "3"]);
    assert_eq!(site.lines("started").len(), 1);
}

#[test]
fn a_child_is_restarted_with_its_new_labels_on_request_and_that_is_no_failure() {
    let (site, _worker) = relabelled("run --restart-on-relabel", "exec sleep 600");
    assert_eq!(site.await_lines("started", 2), [r#"{"tier":"gold"}"#, r#"{"tier":"free"}"#]);
    assert_eq!(site.await_lease("acme", "exists", |_| true)["failures"], 0);
}

#[test]
fn a_scheduled_run_gets_the_labels_of_its_time() {
    let (site, _worker) = relabelled("run --every 200ms", "true");
    wait_until("a run has them", || site.lines("started").last().unwrap().contains("free"));
}
