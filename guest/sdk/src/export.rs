//! Turns a planning function into the exports of a component.

/// Makes a policy of a function `fn(&Snapshot, &impl Settings) -> Decision`, which may instead
/// return `Result<Decision, String>`.
///
/// This defines `Policy`, a type that implements [`Planner`](crate::Planner) under the name,
/// version and description in the crate's manifest. Only a WebAssembly build exports it, so any
/// number of policies can link into one native program.
#[macro_export]
macro_rules! policy {
    ($plan:path) => {
        /// This policy as the host calls it, with settings in JSON.
        pub struct Policy;

        impl $crate::Planner for Policy {
            fn describe() -> $crate::Description {
                $crate::Description {
                    name: env!("CARGO_PKG_NAME").into(),
                    version: env!("CARGO_PKG_VERSION").into(),
                    summary: env!("CARGO_PKG_DESCRIPTION").into(),
                    default_settings: $crate::glue::default_settings($plan),
                }
            }

            fn validate(settings: String) -> ::core::result::Result<(), String> {
                $crate::glue::validate($plan, &settings)
            }

            fn plan(fleet: $crate::Snapshot) -> ::core::result::Result<$crate::Decision, String> {
                $crate::glue::plan($plan, fleet)
            }
        }

        #[cfg(target_family = "wasm")]
        $crate::bindings::export!(Policy with_types_in $crate::bindings);
    };
}

/// What the macro calls. Each takes the planning function, from which it infers the settings' type.
pub mod glue {
    use crate::{Decision, Settings, Snapshot};

    pub fn default_settings<S: Settings, R>(_: fn(&Snapshot, &S) -> R) -> String {
        serde_json::to_string(&S::default()).unwrap_or_default()
    }

    pub fn validate<S: Settings, R>(_: fn(&Snapshot, &S) -> R, json: &str) -> Result<(), String> {
        S::from_json(json).map(drop)
    }

    pub fn plan<S: Settings, R: Into<Result<Decision, String>>>(
        plan: fn(&Snapshot, &S) -> R,
        fleet: Snapshot,
    ) -> Result<Decision, String> {
        let outcome = plan(&fleet, &S::from_json(&fleet.settings)?).into();
        if cfg!(target_family = "wasm") {
            // The instance ends with this call, so freeing every key would be wasted work.
            std::mem::forget(fleet);
        }
        outcome
    }
}
