//! Rejects flags that have no effect in combination with the others.
//!
//! The matching environment variable is accepted, since one environment serves many commands.
//! Clap's `requires` and `conflicts_with` cannot make that distinction.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use crate::{Error, Result};

const ACCESS_FLAGS: [&str; 4] =
    ["admin-token-file", "viewer-token-file", "allowed-host", "allow-unauthenticated"];
const SCHEDULE_FLAGS: [&str; 5] = ["catch-up", "spread", "time-limit", "max-retries", "max-runs"];

/// A service logs a warning for each environment variable that has no effect.
pub(super) fn check(cli: &Command, matches: &ArgMatches, is_service: bool) -> Result<()> {
    let Some((name, matches)) = matches.subcommand() else { return Ok(()) };
    let flags = cli.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
    let given: Vec<_> = flags.filter_map(|flag| Some((flag, source(flag, matches)?))).collect();
    let has = |long: &str| given.iter().any(|(flag, _)| flag.get_long() == Some(long));
    for (flag, source) in &given {
        let long = flag.get_long().unwrap_or_default();
        let Some(when) = inapplicable_when(name, long, has) else { continue };
        if *source == ValueSource::CommandLine {
            return Err(Error::Invalid(format!("--{long} does not apply {when}; leave it out")));
        } else if is_service {
            let variable = flag.get_env().unwrap_or_default().display();
            tracing::warn!("{variable} is ignored, since it does not apply {when}");
        }
    }
    Ok(())
}

/// `None` for a flag that is off, or at its default.
fn source(flag: &Arg, matches: &ArgMatches) -> Option<ValueSource> {
    let id = flag.get_id().as_str();
    let is_off = matches!(matches.try_get_one::<bool>(id), Ok(Some(false)));
    matches.value_source(id).filter(|&source| source != ValueSource::DefaultValue && !is_off)
}

fn inapplicable_when(
    command: &str,
    flag: &str,
    has: impl Fn(&str) -> bool,
) -> Option<&'static str> {
    let is_kcl_setting = flag.starts_with("kcl-") && flag != "kcl-table";
    let is_access_flag = ACCESS_FLAGS.contains(&flag);
    let is_scheduled = has("every") || has("cron");
    Some(match (command, flag) {
        _ if is_kcl_setting && !has("kcl-table") => "without --kcl-table",
        ("kcl", _) if is_kcl_setting => "to a copy, which uses the lease table alone",
        (_, "app") if has("kcl-table") && !has("store") => "without --store",
        ("serve", "kinesis-start" | "max-leases") if !has("lead") => "without --lead",
        ("serve", "kinesis-stream") if has("kcl-table") && !has("lead") => "without --lead",
        ("run", "kinesis-consumer") if !has("kinesis-fan-out") => "without --kinesis-fan-out",
        ("run", _) if is_access_flag && !has("listen") => "without --listen",
        ("run", "shards" | "label" | "capacity" | "restart-grace" | "prepare")
            if has("kcl-table") =>
        {
            "to a KCL table"
        }
        ("run", "timezone") if !has("cron") => "without --cron",
        ("run", _) if SCHEDULE_FLAGS.contains(&flag) && !is_scheduled => {
            "without --every or --cron"
        }
        ("run", "restart-on-relabel") if is_scheduled => {
            "to a schedule, where each run gets the labels of its time"
        }
        ("run", "prepare-timeout" | "max-warm-ups") if !has("prepare") => "without --prepare",
        ("run", "kcl-handoff-timeout") if has("handoff-timeout") => "beside --handoff-timeout",
        ("demo", _) if (is_access_flag || flag == "listen") && has("join") => "with --join",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    fn outcome(line: &str) -> String {
        let mut cli = crate::cli::Arguments::command();
        let matches = cli.try_get_matches_from_mut(line.split(' ')).unwrap();
        super::check(&cli, &matches, false).map_or_else(|it| it.to_string(), |()| "ok".into())
    }

    #[test]
    fn a_flag_is_refused_only_where_it_would_do_nothing() {
        for (line, expected) in [
            ("serve --kcl-table t --kinesis-stream s", "without --lead"),
            ("serve --kcl-table t --max-leases 3", "without --lead"),
            ("serve --kcl-table t --lead --kinesis-stream s --max-leases 3", "ok"),
            ("run --kcl-never-lead -- true", "without --kcl-table"),
            ("--kcl-scan-interval 1s status", "without --kcl-table"),
            ("lease list --kcl-scan-interval 1s", "without --kcl-table"),
            ("--kcl-table t lease list --kcl-scan-interval 1s", "ok"),
            ("kcl import --kcl-table t --kcl-worker-table w", "to a copy"),
            ("status --kcl-table t --app a", "without --store"),
            ("run --allowed-host h -- true", "without --listen"),
            ("run --allowed-host h --listen 127.0.0.1:0 -- true", "ok"),
            ("run --kcl-table t --capacity 2 -- true", "to a KCL table"),
            ("run --kcl-table t -- true", "ok"),
            ("run --kcl-table t --prepare true -- true", "to a KCL table"),
            ("run --every 1h --timezone UTC -- true", "without --cron"),
            ("run --max-runs 2 -- true", "without --every or --cron"),
            ("run --cron @daily --timezone UTC --max-runs 2 -- true", "ok"),
            ("run --cron @daily --restart-on-relabel -- true", "to a schedule"),
            ("run --max-warm-ups 2 -- true", "without --prepare"),
            ("run --kcl-table t --kcl-handoff-timeout 1s --handoff-timeout 2s -- true", "beside"),
            ("demo --join --listen 127.0.0.1:0", "with --join"),
        ] {
            let outcome = outcome(&format!("leasehold {line}"));
            assert!(outcome.contains(expected), "{line}: {outcome}");
        }
    }
}
