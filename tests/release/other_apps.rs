//! The applications of a fixture that use what 0.2.0 added: `service`, `jobs` and its copy `moved`.

use leasehold::store::Kind;
use serde_json::Value;

use super::making::await_row_with;
use super::opening::{WORK, assert_rose, show};
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, SQLITE_FILE, Site};
use crate::support::wait::wait_until;

const JOBS: &str = "lease list --app jobs";
const SCHEDULE: &str = "key token schedule description last_run period_ms succeeded requested";

/// Each with the fields of its JSON that depend on the rows alone, and not on the time.
pub const VIEWS: [(&str, &str); 7] = [
    ("requirements show --app service", "labels"),
    ("shards show --app service", "shards"),
    ("lease list --app service", "key token checkpoint labels zone tier failures failed_on"),
    ("lease replay --undo --dry-run --app service", "leases key from to"),
    ("history --app service", "at_ms kind count items subject old new"),
    (JOBS, SCHEDULE),
    ("lease list --app moved", SCHEDULE),
];

const SERVE: &str = r#"
    [ "$LEASEHOLD_KEY" = broken ] && exit 1
    "$0" address 127.0.0.1:1; "$0" backlog 3; "$0" checkpoint "within $LEASEHOLD_KEY"
    exec sleep 600"#;

pub fn live_and_crash(site: &Site) {
    std::thread::scope(|scope| {
        site.output("requirements set zone --app service --yes");
        scope.spawn(|| run_jobs(site));
        run_a_service(site);
    });
}

fn run_a_service(site: &Site) {
    let operate = |command| site.output(&format!("{command} --app service"));
    let await_attribute = |kind, key, name| await_row_with(site, ("service", kind, key), name);
    operate("lease add room replayed broken --label zone=east");
    operate("lease add abroad --label zone=west");
    let run = "run --app service --name east --label zone=east --shards 1 --prepare true -- sh -c";
    let worker = Process::start(site.leasehold(run).args([SERVE, LEASEHOLD]));
    for key in ["room", "replayed", "shard-0"] {
        await_attribute(Kind::Leases, key, "checkpoint");
    }
    await_attribute(Kind::Leases, "broken", "failure");
    await_attribute(Kind::Control, "routes", "pages");
    operate("lease label room tier=gold");
    worker.kill_with_its_watchdog();
    operate("lease replay replayed --to oldest --yes");
}

fn run_jobs(site: &Site) {
    site.output("lease add report --app jobs");
    let worker = Process::start(&mut site.leasehold("run --app jobs --every 1h -- true"));
    wait_until("it has run", || show(site, JOBS)[0]["schedule"]["last_run"].is_object());
    worker.kill_with_its_watchdog();
    site.output("lease run report --app jobs");
    site.output(&format!("store copy --app jobs --to sqlite:{SQLITE_FILE} --to-app moved"));
}

/// The requirement holds, the replay can be undone, and the run that was asked for is made.
pub fn carry_on(site: &Site, shown: &Value) {
    let _jobs = Process::start(&mut site.leasehold("run --app jobs --every 1h -- true"));
    site.output("lease replay --undo --yes --app service");
    let mut run = site.leasehold("run --app service --name east --label zone=east -- sh -c");
    let service = Process::start(run.arg(WORK));
    for key in ["room", "replayed", "shard-0"] {
        let rest = service.printed_after(&format!("runs {key} "));
        let (token, checkpoint) = rest.split_once(' ').unwrap();
        assert_rose(shown, key, token);
        assert_eq!(checkpoint, format!("within {key}"));
    }
    let last_period = |jobs: &Value| jobs[0]["schedule"]["last_run"]["period_ms"].as_u64().unwrap();
    wait_until("the job runs again", || {
        let jobs = show(site, JOBS);
        last_period(&jobs) > last_period(&shown["views"][JOBS])
            && jobs[0]["schedule"]["requested"] == false
    });
    assert!(!service.stdout().contains("runs abroad"));
}
