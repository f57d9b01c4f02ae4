//! The facts about a whole fleet that a snapshot carries as labels.

use std::time::Duration;

use super::contract::{Label, Snapshot};
use crate::member::DEFAULT_LEASE_DURATION;
use crate::names::Labels;

const LEASE_DURATION: &str = "lease-duration-ms";
const REQUIRED_LABEL: &str = "required-label";

pub(crate) fn fleet_labels<'a>(
    lease_duration: Duration,
    required: impl Iterator<Item = &'a str>,
) -> Vec<Label> {
    let label = |name: &str, value| Label { name: name.into(), value };
    let duration = label(LEASE_DURATION, lease_duration.as_millis().to_string());
    std::iter::once(duration).chain(required.map(|it| label(REQUIRED_LABEL, it.into()))).collect()
}

pub(crate) fn label_list(labels: &Labels) -> Vec<Label> {
    labels.clone().into_iter().map(|(name, value)| Label { name, value }).collect()
}

pub(crate) fn label_map(labels: &[Label]) -> Labels {
    labels.iter().map(|label| (label.name.clone(), label.value.clone())).collect()
}

impl Snapshot {
    pub(crate) fn required_labels(&self) -> impl Iterator<Item = &str> {
        self.values_of(REQUIRED_LABEL)
    }

    pub(crate) fn lease_duration(&self) -> Duration {
        let stated = self.values_of(LEASE_DURATION).find_map(|text| text.parse().ok());
        stated.map_or(DEFAULT_LEASE_DURATION, Duration::from_millis)
    }

    fn values_of(&self, name: &str) -> impl Iterator<Item = &str> {
        self.labels.iter().filter(move |label| label.name == name).map(|it| it.value.as_str())
    }
}
