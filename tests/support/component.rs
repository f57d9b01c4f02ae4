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

/// A policy that moves nothing, with more modules, instances or imports in its component.
pub fn policy_with(definitions: &str) -> Vec<u8> {
    let code = "(core module $code";
    let text = include_str!("policy.wat").replace(code, &format!("{definitions}{code}"));
    wat::parse_str(text).unwrap()
}

/// A policy with a function that is never called, whose cost to compile grows with the square of
/// `size`: that many locals are live across that many branches.
pub fn costly_policy(size: usize) -> Vec<u8> {
    let each = |step: &dyn Fn(usize) -> String| String::from_iter((1..=size).map(step));
    let locals = "i32 ".repeat(size);
    let branches = each(&|it| {
        format!("(if (local.get 0) (then (local.set {it} (call $f (i32.const {it})))))")
    });
    let sum = each(&|it| format!("local.get {it} i32.add "));
    policy_with(&format!(
        r#"(core module (func $f (export "f") (param i32) (result i32) (local {locals})
             {branches} local.get 0 {sum}))"#
    ))
}

/// The settings under which such a policy misbehaves.
pub fn provocation() -> serde_json::Value {
    serde_json::json!({ "misbehave": true })
}
