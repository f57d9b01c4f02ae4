//! The templates agree with the product.

use leasehold::Store;
use serde_json::Value;

use super::read;
use crate::support::emulator::{emulator, table_at};
use crate::support::process::Process;
use crate::support::proxy::Proxy;
use crate::support::site::Site;

/// Each with what comes just before its grace period, in seconds.
const SERVICES: [(&str, &str); 5] = [
    ("deploy/compose.yaml", "stop_grace_period"),
    ("deploy/ecs-task.json", "\"stopTimeout\""),
    ("deploy/kubernetes.yaml", "terminationGracePeriodSeconds"),
    ("deploy/kubernetes-service.yaml", "terminationGracePeriodSeconds"),
    ("deploy/leasehold-worker.service", "TimeoutStopSec"),
];
const WITH_ROUTER: [&str; 2] = ["deploy/compose.yaml", "deploy/kubernetes-service.yaml"];

fn number_after(text: &str, marker: &str) -> u64 {
    let mut numbers = text.split_once(marker).unwrap().1.split(|it: char| !it.is_ascii_digit());
    numbers.find_map(|digits| digits.parse().ok()).unwrap()
}

#[tokio::test]
async fn the_template_makes_the_table_that_a_worker_would() {
    let emulator = emulator();
    let proxy = Proxy::before(&emulator);
    Store::dynamodb(table_at(proxy.url())).await.unwrap();
    let [mut created] = proxy.seen("CreateTable").try_into().unwrap();

    let template: Value = serde_json::from_str(&read("deploy/table.json")).unwrap();
    let declared = &template["Resources"]["Table"]["Properties"];
    for only_declared in ["TableName", "DeletionProtectionEnabled"] {
        created[only_declared] = declared[only_declared].clone();
    }
    assert_eq!(&created, declared);
}

#[test]
fn each_service_has_time_to_hand_over() {
    for (file, marker) in SERVICES {
        let text = read(file);
        let [handoff, lease] =
            ["HANDOFF_TIMEOUT", "LEASE_DURATION"].map(|it| number_after(&text, it));
        let prepare = text.find("PREPARE_TIMEOUT").map_or(0, |at| number_after(&text[at..], ""));
        assert_eq!(number_after(&text, marker), prepare + handoff + lease * 3 / 2, "{file}");
    }
}

#[test]
fn each_router_has_time_to_end_its_requests_and_the_shards_of_its_workers() {
    for (file, marker) in SERVICES.into_iter().filter(|(file, _)| WITH_ROUTER.contains(file)) {
        let text = read(file);
        let router = &text[text.rfind(marker).unwrap()..];
        let pause = router.find("[sleep").map_or(0, |at| number_after(&router[at..], ""));
        let needed = pause + number_after(router, "ROUTE_STOP_TIMEOUT");
        assert!(number_after(router, marker) > needed, "{file}");
        let counts = Vec::from_iter(text.split("--shards").skip(1).map(|it| number_after(it, "")));
        assert!(matches!(counts[..], [workers, router] if workers == router), "{file}");
    }
}

/// With no store, a command stops once it has parsed its flags, and before it connects.
#[test]
fn each_command_line_parses() {
    let site = Site::sqlite();
    for (file, count) in [(WITH_ROUTER[0], 3), (WITH_ROUTER[1], 2), ("deploy/kubernetes.yaml", 2)] {
        let lines = command_lines(&read(file));
        assert_eq!(lines.len(), count, "{file}");
        for line in lines {
            let mut command = site.leasehold(&line);
            let mut process = Process::start(command.env_remove("LEASEHOLD_STORE"));
            assert_eq!(process.exit_code(), Some(2), "{line}");
            assert!(process.stderr().contains("no store is named"), "{line}");
        }
    }
}

/// Those that are given to Leasehold's image, with loopback in place of each address to listen on.
fn command_lines(yaml: &str) -> Vec<String> {
    let lists = yaml.lines().map(str::trim).filter_map(|line| {
        line.strip_prefix("args: [").or(line.strip_prefix("command: ["))?.strip_suffix(']')
    });
    let local = |word| if str::contains(word, "0.0.0.0:") { "127.0.0.1:0" } else { word };
    lists.map(|list| Vec::from_iter(list.split(", ").map(local)).join(" ")).collect()
}

#[test]
fn the_images_and_the_clients_have_this_version() {
    let version = env!("CARGO_PKG_VERSION");
    for (file, marker) in [
        (WITH_ROUTER[0], "image: leasehold:"),
        (WITH_ROUTER[1], "image: leasehold:"),
        ("deploy/kubernetes.yaml", "image: leasehold:"),
        ("clients/node/package.json", "\"version\": \""),
        ("clients/python/pyproject.toml", "\nversion = \""),
    ] {
        let text = read(file);
        assert!(text.contains(marker), "{file}");
        assert!(text.split(marker).skip(1).all(|it| it.starts_with(version)), "{file}");
    }
}

/// A variable that no flag reads would be ignored in silence.
#[test]
fn each_variable_that_a_service_sets_is_one_that_is_read() {
    let site = Site::sqlite();
    let help = ["run --help", "route --help"].map(|it| site.output(it)).concat();
    let known = help + &read("host/policy/sandbox.rs");
    let words = |text: &str| {
        let words = text.split(|it: char| !it.is_ascii_uppercase() && it != '_');
        Vec::from_iter(words.filter(|it| it.starts_with("LEASEHOLD_")).map(str::to_owned))
    };
    for (file, _) in SERVICES {
        for variable in words(&read(file)) {
            assert!(words(&known).contains(&variable), "{file} sets {variable}");
        }
    }
}

#[test]
fn the_minimum_rust_version_is_the_same_wherever_it_is_stated() {
    let version = env!("CARGO_PKG_RUST_VERSION");
    assert!(read("Dockerfile").contains(&format!("FROM rust:{version}-")));
    for page in ["README.md", "docs/deploying.md"] {
        assert!(read(page).contains(&format!("Rust {version}")), "{page}");
    }
}
