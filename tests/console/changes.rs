//! A change does what was shown or nothing, and says which, over REST and on the command line.

use serde_json::{Value, json};

use super::command_line::{assert_exit, json_of, keys};
use super::{about, start_fleet};
use crate::support::http::{Http, Reply};
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

const SHARD: &str = "123456789012:orders:1700000000:shardId-000000000000";

#[track_caller]
fn propose(api: &Http, operation: &Value) -> Value {
    api.post("/api/v1/changes/proposal", operation).json()
}

fn confirm(api: &Http, operation: &Value, proposal: &Value) -> Reply {
    let fingerprint = proposal["fingerprint"].as_str().unwrap();
    api.post(&format!("/api/v1/changes?expect={fingerprint}"), operation)
}

#[track_caller]
fn make(api: &Http, operation: Value) -> Value {
    confirm(api, &operation, &propose(api, &operation)).json()
}

#[track_caller]
fn assert_has(text: &Value, words: &str) {
    assert!(text.to_string().contains(words), "{text} lacks {words:?}");
}

#[test]
fn a_change_is_refused_once_it_would_do_something_else_than_was_shown() {
    let site = Site::sqlite();
    site.output("lease add kept old red-1");
    site.output("lease pause kept");
    site.output("permit --pool crawlers --size 2 -- true");
    let (_server, api) = site.serve();
    for (operation, meanwhile) in [
        (
            json!({ "operation": "sync", "keys": "kept\nred-1" }),
            &["lease remove old --yes", "lease add new"][..],
        ),
        (json!({ "operation": "pause", "leases": { "search": "red" } }), &["lease add red-2"]),
        (json!({ "operation": "resume", "leases": {} }), &["lease pause red-2"]),
        (
            json!({ "operation": "remove", "keys": ["red-1"] }),
            &["lease remove red-1 --yes", "lease add red-1"],
        ),
        (json!({ "operation": "replay", "leases": {}, "to": "oldest" }), &["lease add red-3"]),
        (
            json!({ "operation": "rewind", "key": "kept", "checkpoint": null }),
            &["lease rewind kept 41 --yes"],
        ),
        (json!({ "operation": "remove", "keys": ["new"] }), &["lease add child --parent new"]),
        (
            json!({ "operation": "resize", "pool": "crawlers", "size": 4 }),
            &["pool resize crawlers 9"],
        ),
        (
            json!({ "operation": "activate", "policy": "utilization-aware" }),
            &[r#"policy activate utilization-aware --settings '{"metric":"load"}'"#],
        ),
    ] {
        let seen = propose(&api, &operation);
        meanwhile.iter().for_each(|command| drop(site.output(command)));
        let history = site.output("history --operators");

        confirm(&api, &operation, &seen).assert_problem(412, "nothing was changed");

        assert_eq!(site.output("history --operators"), history, "{operation}");
    }
    api.post("/api/v1/changes?expect=", &json!({ "operation": "freeze" }))
        .assert_problem(400, "expect");
    for guard in ["dry_run=true", "expect=abc"] {
        api.post(&format!("/api/v1/freeze?{guard}"), &json!({}))
            .assert_problem(400, "no parameter");
    }
    let sync = make(&api, json!({ "operation": "sync", "keys": ["kept"] }));
    assert_eq!(sync, json!({ "changed": true, "message": "Added 0, removed 5 and kept 1." }));
}

#[test]
fn a_span_ago_is_the_same_change_a_moment_later() {
    let site = Site::sqlite();
    site.output(&format!("lease add {SHARD}"));
    site.output(&format!("lease pause {SHARD}"));
    let (_server, api) = site.serve();
    let rewind = json!({ "operation": "rewind", "key": SHARD, "checkpoint": "10m" });
    let seen = propose(&api, &rewind);

    wait_until("it means another time", || propose(&api, &rewind)["notes"] != seen["notes"]);

    assert_eq!(confirm(&api, &rewind, &seen).json()["changed"], true);
}

#[test]
fn the_command_line_does_only_what_its_dry_run_showed() {
    let site = Site::sqlite();
    site.output("lease add kept red-1");
    std::fs::write(site.path("list"), "kept").unwrap();
    let commands =
        ["lease pause --search red", "lease replay --search red --to oldest", "lease sync list"];
    for (round, command) in (2..).zip(commands) {
        let guarded = || {
            let shown = json_of(&site, &format!("{command} --dry-run"));
            format!("{command} --expect {}", shown["fingerprint"].as_str().unwrap())
        };
        let outdated = guarded();
        site.output(&format!("lease add red-{round}"));
        let history = site.output("history");
        assert!(assert_exit(&site, &outdated, 4).contains("nothing was changed"), "{command}");
        assert_eq!(site.output("history"), history);

        site.output(&guarded());
        assert_ne!(site.output("history"), history);
    }
    assert_eq!(keys(&site), ["kept"]);
}

#[test]
fn a_question_on_a_terminal_is_asked_again_if_its_answer_has_gone_stale() {
    let site = Site::sqlite();
    site.output("lease add red-1");
    let mut script = site.command("script");
    script.args(["-qec", &format!("{LEASEHOLD} lease pause --search red"), "/dev/null"]);
    let (answers, mut keyboard) = std::io::pipe().unwrap();
    let mut terminal = Process::start_with(&mut script, |it| _ = it.stdin(answers));
    let mut answer = |question: &str, answer: &str, meanwhile: &str| {
        wait_until(question, || terminal.stdout().contains(question));
        site.output(meanwhile);
        std::io::Write::write_all(&mut keyboard, answer.as_bytes()).unwrap();
    };

    answer("Pause 1 lease?", "y\n", "lease add red-2");
    answer("Pause 2 leases?", "n\n", "status");

    assert_eq!(terminal.exit_code(), Some(4));
    assert_eq!(site.status()["leases"]["paused"], 0);
}

#[test]
fn a_rollback_that_names_its_target_is_safe_to_repeat() {
    let site = Site::sqlite();
    site.output("lease add red");
    site.output("policy activate utilization-aware");
    let (_server, api) = site.serve();
    let rollback = json!({ "operation": "roll-back", "policy": "count-based" });
    let seen = propose(&api, &rollback);

    assert_eq!(confirm(&api, &rollback, &seen).json()["changed"], true);
    assert_has(&confirm(&api, &rollback, &seen).json()["message"], "Nothing changed: count-based@");
    let again = api.post("/api/v1/policy/rollback", &json!({ "name": "count-based" }));
    assert_eq!(again.json()["name"], "count-based");
    assert_eq!(again.headers["leasehold-changed"], "false");
    assert!(site.output("policy rollback count-based").starts_with("Nothing changed"));
    assert!(assert_exit(&site, "policy rollback other", 4).contains("return to utilization-aware"));

    site.output("policy activate utilization-aware");
    site.output(r#"policy activate utilization-aware --settings '{"metric":"load"}'"#);
    assert!(assert_exit(&site, "policy rollback utilization-aware", 2).contains("settings too"));
    assert!(site.output("policy rollback --settings {}").contains("is now active again"));
}

#[test]
fn a_change_that_writes_nothing_says_so_and_why() {
    let site = Site::sqlite();
    site.output("lease add done");
    let _worker = Process::start(&mut site.leasehold(&format!("run -- {LEASEHOLD} finish")));
    wait_until("it is finished", || site.status()["leases"]["finished"] == 1);
    let (_server, api) = site.serve();

    for (operation, why) in [
        (json!({ "operation": "resume", "leases": "done" }), "it is finished"),
        (json!({ "operation": "label", "leases": "done", "labels": "absent=" }), "labels were so"),
        (json!({ "operation": "add", "keys": " \n\n" }), "the list has no keys"),
        (json!({ "operation": "add", "keys": "done" }), "exists already"),
        (json!({ "operation": "pause", "leases": { "search": "other" } }), "no lease matches"),
        (json!({ "operation": "unpin", "key": "done" }), "not pinned"),
        (json!({ "operation": "undrain", "worker": "a" }), "not drained"),
        (json!({ "operation": "thaw" }), "not frozen"),
        (json!({ "operation": "stop-shadowing" }), "no policy was shadowing"),
    ] {
        let outcome = make(&api, operation);
        assert_eq!(outcome["changed"], false, "{outcome}");
        assert_has(&outcome["message"], why);
    }
    assert!(site.output("lease resume done").starts_with("Nothing changed: it is finished"));
    let freeze = || api.post("/api/v1/freeze", &json!({})).headers["leasehold-changed"].clone();
    assert_eq!([freeze(), freeze()], ["true", "false"]);

    let rewound = api.post(&about("lease/rewind", "done"), &json!({ "checkpoint": "7" })).json();
    assert_eq!((&rewound["state"], &rewound["checkpoint"]), (&json!("paused"), &json!("7")));
}

#[test]
fn a_proposal_gives_old_and_new_values_and_the_consequence() {
    let site = Site::sqlite();
    for command in [
        "lease add parent café",
        "lease add child --parent parent",
        "lease pause parent",
        "lease rewind parent 41 --yes",
        "permit --pool crawlers --size 2 -- true",
    ] {
        site.output(command);
    }
    let (_server, api) = site.serve();
    for (operation, words) in [
        (json!({ "operation": "rewind", "key": "parent", "checkpoint": null }), ["41", "clears"]),
        (
            json!({ "operation": "pin", "key": "child", "worker": "tpyo" }),
            ["No worker is", "stops"],
        ),
        (
            json!({ "operation": "resize", "pool": "crawlers", "size": 4 }),
            ["from 2 to 4", "is idle"],
        ),
        (json!({ "operation": "remove", "keys": ["parent"] }), ["checkpoint", "child child will"]),
        (json!({ "operation": "add", "keys": "cafe\u{301}\u{200b}" }), ["differs", "Unicode form"]),
        (
            json!({ "operation": "label", "leases": "child", "labels": "zone=a, team=b" }),
            ["team=b (new)", "zone=a (new)"],
        ),
    ] {
        let proposal = propose(&api, &operation);
        words.iter().for_each(|words| assert_has(&proposal, words));
    }
    let pasted = json!({ "operation": "add", "keys": "good\r\n\r\nbad\u{7}" });
    api.post("/api/v1/changes/proposal", &pasted).assert_problem(400, "line 3");
    assert!(assert_exit(&site, "lease add cafe\u{301}", 0).contains("differs from the existing"));
    assert_eq!(json_of(&site, "lease list --search CAFÉ").as_array().unwrap().len(), 2);
}

#[test]
fn a_restart_gives_a_lease_a_new_holding() {
    let site = Site::sqlite();
    let _worker = start_fleet(&site, ["a"], 1);
    let lease = || json_of(&site, "lease explain shard-0")["lease"].take();
    let before = lease()["token"].as_u64();
    assert!(site.output("lease move shard-0 a").starts_with("Nothing changed"));

    site.output("lease restart shard-0");

    wait_until("it runs again", || lease()["token"].as_u64() > before);
    site.journal().assert_one_holder_and_rising_tokens();
    site.output("lease pause shard-0");
    assert!(assert_exit(&site, "lease restart shard-0", 4).contains("no handler to restart"));
}

#[test]
fn a_drain_that_cannot_finish_gives_the_cause_and_is_not_called_well() {
    let site = Site::sqlite();
    let _workers = start_fleet(&site, ["a", "b"], 2);
    let await_obstacle = |words: &str| {
        wait_until(words, || {
            let status = site.status();
            status["verdict"].to_string().contains("cannot finish")
                && status["drains"].to_string().contains(words)
        });
        assert_exit(&site, "status --check", 6);
    };

    site.output("lease pin shard-0 a");
    site.output("worker drain a");
    await_obstacle("is pinned there");
    site.output("lease unpin shard-0");
    site.journal().await_even(2, &["b"]);
    assert!(assert_exit(&site, "worker drain b", 0).contains("cannot finish"));
    await_obstacle("no other worker is in service");
}

#[test]
fn a_store_with_only_permits_is_well_and_one_with_nothing_is_not() {
    let site = Site::sqlite();
    site.output("lease add red");
    site.output("lease remove red --yes");
    assert_exit(&site, "status --check", 6);
    site.output("permit --pool crawlers --size 2 -- true");
    assert_exit(&site, "status --check", 0);
    site.output("lease add red");
    assert_exit(&site, "status --check", 7);
}
