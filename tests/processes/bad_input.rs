//! Each mistake gets one message that names its cause and its remedy, and costs nothing stored.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use leasehold::{Checkpoint, Error};
use serde_json::json;

use crate::support::emulator::{TABLE, create_table_with_keys, sdk_client};
use crate::support::process::Process;
use crate::support::proxy::{Fault, Proxy};
use crate::support::site::{SQLITE_FILE, Site};

const USAGE: i32 = 2;
const FAILURE: i32 = 1;
const NO_ANSWER: i32 = 5;
const STORE_COMMANDS: [&str; 3] = ["status", "serve --listen 127.0.0.1:0", "run -- true"];

#[track_caller]
fn assert_refused(command: &mut Command, code: i32, cause: &str, remedy: &str) {
    let mut process = Process::start(command);
    assert_eq!(process.exit_code(), Some(code), "{command:?}");
    assert_eq!(process.stdout(), "");
    let stderr = process.stderr();
    let messages: Vec<_> = stderr.lines().filter(|line| line.starts_with("error: ")).collect();
    let [message] = messages[..] else { panic!("{command:?} gave {} errors", messages.len()) };
    assert!(message.contains(cause) && message.contains(remedy), "{cause:?}, {remedy:?}");
    assert!(!stderr.contains("WARN") && !stderr.contains("ERROR"), "the message is not alone");
}

#[track_caller]
fn assert_no_file_was_made(site: &Site) {
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 0);
}

#[test]
fn without_a_store_each_command_says_what_to_type() {
    let site = Site::sqlite();
    for arguments in STORE_COMMANDS {
        let mut command = site.leasehold(arguments);
        command.env_remove("LEASEHOLD_STORE");
        assert_refused(&mut command, USAGE, "no store is named", "--store sqlite:PATH");
    }
    assert_no_file_was_made(&site);
}

#[test]
fn a_misspelt_store_is_refused_and_not_created() {
    let site = Site::sqlite();
    for (store, code, cause, remedy) in [
        ("sqlit:fleet.db", USAGE, "is not a valid store", "sqlite:PATH"),
        ("fleet.db", USAGE, "is not a valid store", "dynamodb:TABLE"),
        ("sqlite:", USAGE, "is not a valid store", "sqlite:PATH"),
        ("sqlite:nowhere/fleet.db", FAILURE, "directory does not exist", "correct the path"),
        ("sqlite:.", FAILURE, "is a directory", "name a file"),
        ("sqlite::memory:", FAILURE, "cannot share", "name a file"),
        ("dynamodb:a/b", USAGE, "is not a valid DynamoDB table name", "use 3 to 255 letters"),
    ] {
        let mut command = site.leasehold(&format!("run --store {store} -- true"));
        assert_refused(&mut command, code, cause, remedy);
    }
    assert_refused(&mut site.leasehold("status"), FAILURE, "no such file", "correct the path");
    assert_no_file_was_made(&site);

    let site = Site::dynamodb();
    assert_refused(&mut site.leasehold("status"), FAILURE, "does not exist", "correct its name");
}

#[test]
fn a_file_that_is_no_database_is_left_as_it_is() {
    let (site, notes) = (Site::sqlite(), "Someone's notes.\n".repeat(100));
    fs::write(site.path(SQLITE_FILE), &notes).unwrap();
    for arguments in STORE_COMMANDS {
        let mut command = site.leasehold(arguments);
        assert_refused(&mut command, FAILURE, "not a database", "name a Leasehold file");
    }
    assert_eq!(fs::read_to_string(site.path(SQLITE_FILE)).unwrap(), notes);
}

#[test]
fn a_store_in_a_newer_format_asks_for_an_upgrade() {
    let site = Site::sqlite();
    drop(site.serve());
    let settings =
        r#"REPLACE INTO leasehold_rows VALUES ('default#control', 'settings', '{"format":99}')"#;
    rusqlite::Connection::open(site.path(SQLITE_FILE)).unwrap().execute_batch(settings).unwrap();
    for arguments in STORE_COMMANDS {
        assert_refused(&mut site.leasehold(arguments), FAILURE, "format 99", "upgrade Leasehold");
    }
}

#[tokio::test]
async fn a_table_with_the_wrong_key_is_not_written_to() {
    let site = Site::dynamodb();
    let url = &site.emulator.as_ref().unwrap().url;
    create_table_with_keys(url, &[("leaseKey", "S")]).await;
    for arguments in STORE_COMMANDS {
        assert_refused(&mut site.leasehold(arguments), FAILURE, "leaseKey", "name a new table");
    }
    assert_eq!(sdk_client(url).scan().table_name(TABLE).send().await.unwrap().count, 0);
}

#[test]
fn absent_aws_settings_are_named() {
    let site = Site::dynamodb();
    let run = || site.leasehold("run -- true");
    assert_refused(run().env_remove("AWS_REGION"), FAILURE, "no AWS region", "set AWS_REGION");
    assert_refused(
        run().env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY"),
        FAILURE,
        "no AWS credentials",
        "set AWS_ACCESS_KEY_ID",
    );
}

