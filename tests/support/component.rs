//! Small policies in WebAssembly text, so that tests need no wasm toolchain.

/// A policy that moves nothing under empty settings, and so passes the checks of an upload.
/// Under any other settings, its `plan` runs `misdeed`.
///
/// `misdeed` is core instructions. It may use the locals `$fleet` (the snapshot's address), `$i` and
/// `$at`, and call `$log`, `$alloc`, `$recurse` and `$add_move (lease, worker)`. The moves lie from
/// `$moves` on, and `$count` says how many there are.
pub fn policy_that(misdeed: &str) -> Vec<u8> {
    wat::parse_str(include_str!("policy.wat").replace(";; MISDEED", misdeed)).unwrap()
}

/// The settings under which such a policy misbehaves.
pub fn provocation() -> serde_json::Value {
    serde_json::json!({ "misbehave": true })
}
