//! Lists of keys with their labels, from files and through REST.

use std::fs;

use leasehold::Labels;
use serde_json::{Value, json};

use super::command_line::{assert_exit, json_of, keys};
use crate::support::site::Site;

fn labels(site: &Site) -> Value {
    let leases = json_of(site, "lease list");
    let pair = |lease: &Value| (lease["key"].as_str().unwrap().to_owned(), lease["labels"].clone());
    Value::Object(leases.as_array().unwrap().iter().map(pair).collect())
}

#[test]
fn a_sync_shows_the_labels_that_it_changes_first_and_keeps_the_checkpoints() {
    let site = Site::sqlite();
    site.output("lease add acme --label tier=free --label Region=us --label note=mine");
    for command in ["pause acme", "rewind acme 7 --yes"] {
        site.output(&format!("lease {command}"));
    }
    let before = labels(&site);
    fs::write(
        site.path("tenants.CSV"),
        "\u{feff}Key;Tier;REGION\r\nacme;gold;\r\n\r\nbolt;free;eu\r\n",
    )
    .unwrap();

    let change = "~ acme: tier=gold (was free), no Region (was us)\n";
    let shown = site.output("lease sync tenants.CSV --dry-run");
    assert!(shown.starts_with(&format!("+ bolt: Region=eu, tier=free\n{change}")), "{shown}");
    assert!(assert_exit(&site, "lease sync tenants.CSV", 2).starts_with(change));
    assert_eq!(labels(&site), before);

    site.output("lease sync tenants.CSV --yes");
    let expected = json!({
        "acme": { "tier": "gold", "note": "mine" },
        "bolt": { "tier": "free", "Region": "eu" },
    });
    assert_eq!(labels(&site), expected);
    assert_eq!(json_of(&site, "lease explain acme")["lease"]["checkpoint"], "7");
    assert_eq!(
        json_of(&site, "lease sync tenants.CSV"),
        json!({ "add": [], "remove": [], "keep": 2 })
    );
}

#[test]
fn a_list_that_was_cut_off_removes_nothing_unless_that_many_removals_are_allowed() {
    let site = Site::sqlite();
    site.output("lease add a b c d e f");
    fs::write(site.path("cut.csv"), "key\na\n").unwrap();
    fs::write(site.path("half.csv"), "key\na\nb\nc\n").unwrap();

    assert!(assert_exit(&site, "lease sync cut.csv --yes", 4).contains("5 of the 6 keys"));
    assert_exit(&site, "lease sync cut.csv --yes --max-removals 4", 4);
    assert_exit(&site, "lease sync half.csv --yes --max-removals 2", 4);
    assert_exit(&site, "lease sync half.csv --dry-run --max-removals 2", 4);
    assert_exit(&site, "lease sync --yes --allow-empty", 4);
    assert_eq!(keys(&site).len(), 6);

    site.output("lease sync half.csv --yes");
    site.output("lease sync cut.csv --yes --max-removals 2");
    assert_eq!(keys(&site), ["a"]);
}

#[test]
fn adding_a_key_that_exists_sets_the_labels_that_are_given_and_removes_none() {
    let site = Site::sqlite();
    site.output("lease add acme --label tier=free --label zone=a");
    assert!(site.output("lease add acme --label tier=gold").contains("1 of those got new labels"));
    fs::write(site.path("more"), "{\"key\":\"acme\",\"size\":3}\n{\"key\":\"bolt\"}\n").unwrap();
    assert!(assert_exit(&site, "lease add --from more", 2).contains("--format jsonl"));
    site.output("lease add --from more --format jsonl");
    let expected = json!({ "acme": { "tier": "gold", "zone": "a", "size": "3" }, "bolt": {} });
    assert_eq!(labels(&site), expected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn rest_and_the_library_sync_labels_too() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let add = |tier| {
        api.post("/api/v1/leases", &json!({ "keys": ["a", "b"], "labels": { "tier": tier } }))
    };
    assert_eq!(add("free").json(), json!({ "added": 2, "relabelled": 0 }));
    assert_eq!(add("gold").json(), json!({ "added": 0, "relabelled": 2 }));
    api.post(
        "/api/v1/leases/sync",
        &json!({ "keys": ["a", { "key": "b", "labels": { "x": "1" } }] }),
    )
    .json();
    assert_eq!(labels(&site), json!({ "a": { "tier": "gold" }, "b": { "x": "1" } }));

    let admin = site.admin().await;
    let list = [("a", Labels::new()), ("c", [("y".into(), "2".into())].into())];
    admin.sync(&admin.plan_sync_with_labels(list).await.unwrap()).await.unwrap();
    assert_eq!(labels(&site), json!({ "a": {}, "c": { "y": "2" } }));
}
