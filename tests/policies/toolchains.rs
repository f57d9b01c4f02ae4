//! Policies built from source, and run through the binary.

use std::env;
use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use leasehold::{Admin, NewLease, Store};
use serde_json::json;

use super::rig::{Fleet, assert_says, eventually, leasehold, policy, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ON_FLEET: [&str; 3] = ["--store", "sqlite:fleet.db", "policy"];

/// The cargo of the toolchain that `guest/build.sh` installs.
fn wasm_cargo(project: &Path) -> Command {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
    let toolchain = env::var_os("LEASEHOLD_WASM_TOOLCHAIN").map(PathBuf::from);
    let bin = toolchain.unwrap_or_else(|| cache.join("leasehold/wasm-toolchain")).join("bin");
    let mut cargo = Command::new(bin.join("cargo"));
    cargo
        .current_dir(project)
        .env("PATH", format!("{}:{}", bin.display(), env::var("PATH").unwrap()))
        .env("RUSTC", bin.join("rustc"))
        .env("CARGO_TARGET_DIR", guest_target());
    cargo
}

/// Kept between runs, and apart from the folder that a running `cargo test` may have locked.
fn guest_target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests")
}

/// Without `--stub-wasi`, so that the component imports all of WASI.
fn componentize(source: &str, folder: &Path) {
    let mut command = Command::new("componentize-py");
    fs::copy(Path::new(ROOT).join(source), folder.join("policy.py")).unwrap();
    command.current_dir(folder).arg("--wit-path").arg(Path::new(ROOT).join("wit"));
    run(command.args(["--world", "policy", "componentize", "policy", "-o", "p.wasm"])).exited(0);
}

/// It keeps every rule, in the sample fleets and in the workloads.
fn passes_its_trials(folder: &Path, file: &str) {
    policy(folder, &["test", file]).exited(0);
    for run in
        policy(folder, &["simulate", file, "--rounds", "8", "--json"]).json().as_array().unwrap()
    {
        assert_eq!(run["dropped"], json!({}), "{run}");
    }
}

#[test]
#[ignore = "needs the WebAssembly toolchain that guest/build.sh installs"]
fn a_new_project_builds_and_passes_its_tests_inside_another_workspace() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Cargo.toml"), "[workspace]\nmembers = []\n").unwrap();
    policy(&folder, &["new", "my-policy"]).exited(0);
    let project = folder.path().join("my-policy");

    assert_says(run(wasm_cargo(&project).arg("test")).exited(0).out, "1 passed");
    let build = ["build", "--release", "--target", "wasm32-unknown-unknown"];
    let built = run(wasm_cargo(&project).args(build)).exited(0);
    assert!(!built.err.contains("warning"), "{}", built.err);

    let component = guest_target().join("wasm32-unknown-unknown/release/policy.wasm");
    passes_its_trials(&project, component.to_str().unwrap());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the WebAssembly toolchain that guest/build.sh installs"]
