//! The life cycle, through the binary.

use std::fs;

use leasehold::Store;

use super::rig::{Fleet, assert_says, hoarder, leasehold, run};
use crate::support::component::provocation;

#[tokio::test(flavor = "multi_thread")]
async fn a_running_fleet_swaps_its_policy_from_the_command_line() {
    let folder = tempfile::tempdir().unwrap();
    let fleet = Fleet::start(Store::sqlite(folder.path().join("fleet.db")).await.unwrap()).await;
    fs::write(folder.path().join("h.wasm"), hoarder()).unwrap();
    let policy = |line: &str| {
        let line = line.replace("PROVOKED", &format!("--settings {}", provocation()));
        run(leasehold(&folder).args(["--store", "sqlite:fleet.db", "policy"]).args(line.split(' ')))
    };

    let digest = &policy("upload hoarder h.wasm --json").json()["digest"];
    assert_says(policy("show hoarder").exited(0).out, digest.as_str().unwrap());
    policy("download hoarder copy.wasm").exited(0);
    assert_eq!(fs::read(folder.path().join("copy.wasm")).unwrap(), hoarder());
    assert_says(policy("preview hoarder PROVOKED").exited(0).out, "4 -> 12");

    policy("snapshot fleet.json").exited(0);
    let runs = policy("simulate h.wasm PROVOKED --snapshot fleet.json --json").json();
    assert_eq!([&runs[0]["moves"], &runs[1]["moves"]], [8, 0]);

    policy("shadow hoarder PROVOKED").exited(0);
    fleet.until_policy(|it| it.shadow.as_ref().is_some_and(|it| it.calls > 0)).await;
    assert_says(policy("shadow").exited(0).out, "on a whim");
    policy("shadow --stop").exited(0);

    policy("activate hoarder PROVOKED").exited(0);
    fleet.until_counts_are(&[0, 0, 12]).await;
    let list = policy("list").exited(0).out;
    assert_says(list.lines().find(|line| line.starts_with("hoarder@")).unwrap(), "active");
    assert_says(policy("remove hoarder --yes").exited(4).err, "is active");

    assert_says(policy("rollback").exited(0).out, "count-based@");
    fleet.until_counts_are(&[4, 4, 4]).await;
    assert_eq!(&policy("history --json").json()[1]["digest"], digest);

    let refused = policy(r#"activate utilization-aware --settings {"dampening":2}"#);
    assert_says(refused.exited(2).err, "`dampening` must be above 0 and at most 1");
    policy("activate utilization-aware").exited(0);
    assert_says(policy("remove hoarder --yes").exited(0).out, "Removed hoarder@");
}

#[test]
fn compiled_code_is_cached_locally_and_a_bad_cache_only_costs_time() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("h.wasm"), hoarder()).unwrap();
    let test_with = |cache| {
        let mut command = leasehold(&folder);
        run(command.env("LEASEHOLD_CACHE_DIR", cache).args(["policy", "test", "h.wasm"])).exited(0)
    };
    let entries = || {
        let files = fs::read_dir(folder.path().join("cache/compiled")).unwrap();
        Vec::from_iter(files.map(|file| file.unwrap().path()))
    };
    let written = || -> Vec<_> {
        entries().iter().map(|entry| entry.metadata().unwrap().modified().unwrap()).collect()
    };

    test_with("cache");
    let first = written();
    assert_eq!(first.len(), 1, "the policy alone, since the fallback is native");
    test_with("cache");
    assert_eq!(written(), first);

    entries().iter().for_each(|entry| fs::write(entry, "rubbish").unwrap());
    test_with("cache");
    assert!(entries().iter().all(|entry| fs::read(entry).unwrap() != b"rubbish"));

    let whole = fs::read(&entries()[0]).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    fs::write(&entries()[0], &flipped).unwrap();
    test_with("cache");
    assert!(entries().iter().all(|entry| fs::read(entry).unwrap() != flipped));

    test_with("h.wasm/not-a-folder");
}
