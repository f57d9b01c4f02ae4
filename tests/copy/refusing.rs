//! What stops a copy before its first write.

use std::fs;

use leasehold::store::Kind;
use serde_json::json;

use super::rig::{all_rows, copy, expect, hold, put, rows};
use crate::support::process::Process;
use crate::support::site::{SQLITE_FILE, Site};

fn with_a_key() -> Site {
    let site = Site::sqlite();
    site.output("lease add red");
    site
}

#[test]
fn a_claimant_on_either_side_stops_a_copy_until_it_is_dead() {
    let (busy, idle) = (with_a_key(), with_a_key());
    // It beats once a second, which a watch of the copy's own lease duration would miss.
    let command = "permit --lease-duration 10s --pool lock --size 1 --name busy -- sh -c";
    let claimant = Process::start(busy.leasehold(command).arg("echo holds it; exec sleep 600"));
    claimant.printed_after("holds");
    let (before, beating) =
        (all_rows(&idle), r#"fleet is running: the claimant "busy" is beating"#);
    expect(&mut copy(&busy, &idle, ""), 4, &["Watching both fleets for 10s", "source's", beating]);
    expect(&mut copy(&idle, &busy, ""), 4, &["target's", beating]);
    expect(&mut copy(&busy, &idle, "--dry-run"), 4, &["red", beating]);
    assert_eq!(all_rows(&idle), before);

    drop(claimant);
    // Its clock says that it has just beaten, and always will.
    let id = rows(&busy, Kind::Members).into_keys().next().unwrap();
    put(&busy, Kind::Members, &id, json!({ "beat_at_ms": super::FUTURE, "duration_ms": 300 }));
    put(&busy, Kind::Permits, "lock/0", json!({ "holder_duration_ms": 400 }));
    expect(&mut copy(&busy, &idle, ""), 0, &["Watching both fleets for 400ms"]);
    idle.output("permit --pool lock -- true");
}

#[test]
fn a_row_that_changes_during_the_watch_stops_a_copy() {
    let (source, target) = (with_a_key(), Site::sqlite());
    let mut copy = Process::start(copy(&source, &target, "").env("LEASEHOLD_LEASE_DURATION", "4s"));
    copy.printed_after("Watching");
    copy.freeze();
    hold(&source, "red", "1");
    copy.signal(rustix::process::Signal::CONT);
    assert_eq!(copy.exit_code(), Some(4));
    assert!(copy.stderr().contains(r#"the row "red" of leases has changed"#));
    assert!(!target.path(SQLITE_FILE).exists());
}

#[test]
fn a_store_is_not_copied_to_itself_under_any_name() {
    let (site, backup) = (with_a_key(), Site::sqlite());
    std::os::unix::fs::symlink(SQLITE_FILE, site.path("link.db")).unwrap();
    for name in [SQLITE_FILE, "./fleet.db", "link.db"] {
        let mut command = site.leasehold(&format!("store copy --to sqlite:{name}"));
        expect(&mut command, 2, &["name the same store"]);
    }
    // Two URLs of one server look like this.
    let database = rusqlite::Connection::open(site.path(SQLITE_FILE)).unwrap();
    database.execute("VACUUM INTO ?", [backup.path(SQLITE_FILE).to_str()]).unwrap();
    expect(&mut copy(&site, &backup, ""), 2, &["one store under two names"]);
}

#[test]
fn a_source_that_is_missing_empty_or_newer_is_an_error() {
    let (source, target) = (Site::sqlite(), Site::sqlite());
    expect(&mut copy(&source, &target, ""), 1, &["there is no such file"]);
    assert!(!source.path(SQLITE_FILE).exists());
    source.output("lease add red");
    expect(&mut copy(&source, &target, "--app misspelt"), 3, &["check --store and --app"]);
    expect(&mut copy(&source, &target, "--kcl-table java"), 2, &["leave out --kcl-table"]);
    put(&source, Kind::Control, "settings", json!({ "format": 3, "version": 1 }));
    expect(&mut copy(&source, &target, ""), 1, &["the source's row", "format 3"]);
    assert!(!target.path(SQLITE_FILE).exists());
    expect(&mut copy(&with_a_key(), &source, ""), 1, &["the target's row", "format 3"]);
}

#[test]
fn a_target_that_was_only_half_created_is_completed() {
    let target = Site::sqlite();
    fs::write(target.path(SQLITE_FILE), "").unwrap();
    expect(&mut copy(&with_a_key(), &target, ""), 0, &[]);
    assert!(target.output("lease list").contains("red"));
}

/// Each of these is refused before any connection is made.
#[test]
fn no_usage_error_shows_a_password() {
    let site = Site::sqlite();
    let urls = [
        "postgress://ann:SECRET@127.0.0.1/shop",
        "postgress://127.0.0.1/shop?password=SECRET",
        "zookeper://ann:SECRET,\"SECRET=SECRET@127.0.0.1,127.0.0.1/locks",
        "postgres:/ann:SECRET@127.0.0.1",
        "host=127.0.0.1 password=SECRET",
    ];
    let lines = [
        "URL",
        "status URL",
        "status --store URL",
        "status --store=URL",
        "status --stor=URL",
        "status --storeURL",
        "status --json=URL",
        "status --app URL",
        "store URL",
        "store copy --to URL",
        "run --lease-duration URL -- true",
        "LEASEHOLD_STORE=URL status",
        "LEASEHOLD_STORE=URL status --help",
        "LEASEHOLD_TO=URL store copy",
    ];
    for (url, line) in urls.into_iter().flat_map(|url| lines.map(|line| (url, line))) {
        let mut command = site.leasehold("");
        for word in line.split(' ') {
            match word.strip_suffix("=URL").filter(|it| it.starts_with("LEASEHOLD")) {
                Some(variable) => command.env(variable, url),
                None => command.arg(word.replace("URL", url)),
            };
        }
        let output = command.output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let code = if line.ends_with("--help") { 0 } else { 2 };
        assert_eq!(output.status.code(), Some(code), "{line}: {printed}");
        assert!(!printed.contains("SECRET") && printed.contains("--help"), "{line}: {printed}");
    }
    let mut misspelt = site.leasehold(&format!("status {}", urls[0]));
    expect(&mut misspelt, 2, &["unexpected argument 'postgress://ann@127.0.0.1/shop'"]);
    expect(&mut site.leasehold("status zone=east"), 2, &["'zone=east'"]);
}