async fn the_zone_aware_example_keeps_a_running_fleet_in_its_zones() {
    let folder = tempfile::tempdir().unwrap();
    let mut build = Command::new(Path::new(ROOT).join("guest/build.sh"));
    build.current_dir(&folder).env("CARGO_TARGET_DIR", guest_target());
    run(build.args(["--example", "zone-aware", "p.wasm"])).exited(0);
    passes_its_trials(folder.path(), "p.wasm");

    let store = Store::sqlite(folder.path().join("fleet.db")).await.unwrap();
    let mut fleet = Fleet::without_workers(store);
    fleet.join("east", |worker| worker.label("zone", "east")).await;
    fleet.join("west", |worker| worker.label("zone", "west")).await;
    for (index, zone) in ["east", "east", "east", "east", "east", "west"].iter().enumerate() {
        let lease = NewLease::new(format!("{zone}-{index}")).label("zone", *zone);
        fleet.admin().add_lease(lease).await.unwrap();
    }
    fleet.until_counts_are(&[3, 3]).await;

    run(leasehold(&folder).args(ON_FLEET).args(["upload", "zones", "p.wasm"])).exited(0);
    run(leasehold(&folder).args(ON_FLEET).args(["activate", "zones"])).exited(0);
    fleet.until_counts_are(&[1, 5]).await;
    assert!(fleet.holdings().iter().all(|(key, (worker, _))| key.starts_with(worker)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs componentize-py on the PATH; see guest/examples/sticky-hash/requirements.txt"]
async fn a_new_python_project_builds_by_its_own_steps_and_places_a_running_fleet() {
    let folder = tempfile::tempdir().unwrap();
    let steps = policy(&folder, &["new", "sticky", "--language", "python"]).exited(0).out;
    let build = steps.lines().find_map(|line| line.split_once("/componentize-py ")).unwrap().1;
    let project = folder.path().join("sticky");
    run(Command::new("componentize-py").current_dir(&project).args(build.split(' '))).exited(0);
    fs::rename(project.join("policy.wasm"), folder.path().join("p.wasm")).unwrap();
    passes_its_trials(folder.path(), "p.wasm");

    let store = Store::sqlite(folder.path().join("fleet.db")).await.unwrap();
    let admin = Admin::open(store).await.unwrap();
    let on_fleet = |arguments: &[&str]| run(leasehold(&folder).args(ON_FLEET).args(arguments));
    on_fleet(&["upload", "sticky", "p.wasm"]).exited(0);
    let refused = on_fleet(&["activate", "sticky", "--settings", r#"{"salt": 1}"#]);
    assert_says(refused.exited(2).err, "the only setting is `salt`");

    // Workers of the binary share the code that the commands above compiled.
    let _workers = ["a", "b"].map(|name| {
        let mut worker = tokio::process::Command::from(leasehold(&folder));
        worker.args(&ON_FLEET[..2]).args(["run", "--shards", "12", "--name", name]);
        worker.args(["--", "/bin/sleep", "600"]).stderr(Stdio::null());
        worker.kill_on_drop(true).spawn().unwrap()
    });
    eventually(async || {
        let counts: Vec<_> = admin.workers().await.unwrap().iter().map(|it| it.leases).collect();
        (counts == [6, 6]).then_some(()).ok_or(format!("{counts:?}"))
    })
    .await;

    let preview = on_fleet(&["preview", "sticky", "--json"]).json();
    let moves = preview["moves"].as_array().unwrap();
    assert!(!moves.is_empty());
    on_fleet(&["activate", "sticky"]).exited(0);
    for step in moves {
        eventually(async || {
            let lease = admin.lease(step["key"].as_str().unwrap()).await.unwrap();
            (lease.owner.as_deref() == step["to"].as_str())
                .then_some(())
                .ok_or(format!("{lease:?}"))
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs componentize-py on the PATH; see guest/examples/sticky-hash/requirements.txt"]
async fn python_finds_no_files_network_environment_or_clock() {
    let folder = tempfile::tempdir().unwrap();
    componentize("tests/policies/prying/policy.py", folder.path());
    let _fleet = Fleet::start(Store::sqlite(folder.path().join("fleet.db")).await.unwrap()).await;
    let on_fleet = |arguments: &[&str]| {
        run(leasehold(&folder).env("LEASEHOLD_STORE", ON_FLEET[1]).arg("policy").args(arguments))
    };
    on_fleet(&["upload", "prying", "p.wasm"]).exited(0);
    let preview = |settings: serde_json::Value| {
        on_fleet(&["preview", "prying", "--json", "--settings", &settings.to_string()])
    };

    let seen = preview(json!({"file": folder.path().join("policy.py")})).json();
    assert_eq!(
        seen["log"],
        json!(["file=False", "environment=None", "time=0.0", "random=00000000"])
    );

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let dialled = preview(json!({"port": listener.local_addr().unwrap().port()}));
    assert_says(dialled.exited(2).err, "a policy has no files and no network");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
