//! Output that no one reads holds up nothing, and output that is read is complete.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write, pipe};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;

use super::{await_server, free_address};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

/// Longer than a reader may pause before it counts as stalled.
const PAUSE: Duration = Duration::from_secs(3);

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(b"\n").is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

/// Both of its streams go to a pipe that is full.
fn start_unread(mut command: Command) -> (Process, PipeReader) {
    let (reader, writer) = full_pipe();
    let redirect = |it: &mut Command| _ = it.stdout(writer.try_clone().unwrap()).stderr(writer);
    (Process::start_with(&mut command, redirect), reader)
}

#[test]
fn a_worker_whose_log_is_not_read_restarts_its_child_and_hands_over() {
    let site = Site::sqlite();
    let (mut worker, _unread) = start_unread(site.script("run --shards 1", "echo >>runs; exit 1"));
    site.await_lines("runs", 3);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
}

#[test]
fn a_server_whose_first_line_is_not_read_serves_and_stops() {
    for service in ["serve", "sidecar", "demo --workers 1 --leases 1"] {
        let (site, address) = (Site::sqlite(), free_address());
        let command = site.leasehold(&format!("{service} --listen {address}"));
        let (mut server, _unread) = start_unread(command);
        let http = await_server(address);
        wait_until("it has started", || match service {
            "sidecar" => http.post("/v1/clients", &serde_json::json!({})).status == 201,
            _ => http.get("/readyz").status == 200,
        });
        server.signal(Signal::TERM);
        assert_eq!(server.exit_code(), Some(0), "{service}");
    }
}

#[test]
fn a_last_error_that_is_not_read_does_not_hold_up_the_exit() {
    let site = Site::sqlite();
    for wrapper in ["run", "permit --pool lock --size 1"] {
        let command = site.leasehold(&format!("{wrapper} -- no-such-program"));
        let (mut refused, _unread) = start_unread(command);
        assert_eq!(refused.exit_code(), Some(2));
    }
}

#[test]
fn prefixed_output_that_is_not_read_does_not_hold_up_a_handover() {
    let site = Site::sqlite().with_default_timing();
    let work = "trap 'seq 200000; echo >>stopped; exit' TERM; echo >>started; yes & wait";
    let command = site.script("run --shards 1 --prefix --handoff-timeout 10m", work);
    let (mut worker, _unread) = start_unread(command);
    site.await_lines("started", 1);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(site.lines("stopped").len(), 1);
}

#[test]
fn dropped_lines_are_counted_and_logged_once_the_pipe_drains() {
    const LINES: usize = 100_000;
    let (site, address) = (Site::sqlite().with_default_timing(), free_address());
    let work = format!("seq {LINES} >&2; echo >>printed; exec sleep 600");
    let mut command = site.script(&format!("run --shards 1 --prefix --listen {address}"), &work);
    command.env("LEASEHOLD_LOG", "leasehold::supervisor=warn");
    let (_worker, mut log) = start_unread(command);
    site.await_lines("printed", 1);
    let http = await_server(address);
    let dropped = || -> usize {
        let metrics = http.get("/metrics").text;
        let name = "leasehold_output_lines_dropped_total ";
        metrics.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap()
    };
    wait_until("the metric counts", || dropped() > 0);

    let mut copy = std::fs::File::create(site.path("log")).unwrap();
    std::thread::spawn(move || std::io::copy(&mut log, &mut copy));
    wait_until("each line is either printed, or counted in both the log and the metric", || {
        let lines = site.lines("log");
        let printed = lines.iter().filter(|line| line.starts_with("[shard-0] ")).count();
        let notices = lines.iter().filter_map(|line| line.split_once("read in time lines="));
        let logged: usize = notices.map(|(_, count)| count.parse::<usize>().unwrap()).sum();
        printed + logged == LINES && logged == dropped()
    });
}

#[test]
fn a_running_childs_standard_output_waits_for_a_reader_that_pauses() {
    const LINES: usize = 100_000;
    let (site, (reader, writer)) = (Site::sqlite().with_default_timing(), pipe().unwrap());
    let work = format!("echo >>started; seq {LINES}; exec sleep 600");
    let _worker = Process::start_with(&mut site.script("run --shards 1 --prefix", &work), |it| {
        it.stdout(writer);
    });
    site.await_lines("started", 1);
    std::thread::sleep(PAUSE);
    let reading = std::thread::spawn(move || {
        let lines = BufReader::new(reader).lines().take(LINES).map(Result::unwrap);
        lines.eq((1..=LINES).map(|number| format!("[shard-0] {number}")))
    });
    wait_until("every line has come", || reading.is_finished());
    assert!(reading.join().unwrap());
}

#[test]
fn a_short_command_waits_for_a_reader_that_pauses() {
    let site = Site::sqlite();
    site.output("lease add orders");
    let (mut list, reader) = start_unread(site.leasehold("lease list"));
    std::thread::sleep(PAUSE);
    assert!(std::io::read_to_string(reader).unwrap().contains("orders"));
    assert_eq!(list.exit_code(), Some(0));
}
