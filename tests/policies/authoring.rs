//! `policy new` and `policy test`, with no store and no toolchain.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use super::rig::{Ran, assert_says, hoarder, policy, quitter};
use crate::support::component::{policy_that, provocation};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files_in(folder: &Path) -> BTreeMap<OsString, String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|it| (it.file_name(), fs::read_to_string(it.path()).unwrap())).collect()
}

#[test]
fn a_new_project_carries_the_whole_sdk_and_says_how_to_build() {
    let folder = tempfile::tempdir().unwrap();
    let said = policy(&folder, &["new", "policies/mine"]).exited(0).out;
    assert_says(said, "cargo build --release --target wasm32-unknown-unknown");

    let sdks = [
        folder.path().join("policies/mine/vendor/leasehold-policy"),
        Path::new(ROOT).join("guest/sdk"),
    ];
    let [copy, original] = sdks.map(|sdk| {
        let manifest = fs::read_to_string(sdk.join("Cargo.toml")).unwrap();
        let dependencies = manifest.split_once("[dependencies]").unwrap().1.to_owned();
        (dependencies, files_in(&sdk.join("src")), files_in(&sdk.join("wit")))
    });
    assert_eq!(copy, original);
}

#[test]
fn a_new_project_overwrites_nothing_and_needs_a_usable_name() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("mine")).unwrap();
    fs::write(folder.path().join("mine/README.md"), "precious").unwrap();

    for (name, why) in [
        ("mine", "exists and is not empty"),
        ("my policy", "use letters, digits"),
        ("2fast", "start with a letter"),
        ("count-based", "is taken"),
    ] {
        assert_says(policy(&folder, &["new", name]).exited(2).err, why);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    let untouched = [("README.md".into(), "precious".into())];
    assert_eq!(files_in(&folder.path().join("mine")), untouched.into());
}

fn test_provoked(component: Vec<u8>) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.wasm"), component).unwrap();
    policy(&folder, &["test", "p.wasm", "--settings", &provocation().to_string()])
}

#[test]
fn the_stock_policies_keep_the_contract() {
    for file in ["guest/built/count-based.wasm", "guest/built/utilization-aware.wasm"] {
        let checks = policy(ROOT, &["test", file, "--json"]).json();
        assert_eq!(checks.as_array().unwrap().len(), 8);
    }
}

#[test]
fn a_test_names_each_rule_that_a_policy_breaks() {
    let report = test_provoked(hoarder()).exited(1).out;
    for rule in ["pinned or already on the move", "at its cap", "budget of moves is spent"] {
        assert_says(&report, rule);
    }
    let stray = policy_that("(call $add_move (i32.const 0) (i32.const 99))");
    assert_says(test_provoked(stray).exited(1).out, "there is no such worker");
}

#[test]
fn a_test_says_why_a_call_or_a_file_failed() {
    let report = test_provoked(quitter()).exited(1).out;
    assert_says(&report, "it panicked or trapped");
    assert_says(&report, "it logged: on a whim");
    assert_says(
        test_provoked(wat::parse_str("(module)").unwrap()).exited(2).err,
        "not a component",
    );
    assert_says(policy(ROOT, &["test", "missing.wasm"]).exited(2).err, "cannot read missing.wasm");
}
