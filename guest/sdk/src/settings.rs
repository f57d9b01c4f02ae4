//! Typed settings, read from the JSON that an operator wrote.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A policy's settings: a struct with named fields, all of which it serialises.
///
/// A setting that is left out keeps its default, and an unknown one is refused. Neither needs a
/// serde attribute.
pub trait Settings: Default + Serialize + DeserializeOwned {
    /// Refuses values that have the right type but make no sense. The operator sees the error.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Lays a JSON object over the defaults, and checks the result.
    fn from_json(json: &str) -> Result<Self, String> {
        let Value::Object(given) = parse(json)? else {
            return Err("settings must be a JSON object, such as {}".into());
        };
        let mut settings = Self::default();
        // One at a time, so that an error can name the setting at fault.
        for (name, value) in given {
            let mut all = serde_json::to_value(&settings).map_err(|error| error.to_string())?;
            match all.get_mut(&name) {
                Some(slot) => *slot = value,
                None => return Err(unknown(&name, &all)),
            }
            settings = Self::deserialize(all).map_err(|error| format!("`{name}`: {error}"))?;
        }
        settings.check()?;
        Ok(settings)
    }
}

/// The settings of a policy that has none.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NoSettings {}

impl Settings for NoSettings {}

fn parse(json: &str) -> Result<Value, String> {
    serde_json::from_str(json).map_err(|error| format!("settings are not valid JSON: {error}"))
}

fn unknown(name: &str, all: &Value) -> String {
    let known = all.as_object().into_iter().flat_map(|all| all.keys());
    let known: Vec<_> = known.map(|name| format!("`{name}`")).collect();
    if known.is_empty() {
        format!("unknown setting `{name}`; this policy has none")
    } else {
        format!("unknown setting `{name}`; this policy has {}", known.join(", "))
    }
}
