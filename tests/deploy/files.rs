//! The templates agree with the product.

use leasehold::Store;
use serde_json::Value;

use super::read;
use crate::support::emulator::{emulator, table_at};
use crate::support::proxy::Proxy;
use crate::support::site::Site;

/// Each with what comes just before its grace period, in seconds.
const SERVICES: [(&str, &str); 3] = [
    ("deploy/ecs-task.json", "\"stopTimeout\""),
    ("deploy/kubernetes.yaml", "terminationGracePeriodSeconds"),
    ("deploy/leasehold-worker.service", "TimeoutStopSec"),
];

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
        assert_eq!(number_after(&text, marker), handoff + lease * 3 / 2, "{file}");
    }
}

/// A variable that no flag reads would be ignored in silence.
#[test]
fn each_variable_that_a_service_sets_is_one_that_is_read() {
    let known = Site::sqlite().output("run --help") + &read("host/policy/sandbox.rs");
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
