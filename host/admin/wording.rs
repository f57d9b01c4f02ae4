//! Numbers as people read them, the same on the pages, the command line and in messages.

/// Such as "4,087".
pub(crate) fn count(number: usize) -> String {
    match (number / 1000, number % 1000) {
        (0, units) => units.to_string(),
        (thousands, units) => format!("{},{units:03}", count(thousands)),
    }
}

/// Such as "1 lease is" or "1,200 leases are".
pub(crate) fn counted(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

#[cfg(feature = "http")]
pub(crate) fn plural(number: usize, noun: &str) -> String {
    counted(number, noun, &format!("{noun}s"))
}

/// A load or a metric, in a few characters however large it is.
#[cfg(feature = "http")]
pub(crate) fn amount(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..10.0 => format!("{value:.2}"),
        1e3..1e4 if value > 0.0 => count(value.round() as usize),
        ..1e4 => format!("{value:.0}"),
        ..1e6 => format!("{:.0}k", value / 1e3),
        ..1e9 => format!("{:.1}M", value / 1e6),
        _ => format!("{value:.1e}"),
    }
}

#[cfg(feature = "http")]
pub(crate) fn percent(value: f64) -> String {
    if value.abs() < 1e4 { format!("{value:.0}%") } else { amount(value) + "%" }
}
