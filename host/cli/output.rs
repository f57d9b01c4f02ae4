//! Printing. A reader that has gone away, such as `head`, is no error.

use std::fmt::Display;
use std::io::Write;

use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Format {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

impl Format {
    pub fn print<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T) -> String) {
        if self.json {
            let json = serde_json::to_string_pretty(value).expect("it is plain data");
            let _ = writeln!(std::io::stdout(), "{json}");
        } else {
            say(for_people(value).trim_end());
        }
    }
}

pub(super) fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", printable(&text.to_string()));
}

/// For what is not a command's result.
pub(super) fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&text.to_string()));
}

/// Text from a handler or a policy must not be able to steer the terminal.
fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', "\u{fffd}")
}

/// Aligned columns. Without a header, pass an empty one.
pub(super) fn table<const N: usize>(
    header: &[&str],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
