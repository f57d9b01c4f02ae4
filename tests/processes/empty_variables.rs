//! A `LEASEHOLD_*` variable that is set but empty.

use crate::support::process::Process;
use crate::support::site::{SQLITE_FILE, Site};

#[test]
fn an_empty_variable_is_refused_by_its_name() {
    let site = Site::sqlite();
    for (arguments, variable, value) in [
        ("status", "LEASEHOLD_STORE", ""),
        ("lease list", "LEASEHOLD_APP", " "),
        ("lease list --app given", "LEASEHOLD_APP", ""),
        ("run -- true", "LEASEHOLD_NAME", ""),
        ("run -- true", "LEASEHOLD_ONCE", ""),
        ("run -- true", "LEASEHOLD_CRON", ""),
        ("permit -- true", "LEASEHOLD_POOL", ""),
        ("store copy", "LEASEHOLD_TO", ""),
        ("serve", "LEASEHOLD_LISTEN", ""),
        ("serve --listen 127.0.0.1:0", "LEASEHOLD_ADMIN_TOKEN_FILE", ""),
        ("sidecar --listen 127.0.0.1:0", "LEASEHOLD_SIDECAR_TOKEN_FILE", ""),
    ] {
        let mut process = Process::start(site.leasehold(arguments).env(variable, value));
        assert_eq!(process.exit_code(), Some(2), "{variable}");
        let expected =
            format!("error: {variable} is set but empty; give it a value, or unset it\n");
        assert_eq!(process.stderr(), expected);
    }
    assert!(!site.path(SQLITE_FILE).exists());
}

#[test]
fn an_empty_variable_is_accepted_where_it_is_unused_or_means_none() {
    let site = Site::sqlite();
    let start = |arguments, variables: &[&str]| {
        Process::start(site.leasehold(arguments).envs(variables.iter().map(|name| (name, ""))))
    };
    assert_eq!(start("run --help", &["LEASEHOLD_NAME"]).exit_code(), Some(0));
    let mut add = start("lease add key", &["LEASEHOLD_LISTEN", "LEASEHOLD_OPERATOR"]);
    assert_eq!(add.exit_code(), Some(0));
    let variables = ["LEASEHOLD_NAME", "LEASEHOLD_PREFIX", "LEASEHOLD_PREPARE"];
    let worker = start("run --name given --once -- echo it ran", &variables);
    assert_eq!(worker.printed_after("it ran"), "");
}
