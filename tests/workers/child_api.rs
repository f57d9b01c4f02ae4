//! A child's environment, and the commands that it calls on its lease.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::assert_exits;
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::proxy::{Fault, Proxy};
use crate::support::site::Site;
use crate::support::wait::wait_until;

const TELL_URL: &str = "echo $LEASEHOLD_URL >>$LEASEHOLD_KEY; exec sleep 600";

#[test]
fn a_child_that_fails_resumes_from_the_checkpoint_that_it_stored() {
    let site = Site::sqlite();
    let work = r#"printf '%s\0' "$LEASEHOLD_CHECKPOINT" >>told; leasehold checkpoint "$VALUE"; echo $? >>verdict; exit 1"#;
    let value = "-n 'two'\n$HOME 東京 ";
    let _worker = Process::start(site.script("run --shards 1", work).env("VALUE", value));
    assert_eq!(site.await_lines("verdict", 2)[..2], ["0", "0"]);
    assert!(
        std::fs::read_to_string(site.path("told")).unwrap().starts_with(&format!("\0{value}\0"))
    );
}

#[test]
fn a_child_checkpoints_as_it_hands_over() {
    let site = Site::sqlite();
    let work = "trap 'leasehold checkpoint farewell; exit' TERM; echo >>started; sleep 600 & wait";
    let mut worker = Process::start(&mut site.script("run --shards 1", work));
    site.await_lines("started", 1);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(site.await_lease("shard-0", "exists", |_| true)["checkpoint"], "farewell");
}

#[test]
fn an_address_serves_one_holding_of_one_lease_and_then_no_more() {
    let site = Site::sqlite().with_default_timing();
    let _worker = Process::start(&mut site.script("run --shards 2", TELL_URL));
    let url = site.await_lines("shard-0", 1).remove(0);
    let (child, checkpoint) = (Http::new(url.clone()), |key| {
        site.await_lease(key, "exists", |_| true)["checkpoint"].clone()
    });
    assert_eq!(child.send("POST", "/checkpoint", &[], "mine").status, 204);
    assert_eq!([checkpoint("shard-0"), checkpoint("shard-1")], [json!("mine"), Value::Null]);

    let by_key = Http::new(format!("{}/shard-1", url.rsplit_once('/').unwrap().0));
    by_key.send("POST", "/checkpoint", &[], "theirs").assert_problem(409, "has ended");

    site.output("lease pause shard-0");
    site.await_lease("shard-0", "is free", |lease| lease["owner"].is_null());
    site.output("lease resume shard-0");
    assert_ne!(site.await_lines("shard-0", 2)[1], url);
    assert_exits(site.leasehold("checkpoint late").env("LEASEHOLD_URL", url), 4, "has ended");
    assert_eq!([checkpoint("shard-0"), checkpoint("shard-1")], [json!("mine"), Value::Null]);
}

