//! The checks that a component must pass before its upload is accepted.

use serde_json::Value;

use super::contract::Description;
use super::{Policy, PolicyFailure, sample_fleets};

const MAX_SETTINGS_BYTES: usize = 4096;
/// With white space. Parsed JSON can take a hundred times the memory of its text.
const MAX_DEFAULTS_TEXT_BYTES: usize = 64 * 1024;

/// What a component says about itself.
pub(crate) struct PolicyMetadata {
    pub description: Description,
    pub default_settings: Value,
}

impl Policy {
    /// It must describe itself, accept its defaults whether spelt out or left out, and plan each
    /// sample fleet.
    pub fn check_upload(&self) -> Result<PolicyMetadata, PolicyFailure> {
        let metadata = self.metadata()?;
        self.accepts(&metadata.default_settings)
            .map_err(|it| it.during("checking its defaults"))?;
        self.validate("{}").map_err(|it| it.during("checking the empty settings {}"))?;
        for (name, fleet) in sample_fleets::all() {
            self.plan(&fleet).map_err(|failure| failure.during(&format!("planning {name}")))?;
        }
        Ok(metadata)
    }

    pub fn metadata(&self) -> Result<PolicyMetadata, PolicyFailure> {
        let description = self.describe().map_err(|failure| failure.during("describing itself"))?;
        if description.default_settings.len() > MAX_DEFAULTS_TEXT_BYTES {
            return Err(PolicyFailure::new(format!(
                "its default settings are longer than the limit of {MAX_SETTINGS_BYTES} bytes"
            )));
        }
        let default_settings =
            serde_json::from_str(&description.default_settings).map_err(|error| {
                PolicyFailure::new(format!("its default settings are not JSON: {error}"))
            })?;
        Ok(PolicyMetadata { description, default_settings })
    }

    pub fn accepts(&self, settings: &Value) -> Result<(), PolicyFailure> {
        let text = settings.to_string();
        if !settings.is_object() {
            Err(PolicyFailure::new(r#"settings must be a JSON object, such as {"name": 1}"#))
        } else if text.len() > MAX_SETTINGS_BYTES {
            Err(PolicyFailure::new(format!("settings may have at most {MAX_SETTINGS_BYTES} bytes")))
        } else {
            self.validate(&text)
        }
    }
}

impl PolicyFailure {
    fn during(self, step: &str) -> Self {
        Self { cause: format!("{}, while {step}", self.cause), ..self }
    }
}
