//! When a command runs again, and when it never does.

use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::Value;

use super::assert_exits;
use crate::support::process::Process;
use crate::support::site::Site;

const NOTE_THE_TIME: &str = "cut -d' ' -f1 /proc/uptime >>times";

fn gaps(site: &Site, count: usize) -> Vec<f64> {
    let times = site.await_lines("times", count + 1);
    let times: Vec<f64> = times.iter().map(|time| time.parse().unwrap()).collect();
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn a_command_that_fails_waits_longer_each_time_and_its_lease_says_how_it_ended() {
    let site = Site::sqlite();
    let work = format!("{NOTE_THE_TIME}; kill -USR1 $$");
    let _worker = Process::start(&mut site.script("run --shards 1", &work));
    let says = |why: &str| why.contains("the command ended with signal: 10 (SIGUSR1)");
    site.await_lease("shard-0", "says why", |lease| lease["why"].as_str().is_some_and(says));
    let gaps = gaps(&site, 4);
    assert!(
        gaps.iter().zip([0.19, 0.39, 0.79, 1.59]).all(|(&gap, least)| gap >= least),
        "{gaps:?}"
    );
}

#[test]
fn a_command_that_exits_with_0_unasked_is_pointed_to_the_flags_for_that() {
    let site = Site::sqlite();
    let worker = Process::start(&mut site.script("run --shards 1", "true"));
    assert!(worker.printed_after("exit status: 0").contains("add --every, --cron or --once"));
}

#[test]
fn a_lease_that_its_child_finishes_lets_the_next_one_start() {
    let site = Site::sqlite();
    site.output("lease add first");
    site.output("lease add second --parent first");
    let work = "echo $LEASEHOLD_KEY >>ran; leasehold finish; exec sleep 600";
    let _worker = Process::start(&mut site.script("run --handoff-timeout 10m", work));
    site.await_lease("second", "is done", |it| it["state"] == "finished" && it["owner"].is_null());
    assert_eq!(site.lines("ran"), ["first", "second"]);
}

#[test]
fn once_finishes_a_lease_on_success_and_not_on_failure_or_a_handoff() {
    let site = Site::sqlite();
    let work = "echo >>ran; case $(wc -l <ran) in 1) exit 1;; \
                2) trap 'exit 0' TERM; echo >>waits; sleep 600 & wait;; esac";
    let mut first = Process::start(&mut site.script("run --shards 1 --once", work));
    site.await_lines("waits", 1);
    first.signal(Signal::TERM);
    assert_eq!(first.exit_code(), Some(0));
    let _second = Process::start(&mut site.script("run --once", work));
    site.await_lease("shard-0", "is finished", |lease| lease["state"] == "finished");
    assert_eq!(site.lines("ran").len(), 3);
}

#[test]
fn a_lease_that_its_child_gives_back_goes_to_another_worker() {
    let site = Site::sqlite();
    let _first =
        Process::start(&mut site.script("run --shards 1", "leasehold give-back; echo >>gave"));
    site.await_lines("gave", 1);
    let _second = Process::start(&mut site.script("run", "echo >>took; exec sleep 600"));
    site.await_lines("took", 1);
}

#[test]
fn every_keeps_the_lease_between_rounds_and_gives_each_the_last_checkpoint() {
    let site = Site::sqlite().with_default_timing();
    let work = format!(
        "{NOTE_THE_TIME}; echo $LEASEHOLD_TOKEN >>tokens; leasehold checkpoint x$LEASEHOLD_CHECKPOINT; \
         echo x$LEASEHOLD_CHECKPOINT >>told"
    );
    let _worker = Process::start(&mut site.script("run --shards 1 --every 1s", &work));
    assert_eq!(site.await_lines("told", 4)[..4], ["x", "xx", "xxx", "xxxx"]);
    let tokens = site.lines("tokens");
    assert!(tokens.iter().all(|token| *token == tokens[0]), "{tokens:?}");
    // The first round may have been slow to note its time, but not by a whole period.
    assert!(gaps(&site, 3).iter().sum::<f64>() >= 2.0);
}

#[test]
fn a_round_that_overruns_is_not_overlapped_even_by_what_it_leaves_behind() {
    let site = Site::sqlite();
    let work =
        "exec 9>lock; flock --nonblock 9; echo $? >>verdicts; trap '' TERM; sleep 600 & sleep 0.1";
    let _worker = Process::start(&mut site.script("run --shards 1 --every 10ms", work));
    assert_eq!(site.await_lines("verdicts", 4)[..4], ["0"; 4]);
}

#[test]
fn a_worker_between_rounds_leaves_without_waiting_for_the_next() {
    let site = Site::sqlite();
    let mut run = site.script("run --shards 1 --every 1h --handoff-timeout 1h", "echo >>ran");
    let mut worker = Process::start(&mut run);
    site.await_lines("ran", 1);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
}

#[test]
fn schedules_that_make_no_sense_are_refused() {
    let site = Site::sqlite();
    assert_exits(&mut site.script("run --every 0s", "true"), 2, "above zero");
    assert_exits(&mut site.script("run --every 5", "true"), 2, "a number and a unit");
    assert_exits(&mut site.script("run --every 5m --once", "true"), 2, "give only one");
    assert_exits(&mut site.script("run --every 5m --cron @daily", "true"), 2, "give only one");
    assert_exits(&mut site.script("run --cron '0 25 * * *'", "true"), 2, "is not valid");
    assert_exits(&mut site.script("run --cron @daily --timezone Mars", "true"), 2, "IANA name");
}

#[test]
fn a_round_that_succeeds_ends_the_count_of_failures() {
    let site = Site::sqlite();
    // Every other round fails, and the next follows before time alone could count as progress.
    let work = "echo >>ran; case $(wc -l <ran) in 1|3|5) exit 1;; 6) leasehold lease explain shard-0 --json >shown;; esac";
    let _worker = Process::start(&mut site.script("run --shards 1 --every 10ms", work));
    site.await_lines("ran", 7);

    let shown: Value = serde_json::from_str(&site.lines("shown").concat()).unwrap();
    assert_eq!(shown["lease"]["failures"], 1);
}

#[test]
fn an_hourly_job_runs_once_though_its_worker_is_replaced_and_the_next_is_killed() {
    let site = Site::sqlite();
    let worker = |name| {
        let flags = format!("run --shards 1 --every 1h --name {name}");
        Process::start(&mut site.script(&flags, "echo $LEASEHOLD_ATTEMPT >>ran"))
    };
    let mut holder = worker("first");
    site.await_lease("shard-0", "has run", |it| it["schedule"]["last_run"]["succeeded"] == true);
    for (name, signal) in [("second", Signal::TERM), ("third", Signal::KILL)] {
        let next = worker(name);
        holder.signal(signal);
        holder.exit_code();
        site.await_lease("shard-0", "has moved", |it| it["owner"] == name);
        holder = next;
    }
    // A run that was due at either take would have come before this one.
    site.output("lease run shard-0");
    let served =
        |it: &Value| it["schedule"]["requested"] == false && it["schedule"]["running"].is_null();
    site.await_lease("shard-0", "has run on request", served);
    assert_eq!(site.lines("ran"), ["1", "1"]);
}

#[test]
fn cron_tells_each_run_its_period_and_one_that_a_kill_cut_short_is_repeated() {
    let site = Site::sqlite();
    let flags = "run --shards 1 --cron '* * * * * *' --timezone Asia/Kolkata --catch-up";
    let note = "echo $LEASEHOLD_PERIOD $LEASEHOLD_ATTEMPT >>ran";
    let first = Process::start(&mut site.script(flags, &format!("{note}; exec sleep 600")));
    site.await_lines("ran", 1);
    first.signal(Signal::KILL);
    let _second = Process::start(&mut site.script(flags, note));

    let lines = site.await_lines("ran", 4);
    let runs = lines[..4].iter().map(|line| line.split_once("+05:30 ").unwrap());
    let time = |text| humantime::parse_rfc3339(&format!("{text}Z")).unwrap();
    let runs = Vec::from_iter(runs.map(|(period, attempt)| (time(period), attempt)));
    let since_first = |period: SystemTime| period.duration_since(runs[0].0).unwrap().as_secs();
    let runs = Vec::from_iter(runs.iter().map(|&(period, attempt)| (since_first(period), attempt)));
    assert_eq!(runs, [(0, "1"), (0, "2"), (1, "1"), (2, "1")]);
}

#[test]
fn a_command_that_ignores_its_time_limit_is_killed_before_it_is_tried_again() {
    let site = Site::sqlite();
    let flags = "run --shards 1 --every 1h --time-limit 1s --handoff-timeout 300ms --max-retries 1";
    let work = "trap '' TERM; exec 9>lock; flock --nonblock 9; echo $? >>verdicts; sleep 600";
    let _worker = Process::start(&mut site.script(flags, work));
    let is_given_up = |error: &str| error.contains("time limit of 1s; this run is not tried again");
    site.await_lease("shard-0", "is given up", |it| it["error"].as_str().is_some_and(is_given_up));
    assert_eq!(site.lines("verdicts"), ["0", "0"]);
}

#[test]
fn a_command_that_exits_with_0_when_it_is_stopped_has_not_done_its_period() {
    let site = Site::sqlite();
    let work = "trap 'exit 0' TERM; echo $LEASEHOLD_ATTEMPT >>ran; sleep 600 & wait";
    let mut first = Process::start(&mut site.script("run --shards 1 --every 1h", work));
    site.await_lines("ran", 1);
    first.signal(Signal::TERM);
    assert_eq!(first.exit_code(), Some(0));
    let _second = Process::start(&mut site.script("run --every 1h", work));
    assert_eq!(site.await_lines("ran", 2), ["1", "2"]);
}

#[test]
fn the_command_line_rest_and_the_page_show_the_runs_and_can_ask_for_one() {
    let site = Site::sqlite();
    let _worker = Process::start(&mut site.script("run --shards 1 --cron @yearly", "echo >>ran"));
    site.await_lease("shard-0", "has a schedule", |it| it["schedule"].is_object());
    let (_server, http) = site.serve();
    http.post("/api/v1/lease/run?key=shard-0", &Value::Null).json();
    site.await_lease("shard-0", "has run", |it| it["schedule"]["last_run"]["succeeded"] == true);

    let (page, list) = (http.get("/lease?key=shard-0").text, site.output("lease list"));
    for text in [page.clone(), list, site.output("lease explain shard-0")] {
        assert!(text.contains("ucceeded after") && text.contains("-01-01T00:00:00Z"), "{text}");
    }
    assert!(page.contains(r#"name="operation" value="run""#));
    site.output("lease pause shard-0");
    http.post("/api/v1/lease/run?key=shard-0", &Value::Null).assert_problem(409, "resume it first");
}
