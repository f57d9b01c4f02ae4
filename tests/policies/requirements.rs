//! Required labels, from the command line and over REST.

use serde_json::{Value, json};

use super::rig::assert_says;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

fn holders(site: &Site) -> Vec<Value> {
    let leases: Value = serde_json::from_str(&site.output("lease list --json")).unwrap();
    leases.as_array().unwrap().iter().map(|lease| lease["owner"].clone()).collect()
}

/// One worker in `us` holds `a`, of `eu`, and `b`, of `us`.
fn mixed_up() -> (Site, Process) {
    let site = Site::sqlite();
    site.output("lease add a --label region=eu");
    site.output("lease add b --label region=us");
    let worker =
        Process::start(&mut site.leasehold("run --name us --label region=us -- sleep 600"));
    wait_until("both run", || holders(&site) == ["us", "us"]);
    (site, worker)
}

#[test]
fn the_command_line_shows_what_a_requirement_strands_and_asks_first() {
    let (site, _worker) = mixed_up();
    let refusal = |arguments: &str| {
        let mut process = Process::start(&mut site.leasehold(arguments));
        assert_eq!(process.exit_code(), Some(2));
        process.stderr()
    };
    assert_says(site.output("requirements set region --dry-run"), "a      us  region=eu  wait");
    assert_says(refusal("requirements set region"), "no worker could take: 1");
    assert_says(
        refusal("requirements set region=eu --yes"),
        r#"give only a name, such as "region""#,
    );
    assert_says(site.output("requirements show"), "No label is required");

    assert_says(site.output("requirements set 'region, gpu' --yes"), "Required: gpu, region.");
    wait_until("one stops", || holders(&site) == [json!(null), json!("us")]);
    assert_says(site.output("status"), "it requires region=eu, and no running worker has that");
    assert_says(refusal("requirements set gpu"), "No longer required: region.");

    let mut label = Process::start(&mut site.leasehold("lease label b region=mars"));
    assert_eq!(label.exit_code(), Some(0));
    assert_says(label.stderr(), "No worker can take b with region=mars");

    site.output("requirements clear --yes");
    wait_until("both run again", || holders(&site) == ["us", "us"]);
    assert_says(site.output("history --operators"), "required");
}

#[test]
fn rest_sets_requirements_and_lists_what_they_strand() {
    let (site, _worker) = mixed_up();
    let (_server, api) = site.serve();
    let put = |body: Value| api.send("PUT", "/api/v1/requirements", &[], &body.to_string());
    let stranded = json!([{ "key": "a", "worker": "us", "needs": { "region": "eu" } }]);

    assert_eq!(put(json!({ "labels": ["region"], "dry_run": true })).json()["stranded"], stranded);
    put(json!({ "labels": [""] })).assert_problem(400, "required label");
    put(json!({ "labels": "region" })).assert_problem(400, "labels");
    assert_eq!(api.get("/api/v1/requirements").json(), json!({ "labels": [] }));

    assert_eq!(put(json!({ "labels": ["region"] })).json()["stranded"], stranded);
    assert_eq!(api.get("/api/v1/requirements").json(), json!({ "labels": ["region"] }));
    assert_eq!(put(json!({ "labels": [], "dry_run": true })).json()["lifted"], json!(["region"]));
    assert_says(api.get("/policies").text, "A lease that has <code>region</code> runs only");
    wait_until("one stops", || holders(&site) == [json!(null), json!("us")]);
}
