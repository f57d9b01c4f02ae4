//! The measurements of one holding that policies see by name.

use super::lag::{BACKLOG, BEHIND, RETENTION};
use crate::names::check_attribute_name;
use crate::{Error, Result};

pub(crate) const FAILURES: &str = "failures";
/// The host measures these, so a handler cannot use their names.
const BUILT_IN: [&str; 4] = [BACKLOG, BEHIND, RETENTION, FAILURES];

const MAX_METRICS: usize = 8;

/// Most holdings have none, and a list takes less room than a map.
#[derive(Clone, Default)]
pub(super) struct NamedMetrics(pub Vec<(String, f64)>);

impl NamedMetrics {
    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        check_attribute_name("metric name", name)?;
        let is_full = self.0.len() >= MAX_METRICS;
        let fault = match self.0.iter_mut().find(|(known, _)| known == name) {
            _ if !value.is_finite() => "must be a finite number".to_owned(),
            _ if BUILT_IN.contains(&name) => "is built in; choose another name".into(),
            Some((_, known)) => {
                *known = value;
                return Ok(());
            }
            None if is_full => format!("is one too many; a lease may have {MAX_METRICS}"),
            None => {
                self.0.push((name.to_owned(), value));
                return Ok(());
            }
        };
        Err(Error::Invalid(format!("the metric {name:?} {fault}")))
    }
}
