//! Refuses a variable that is set but empty, by its name.
//!
//! It does not count as unset, since it is often a value that failed to load. The default would
//! then join another fleet, or need no token.

use std::ffi::OsStr;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use crate::{Error, Result};

/// For these, empty means none.
const MAY_BE_EMPTY: [&str; 3] = ["LEASEHOLD_OPERATOR", "LEASEHOLD_PREFIX", "LEASEHOLD_PREPARE"];

/// Checks the variables that this process's command takes. Clap's own error would name a flag
/// that no one typed.
pub(super) fn check(cli: &Command) -> Result<()> {
    let mut cli = cli.clone().ignore_errors(true);
    // This fails only for `--help` and `--version`, which need no variable.
    let Ok(matches) = cli.try_get_matches_from_mut(std::env::args_os()) else { return Ok(()) };
    check_command(&cli, &matches)
}

fn check_command(command: &Command, matches: &ArgMatches) -> Result<()> {
    let flags = command.get_arguments().filter(|flag| reads_its_variable(flag, matches));
    let variables = flags.filter_map(Arg::get_env).filter_map(OsStr::to_str);
    variables.filter(|name| !MAY_BE_EMPTY.contains(name)).try_for_each(refuse_if_empty)?;
    let inner =
        matches.subcommand().and_then(|(name, it)| Some((command.find_subcommand(name)?, it)));
    inner.map_or(Ok(()), |(command, matches)| check_command(command, matches))
}

/// Clap parses a global flag's variable even when the flag is given.
fn reads_its_variable(flag: &Arg, matches: &ArgMatches) -> bool {
    let is_given =
        || matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    flag.get_env().is_some() && (flag.is_global_set() || !is_given())
}

pub(super) fn refuse_if_empty(variable: &str) -> Result<()> {
    if std::env::var(variable).is_ok_and(|value| value.trim().is_empty()) {
        let fault = format!("{variable} is set but empty; give it a value, or unset it");
        return Err(Error::Invalid(fault));
    }
    Ok(())
}
