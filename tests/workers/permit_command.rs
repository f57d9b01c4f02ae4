//! `leasehold permit`. What it promises under signals is in `descendants.rs`.

use std::io::Write;
use std::process::Stdio;

use leasehold::permit::Pool;
use rustix::process::Signal;

use super::assert_exits;
use crate::support::process::Process;
use crate::support::site::{SQLITE_FILE, Site};

const LOCK: &str = "permit --pool lock --size 1";
const HOLD: &str =
    "trap 'exit 9' TERM; echo $LEASEHOLD_PERMIT_ID/$LEASEHOLD_PERMIT_SIZE >>ids; sleep 600 & wait";

/// Its lease duration is so long that an id which was left to lapse would fail the test.
fn start(site: &Site, wrapper: &str, script: &str) -> Process {
    Process::start(&mut site.script(&format!("{wrapper} --lease-duration 5m"), script))
}

async fn await_waiters(site: &Site, count: usize) {
    let pool = Pool::builder(site.store().await, "lock", 1).open().await.unwrap();
    let listed = async {
        while pool.info().await.unwrap().unwrap().waiters.len() != count {
            tokio::time::sleep(std::time::Duration::from_millis(40)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), listed).await.unwrap();
}

#[test]
fn the_exit_status_is_passed_on_and_the_id_is_free_at_once() {
    let site = Site::sqlite().with_default_timing();
    for (script, code) in [("true", 0), ("exit 42", 42), ("kill -KILL $$", 137), ("exit 255", 255)]
    {
        let mut permit = start(&site, &format!("{LOCK} --timeout 0s"), script);
        assert_eq!(permit.exit_code(), Some(code));
        assert_eq!(permit.stdout() + &permit.stderr(), "");
    }
}

#[test]
fn commands_get_the_lowest_free_ids_and_a_waiter_gets_the_one_that_is_freed() {
    let site = Site::sqlite().with_default_timing();
    let claim = || Process::start(&mut site.script("permit --pool crawlers --size 2", HOLD));
    let mut holders = [1, 2].map(|count| (claim(), site.await_lines("ids", count)).0);
    let _waiter = claim();
    holders[0].signal(Signal::TERM);
    assert_eq!(holders[0].exit_code(), Some(9));
    assert_eq!(site.await_lines("ids", 3), ["0/2", "1/2", "0/2"]);
}

#[test]
fn a_pool_of_one_is_a_lock_with_rising_tokens() {
    let site = Site::sqlite().with_default_timing();
    let add_one = "n=$(cat count || echo 0); sleep 0.1; echo $((n + 1)) >count; echo $LEASEHOLD_TOKEN >>tokens";
    for mut claimant in [(); 5].map(|()| Process::start(&mut site.script(LOCK, add_one))) {
        assert_eq!(claimant.exit_code(), Some(0));
    }
    assert_eq!(site.lines("count"), ["5"]);
    let tokens = site.lines("tokens").into_iter().map(|token| token.parse::<u64>().unwrap());
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
}

#[tokio::test]
async fn a_waiter_that_is_interrupted_or_times_out_or_names_another_size_leaves_nothing() {
    let site = Site::sqlite().with_default_timing();
    let _holder = start(&site, LOCK, HOLD);
    site.await_lines("ids", 1);

    let mut waiter = start(&site, LOCK, HOLD);
    await_waiters(&site, 1).await;
    waiter.signal(Signal::INT);
    assert_eq!(waiter.exit_code(), Some(130));
    assert_exits(
        &mut site.script(&format!("{LOCK} --timeout 300ms"), HOLD),
        4,
        "timed out after 300ms",
    );
    assert_exits(&mut site.script(&format!("{LOCK} --timeout 0s"), HOLD), 4, "no free id");
    assert_exits(&mut site.script("permit --pool lock --size 3", HOLD), 4, "size 1, not 3");
    await_waiters(&site, 0).await;
    assert_eq!(site.lines("ids"), ["0/1"]);
}

#[tokio::test]
async fn operators_see_the_holder_and_the_waiter_and_can_make_room_for_it() {
    let site = Site::sqlite().with_default_timing();
    let claim = |name| Process::start(&mut site.script(&format!("{LOCK} --name {name}"), HOLD));
    let _holder = (claim("ant"), site.await_lines("ids", 1));
    let _waiter = claim("bee");
    await_waiters(&site, 1).await;

    let shown = site.output("pool show lock").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(shown.contains("0 ant holding") && shown.contains("- bee waiting"), "{shown}");
    let (_server, http) = site.serve();
    let pool = &http.get("/api/v1/pools").json()["items"][0];
    assert_eq!([&pool["holders"][0]["name"], &pool["waiters"][0]["name"]], ["ant", "bee"]);
    let page = http.get("/permits").text;
    assert!(page.contains("<td>ant") && page.contains("<td>bee"), "{page}");
    let metrics = http.get("/metrics").text;
    for line in [r#"leasehold_fleet_permits{state="held"} 1"#, "leasehold_fleet_permit_waiters 1"] {
        assert!(metrics.contains(line), "{metrics}");
    }

    site.output("pool resize lock 2 --overlap");
    assert_eq!(site.await_lines("ids", 2), ["0/1", "1/2"]);
}

#[test]
fn a_resizing_tells_the_holder_and_shows_that_it_waits_for_it() {
    let site = Site::sqlite().with_default_timing();
    let mut holder = Process::start(&mut site.script(&format!("{LOCK} --name ant"), HOLD));
    site.await_lines("ids", 1);
    let waits = "The resizing from 1 to 2 waits for id 0 (ant).";
    assert!(site.output("pool resize lock 2").contains(waits));
    holder.printed_after("the pool was resized");

    let _waiter = Process::start(&mut site.script("permit --pool lock", HOLD));
    site.await_pool("lock", "has a waiter", |pool| pool["waiters"][0].is_object());
    assert_exits(&mut site.script("permit --pool lock --timeout 0s", HOLD), 4, "no free id");
    assert!(site.output("pool show lock").contains(waits));
    holder.signal(Signal::TERM);
    assert_eq!(holder.exit_code(), Some(9));
    assert_eq!(site.await_lines("ids", 2), ["0/1", "0/2"]);
    assert!(!site.output("pool show lock").contains("resizing"));
}

#[test]
fn rest_resizes_without_overlap_unless_it_is_asked_to() {
    let site = Site::sqlite().with_default_timing();
    let _holder = (start(&site, LOCK, HOLD), site.await_lines("ids", 1));
    let (_server, http) = site.serve();
    let resize = |body| {
        let json = [("content-type", "application/json")];
        http.send("PUT", "/api/v1/pool?name=lock", &json, body).json()["resizing_from"].as_u64()
    };
    assert_eq!(resize(r#"{"size": 2}"#), Some(1));
    assert!(http.get("/permits").text.contains("The resizing from 1 waits"));
    assert_eq!(resize(r#"{"size": 2, "overlap": true}"#), None);
}

#[test]
fn commands_that_restart_on_a_resizing_all_stop_before_any_starts_again() {
    let site = Site::sqlite().with_default_timing();
    let work = "trap 'sleep $LEASEHOLD_PERMIT_ID; echo stop >>log; exit 9' TERM; \
                echo $LEASEHOLD_PERMIT_SIZE >>log; sleep 600 & wait";
    let permit = "permit --pool crawlers --size 2 --restart-on-resize --timeout 0s";
    let holders = [1, 2].map(|count| {
        (Process::start(&mut site.script(permit, work)), site.await_lines("log", count)).0
    });
    site.output("pool resize crawlers 3");
    assert_eq!(site.await_lines("log", 6), ["2", "2", "stop", "stop", "3", "3"]);
    for mut holder in holders {
        holder.signal(Signal::TERM);
        assert_eq!(holder.exit_code(), Some(9));
    }
}

#[test]
fn a_new_pool_needs_a_size() {
    assert_exits(&mut Site::sqlite().script("permit --pool lock", "true"), 3, "names its size");
}

#[test]
fn the_command_reads_standard_input() {
    let site = Site::sqlite().with_default_timing();
    let mut permit = site.script(LOCK, "tr a-z A-Z");
    let mut permit = permit.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    permit.stdin.take().unwrap().write_all(b"quiet").unwrap();
    assert_eq!(permit.wait_with_output().unwrap().stdout, b"QUIET");
}

#[test]
fn the_command_gets_no_token_of_the_console() {
    let site = Site::sqlite().with_default_timing();
    let tell = "echo ${LEASEHOLD_ADMIN_TOKEN-none} ${LEASEHOLD_VIEWER_TOKEN-none} $OTHER >&2";
    let variables = ["LEASEHOLD_ADMIN_TOKEN", "LEASEHOLD_VIEWER_TOKEN", "OTHER"];
    assert_exits(site.script(LOCK, tell).envs(variables.map(|it| (it, "set"))), 0, "none none set");
}

#[test]
fn bad_input_is_refused_before_a_store_is_made() {
    let site = Site::sqlite();
    assert_exits(&mut site.script("permit --pool lock --size 0", "true"), 2, "size");
    assert_exits(&mut site.script("permit --pool a/b --size 1", "true"), 2, "pool name");
    assert_exits(&mut site.leasehold(&format!("{LOCK} -- no-such-program")), 2, "was not found");
    assert!(!site.path(SQLITE_FILE).exists());
}
