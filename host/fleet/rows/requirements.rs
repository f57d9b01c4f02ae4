//! The labels that a worker must share with a lease to run it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::names::{Labels, check_attribute_name};
use crate::store::{Client, Kind, SETTINGS, StoreResult};
use crate::{Error, Result};

const MAX_REQUIRED_LABELS: usize = 8;

/// The names of those labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Requirements(BTreeSet<String>);

impl Requirements {
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let names = Vec::from_iter(names.into_iter().map(|it| it.as_ref().trim().to_owned()));
        if names.len() > MAX_REQUIRED_LABELS {
            let message = format!("at most {MAX_REQUIRED_LABELS} labels can be required");
            return Err(Error::Invalid(message));
        }
        for name in &names {
            check_attribute_name("required label", name)?;
            if let Some((name_alone, _)) = name.split_once('=') {
                return Err(Error::Invalid(format!(
                    "the required label {name:?} has a value; give only a name, such as \
                     {name_alone:?}, since each lease has its own value"
                )));
            }
        }
        Ok(Self(names.into_iter().collect()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.0.iter().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of a lease's or a worker's labels that are required.
    pub fn among(&self, labels: &Labels) -> Labels {
        self.0.iter().filter_map(|name| Some((name.clone(), labels.get(name)?.clone()))).collect()
    }

    pub fn are_met(&self, lease: &Labels, worker: &Labels) -> bool {
        self.0
            .iter()
            .all(|name| lease.get(name).is_none_or(|value| worker.get(name) == Some(value)))
    }
}

/// `None` if they are unreadable. Damage to the other settings does not matter.
pub(crate) async fn read_requirements(client: &Client) -> StoreResult<Option<Requirements>> {
    #[derive(Deserialize)]
    struct Attribute {
        #[serde(default)]
        requirements: Requirements,
    }
    Ok(match client.get(Kind::Control, SETTINGS).await? {
        Some(row) => row.decode().ok().map(|it: Attribute| it.requirements),
        None => Some(Requirements::default()),
    })
}