#[test]
fn a_checkpoint_that_is_read_late_cannot_undo_one_that_was_sent_after_it() {
    use std::io::{Read, Write};

    let site = Site::sqlite().with_default_timing();
    let _worker = Process::start(&mut site.script("run --shards 1", TELL_URL));
    let url = site.await_lines("shard-0", 1).remove(0);
    let (host, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let mut slow = std::net::TcpStream::connect(host).unwrap();
    write!(slow, "POST /{path}/checkpoint HTTP/1.1\r\nhost: {host}\r\ncontent-length: 3\r\n\r\nol")
        .unwrap();

    assert_eq!(Http::new(url.clone()).send("POST", "/checkpoint", &[], "new").status, 204);
    let mut answer = String::new();
    slow.write_all(b"d").and_then(|()| slow.read_to_string(&mut answer)).unwrap();
    assert!(answer.contains("has overtaken this one"), "{answer}");
    assert_eq!(site.await_lease("shard-0", "exists", |_| true)["checkpoint"], "new");
}

#[test]
fn a_checkpoint_that_the_store_does_not_take_is_not_called_accepted() {
    let site = Site::dynamodb().with_default_timing();
    let proxy = Proxy::before(site.emulator.as_ref().unwrap());
    let _worker = Process::start(
        site.script("run --shards 1", TELL_URL).env("AWS_ENDPOINT_URL", proxy.url()),
    );
    let url = site.await_lines("shard-0", 1).remove(0);
    proxy.inject(|request| request.body.to_string().contains("unlucky").then_some(Fault::Hang));
    assert_exits(site.leasehold("checkpoint unlucky").env("LEASEHOLD_URL", &url), 5, "unavailable");
    assert_exits(site.leasehold("checkpoint lucky").env("LEASEHOLD_URL", &url), 0, "");
}

#[test]
fn bad_reports_are_refused_with_their_cause() {
    let site = Site::sqlite().with_default_timing();
    assert_exits(&mut site.leasehold("checkpoint 1"), 2, "that `leasehold run` has started");
    let _worker = Process::start(&mut site.script("run --shards 1", TELL_URL));
    let url = site.await_lines("shard-0", 1).remove(0);
    for (report, cause) in [
        ("checkpoint ''", "the checkpoint is empty"),
        (&format!("checkpoint {}", "x".repeat(70_000)), "shorten it to 32768"),
        ("load -1", "0 or more"),
        ("load NaN", "0 or more"),
        ("backlog 1.5", "a whole number"),
        ("metric memory", "write it as memory=512"),
        ("metric backlog=1", "is built in"),
    ] {
        assert_exits(site.leasehold(report).env("LEASEHOLD_URL", &url), 2, cause);
    }
    assert_exits(site.leasehold("metric 'memory = 512'").env("LEASEHOLD_URL", &url), 0, "");
    assert_exits(site.leasehold("load ' 1e3\r\n'").env("LEASEHOLD_URL", &url), 0, "");
}

#[test]
fn load_and_a_stall_show_on_the_lease() {
    let site = Site::sqlite();
    let work = "if [ $LEASEHOLD_KEY = shard-0 ]; then leasehold load 500; else leasehold backlog 9; fi; \
                exec sleep 600";
    let _worker = Process::start(&mut site.script("run --shards 2", work));
    site.await_lease("shard-0", "has load", |lease| lease["load"].as_f64() > Some(0.0));
    site.await_lease("shard-1", "is stalled", |lease| lease["state"] == "stalled");
}

#[test]
fn a_child_gets_its_labels_and_its_arguments_as_they_are_and_no_token_of_the_console() {
    let site = Site::sqlite();
    site.output(r#"lease add 'a $(key)' --label 'zone=$(id) "東"'"#);
    let work = r#"printf '%s\n' "$LEASEHOLD_KEY" "$LEASEHOLD_LABELS" "$0" "${LEASEHOLD_ADMIN_TOKEN-none}" >>told; exec sleep 600"#;
    let mut run = site.script("run", work);
    let _worker =
        Process::start(run.arg("* ; $HOME").env("LEASEHOLD_ADMIN_TOKEN", "a-token-of-the-console"));
    assert_eq!(
        site.await_lines("told", 4)[..4],
        ["a $(key)", r#"{"zone":"$(id) \"東\""}"#, "* ; $HOME", "none"]
    );
}

#[test]
fn output_passes_through_untouched_or_with_a_prefix_to_the_last_line() {
    let work =
        "trap 'printf last; exit' TERM; echo out; echo err >&2; echo >>started; sleep 600 & wait";
    for (flag, prefix, end) in
        [("", "", ""), ("--prefix", "[shard-0] ", "\n"), ("--prefix {key}:", "shard-0:", "\n")]
    {
        let site = Site::sqlite().with_default_timing();
        let mut run = site.script(&format!("run --shards 1 --lease-duration 5s {flag}"), work);
        let mut worker = Process::start(run.env("LEASEHOLD_LOG", "off"));
        wait_until("it has started", || !site.lines("started").is_empty());
        worker.signal(Signal::TERM);
        assert_eq!(worker.exit_code(), Some(0));
        assert_eq!(worker.stdout(), format!("{prefix}out\n{prefix}last{end}"));
        assert_eq!(worker.stderr(), format!("{prefix}err\n"));
    }
}

#[test]
fn output_that_no_one_reads_delays_no_deadline() {
    let site = Site::sqlite();
    let mut run = site.script(
        "run --shards 1 --prefix",
        "exec 9>lock; flock 9; trap '' TERM; echo >>started; yes",
    );
    let mut worker = run
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let _unread = worker.stdout.take();
    let started =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| site.await_lines("started", 1)));
    worker.kill().and_then(|()| worker.wait()).unwrap();
    assert!(started.is_ok());
    wait_until("the child is gone", || !site.is_locked("lock"));
}
