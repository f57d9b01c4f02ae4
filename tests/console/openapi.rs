//! The REST API against its own description.

use super::start_fleet;
use crate::support::site::Site;

/// Not every body of the right shape is valid, and a removed key may be made again by the next case.
const UNSUITED_CHECKS: &str = "positive_data_acceptance,use_after_free";

/// Without these, most requests would get no further than a 404.
const REAL_NAMES: &str = r#"
[[operations]]
include-path-regex = "/lease/"
parameters = { key = "shard-0" }

[[operations]]
include-path = "/api/v1/pool"
parameters = { name = "crawlers" }

[[operations]]
include-path = "/api/v1/route"
parameters = { wait_seconds = 0 }
"#;

#[test]
#[ignore = "needs schemathesis on PATH"]
fn schemathesis_finds_no_crash_and_no_reply_that_departs_from_the_document() {
    let site = Site::sqlite();
    let _workers = start_fleet(&site, ["a"], 3);
    site.output("permit --pool crawlers --size 2 -- true");
    let (_server, api) = site.serve();
    std::fs::write(site.path("schemathesis.toml"), REAL_NAMES).unwrap();

    let mut command = site.command("schemathesis");
    command.args(["run", &format!("{}/api/v1/openapi.json", api.url), "--url", &api.url]);
    command.args(["--checks", "all", "--exclude-checks", UNSUITED_CHECKS]);
    // That stream never ends.
    command.args(["--exclude-path", "/api/v1/routes"]);
    command.args(["--phases", "examples,coverage,fuzzing", "--max-examples", "20", "--seed", "1"]);
    let output = command.output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