#[test]
fn an_endpoint_that_never_answers_is_named() {
    let site = Site::dynamodb();
    let proxy = Proxy::before(site.emulator.as_ref().unwrap());
    proxy.inject(|_| Some(Fault::DropReply));
    let mut command = site.leasehold("status");
    command.env("AWS_ENDPOINT_URL", proxy.url());
    assert_refused(&mut command, NO_ANSWER, "got no answer", "check the network");

    let worker = Process::start(site.leasehold("run -- true").env("AWS_ENDPOINT_URL", proxy.url()));
    let warning = worker.printed_after("waiting for the store error=");
    assert!(warning.contains("got no answer") && warning.contains("check the network"));
}

#[test]
fn a_worker_that_lacks_any_right_it_needs_names_it_and_exits() {
    let site = Site::dynamodb();
    site.serve().1.post("/api/v1/leases", &json!({ "keys": ["kept"] })).json();
    let proxy = Proxy::before(site.emulator.as_ref().unwrap());
    for action in ["GetItem", "UpdateItem", "BatchGetItem", "Query", "DeleteItem"] {
        proxy.fail(&[action], Fault::Deny);
        let mut command = site.leasehold("run -- sleep 600");
        command.env("AWS_ENDPOINT_URL", proxy.url());
        let (cause, remedy) = (format!("denied {action}"), format!("allow dynamodb:{action}"));
        assert_refused(&mut command, FAILURE, &cause, &remedy);
    }
    assert_eq!(site.status()["leases"]["total"], 1);
}

#[test]
fn a_busy_port_is_refused_before_any_store_is_made() {
    let (site, busy) = (Site::sqlite(), TcpListener::bind("127.0.0.1:0").unwrap());
    for arguments in ["serve", "demo", "run -- true"] {
        let mut command = site.leasehold(arguments);
        command.env("LEASEHOLD_LISTEN", busy.local_addr().unwrap().to_string());
        assert_refused(&mut command, FAILURE, "already in use", "another with --listen");
    }
    assert_no_file_was_made(&site);
}

#[test]
fn a_command_that_cannot_run_is_refused_before_any_store_is_made() {
    let site = Site::sqlite();
    fs::write(site.path("not-executable"), "").unwrap();
    for program in ["no-such-program", "./not-executable", "'echo a | cat'", "''"] {
        let mut command = site.leasehold(&format!("run --shards 2 -- {program}"));
        assert_refused(&mut command, USAGE, "was not found", "check its name and PATH");
    }
    assert!(!site.path(SQLITE_FILE).exists());
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_store_is_made() {
    let site = Site::sqlite();
    for (flags, cause, remedy) in [
        ("--lease-duration 1s --stop-margin 900ms", "does not fit", "between 10ms and 500ms"),
        ("--lease-duration 5ms", "out of range", "between 200ms and 1h"),
        ("--lease-duration 10", "--lease-duration", "a number and a unit"),
        ("--handoff-timeout 0s", "no handler time to stop", "give it some time"),
        ("--max-leases 0", "keep this worker idle", "at least 1"),
        ("--capacity 0", "the capacity", "1 is an ordinary worker"),
        ("--read-capacity 5", "go together", "both or neither"),
        ("--read-capacity 5 --write-capacity 5", "DynamoDB store alone", "both or neither"),
        ("--store dynamodb:fleet --read-capacity 0 --write-capacity 5", "at least 1", "neither"),
        ("--name ' '", "worker name is empty", "give it some text"),
        ("--app 'a#b'", "contains '#'", "use letters"),
        ("--label zone", "--label", "such as zone=a"),
        ("--listen 8080", "--listen", "a host and a port"),
        ("--listen 0.0.0.0:0", "could change the fleet", "--allow-unauthenticated"),
    ] {
        assert_refused(&mut site.leasehold(&format!("run {flags} -- true")), USAGE, cause, remedy);
    }
    assert_no_file_was_made(&site);
}

#[tokio::test]
async fn an_empty_or_oversized_checkpoint_is_refused_and_the_last_one_stays() {
    let site = Site::sqlite();
    let admin = site.admin().await;
    admin.add_keys(["key"]).await.unwrap();
    admin.pause("key").await.unwrap();
    admin.rewind("key", Some("good")).await.unwrap();
    let oversized = "x".repeat(Checkpoint::MAX_BYTES + 1);
    for (checkpoint, remedy) in [("", "give it some text"), (&oversized, "shorten it")] {
        let outcome = admin.rewind("key", Some(checkpoint)).await;
        assert!(matches!(&outcome, Err(Error::Invalid(why)) if why.contains(remedy)));
    }
    assert_eq!(site.serve().1.column("/api/v1/leases", "checkpoint"), ["good"]);
}
