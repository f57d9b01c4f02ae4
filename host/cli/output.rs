//! Prints text, tables and JSON. A closed pipe, as from `head`, is not an error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::Mutex;

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::Admin;
use crate::admin::format_span;
use crate::runtime::{Env, lock, printable_time};
use crate::supervisor::stdio::StdStream;

static OUTPUT_ERROR: Mutex<Option<io::Error>> = Mutex::new(None);

#[derive(Clone, Copy, clap::Args)]
pub(super) struct OutputFormat {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

impl OutputFormat {
    pub fn is_json(self) -> bool {
        self.json
    }

    pub fn print<T: Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> String) {
        if self.json {
            let json = serde_json::to_string_pretty(value).expect("it is plain data");
            let escape = |letter: char| format!("\\u{:04x}", u32::from(letter));
            write_line(StdStream::Output, sanitize(&json, true, escape));
        } else {
            print_line(as_text(value).trim_end());
        }
    }
}

pub(super) fn print_line(text: impl Display) {
    write_line(StdStream::Output, printable(text));
}

/// Prints to standard error, for anything that is not the command's result.
pub(super) fn note(text: impl Display) {
    write_line(StdStream::Error, printable(text));
}

fn write_line(mut stream: StdStream, text: String) {
    if let Err(error) = stream.write_all((text + "\n").as_bytes())
        && matches!(stream, StdStream::Output)
        && error.kind() != ErrorKind::BrokenPipe
    {
        lock(&OUTPUT_ERROR).get_or_insert(error);
    }
}

/// Fails if any of the command's result could not be written, as on a full disk.
pub(super) fn check_written() -> io::Result<()> {
    lock(&OUTPUT_ERROR).take().map_or(Ok(()), Err)
}

fn printable(text: impl Display) -> String {
    sanitize(&text.to_string(), true, |_| "\u{fffd}".into())
}

/// Escapes line breaks too, so that a table cell or log field cannot forge a line.
pub(super) fn one_line(text: &str) -> String {
    sanitize(text, false, |letter| letter.escape_default().collect())
}

/// Text from a handler or a policy must not be able to send control codes to the terminal.
fn sanitize(text: &str, keep_lines: bool, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        let is_bidi_control = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_bidi_control || (letter.is_control() && !(keep_lines && letter == '\n')) {
            safe.push_str(&escape(letter));
        } else {
            safe.push(letter);
        }
    }
    safe
}

/// Aligned columns. Without a header, pass an empty one.
pub(super) fn table(
    header: &[&str],
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    let rows =
        rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| one_line(&cell))));
    table.load_preset(presets::NOTHING).add_rows(rows);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

pub(super) fn fields<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    table(&[], rows.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

pub(super) fn time(at_ms: u64) -> String {
    humantime::format_rfc3339_seconds(printable_time(at_ms)).to_string()
}

pub(super) fn ago(at_ms: u64) -> String {
    format!("{} ago", format_span(Env::on_current_runtime().wall_ms().saturating_sub(at_ms)))
}

/// Returns an `Admin` that shows a progress bar until it is dropped.
pub(super) fn with_progress(admin: &Admin, activity: &'static str, steps: usize) -> Admin {
    let bar = progress_bar(activity, steps);
    admin.reporting_to(move |done| bar.inc(done as u64))
}

/// It is hidden unless standard error is a terminal.
pub(super) fn progress_bar(activity: &'static str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:30} {human_pos} of {human_len}");
    let bar = ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"));
    bar.with_message(activity).with_finish(ProgressFinish::AndClear)
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
