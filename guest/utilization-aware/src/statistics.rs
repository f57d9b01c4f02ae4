//! Summaries that one odd value cannot sway.

/// Of those that are finite, or 0 if none is.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values.filter(|value| value.is_finite()));
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or_default()
}

/// The one that is nearer to zero, or zero unless both are on the same side of it.
pub fn common_part(one: f64, other: f64) -> f64 {
    match (one, other) {
        _ if one > 0.0 && other > 0.0 => one.min(other),
        _ if one < 0.0 && other < 0.0 => one.max(other),
        _ => 0.0,
    }
}
