//! Repairing a fleet from a terminal or a script.

use std::fs;

use serde_json::{Value, json};

use super::{AWKWARD_KEY, start_fleet};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

#[track_caller]
pub(super) fn json_of(site: &Site, arguments: &str) -> Value {
    serde_json::from_str(&site.output(&format!("{arguments} --json"))).unwrap()
}

#[track_caller]
pub(super) fn keys(site: &Site) -> Vec<Value> {
    json_of(site, "lease list").as_array().unwrap().iter().map(|it| it["key"].clone()).collect()
}

/// Returns what it wrote to standard error.
#[track_caller]
pub(super) fn assert_exit(site: &Site, arguments: &str, code: i32) -> String {
    let mut process = Process::start(&mut site.leasehold(arguments));
    assert_eq!(process.exit_code(), Some(code), "leasehold {arguments}");
    process.stderr()
}

#[test]
fn a_running_fleet_is_steered_and_shows_what_was_done_to_it() {
    let site = Site::sqlite();
    let _workers = start_fleet(&site, ["a", "b"], 4);
    wait_until("it is well", || site.status()["health"] == "good");
    assert_exit(&site, "status --check", 0);

    site.output("freeze --operator night-shift");
    site.output("worker drain b --wait");
    site.journal().await_even(4, &["a"]);
    site.output("lease pin shard-0 b");
    wait_until("the pin beats the drain", || {
        site.journal().running().get("shard-0").is_some_and(|it| it.worker == "b")
    });
    let status = site.output("status");
    assert!(["1 pinned", "Frozen", "Draining"].iter().all(|it| status.contains(it)), "{status}");
    assert_eq!(json_of(&site, "lease list --pinned")[0]["key"], "shard-0");

    for undo in ["lease unpin shard-0", "worker undrain b", "thaw"] {
        site.output(undo);
    }
    site.journal().await_even(4, &["a", "b"]);
    let history = site.output("history --operators");
    assert!(history.lines().last().is_some_and(|line| line.contains("added")), "{history}");
    assert!(history.lines().any(|line| line.contains("frozen") && line.contains("night-shift")));
    site.journal().assert_one_holder_and_rising_tokens();
}

#[test]
fn exit_codes_tell_the_kinds_of_failure_apart_and_nothing_is_destroyed_unasked() {
    let site = Site::sqlite();
    site.output("lease add red");
    for (arguments, code, words) in [
        ("lease add ''", 2, "empty"),
        ("lease remove red", 2, "--yes"),
        ("lease pin red absent", 2, "--yes"),
        ("lease remove red blue --yes", 3, "no lease \"blue\""),
        ("lease explain blue", 3, "no lease"),
        ("worker show absent", 3, "no worker"),
        ("lease rewind red 1", 4, "pause it"),
        ("lease rewind red 1 --yes", 4, "pause it"),
        ("status --check", 7, ""),
    ] {
        assert!(assert_exit(&site, arguments, code).contains(words), "{arguments}");
    }
    assert_eq!(keys(&site), ["red"]);
    site.output("lease pause red");
    assert!(assert_exit(&site, "lease rewind red 1", 2).contains("--yes"));
    assert_exit(&site, "status --check", 6);
}

#[test]
fn a_sync_shows_what_it_would_remove_and_reads_a_list_however_it_was_saved() {
    let site = Site::sqlite();
    site.output("lease add kept old");
    fs::write(site.path("list"), format!("\u{feff}kept\r\n\r\n  {AWKWARD_KEY}\t\rkept")).unwrap();

    let plan = json!({ "add": [AWKWARD_KEY], "remove": ["old"], "keep": 1 });
    let mut shown = json_of(&site, "lease sync list --dry-run");
    shown.as_object_mut().unwrap().remove("fingerprint").unwrap();
    assert_eq!(shown, plan);
    assert!(assert_exit(&site, "lease sync list", 2).starts_with("- old\n"));
    assert!(assert_exit(&site, "lease sync --yes", 2).contains("--allow-empty"));
    fs::write(site.path("damaged"), "kept\nbad\u{7}key\n").unwrap();
    assert!(assert_exit(&site, "lease sync damaged --yes", 2).contains("line 2"));
    assert_eq!(keys(&site), ["kept", "old"]);

    let mut piped = site.leasehold("lease sync --yes");
    assert!(
        piped.stdin(fs::File::open(site.path("list")).unwrap()).output().unwrap().status.success()
    );
    assert_eq!(keys(&site), [AWKWARD_KEY, "kept"]);
}

#[test]
fn a_checkpoint_cannot_steer_the_terminal_or_forge_a_line() {
    let site = Site::sqlite();
    let checkpoint = "\u{1b}[2J\u{9b}2J\nforged";
    for command in
        ["lease add red", "lease pause red", &format!("lease rewind red '{checkpoint}' -y")]
    {
        site.output(command);
    }
    for command in ["lease list", "lease explain red", "history", "lease explain red --json"] {
        let output = site.output(command);
        assert!(output.contains("forged") && !output.contains("\nforged"), "{output}");
        assert!(!output.contains(['\u{1b}', '\u{9b}']), "{output:?}");
    }
    assert_eq!(json_of(&site, "lease explain red")["lease"]["checkpoint"], checkpoint);
}

#[test]
fn bash_completes_a_subcommand() {
    let site = Site::sqlite();
    fs::write(site.path("completions"), site.output("completions bash")).unwrap();
    let typing = "COMP_WORDS=(leasehold lease rew); COMP_CWORD=2; _leasehold leasehold rew lease";
    let script = format!("source completions; {typing}; echo $COMPREPLY");

    assert_eq!(site.command("bash").args(["-c", &script]).output().unwrap().stdout, b"rewind\n");
}
